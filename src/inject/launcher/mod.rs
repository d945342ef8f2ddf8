//! Everything needed to run `mpirun` in one pod and its ranks in others, without SSH.
//!
//! The same launcher serves an MPIJob and a group. `job` is the name of either.

pub mod objects;
mod variables;
mod wiring;

pub use variables::{VARIABLES, move_own_prterun};
pub use wiring::attach;

const SUFFIX: &str = "-launcher";

/// The name of a job's ServiceAccount, Role and RoleBinding, and of an MPIJob's Job.
pub fn name(job: &str) -> String {
    [job, SUFFIX].concat()
}

/// The inverse of [`name`].
pub fn job_of(name: &str) -> Option<&str> {
    name.strip_suffix(SUFFIX)
}

/// The name of the ConfigMap with a job's host files.
pub fn config_name(job: &str) -> String {
    format!("{job}-config")
}
