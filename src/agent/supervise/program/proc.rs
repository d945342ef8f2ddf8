//! Reading and signalling one process, even if it has switched to another user.

use rustix::{
    process::{self, Gid, Pid, Signal, Uid},
    thread::{set_thread_res_gid, set_thread_res_uid},
};
use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// A process in an uninterruptible system call does not stop until that returns.
const PAUSE_TIMEOUT: Duration = Duration::from_millis(500);

/// What `/proc/PID/stat` says about a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stat {
    pub parent: Pid,
    pub is_zombie: bool,
    pub is_stopped: bool,
    /// The signals that it ignores. Bit 0 is signal 1.
    pub ignored: u64,
    /// The signals for which it has a handler.
    pub caught: u64,
}

impl Stat {
    /// The fields follow the process's name, which may contain any bytes.
    fn parse(stat: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(stat);
        let fields = Vec::from_iter(text.rsplit_once(')')?.1.split_whitespace());
        let signals = |position: usize| fields.get(position).and_then(|mask| mask.parse().ok()).unwrap_or(0);
        Some(Self {
            parent: parse_pid(fields.get(1)?)?,
            is_zombie: fields.first() == Some(&"Z"),
            is_stopped: fields.first() == Some(&"T"),
            ignored: signals(30),
            caught: signals(31),
        })
    }

    pub fn catches(self, signal: Signal) -> bool {
        self.caught & bit(signal) != 0
    }

    pub fn ignores(self, signal: Signal) -> bool {
        self.ignored & bit(signal) != 0
    }
}

/// The bit of `signal` in a [`Stat`]'s masks.
pub fn bit(signal: Signal) -> u64 {
    1 << (signal.as_raw() - 1)
}

/// Every process that is visible.
pub fn pids() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| parse_pid(entry.file_name().to_str()?))
}

/// `None` if the process is gone.
pub fn stat(pid: Pid) -> Option<Stat> {
    Stat::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
}

/// Whether the process exists, and has not exited.
pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| !stat.is_zombie)
}

/// The mask of the signals that have been sent to the process, and that it has not handled yet.
pub fn pending_signals(pid: Pid) -> u64 {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    field(&status, "ShdPnd:", 16).unwrap_or(0)
}

/// The process's arguments, each followed by a NUL.
pub fn command_line(pid: Pid) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).into_owned()
}

/// The file name in the process's first argument. For a script, that is its interpreter's.
pub fn program_name(pid: Pid) -> Option<String> {
    // A login shell's name begins with a dash.
    Some(command_line(pid).split('\0').next()?.rsplit('/').next()?.trim_start_matches('-').to_owned())
}

/// What the process's standard input is.
pub fn input(pid: Pid) -> Option<PathBuf> {
    as_owner(pid, || fs::read_link(format!("/proc/{pid}/fd/0"))).ok()
}

/// Whether the process's standard input is `/dev/null`, opened only for reading.
pub fn reads_null(pid: Pid) -> bool {
    const ACCESS_MODE: u64 = 0o3;
    let flags = || field(&as_owner(pid, || fs::read(format!("/proc/{pid}/fdinfo/0"))).ok()?, "flags:", 8);
    input(pid).is_some_and(|input| input == Path::new("/dev/null"))
        && flags().is_some_and(|flags| flags & ACCESS_MODE == 0)
}

/// The environment variables with which a process was started.
pub struct Environment(String);

impl Environment {
    pub fn of(pid: Pid) -> Self {
        let bytes = as_owner(pid, || fs::read(format!("/proc/{pid}/environ"))).unwrap_or_default();
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

/// Whether the process's executable is a Python interpreter. Unlike its name, a process cannot change that.
pub fn runs_python(pid: Pid) -> bool {
    let executable = as_owner(pid, || fs::read_link(format!("/proc/{pid}/exe"))).unwrap_or_default();
    executable.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}

/// How often the process's main thread has written to a file, a pipe or a terminal.
pub fn main_thread_writes(pid: Pid) -> Option<u64> {
    field(&fs::read(format!("/proc/{pid}/task/{pid}/io")).ok()?, "syscw:", 10)
}

/// How often any thread of the process has written.
pub fn writes(pid: Pid) -> Option<u64> {
    field(&fs::read(format!("/proc/{pid}/io")).ok()?, "syscw:", 10)
}

/// Whether the process's main thread is blocked in `wait`, as in `os.system`.
pub fn waits_for_child(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/wchan")).is_ok_and(|function| function == b"do_wait")
}

/// Whether the process is outside the agent's cgroup and the cgroups below it.
pub fn is_in_another_container(pid: Pid) -> bool {
    let [Ok(own), Ok(other)] =
        ["self".to_owned(), pid.to_string()].map(|name| fs::read_to_string(format!("/proc/{name}/cgroup")))
    else {
        return false;
    };
    // In a cgroup namespace the agent's path is `/`, and that of a sibling container begins with `/..`.
    own.lines().zip(other.lines()).any(|(own, other)| other.strip_prefix(own).is_none_or(|rest| rest.starts_with("..")))
}

/// Sends a signal, unless the process is gone or out of the agent's reach.
pub fn signal(pid: Pid, signal: Signal) {
    let _ = as_owner(pid, || Ok(process::kill_process(pid, signal)?));
}

/// Stops these processes with SIGSTOP, and waits for that: until then they could still handle another signal.
pub fn pause(pids: &[Pid]) {
    pids.iter().for_each(|pid| signal(*pid, Signal::STOP));
    let deadline = Instant::now() + PAUSE_TIMEOUT;
    let is_running = |pid: &Pid| stat(*pid).is_some_and(|stat| !stat.is_stopped && !stat.is_zombie);
    while pids.iter().any(is_running) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `action`, and if permission is denied, runs it again as the user of `pid`. An entry point that drops root
/// proves that the container has `CAP_SETUID`, but the container may lack `CAP_KILL` and usually lacks `CAP_SYS_PTRACE`.
fn as_owner<T: Send>(pid: Pid, action: impl Fn() -> io::Result<T> + Sync) -> io::Result<T> {
    let error = match action() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
        result => return result,
    };
    let switch_and_run = || switch_thread_to_owner(pid).and_then(|()| action());
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, switch_and_run)?.join().unwrap_or(Err(error)))
}

/// Makes the calling thread run as the user of `pid`. To the kernel, credentials belong to a thread, so the rest of the
/// agent keeps its own.
pub fn switch_thread_to_owner(pid: Pid) -> io::Result<()> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let id =
        |key: &str| field(&status, key, 10).and_then(|id| u32::try_from(id).ok()).ok_or(io::ErrorKind::InvalidData);
    let (uid, gid) = (Uid::from_raw(id("Uid:")?), Gid::from_raw(id("Gid:")?));
    // A thread that has switched before gets its capabilities back from its saved user ID, if that is root.
    let _ = set_thread_res_uid(None, Uid::ROOT, None);
    let _ = set_thread_res_gid(gid, gid, None);
    Ok(set_thread_res_uid(uid, uid, None)?)
}

/// The first number in the line of a `file` that begins with `key`.
fn field(file: &[u8], key: &str, radix: u32) -> Option<u64> {
    let text = String::from_utf8_lossy(file);
    u64::from_str_radix(text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?, radix).ok()
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        assert_eq!(Stat::parse(b"7 (a) S 9 \xff) R 3 7 7 0").map(|stat| stat.parent), Pid::from_raw(3));
    }
}
