//! The controllers' object cache: objects in a compact form, indexed by owner. This module does no I/O.

mod kind;
pub mod limits;
mod object;
mod obstacle;
mod pinning;
mod pod;
mod recently_deleted;
mod runs;
mod store;
mod supervision;
#[cfg(test)]
pub mod test_objects;
mod views;

pub use kind::{Key, Kind};
pub use object::{CONTROLLER_LABEL, MANAGED_BY_LABEL, Object, Owner, hash_of_data, managed_labels};
pub use obstacle::{Obstacle, ObstacleKind};
pub use pinning::HOSTNAME_LABEL;
pub use pod::{AgentState, Disruptor, NODE_LOST_LABEL, PodSummary};
pub use recently_deleted::DeletionContext;
pub use runs::{Exit, Run, Termination};
pub use store::Cache;
pub use views::{Condition, JobView, ReplicaStatus, StatefulSetView};
