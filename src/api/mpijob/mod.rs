//! MPIJob: a launcher that runs `mpirun` once, over a set of workers.

mod pods;
mod rules;
mod types;

pub use pods::Role;
pub use types::{CleanPodPolicy, MPIJob, RunStatus};
