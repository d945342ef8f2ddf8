//! What the rest of Rollcall needs from a kind of job, with one file for each caller.

mod admission;
mod controller;
mod preview;
mod status;

pub use admission::Admission;
pub use controller::{Account, Groups, Mounts, RootedGroup};
pub use preview::{PlannedGroup, Planning};
pub use status::{JobKind, Owners};

/// A kind of object whose pods pass through admission. That object is the pods' *parent*.
pub trait Workload: Admission + Planning + Groups + Sync {}

impl<T: Admission + Planning + Groups + Sync> Workload for T {}
