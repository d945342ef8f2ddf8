//! Errors of the remote shell itself, as opposed to failures of the command that it runs.

/// The reason why the remote shell cannot return the command's exit status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected [OPTION]... HOST COMMAND...")]
    Usage,
    #[error("cannot run sh: {0}")]
    Local(std::io::Error),
    #[error("cannot report to the Rollcall agent that wraps mpirun: {0}")]
    Ledger(std::io::Error),
    #[error(
        "OMPI_PRTERUN was overridden, so a launch that loses a worker could exit with 0: set ROLLCALL_PRTERUN instead"
    )]
    Bypassed,
    #[error("prterun and prun exit with 0 when they lose a worker: call mpirun instead")]
    DirectPrterun,
    #[error("host {0} currently has no pod")]
    NoPod(String),
    #[error("cannot load the in-cluster configuration for the API server: {0}")]
    Config(#[from] kube::config::InClusterError),
    #[error("cannot exec in pod {pod}: {source}")]
    Exec { pod: String, source: Box<kube::Error> },
    #[error("cannot get the exit status of the command in pod {pod}: {reason}")]
    Lost { pod: String, reason: String },
}
