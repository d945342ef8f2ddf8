//! `rollcall status`: the view of live jobs, read from the cluster with the caller's own permissions.
//!
//! The command needs no controller and no annotation. `snapshot` reads a namespace, `jobs` builds the view of each job,
//! and `print` formats the result.

mod cluster_args;
mod command;
mod error_logs;
mod findings;
mod finishing;
mod incidents;
mod jobs;
mod kueue;
mod objects;
mod print;
mod snapshot;
mod stall;
mod summary;
mod target;

pub use cluster_args::ClusterArgs;
pub use command::{Args, Output};
pub use jobs::find as find_job;
pub use snapshot::{Error, Scope};
pub use target::Target;
