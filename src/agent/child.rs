//! Running a user's program under the agent, so that the caller can treat the agent as if it were that program.
//!
//! The program has the agent's input and output, gets the signals that the agent is sent, and is killed with it.

use futures::{Stream, StreamExt, stream};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
};
use tokio::signal::unix::{self, SignalKind};

/// The exit code of a process that SIGTERM has killed.
pub const TERMINATED: u8 = 128 + 15;

/// The signals that one process sends to another, and that can be caught.
const FORWARDED: [Signal; 19] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TRAP,
    Signal::ABORT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TERM,
    Signal::CONT,
    Signal::TSTP,
    Signal::URG,
    Signal::XCPU,
    Signal::XFSZ,
    Signal::VTALARM,
    Signal::PROF,
    Signal::WINCH,
    Signal::POWER,
    Signal::SYS,
];

/// The command that runs `program` by way of [`exec`]. `argv` begins with the name that the program sees as its own.
/// `open_files` is the program's soft limit on open files, if that differs from the agent's.
pub fn command(program: &Path, argv: &[OsString], open_files: Option<u64>) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["agent", "exec"]).args(open_files.map(|limit| format!("--open-files={limit}")));
    command.arg("--").arg(program).args(argv);
    // In the agent's process group, the program would get a signal that is sent to that group twice. But a program
    // can read a terminal only from within that group.
    if !io::stdin().is_terminal() {
        command.process_group(0);
    }
    Ok(command)
}

/// Turns this process into `program`, which the kernel is to kill when its parent ends: SIGKILL cannot be forwarded.
/// Only the child can ask for that, and between `fork` and `exec` it would take unsafe code.
pub fn exec(program: &Path, name: &OsStr, args: &[OsString], open_files: Option<u64>) -> io::Error {
    let limit = process::getrlimit(Resource::Nofile);
    let limited = process::setrlimit(Resource::Nofile, Rlimit { current: open_files.or(limit.current), ..limit });
    let error = match limited.and_then(|()| process::set_parent_process_death_signal(Some(Signal::KILL))) {
        Ok(()) => Command::new(program).arg0(name).args(args).exec(),
        Err(error) => error.into(),
    };
    io::Error::new(error.kind(), format!("cannot run {}: {error}", program.display()))
}

/// The signals that the agent gets from now on: `CHILD`, and those that are for the program.
pub fn signals() -> io::Result<impl Stream<Item = Signal> + Unpin> {
    let mut received = stream::SelectAll::new();
    for kind in FORWARDED.into_iter().chain([Signal::CHILD]) {
        let mut listener = unix::signal(SignalKind::from_raw(kind.as_raw()))?;
        received.push(stream::poll_fn(move |context| listener.poll_recv(context)).map(move |()| kind));
    }
    Ok(received)
}

/// Runs a [`command`] to its end, and returns its [`exit_status`].
pub async fn run(mut command: Command) -> io::Result<u8> {
    let mut signals = signals()?;
    let child = Pid::from_child(&command.spawn()?);
    while let Some(kind) = signals.next().await {
        if kind != Signal::CHILD {
            // A child that has switched to another user may be out of reach, and must still be waited for.
            let _ = process::kill_process(child, kind);
        }
        // As a container's first process, the agent has to reap every orphan too.
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG)? {
            if pid == child {
                return Ok(exit_status(status));
            }
        }
    }
    Err(io::ErrorKind::BrokenPipe.into())
}

/// A process's exit status, as a shell would give it.
pub fn exit_status(status: WaitStatus) -> u8 {
    let status = status.exit_status().or_else(|| Some(128 + status.terminating_signal()?));
    status.and_then(|status| status.try_into().ok()).unwrap_or(u8::MAX)
}
