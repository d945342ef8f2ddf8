//! `rollcall agent`. Only Rollcall itself writes these command lines.

use super::{
    process::{Failure, block_on},
    register,
};
use crate::{
    agent::{self, child, install, launch, patience::Patience, supervise, token, wait},
    inject::{files, launcher, supervisor::UID_VARIABLE},
    live::cluster::Cluster,
};
use k8s_openapi::jiff::SignedDuration;
use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};
use tokio::signal::unix::{SignalKind, signal};

/// What ssh exits with when the failure is its own, and not the command's.
const SHELL_FAILED: u8 = 255;
/// What a shell exits with when it cannot find a program.
const NOT_RUN: u8 = 127;

/// What the agent is asked to do. Launchers outlive an upgrade, so `install` and `shell` keep their arguments.
#[derive(clap::Subcommand)]
pub enum Task {
    /// Copy this binary into the pod's volume
    Copy,
    /// Wait for what rollcall.dev/wait-for names
    Wait {
        /// Copy the binary first
        #[arg(long)]
        copy: bool,
        #[command(flatten)]
        waiter: Waiter,
    },
    /// For a launcher: do both, and then wait until the host files let it start
    Install(Waiter),
    /// Run a program once for each attempt of its group
    Supervise(supervise::Config),
    /// Return once that has started the program
    Started {
        #[arg(long, env = UID_VARIABLE)]
        uid: String,
    },
    /// Run a command in a worker, with ssh's arguments
    Shell { local_host: String, args: Vec<OsString> },
    /// Stand in for Open MPI 5's prterun, with its name and its arguments
    Launch { name: PathBuf, args: Vec<OsString> },
    /// Become a program that is killed when its parent ends
    Exec {
        #[arg(long)]
        open_files: Option<u64>,
        program: PathBuf,
        name: OsString,
        args: Vec<OsString>,
    },
    /// Render the templates on standard input
    Render,
    /// Register the webhooks, once the API server gets answers from them
    Register(Registration),
}

/// What the Job `rollcall-register` registers.
#[derive(clap::Args)]
pub struct Registration {
    /// The mutating and the validating configuration
    #[arg(long, value_name = "FILE")]
    webhooks: PathBuf,
    /// The CA of the serving certificate
    #[arg(long, value_name = "FILE")]
    ca: PathBuf,
    /// How long to wait for answers
    #[arg(long, value_name = "SECONDS")]
    timeout: u32,
}

/// A pod that waits.
#[derive(clap::Args)]
pub struct Waiter {
    /// The UID that a barrier must let through
    #[arg(long, env = "ROLLCALL_AWAIT_UID")]
    await_uid: String,
    /// Fail after this long, such as 20m
    #[arg(long)]
    timeout: Option<SignedDuration>,
    #[command(flatten)]
    peers: wait::Peers,
}

impl Task {
    /// Does the task, and returns the process's exit status.
    pub fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Copy => Ok(install::run().map(|()| ExitCode::SUCCESS)?),
            Self::Wait { copy, waiter } => block_on(until_terminated(waiter.hold(copy))),
            Self::Install(waiter) => block_on(until_terminated(waiter.hold_launcher())),
            Self::Supervise(config) => block_on(async { Ok(supervise::run(&config).await?) }),
            Self::Started { uid } => Ok(supervise::started::wait(&uid).map(|()| ExitCode::SUCCESS)?),
            Self::Shell { local_host, args } => block_on(shell(&local_host, &args)),
            Self::Launch { name, args } => block_on(async { Ok(launch::run(&name, &args).await?) }),
            Self::Exec { open_files, program, name, args } => {
                Err(Failure::with_status(NOT_RUN, child::exec(&program, &name, &args, open_files)))
            }
            Self::Render => Ok(files::serve_request().map(|()| ExitCode::SUCCESS)?),
            Self::Register(registration) => block_on(registration.run()),
        }
    }
}

impl Registration {
    async fn run(&self) -> Result<u8, Failure> {
        let read = |path: &Path| {
            fs::read_to_string(path)
                .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
        };
        let webhooks = read(&self.webhooks)?;
        let ca = read(&self.ca)?;
        let cluster = Cluster::of_user(None).await?;
        register::run(&cluster, &webhooks, ca.as_bytes(), Duration::from_secs(self.timeout.into())).await?;
        eprintln!("the webhooks answer, and are registered");
        Ok(0)
    }
}

impl Waiter {
    async fn hold(&self, copies: bool) -> Result<(), Failure> {
        if copies {
            install::run()?;
        }
        Ok(self.peers.wait(&self.await_uid, &Patience::new(self.timeout)).await?)
    }

    async fn hold_launcher(&self) -> Result<(), Failure> {
        let patience = Patience::new(self.timeout);
        install::run()?;
        self.peers.wait(&self.await_uid, &patience).await?;
        wait::at_barrier(Path::new(launcher::CONFIG_DIR), &self.await_uid, &patience).await?;
        eprintln!("every worker is running");
        Ok(token::check().await?)
    }
}

async fn until_terminated(task: impl Future<Output = Result<(), Failure>>) -> Result<u8, Failure> {
    // As a container's first process, this would otherwise ignore the signal.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = task => result.map(|()| 0),
        _ = terminate.recv() => Ok(child::TERMINATED),
    }
}

async fn shell(local_host: &str, args: &[OsString]) -> Result<u8, Failure> {
    agent::shell::run(local_host, args).await.map_err(|error| Failure::with_status(SHELL_FAILED, error))
}
