//! What a member and the head say to each other.
//!
//! A replacement pod may have another release's agent. So these are only ever added to, and whatever is added must be
//! safe to ignore: an agent skips a message or a field that it does not know.

use serde::{Deserialize, Serialize};

/// From a member to the head.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "report", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Report {
    /// None of its processes runs, and it has had no part in this attempt or a later one.
    Ready { attempt: u32 },
    /// Its program has written nothing for the silence timeout, or has written again.
    Output { is_quiet: bool },
    /// Its program has ended by itself, with its work done.
    Finished,
    /// Its program has ended by itself in any other way.
    Failed,
    /// The answer to [`Order::Stop`].
    Stopping,
    /// Its container is about to end.
    Leaving,
    /// Its barrier names another pod as the head.
    HeadReplaced,
}

/// From the head to a member.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "order", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Order {
    /// Run the program.
    Start { attempt: u32 },
    /// Stop the program, and stay for the next attempt.
    Stop { culprit: usize, failure: Failure },
    /// A host is lost. It may be this side that is cut off, so cut the grace period short.
    Hurry,
    /// Stop the program, and end the container as failed.
    Dismiss { failure: Failure },
    /// Every program has finished: end the container with 0.
    Finish,
    /// For the log: this many members are not ready, and this is the first.
    Waiting { count: usize, first: usize },
}

/// Why an attempt has failed.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    /// A member's container is ending.
    Left,
    /// A member's connection has ended. If the member is still there to be told so, it was cut off.
    Disconnected,
    /// A member stays out of reach, and Kubernetes sees nothing wrong with it.
    Unreachable,
    /// A newer pod has a member's index.
    Replaced,
    /// No member has written any output for the silence timeout.
    Silent,
    /// A member's program has ended.
    #[serde(other)]
    Exited,
}
