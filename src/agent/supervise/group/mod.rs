//! Who starts, who stops and who ends its container: two state machines with no I/O, and what they say to each other.
//!
//! Every agent is a [`Member`]. The head's is also the [`Head`], to which all members connect, its own included.

mod head;
mod member;
#[cfg(test)]
mod simulation;

pub use crate::contract::protocol::{Failure, Order, Report};
pub use head::{Absent, Head, Identity};
pub use member::{Action, Ending, Event, Member};

use std::time::Duration;

/// A host that has not answered for this long is lost. Its kernel answers, so a starved or stopped process is not.
pub const LOST_AFTER: Duration = Duration::from_secs(30);
/// How often the kernel asks an idle connection's other end.
pub const PROBE_EVERY: Duration = Duration::from_secs(1);
/// The longest grace period on either side of a cut. A program that is cut off is then dead before its pod is replaced.
const LAST_GRACE: Duration = Duration::from_secs(20);
/// How long after a host is found lost a program may still run on it. This side can find out one probe early, and the
/// other side twice as late, because the kernel counts anew from something that it has sent into the cut.
const FENCE: Duration = LOST_AFTER.saturating_add(PROBE_EVERY).saturating_add(LAST_GRACE);

/// Processes that outlast SIGKILL for this long are given up on. One that frees a terabyte is slow.
const TEARDOWN: Duration = Duration::from_mins(2);

/// How a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// The other host has closed it, as it does when a container ends.
    Closed,
    /// The other host has not answered for [`LOST_AFTER`].
    Unanswered,
}
