//! Real supervisors on loopback, with a folder for their barrier.

use super::{Process, rollcall};
use std::{
    fs,
    net::Ipv4Addr,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};
use tempfile::TempDir;

/// A program that says when it starts, fails with 3 on SIGUSR1 and finishes on SIGUSR2. On SIGTERM it exits with 0.
/// The program starts its child first, so that every stop has a child to end.
pub const STAND_IN: &str = r#"sleep 900 &
    trap 'exit 3' USR1; trap 'exit 0' USR2; trap 'echo "stopped $ROLLCALL_ATTEMPT"; exit 0' TERM
    echo "started $ROLLCALL_ATTEMPT"; wait"#;

/// The end of a script that then waits for a signal.
pub const IDLE: &str = "sleep 900 & wait";

/// One group. Its head is the member 0, at an address that no other group has.
pub struct Agents {
    pub head: Ipv4Addr,
    size: usize,
    folder: TempDir,
}

impl Agents {
    /// With a barrier that lists and releases the first pod of each index.
    pub fn new(size: usize) -> Self {
        static GROUPS: AtomicU32 = AtomicU32::new(0);
        // The 24 bits after `127.` are a 1, the end of this process's ID, and the group's number.
        let host = 1 << 23 | (std::process::id() % (1 << 13)) << 10 | GROUPS.fetch_add(1, Ordering::Relaxed);
        let head = Ipv4Addr::from(127 << 24 | host);
        let agents = Self { head, size, folder: TempDir::new().unwrap() };
        agents.list(&vec![0; size]);
        agents
    }

    /// Makes the barrier list, for each index, its pod with this number.
    pub fn list(&self, pods: &[u32]) {
        let uids: Vec<_> = pods.iter().enumerate().map(|(index, pod)| self.uid(index, *pod)).collect();
        self.write("members", &uids.join("\n"));
        self.write("ready", &uids.join("\n"));
    }

    /// Replaces a file of the barrier.
    pub fn write(&self, key: &str, text: &str) {
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), self.path(key)).unwrap();
    }

    /// A file in the group's folder, which is the programs' working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn uid(&self, index: usize, pod: u32) -> String {
        format!("{}-{index}-{pod}", self.head)
    }

    /// The agent of a pod, up to its own flags. Its grace period is an hour unless these say otherwise.
    pub fn command(&self, index: usize, pod: u32, flags: &[&str]) -> Command {
        let mut command = rollcall();
        command.args(["agent", "supervise"]).args(flags).args((index == 0).then_some("--head"));
        let address = self.head.to_string();
        for (flag, default) in [("--grace", "3600"), ("--head-address", &address), ("--own-address", &address)] {
            command.args(flags.iter().all(|own| !own.starts_with(flag)).then(|| format!("{flag}={default}")));
        }
        command.args([format!("--index={index}"), format!("--size={}", self.size)]);
        command.arg(format!("--termination-log=message-{index}"));
        command.args(["--barrier=.", "--state-dir=.", "--"]).current_dir(self.folder.path());
        command.env("ROLLCALL_POD_UID", self.uid(index, pod)).env("ROLLCALL_OWN_IPS", self.head.to_string());
        command
    }

    /// Starts a container of the first pod of `index`, with a shell's `script`.
    pub fn start(&self, index: usize, flags: &[&str], script: &str) -> Process {
        Process::start(self.command(index, 0, flags).args(["sh", "-c", script]))
    }

    /// Starts every member with the [`STAND_IN`], and waits until all programs run.
    pub fn start_all(&self, flags: &[&str]) -> Vec<Process> {
        let members: Vec<_> = (0..self.size).map(|index| self.start(index, flags, STAND_IN)).collect();
        all_log(&members, "started 0");
        members
    }

    /// The termination message of the member `index`.
    pub fn message(&self, index: usize) -> String {
        fs::read_to_string(self.path(&format!("message-{index}"))).unwrap()
    }

    /// The record in that message.
    pub fn record(&self, index: usize) -> serde_json::Value {
        serde_json::from_str(self.message(index).lines().next().unwrap()).unwrap()
    }
}

/// Waits until each member has printed `needle`.
#[track_caller]
pub fn all_log<'a>(members: impl IntoIterator<Item = &'a Process>, needle: &str) {
    for member in members {
        member.logs(needle);
    }
}
