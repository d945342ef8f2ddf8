//! The command line: a file for each subcommand.

mod agent;
mod certs;
mod crds;
mod preview;
mod serve;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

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
    /// Print the CustomResourceDefinitions
    Crds,
    /// Internal: what Rollcall runs in launcher pods and in processes of its own
    #[command(subcommand)]
    Agent(agent::Task),
}

impl Command {
    /// Runs the subcommand, and returns the status with which the process should exit.
    pub fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Serve(args) => args.run(),
            Self::Certs(args) => args.run(),
            Self::Preview(args) => args.run(),
            Self::Crds => crds::run(),
            Self::Agent(task) => task.run(),
        }
    }
}

/// What ends a command early: one line for the user, and an exit status.
pub struct Failure {
    pub error: Box<dyn Error>,
    pub status: ExitCode,
}

impl Failure {
    fn with_status(status: u8, error: impl Error + 'static) -> Self {
        Self { error: error.into(), status: status.into() }
    }
}

impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::with_status(1, error)
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
