//! The record that a supervisor leaves as the first line of its container's termination message.

use serde::{Deserialize, Serialize};

/// The kubelet reads at most this many bytes of a termination message.
pub const MESSAGE_LIMIT: usize = 4096;
/// Fields may be added within a version.
const VERSION: u32 = 1;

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
}

/// See [`TerminationRecord::reason`].
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum ExitReason {
    /// This member's program was the first to fail.
    ProgramFailed,
    /// The kubelet told the container to stop.
    Terminated,
    /// No member wrote any output for the silence timeout. The head exits on behalf of the group.
    Silent,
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
        Self { version: VERSION, reason, message }
    }

    /// The record's line, with its line break.
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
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
