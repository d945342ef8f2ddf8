//! The supervisor's own lines in the container's log.

use super::group::Loss;
use crate::contract::{
    stacks::{Stall, StallRecord},
    termination::{ExitReason, FailureCause},
};
use k8s_openapi::jiff::Timestamp;
use std::{
    io::{self, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

/// The log accepts nothing while the container runtime is down, and the group must not wait for that.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
pub const TORCHRUN_FAILED: &str = "the command has exited with 0, but its last torchrun has failed, so the attempt \
    has failed: the annotation rollcall.dev/trust-exit-code: \"true\" turns this check off";
const SILENT: &str = "no member has written any output for as long as the timeout allows";
const HUNG: &str = "the attempt has timed out while no rank was making progress";

/// Adds a line to the log, in a single write so that the program's output cannot get into it.
pub fn line(message: &str) {
    let (line, (done, written)) = (format!("rollcall: {message}\n"), mpsc::channel());
    let _ = thread::Builder::new().spawn(move || done.send(io::stderr().write_all(line.as_bytes())));
    let _ = written.recv_timeout(WRITE_TIMEOUT);
}

/// Says why the head has ordered the program to stop.
pub fn stopping(culprit: usize, cause: FailureCause) {
    let why = match cause {
        FailureCause::Exited => format!("the program of member {culprit} has failed"),
        FailureCause::Left => format!("member {culprit} is terminating"),
        FailureCause::Disconnected => format!("member {culprit} has disconnected"),
        FailureCause::Unreachable => format!("member {culprit} is unreachable"),
        FailureCause::Replaced => format!("member {culprit} is being replaced"),
        FailureCause::Silent => SILENT.to_owned(),
        FailureCause::Hung => HUNG.to_owned(),
    };
    line(&format!("stopping the program, because {why}"));
}

/// Says that the program is stopped for lack of a head.
pub fn head_lost(loss: Loss) {
    let why = if loss == Loss::Closed { "has disconnected" } else { "is unreachable" };
    line(&format!("stopping the program, because the head {why}"));
}

/// Says whether the group is stalled: in a sentence, and in a record for `rollcall status`.
pub fn stall(stall: Option<&Stall>) {
    let describe = |stall: &Stall| stall.describe(Timestamp::now().as_millisecond(), |index| format!("member {index}"));
    line(&stall.map_or("the group is no longer stalled, or its attempt has ended".to_owned(), describe));
    line(&StallRecord { stall: stall.cloned() }.to_message());
}

/// Why the container exits, where the program's own output does not say so.
pub fn explanation(reason: ExitReason) -> Option<&'static str> {
    match reason {
        ExitReason::GroupRestart => Some("restarting this container with the rest of its group"),
        ExitReason::Silent => Some(SILENT),
        ExitReason::Hung => Some(HUNG),
        ExitReason::Partitioned => Some("a network partition has separated this member from its group"),
        ExitReason::PeerUnreachable => {
            Some("a member has been unreachable for minutes, although its node is healthy: check the pod network")
        }
        ExitReason::Replaced => Some("a newer pod has replaced this one"),
        ExitReason::Unkillable => Some("a process of the program cannot be killed"),
        ExitReason::Finished
        | ExitReason::ProgramFailed
        | ExitReason::Killed
        | ExitReason::Terminated
        | ExitReason::WaitTimeout
        | ExitReason::Error => None,
    }
}
