//! Who starts, who stops and whose container exits: two state machines with no I/O.
//!
//! Every agent is a [`Member`]. The head's agent is also the [`Head`], to which all members connect, including its own.

mod head;
mod member;
mod session;
#[cfg(test)]
mod simulation;
mod stall;
mod suspect;
#[cfg(test)]
mod tests;
mod verdict;

pub use head::{Absent, Head};
pub use member::{Action, Event, Member};
pub use session::Session;
pub use verdict::Identity;

use std::time::{Duration, Instant};

/// A host that has not answered for this long is lost. The kernel answers, so a starved or stopped process is not lost.
/// A connection that was reset can be resumed for just as long.
pub const HOST_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the kernel probes an idle connection.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// A group in which no rank has made progress for this long is stalled.
pub const STALL_AFTER: Duration = Duration::from_secs(20);
/// The longest grace period on either side of a network partition.
const PARTITION_GRACE: Duration = Duration::from_secs(20);
/// How long a program may still run on a host after this side has found that host lost. This side can time out one
/// probe early, and the other side can take twice as long, because sending data restarts the kernel's timeout.
const FENCE: Duration = HOST_TIMEOUT.saturating_add(KEEPALIVE_INTERVAL).saturating_add(PARTITION_GRACE);
/// How long processes may take to exit after SIGKILL. Freeing a terabyte of memory is slow.
const KILL_TIMEOUT: Duration = Duration::from_mins(2);

/// What the state machines need to know about their pod.
#[derive(Clone, Copy)]
pub struct Settings {
    pub index: usize,
    pub size: usize,
    /// The time from SIGTERM to SIGKILL.
    pub grace: Duration,
    /// The time from SIGTERM to SIGKILL after another member has crashed.
    pub crash_grace: Duration,
    /// Whether the program is a server: any exit is a failure, and on a planned stop the head drains first.
    pub serves: bool,
    /// Whether every attempt needs a new container.
    pub restarts_container: bool,
}

/// How a connection has ended for good.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// The other host has closed the connection, as it does when a container exits.
    Closed,
    /// The other host has not answered for [`HOST_TIMEOUT`].
    Unanswered,
}

/// An instant whose wall-clock time is known, from which the state machines date their records.
#[derive(Clone, Copy)]
pub struct Epoch {
    pub instant: Instant,
    /// Milliseconds since the Unix epoch.
    pub unix_millis: i64,
}

impl Epoch {
    fn unix_millis_at(self, now: Instant) -> i64 {
        self.unix_millis.saturating_add(now.duration_since(self.instant).as_millis().try_into().unwrap_or(i64::MAX))
    }
}
