//! Incidents: the failures of a running group, and the member that failed first in each.
//!
//! `container_runs` reads from each pod when it ran and how each run ended, and `deletions` tells a deletion by the
//! pod's owner from any other. `attribution` turns the runs into incidents, and needs no memory of earlier views.
//! `record` stores the incidents, because pods and their statuses do not last. `suspects` finds the nodes that they
//! point to.

mod attribution;
mod container_runs;
mod deletions;
mod incident;
mod record;
mod suspects;
#[cfg(test)]
mod tests;

pub(super) use attribution::first_to_crash;
pub use attribution::{Evidence, GroupFailure, ProvenLoss};
pub use deletions::leaving;
pub use incident::{Incident, IncidentReason};
pub use record::{IncidentRecord, RECORD_LABEL};
pub use suspects::{SuspectNode, suspect_nodes};
