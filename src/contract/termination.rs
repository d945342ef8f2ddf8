//! The record that a supervisor leaves as the first line of its container's termination message.
//!
//! The kubelet reports only a container's last two runs, and a container that is killed writes nothing. So each record
//! repeats the group's last few incidents, and the controller loses none if it misses a record.

use super::{protocol::ProgramFailure, stacks::StackGroup};
use serde::{Deserialize, Serialize};

/// The kubelet reads at most this many bytes of a termination message.
pub const MESSAGE_LIMIT: usize = 4096;
/// Fields may be added within a version.
const VERSION: u32 = 1;
/// A record lists at most this many incidents.
pub const MAX_INCIDENTS: usize = 10;
/// An incident lists at most this many candidates.
pub const MAX_CANDIDATES: usize = 8;

/// Why a supervised container has exited.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TerminationRecord {
    /// The key also tells a record from a message that the user's program has written.
    #[serde(rename = "rollcall")]
    version: u32,
    pub reason: ExitReason,
    /// The supervisor's own explanation, such as what it was waiting for. This is never text from the program's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The latest failed attempts in which this pod took part, the earliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incidents: Vec<FailedAttempt>,
    /// The latest attempt in which this pod has started its program, whether or not that attempt has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_attempt: Option<AttemptStart>,
}

/// The start of a pod's program.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct AttemptStart {
    pub number: u32,
    /// In milliseconds since the Unix epoch, by the pod's own clock.
    pub started: i64,
}

/// Why one attempt has failed.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedAttempt {
    pub attempt: u32,
    /// When the attempt started, in milliseconds since the Unix epoch by the head's clock. Every member reports the same
    /// value, so together with the attempt's number it identifies the incident.
    pub started: i64,
    /// When the first failure was noticed, on the same scale.
    pub failed: i64,
    pub cause: FailureCause,
    /// The index of the member that failed first. If there are several, their order is unknown.
    pub candidates: Vec<usize>,
    /// How many candidates beyond [`MAX_CANDIDATES`] are not listed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unlisted: usize,
    /// The UID of the first candidate's pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// What the first candidate has reported, if its program has failed.
    #[serde(flatten)]
    pub program: ProgramFailure,
    /// If the attempt has hung, the first few ranks that stood out, and the most telling frames of their stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<Box<StackGroup>>,
    /// Whether this is one member's view and not the head's verdict, which is to be preferred if any record has it. A
    /// group whose head has failed never gets a verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
}

/// How a member has ended an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureCause {
    /// The member's container was told to stop, as when its pod is deleted or evicted.
    Left,
    /// The member's connection was closed, as when its container is killed. In an order to exit, this means that the
    /// member was unreachable and has come back.
    Disconnected,
    /// The member's host has stopped answering. In an order to exit, this means that another member stays unreachable.
    Unreachable,
    /// A newer pod has the member's index.
    Replaced,
    /// No member has written any output for the silence timeout. The head is named on behalf of the group.
    Silent,
    /// The attempt has timed out during a stall. If no rank stood out, every member is a candidate.
    Hung,
    /// The member's program has failed.
    #[serde(other)]
    Exited,
}

/// See [`TerminationRecord::reason`].
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum ExitReason {
    /// Every member's program has succeeded. A record is then written only if there have been incidents.
    Finished,
    /// This member's program was the first to fail.
    ProgramFailed,
    /// Another member has failed, and this container restarts with the rest of its group.
    GroupRestart,
    /// The container was killed while its program ran. This record is written in advance, when an attempt starts.
    Killed,
    /// The kubelet told the container to stop.
    Terminated,
    /// No member wrote any output for the silence timeout. The head exits on behalf of the group.
    Silent,
    /// The attempt timed out during a stall. This member is the suspect, or else exits on behalf of the group.
    Hung,
    /// A network partition separated this member from its group, and has healed.
    Partitioned,
    /// Another member has stayed unreachable although its node is healthy. The head exits on behalf of the group.
    PeerUnreachable,
    /// A newer pod has this member's index.
    Replaced,
    /// A process of the program has survived SIGKILL.
    Unkillable,
    /// The wait timeout expired before an attempt started.
    WaitTimeout,
    /// The supervisor itself has failed, or the reason is one that only a later release knows.
    #[serde(other)]
    Error,
}

impl TerminationRecord {
    pub fn new(reason: ExitReason, message: Option<String>) -> Self {
        Self { version: VERSION, reason, message, incidents: Vec::new(), last_attempt: None }
    }

    /// The record's line, with its line break. Until the line fits in `limit` bytes, the earliest incidents are dropped,
    /// and then the end of the explanation.
    pub fn into_line(mut self, limit: usize) -> String {
        loop {
            let line = serde_json::to_string(&self).unwrap_or_default() + "\n";
            let excess = line.len().saturating_sub(limit);
            if excess > 0 && self.shorten_only_stack() {
                continue;
            }
            match &mut self.message {
                _ if excess == 0 => return line,
                _ if self.incidents.len() <= 1 && self.last_attempt.is_some() => self.last_attempt = None,
                _ if !self.incidents.is_empty() => drop(self.incidents.remove(0)),
                Some(text) if !text.is_empty() => {
                    text.truncate(text.floor_char_boundary(text.len().saturating_sub(excess)));
                }
                _ => return line,
            }
        }
    }

    /// Drops the outermost frame if there is one incident with a stack. Returns whether there was such a frame.
    fn shorten_only_stack(&mut self) -> bool {
        let [FailedAttempt { suspect: Some(suspect), .. }] = self.incidents.as_mut_slice() else { return false };
        suspect.stack.frames.pop().is_some()
    }

    /// Splits a termination `message` into its record, if it has one, and the text that follows.
    pub fn split(message: &str) -> (Option<Self>, &str) {
        let (first, rest) = message.split_once('\n').unwrap_or((message, ""));
        match serde_json::from_str::<Self>(first) {
            Ok(record) => (Some(record).filter(|record| record.version == VERSION), rest),
            Err(_) => (None, message),
        }
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
