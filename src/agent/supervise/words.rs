//! What the supervisor says: in the log, and in the termination message.

use super::{
    group::{Ending, Failure},
    program::Output,
};
use crate::inject::supervisor::{CUT_OFF, SILENT};
use std::{
    fs,
    io::{self, Write},
    path::Path,
    sync::mpsc,
    thread,
    time::Duration,
};

/// The kubelet reads no more of a termination message.
const ROOM: usize = 4096;

/// The log takes nothing while the container runtime is down, and the group must not wait for that.
const LOG_PATIENCE: Duration = Duration::from_secs(1);

/// Adds a line to the container's log, in one write so that none of the program's gets into it.
pub fn log(line: &str) {
    let (line, (done, written)) = (format!("{line}\n"), mpsc::channel());
    let _ = thread::Builder::new().spawn(move || done.send(io::stderr().write_all(line.as_bytes())));
    let _ = written.recv_timeout(LOG_PATIENCE);
}

/// Why the others stop their programs.
pub fn why_stopping(culprit: usize, failure: Failure) -> String {
    match failure {
        Failure::Exited => format!("the program of member {culprit} has failed"),
        Failure::Left | Failure::Disconnected | Failure::Unreachable => format!("member {culprit} is gone"),
        Failure::Replaced => format!("member {culprit} is being replaced"),
        Failure::Silent => "no member has written any output for the silence timeout".to_owned(),
    }
}

/// Why the container ends, where its program's output would not say.
pub fn why_ending(ending: Ending) -> Option<&'static str> {
    match ending {
        Ending::Dismissed(Failure::Silent) => Some(SILENT),
        Ending::Dismissed(Failure::Disconnected) => Some(CUT_OFF),
        Ending::Dismissed(Failure::Unreachable) => {
            Some("rollcall: a member has not answered for minutes, although its node does: see to the pods' network")
        }
        Ending::Dismissed(Failure::Replaced) => Some("rollcall: a newer pod has taken this one's place"),
        Ending::Unkillable => Some("rollcall: a process of the program cannot be killed"),
        Ending::Dismissed(Failure::Exited | Failure::Left) | Ending::Terminated | Ending::Finished => None,
    }
}

/// Leaves the `reason` in the termination `file`, and then the program's own message there, or else its last words.
pub fn leave_message(file: &Path, reason: Option<&str>, output: Option<&Output>) {
    let mut message = reason.map(|reason| format!("{reason}\n")).unwrap_or_default();
    match (fs::read(file).unwrap_or_default(), output) {
        (own, Some(output)) if own.is_empty() => message += &output.error_output(ROOM.saturating_sub(message.len())),
        (own, _) => message += &String::from_utf8_lossy(&own),
    }
    // The container's status matters more than its message.
    let _ = fs::write(file, message);
}

/// Empties the termination `file`, as a new container would find it.
pub fn clear_message(file: &Path) {
    let _ = fs::File::options().write(true).truncate(true).open(file);
}
