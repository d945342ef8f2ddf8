//! What it takes to run `mpirun` in one pod and its ranks in others, with no SSH.
//!
//! The same launcher serves an MPIJob and a group. `job` is the MPIJob's name, or the group's leader's.

mod objects;
mod variables;
mod wiring;

pub use objects::{Host, account, binding, host_files, role};
pub use variables::VARIABLES;
pub use wiring::{AGENT_CONTAINER, Wiring};

/// Where the agent and the host files are in the launcher's container.
pub const AGENT_DIR: &str = "/opt/rollcall";
pub const CONFIG_DIR: &str = "/etc/mpi";
/// In the host files: the UID of the leader or MPIJob that may start, or else what it is waiting for.
pub const READY_KEY: &str = "ready";
pub const WAITING_KEY: &str = "waiting";

const SUFFIX: &str = "-launcher";

/// The name of a job's ServiceAccount, Role and RoleBinding.
pub fn name(job: &str) -> String {
    format!("{job}{SUFFIX}")
}

/// The job that has this [`name`].
pub fn job(name: &str) -> Option<&str> {
    name.strip_suffix(SUFFIX)
}

pub fn config_name(job: &str) -> String {
    format!("{job}-config")
}
