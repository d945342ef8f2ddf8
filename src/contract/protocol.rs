//! The messages between a member's agent and the head's agent: lines of JSON on one TCP connection.
//!
//! A replacement pod may run the agent of another release. An agent therefore skips any message or field that it does
//! not know, and whatever is added here must be safe to skip. No line may be longer than [`MAX_LINE`].

use super::{
    stacks::{Activity, Stack},
    termination::{FailedAttempt, FailureCause},
};
use serde::{Deserialize, Serialize};

/// A longer line closes the connection. The limit of an agent that cannot resume a session is 1,024 bytes.
pub const MAX_LINE: usize = 16 << 10;

/// A member's first line.
#[derive(Deserialize, Serialize)]
pub struct Hello {
    pub index: usize,
    /// Tells one run of the pod's main container from another.
    #[serde(rename = "life")]
    pub container: u64,
    /// Proves that the member knows its pod's UID or, when it resumes a session, the session's secret.
    pub proof: String,
    /// Whether the member reconnects after a TCP reset.
    #[serde(default)]
    pub resumable: bool,
    /// When the member resumes a session, how many lines it has received in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
}

/// The head's first line.
#[derive(Deserialize, Serialize)]
pub struct Welcome {
    /// Proves that the head knows the same UID or secret as the member.
    pub proof: String,
    /// The secret with which the member can resume a new session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// How many lines the head has received in the session.
    #[serde(default)]
    pub received: u64,
}

/// A message from a member to the head.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "report", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Report {
    /// The member has no processes, and can take part in this attempt or a later one.
    Ready { attempt: u32 },
    /// The program has exceeded its silence timeout or its hang timeout, or no longer does.
    Output { is_quiet: bool },
    /// The ranks have stopped making progress, or make progress again.
    Activity { activity: Activity },
    /// Part of the answer to [`Order::SendStacks`]: a stack, and the value of `RANK` in each process that has it.
    Stack { request: u32, stack: Box<Stack>, ranks: Vec<Option<u32>> },
    /// The end of that answer.
    StacksSent { request: u32 },
    /// The program has succeeded.
    Finished,
    /// The program has failed without being told to stop.
    Failed {
        #[serde(default)]
        failure: ProgramFailure,
    },
    /// The answer to [`Order::Stop`]. There is a `failure` if a rank has already failed and is still shutting down.
    Stopping {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        failure: Option<ProgramFailure>,
    },
    /// The member has no processes, and its container will restart before the next attempt.
    Stopped,
    /// The member's container is about to exit.
    Leaving,
    /// The member's start barrier names another pod as the head.
    HeadReplaced,
}

/// A message from the head to a member.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "order", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Order {
    /// Run the program. A head that sends no `origin` sends no [`Order::Verdict`] either.
    Start {
        attempt: u32,
        #[serde(default)]
        origin: Option<Origin>,
    },
    /// Stop the program. The culprit is the first member that the head has heard of, and the verdict may name another.
    Stop {
        culprit: usize,
        #[serde(rename = "failure")]
        cause: FailureCause,
    },
    /// A host is unreachable. This side of the partition may be the one that is cut off, so shorten the grace period.
    Hurry,
    /// Why the attempt has failed, now that every member has answered or is lost.
    Verdict { incident: Box<FailedAttempt> },
    /// Stop the program, and exit with a failure.
    Dismiss {
        #[serde(rename = "failure")]
        cause: FailureCause,
    },
    /// Report the stacks of the rank processes.
    SendStacks { request: u32 },
    /// Every program has succeeded, so exit with 0.
    Finish,
    /// For the log: the group is waiting for this many members, of which this is the first.
    Waiting { count: usize, first: usize },
}

/// Who has started an attempt, and when.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Origin {
    /// The head's index.
    pub head: usize,
    /// In milliseconds since the Unix epoch, by the head's clock.
    pub started: i64,
}

/// What a member knows about the failure of its own program.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProgramFailure {
    /// The program's exit code, if it has exited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// The error's type and location, such as `ValueError at train.py:42`. This is never text from the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// With `per-slot`, the rank that has failed, unless its error is secondary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Whether the error only says that another rank has failed or has not answered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub secondary: bool,
    /// Whether the program failed soon after its start, in a container that had already run an earlier attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub early_in_reused_container: bool,
}
