//! The command line: a file for each subcommand.

mod agent;
mod certs;
mod completions;
mod crds;
mod logs;
mod preview;
mod process;
mod register;
mod serve;
mod stacks;
mod status;

use clap::{CommandFactory, Parser, Subcommand};
use process::CommandError;
use std::{ffi::OsString, path::Path, process::ExitCode};

/// Tells each pod of a multi-host Kubernetes job who it is, who its peers are and where it may run.
#[derive(clap::Parser)]
#[command(name = "rollcall", version, after_help = "To try it:\n  rollcall certs --dir certs\n  rollcall serve")]
pub enum Command {
    /// Run the admission webhook, and any controllers
    Serve(serve::Args),
    /// Write a CA and a serving certificate
    Certs(certs::Args),
    /// Show what admission would do to manifests, with no cluster
    Preview(preview::Args),
    /// Show the members of a live job, and why any of them are missing or not running
    Status(status::Args),
    /// Print the logs of all members of a job, merged in timestamp order
    Logs(logs::Args),
    /// Print the Python stacks of a job's ranks, with equal ones merged
    Stacks(stacks::Args),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Internal: commands that Rollcall runs in users' pods and in its own subprocesses
    #[command(subcommand)]
    Agent(agent::Task),
}

impl Command {
    /// Parses the process's arguments, and exits if they are invalid. When invoked as a kubectl plugin, the subcommand
    /// defaults to `status`. When invoked as `prterun`, all arguments are Open MPI's.
    pub fn from_arguments() -> Self {
        let mut arguments: Vec<OsString> = std::env::args_os().collect();
        let is_invoked_as = |name: &str| arguments.first().is_some_and(|program| Path::new(program).ends_with(name));
        if is_invoked_as("prterun") {
            return Self::parse_from(
                ["rollcall", "agent", "launch", "--"].map(OsString::from).into_iter().chain(arguments),
            );
        }
        let is_plugin = is_invoked_as("kubectl-rollcall");
        let first = arguments.get(1).and_then(|first| first.to_str()).unwrap_or_default();
        if is_plugin && !Self::has_subcommand(first) && !["help", "--version", "-V"].contains(&first) {
            arguments.insert(1, "status".into());
        }
        Self::parse_from(arguments)
    }

    /// Runs the subcommand, and returns the status with which the process should exit.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        match self {
            Self::Serve(args) => args.run(),
            Self::Certs(args) => args.run(),
            Self::Preview(args) => args.run(),
            Self::Status(args) => args.run(),
            Self::Logs(args) => args.run(),
            Self::Stacks(args) => args.run(),
            Self::Crds => crds::run(),
            Self::Completions { shell } => completions::run(shell, &Self::command()),
            Self::Agent(task) => task.run(),
        }
    }
}
