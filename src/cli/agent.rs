//! `rollcall agent`. Only Rollcall itself writes these command lines.

use super::{Failure, block_on};
use crate::{
    agent::{self, install, wait},
    files, launcher,
};
use std::{ffi::OsString, path::Path, process::ExitCode};
use tokio::signal::unix::{SignalKind, signal};

/// What ssh exits with when the failure is its own, and not the command's.
const SHELL_FAILED: u8 = 255;
/// What a process that SIGTERM has ended exits with.
const TERMINATED: u8 = 128 + 15;

/// What the agent is asked to do. Launchers outlive an upgrade, so `install` and `shell` keep their arguments.
#[derive(clap::Subcommand)]
pub enum Task {
    /// Copy this binary into the pod's volume
    Copy,
    /// Wait for what rollcall.dev/wait-for names
    Wait(Waiter),
    /// For a launcher: do both, and then wait until the host files let it start
    Install(Waiter),
    /// Run a command in a worker, with ssh's arguments
    Shell { local_host: String, args: Vec<OsString> },
    /// Render the templates on standard input
    Render,
}

/// A pod that waits.
#[derive(clap::Args)]
pub struct Waiter {
    /// The UID that a gate must let through
    #[arg(long, env = "ROLLCALL_AWAIT_UID")]
    await_uid: String,
    #[command(flatten)]
    peers: wait::Peers,
}

impl Task {
    /// Does the task, and returns the process's exit status.
    pub fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Copy => block_on(until_terminated(install::run())),
            Self::Wait(waiter) => block_on(until_terminated(waiter.peers.wait(&waiter.await_uid))),
            Self::Install(waiter) => block_on(until_terminated(hold_launcher(&waiter))),
            Self::Shell { local_host, args } => block_on(shell(&local_host, &args)),
            Self::Render => Ok(files::serve_request().map(|()| ExitCode::SUCCESS)?),
        }
    }
}

async fn hold_launcher(waiter: &Waiter) {
    install::run().await;
    waiter.peers.wait(&waiter.await_uid).await;
    wait::at_gate(Path::new(launcher::CONFIG_DIR), &waiter.await_uid).await;
    eprintln!("every worker is running");
}

async fn until_terminated(task: impl Future<Output = ()>) -> Result<u8, Failure> {
    // As a container's first process, this would otherwise ignore the signal.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        () = task => Ok(0),
        _ = terminate.recv() => Ok(TERMINATED),
    }
}

async fn shell(local_host: &str, args: &[OsString]) -> Result<u8, Failure> {
    agent::shell::run(local_host, args).await.map_err(|error| Failure::with_status(SHELL_FAILED, error))
}
