//! `rollcall agent`. Only Rollcall itself writes these command lines.

use super::Failure;
use crate::{agent, files};
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};

/// What ssh exits with when the failure is its own, and not the command's.
const SHELL_FAILED: u8 = 255;
const TERMINATED: u8 = 128 + 15;

#[derive(clap::Subcommand)]
pub enum Task {
    /// Copy this binary into the launcher's volume
    Install {
        /// Then wait until the host files say that this UID is ready
        #[arg(long, env = "ROLLCALL_AWAIT_UID")]
        await_uid: String,
    },
    /// Run a command in a worker, with ssh's arguments
    Shell { job: String, args: Vec<String> },
    /// Render the templates on standard input
    Render,
}

impl Task {
    pub fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Render => Ok(files::serve_request().map(|()| ExitCode::SUCCESS)?),
            Self::Shell { job, args } => block_on(async {
                agent::shell::run(&job, &args).await.map_err(|error| Failure::with_status(SHELL_FAILED, error))
            }),
            Self::Install { await_uid } => block_on(async {
                // As a container's first process, this would otherwise ignore the signal.
                let mut terminate = signal(SignalKind::terminate())?;
                tokio::select! {
                    () = agent::install::run(&await_uid) => Ok(0),
                    _ = terminate.recv() => Ok(TERMINATED),
                }
            }),
        }
    }
}

fn block_on(task: impl Future<Output = Result<u8, Failure>>) -> Result<ExitCode, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(task);
    // A thread may be blocked on standard input for ever.
    runtime.shutdown_background();
    status.map(ExitCode::from)
}
