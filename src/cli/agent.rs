//! `rollcall agent`. Only Rollcall itself writes these command lines.

use super::Failure;
use crate::{agent, files};
use std::{ffi::OsString, process::ExitCode};
use tokio::signal::unix::{SignalKind, signal};

/// What ssh exits with when the failure is its own, and not the command's.
const SHELL_FAILED: u8 = 255;
/// What a process that SIGTERM has ended exits with.
const TERMINATED: u8 = 128 + 15;

/// What the agent is asked to do. Launchers outlive an upgrade, so `install` and `shell` keep their arguments.
#[derive(clap::Subcommand)]
pub enum Task {
    /// Copy this binary into the launcher's volume
    Install {
        /// Then wait until the host files say that this UID is ready
        #[arg(long, env = "ROLLCALL_AWAIT_UID")]
        await_uid: String,
    },
    /// Run a command in a worker, with ssh's arguments
    Shell { local_host: String, args: Vec<OsString> },
    /// Render the templates on standard input
    Render,
}

impl Task {
    /// Does the task, and returns the process's exit status.
    pub fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Install { await_uid } => block_on(install(&await_uid)),
            Self::Shell { local_host, args } => block_on(shell(&local_host, &args)),
            Self::Render => Ok(files::serve_request().map(|()| ExitCode::SUCCESS)?),
        }
    }
}

async fn install(uid: &str) -> Result<u8, Failure> {
    // As a container's first process, this would otherwise ignore the signal.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        () = agent::install::run(uid) => Ok(0),
        _ = terminate.recv() => Ok(TERMINATED),
    }
}

async fn shell(local_host: &str, args: &[OsString]) -> Result<u8, Failure> {
    agent::shell::run(local_host, args).await.map_err(|error| Failure::with_status(SHELL_FAILED, error))
}

fn block_on(task: impl Future<Output = Result<u8, Failure>>) -> Result<ExitCode, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(task);
    // A thread may be blocked on standard input for ever.
    runtime.shutdown_background();
    status.map(ExitCode::from)
}
