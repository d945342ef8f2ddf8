//! Everything needed to run `mpirun` in one pod and its ranks in others, without SSH.
//!
//! The same launcher serves an MPIJob and a group. `job` is the name of either.

pub mod objects;
mod variables;
mod wiring;

pub use variables::{OWN_PRTERUN, PRTERUN, PRTERUN_VARIABLE, VARIABLES, move_own_prterun};
pub use wiring::attach;

/// Where the host files are in the launcher's container.
pub const CONFIG_DIR: &str = "/etc/mpi";
/// The host file with a line `HOST POD` for each host whose pod has another name, and just `HOST` for one that has
/// no pod. It exists only where some pod has another name.
pub const PODS_KEY: &str = "pods";
/// The host file that exists while the job may lose workers. It is no variable, since that can change under a launch.
pub const ELASTIC_KEY: &str = "elastic";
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
