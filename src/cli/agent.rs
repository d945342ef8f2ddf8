//! `rollcall agent`. Only Rollcall itself writes these command lines.

use super::{
    process::{CommandError, block_on},
    register,
};
use crate::{
    agent::{
        self,
        barrier::{Conditions, LocalPod, Pending, Wait},
        child, install, launch,
        supervise::{
            self,
            serving::{check::Prober, pre_stop::Hook},
        },
        token,
    },
    contract::{
        barrier::MountedBarrier,
        mpi,
        pod::{AWAITED_UID_VARIABLE, UID_VARIABLE},
        supervisor::ProbeKind,
    },
    inject::files,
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

/// The exit code of ssh when it has failed itself, as opposed to the remote command.
const SHELL_FAILED: u8 = 255;
/// The exit code of a shell that cannot find a program.
const NOT_RUN: u8 = 127;

/// The agent's subcommands. Launchers outlive an upgrade, so the arguments of `install` and `shell` must not change.
#[derive(clap::Subcommand)]
pub enum Task {
    /// Copy this binary into the pod's volume
    Copy,
    /// Wait at the start barrier
    Wait {
        /// Copy the binary first
        #[arg(long)]
        copy: bool,
        #[command(flatten)]
        waiter: Waiter,
    },
    /// In an MPI launcher: copy the binary, wait at the start barrier, and wait until every worker runs
    Install(Waiter),
    /// Run a program once for each attempt of its group
    Supervise(Box<supervise::Config>),
    /// Answer one of the kubelet's probes of a supervised container
    Probe {
        kind: ProbeKind,
        #[arg(long, env = UID_VARIABLE)]
        uid: String,
    },
    /// Run one of a server's own probes
    Check(Prober),
    /// Run a server's preStop hook
    PreStop(Hook),
    /// In the head's container: print the stacks of the group's ranks as JSON
    Stacks {
        #[arg(long, env = UID_VARIABLE)]
        uid: String,
    },
    /// Run a command in a worker, with ssh's arguments
    Shell { local_host: String, args: Vec<OsString> },
    /// Wrap Open MPI 5's prterun, given its name and its arguments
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

/// An init container that waits.
#[derive(clap::Args)]
pub struct Waiter {
    /// The UID that the barrier must list
    #[arg(long, env = AWAITED_UID_VARIABLE)]
    await_uid: String,
    /// Fail after this long, such as 20m
    #[arg(long)]
    timeout: Option<SignedDuration>,
    #[command(flatten)]
    pod: LocalPod,
    #[command(flatten)]
    conditions: Conditions,
}

impl Task {
    /// Does the task, and returns the process's exit status.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        match self {
            Self::Copy => Ok(install::run().map(|()| ExitCode::SUCCESS)?),
            Self::Wait { copy, waiter } => block_on(until_terminated(waiter.wait(copy))),
            Self::Install(waiter) => block_on(until_terminated(waiter.wait_in_launcher())),
            Self::Supervise(config) => block_on(async { Ok(supervise::run(&config).await?) }),
            Self::Probe { kind, uid } => block_on(succeeds(supervise::probe::run(kind, &uid))),
            Self::Check(prober) => block_on(succeeds(prober.run())),
            Self::PreStop(hook) => block_on(succeeds(hook.run())),
            Self::Stacks { uid } => Ok(supervise::print_stacks(&uid).map(|()| ExitCode::SUCCESS)?),
            Self::Shell { local_host, args } => block_on(shell(&local_host, &args)),
            Self::Launch { name, args } => block_on(async { Ok(launch::run(&name, &args).await?) }),
            Self::Exec { open_files, program, name, args } => {
                Err(CommandError::with_status(NOT_RUN, child::exec(&program, &name, &args, open_files)))
            }
            Self::Render => Ok(files::serve_request().map(|()| ExitCode::SUCCESS)?),
            Self::Register(registration) => block_on(registration.run()),
        }
    }
}

impl Registration {
    async fn run(&self) -> Result<u8, CommandError> {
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
    async fn wait(&self, copies_binary: bool) -> Result<(), CommandError> {
        if copies_binary {
            install::run()?;
        }
        self.wait_for_group(&mut Wait::new(self.timeout)).await
    }

    async fn wait_in_launcher(&self) -> Result<(), CommandError> {
        let mut wait = Wait::new(self.timeout);
        install::run()?;
        self.wait_for_group(&mut wait).await?;
        let host_files = MountedBarrier::new(Path::new(mpi::CONFIG_DIR));
        wait.until(async || host_files.check(&self.await_uid).map_err(Pending::Barrier)).await?;
        eprintln!("every worker is running");
        Ok(token::check().await?)
    }

    /// Returns at once in a pod that has no `wait-for`, and therefore no name to check.
    async fn wait_for_group(&self, wait: &mut Wait) -> Result<(), CommandError> {
        let Conditions { head_address, head_port, own_address } = &self.conditions;
        if head_address.is_some() || own_address.is_some() {
            wait.until(async || self.pod.check(&self.await_uid, &self.conditions).await).await?;
            eprintln!("{}", if head_port.is_some() { "the head is listening" } else { "every member is present" });
        }
        Ok(())
    }
}

async fn until_terminated(task: impl Future<Output = Result<(), CommandError>>) -> Result<u8, CommandError> {
    // As a container's first process, this would otherwise ignore the signal.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = task => result.map(|()| 0),
        _ = terminate.recv() => Ok(child::TERMINATED),
    }
}

async fn succeeds(task: impl Future<Output = io::Result<()>>) -> Result<u8, CommandError> {
    Ok(task.await.map(|()| 0)?)
}

async fn shell(local_host: &str, args: &[OsString]) -> Result<u8, CommandError> {
    agent::shell::run(local_host, args).await.map_err(|error| CommandError::with_status(SHELL_FAILED, error))
}
