//! Incidents: who failed first while a group ran, and its last words.
//!
//! `lives` reads from each pod when it ran and how that ended. `breaks` lays the members' lives side by side: wherever
//! all of them ran and then one failed, the group broke. That needs no memory of earlier views. `record` is what is
//! stored, since pods and their statuses do not last.

mod container_runs;
mod dismissal;
mod failures;
mod incident;
mod record;
#[cfg(test)]
mod tests;

pub use dismissal::leaving;
pub use failures::{Evidence, GroupFailure, ProvenLoss};
pub use incident::{Incident, IncidentReason};
pub use record::{IncidentRecord, RECORD_LABEL};
