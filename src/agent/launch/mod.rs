//! Wrapping a launch of Open MPI 5, so that it fails if it loses a daemon.
//!
//! There, `mpirun` only runs the program that `OMPI_PRTERUN` names, or else `prterun`. When `prterun` loses a daemon,
//! it says which, kills every remote shell and exits with 0. So in a launcher that variable names the agent, which runs
//! `mpirun` once more without it, and accepts a 0 only if every remote shell has [recorded a clean exit](ledger).

pub mod ledger;
mod mpirun;

use super::child;
use crate::contract::{
    mpi::{CONFIG_DIR, ELASTIC_KEY, OWN_PRTERUN, PRTERUN, PRTERUN_VARIABLE},
    pod::EARLIER_AGENT_DIR,
};
use ledger::Ledger;
use std::{env, ffi::OsString, fs, io, os::unix::process::parent_id, path::Path};

/// A failure of the launch that `mpirun` does not report.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the launch lost its daemon in a worker, so it has failed although Open MPI ended with 0")]
    DaemonLost,
    #[error("only Open MPI 5's mpirun can run {PRTERUN}")]
    NotFromMpirun,
    #[error("cannot watch the launch: {0}")]
    Io(#[from] io::Error),
}

/// Runs the launch for which `prterun` was to be called with this `name` and these `args`. Returns its exit status.
pub async fn run(name: &Path, args: &[OsString]) -> Result<u8, Error> {
    let (program, name) = mpirun::find(name).ok_or(Error::NotFromMpirun)?;
    let mut command = child::command(&program, &[&[name], args].concat(), None)?;
    match env::var_os(OWN_PRTERUN) {
        Some(own) => command.env(PRTERUN_VARIABLE, own),
        None => command.env_remove(PRTERUN_VARIABLE),
    };
    let ledger = Ledger::open(&mut command)?;

    let status = child::run(command).await?;
    if status == 0 && !ledger.all_exited_cleanly().await? && !is_elastic() {
        return Err(Error::DaemonLost);
    }
    Ok(status)
}

/// Whether a launch that has no ledger got past [`run`] because its script has replaced the variable, and could
/// therefore pass a loss for success.
pub fn is_bypassed() -> bool {
    let is_agent = |program: &OsString| program == PRTERUN || Path::new(program).starts_with(EARLIER_AGENT_DIR);
    env::var_os(PRTERUN_VARIABLE).is_some_and(|program| !is_agent(&program)) && !is_elastic()
}

/// Whether a remote shell that has no ledger was started by a `prterun` or `prte` that the user called directly, and whose
/// result decides the job's. It decides nothing in a LeaderWorkerSet, which restarts a container after any exit.
pub fn is_direct_prterun() -> bool {
    let parent = |file: &str| fs::read(format!("/proc/{}/{file}", parent_id())).unwrap_or_default();
    let is_direct = match parent("comm").trim_ascii_end() {
        b"prterun" => true,
        // Open MPI starts `prte` itself when a program that runs without `mpirun` calls `MPI_Comm_spawn`.
        b"prte" => !parent("cmdline").split(|&byte| byte == 0).any(|argument| argument == b"--singleton"),
        _ => false,
    };
    is_direct && env::var_os("LWS_GROUP_SIZE").is_none() && !is_elastic()
}

/// Whether the job may lose workers. This can change while the launch runs.
fn is_elastic() -> bool {
    Path::new(CONFIG_DIR).join(ELASTIC_KEY).exists()
}
