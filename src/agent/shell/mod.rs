//! The remote shell: what `mpirun` calls in place of `ssh`.
//!
//! An ordinary command is tied to one exec stream, as it would be to one SSH connection. The *daemon* that `mpirun`
//! starts in each worker, and that starts the ranks there, must outlive any stream, so it is detached from it.

mod arguments;
mod command;
mod daemon;
mod daemon_state;
mod environment;
mod error;
mod implementation;
mod prted;
mod script;
mod worker;

pub use error::Error;

use crate::contract::mpi::{CONFIG_DIR, PODS_KEY};
use arguments::Arguments;
use implementation::Implementation;
use std::{
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::Command,
};
use worker::Worker;

/// Runs the command in `args`, which are as for ssh, and returns its exit status. `local` is this pod's host name.
pub async fn run(local: &str, args: &[OsString]) -> Result<u8, Error> {
    let Arguments { host, command } = Arguments::parse(args).ok_or(Error::Usage)?;
    // A leader with a rank is among its own hosts, and needs no RBAC permission to reach itself.
    if host == local {
        let error = Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script::join(&command))).exec();
        return Err(Error::Local(error));
    }
    let implementation = Implementation::of_daemon(&command);
    let remote = async {
        let worker = Worker::find(&pod_of(host)?).await?;
        match implementation {
            Some(implementation) => daemon::run(&worker, &implementation.daemon_script(&command)).await,
            None => command::run(&worker, &script::join(&command)).await,
        }
    };
    match implementation {
        Some(Implementation::OpenMpi5) => prted::run_and_record(host, remote).await,
        _ => remote.await,
    }
}

/// The name of the pod that is `host` now. A name that the host files do not translate is taken for a pod's.
fn pod_of(host: &str) -> Result<String, Error> {
    let listed = fs::read_to_string(Path::new(CONFIG_DIR).join(PODS_KEY)).unwrap_or_default();
    let mut lines = listed.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
    match lines.find(|(name, _)| *name == host) {
        Some((_, "")) => Err(Error::NoPod(host.to_owned())),
        Some((_, pod)) => Ok(pod.to_owned()),
        None => Ok(host.to_owned()),
    }
}
