//! The controllers' object cache: objects in a compact form, indexed by owner. This module does no I/O.

mod departures;
#[cfg(test)]
pub mod drafts;
mod kind;
pub mod limits;
mod object;
mod obstacle;
mod pod;
mod runs;
mod store;
mod views;

pub use departures::Leaving;
pub use kind::{Key, Kind};
pub use object::{CONTROLLER_LABEL, MANAGED_BY_LABEL, Object, Owner, hash_of_data, managed_labels};
pub use obstacle::{Obstacle, ObstacleKind};
pub use pod::{AgentState, NODE_LOST_LABEL, PodSummary};
pub use runs::{Exit, Run, Termination};
pub use store::Cache;
pub use views::{Condition, JobView, ReplicaStatus, StatefulSetView};
