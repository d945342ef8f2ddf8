//! The remote shell: what `mpirun` calls in place of `ssh`.
//!
//! An ordinary command is tied to one exec stream, as it would be to one SSH connection. The *daemon* that `mpirun`
//! starts in each worker, and that starts the ranks there, must outlast any stream. So it is run in another way.

mod arguments;
mod command;
mod daemon;
mod environment;
mod implementation;
mod report;
mod script;
mod worker;

use arguments::Arguments;
use implementation::Implementation;
use std::{
    ffi::{OsStr, OsString},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::Command,
};
use worker::Worker;

/// Why the shell has no exit status of the command to return.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected [OPTION]... HOST COMMAND...")]
    Usage,
    #[error("cannot run sh: {0}")]
    Local(std::io::Error),
    #[error("cannot find the API server from this pod: {0}")]
    Config(#[from] kube::config::InClusterError),
    #[error("cannot exec in pod {pod}: {source}")]
    Refused { pod: String, source: Box<kube::Error> },
    #[error("the command in pod {pod} has no exit status: {reason}")]
    Lost { pod: String, reason: String },
}

/// Runs the command in `args`, which are as for ssh, and returns its exit status. `job` names the MPIJob or the leader.
pub async fn run(job: &str, args: &[OsString]) -> Result<u8, Error> {
    let Arguments { pod, words } = Arguments::parse(args).ok_or(Error::Usage)?;
    // A leader with a rank is among its own hosts, and needs no grant to reach itself.
    if pod == job {
        let error = Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script::join(&words))).exec();
        return Err(Error::Local(error));
    }
    let worker = Worker::find(pod).await?;
    match Implementation::of_daemon(&words) {
        Some(implementation) => daemon::run(&worker, &implementation.daemon_script(&words)).await,
        None => command::run(&worker, &script::join(&words)).await,
    }
}
