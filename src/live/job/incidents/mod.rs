//! Incidents: the failures of a running group, and the member that failed first in each.
//!
//! `container_runs` reads from each pod when it ran and how each run ended, and `deletions` tells a deletion by the
//! pod's owner from any other. `attribution` turns the runs into incidents, and needs no memory of earlier views.
//! `record` stores the incidents, because pods and their statuses do not last. `downtime` finds when each one
//! ended. `suspects`, `node_history` and `repeats` tell a faulty node from a faulty program.

mod attribution;
mod container_runs;
mod deletions;
mod downtime;
mod incident;
mod node_history;
mod record;
mod repeats;
mod suspects;
#[cfg(test)]
mod tests;

pub(super) use attribution::first_to_crash;
pub use attribution::{Evidence, GroupFailure, ProvenLoss};
pub(super) use container_runs::CLOCK_SKEW;
pub use deletions::leaving;
pub use downtime::{CurrentAttempt, Starts, Totals};
pub use incident::{Incident, IncidentReason};
pub use node_history::{FollowingFailure, MAX_MOVES, Movable, Move, NodeHistory};
pub use record::{AVOIDED_NODES, IncidentRecord, RECORD_LABEL};
pub use repeats::{RepeatedError, repeated_errors};
pub use suspects::{SuspectNode, suspect_nodes};
