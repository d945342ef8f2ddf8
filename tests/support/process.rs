//! Child processes that never outlive the tests, and their resource usage from `/proc`.

use super::{eventually, until};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

/// A child that ends with its owner, and whose output is kept.
pub struct Process {
    child: Child,
    /// Kills the child if the test program ends without dropping this value, as it does for a static.
    watchdog: Child,
    log: tempfile::NamedTempFile,
}

/// Runs `script` when this program ends, which closes the pipe. Its argument is `$0`.
pub fn at_exit(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("read -r _; {script}")]).arg(argument);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

impl Process {
    /// Starts a program, with both of its outputs in one log.
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn().unwrap();
        let watchdog = at_exit(&format!("kill -KILL {}; rm \"$0\"", child.id()), log.path());
        Self { child, watchdog, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that the process has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Waits until the process has printed `needle`, and returns the whole log.
    #[track_caller]
    pub fn logs(&self, needle: &str) -> String {
        until(&format!("{needle:?} in the log"), || self.log(), |log| log.contains(needle))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until the process has exited.
    pub fn exit(&mut self) -> ExitStatus {
        eventually("the process to end", || self.child.try_wait().unwrap().ok_or("running"))
    }

    /// A line of `/proc/PID/status` in MiB: `VmRSS` is what is resident now, `VmHWM` its peak.
    pub fn memory_of(pid: u32, line: &str) -> f64 {
        Self::try_memory_of(pid, line).expect("a running process")
    }

    /// As [`Self::memory_of`], for a process that may have ended.
    pub fn try_memory_of(pid: u32, line: &str) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let line = status.lines().find(|found| found.starts_with(line))?;
        Some(line.split_whitespace().nth(1)?.parse::<f64>().unwrap() / 1024.0)
    }

    /// User and system time of all threads so far, and of the children that have ended.
    pub fn cpu_of(pid: u32) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        // After the program's name, which may hold spaces, come 11 other fields and then these four.
        let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(4);
        // Linux reports these in hundredths of a second, whatever its own tick.
        Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for process in [&mut self.watchdog, &mut self.child] {
            let _ = process.kill().and_then(|()| process.wait());
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last_lines = lines[lines.len().saturating_sub(25)..].join("\n");
            eprintln!("--- the last lines of process {}\n{last_lines}", self.child.id());
        }
    }
}
