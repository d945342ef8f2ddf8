//! What the supervisor says: in the log, and in the termination message.

use super::{
    group::{Ending, Failure},
    program::Output,
};
use crate::contract::termination::{ExitReason, MESSAGE_LIMIT, TerminationRecord};
use std::{
    fs,
    io::{self, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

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

/// Why the container ends, unless it has succeeded.
pub fn record(ending: Ending) -> Option<TerminationRecord> {
    let (reason, message) = match ending {
        Ending::Dismissed(Failure::Silent) => {
            (ExitReason::Silent, Some("no member has written any output for the silence timeout"))
        }
        Ending::Dismissed(Failure::Disconnected) => {
            (ExitReason::Partitioned, Some("this member was cut off from its group"))
        }
        Ending::Dismissed(Failure::Unreachable) => (
            ExitReason::PeerUnreachable,
            Some("a member has been unreachable for minutes, although its node is healthy: check the pod network"),
        ),
        Ending::Dismissed(Failure::Replaced) => (ExitReason::Replaced, Some("a newer pod has replaced this one")),
        Ending::Unkillable => (ExitReason::Unkillable, Some("a process of the program cannot be killed")),
        Ending::Dismissed(Failure::Exited | Failure::Left) => (ExitReason::ProgramFailed, None),
        Ending::Terminated => (ExitReason::Terminated, None),
        Ending::Finished => return None,
    };
    Some(TerminationRecord::new(reason, message.map(str::to_owned)))
}

/// Leaves the `reason` in the termination `file`, and then the program's own message there, or else its last words.
pub fn leave_message(file: &str, record: &TerminationRecord, output: Option<&Output>) {
    let mut message = record.to_line();
    match (fs::read(file).unwrap_or_default(), output) {
        (own, Some(output)) if own.is_empty() => {
            message += &output.error_output(MESSAGE_LIMIT.saturating_sub(message.len()))
        }
        (own, _) => message += &String::from_utf8_lossy(&own),
    }
    // The container's status matters more than its message.
    let _ = fs::write(file, message);
}

/// Empties the termination `file`, as a new container would find it.
pub fn clear_message(file: &str) {
    let _ = fs::File::options().write(true).truncate(true).open(file);
}
