//! The failures that are the shell's own.

/// Why the shell has no exit status of the command to return.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected [OPTION]... HOST COMMAND...")]
    Usage,
    #[error("cannot run sh: {0}")]
    Local(std::io::Error),
    #[error("cannot report to the agent around mpirun: {0}")]
    Ledger(std::io::Error),
    #[error("OMPI_PRTERUN has been replaced, so a lost worker would pass for success: set ROLLCALL_PRTERUN instead")]
    Bypassed,
    #[error("host {0} has no pod")]
    NoPod(String),
    #[error("cannot find the API server from this pod: {0}")]
    Config(#[from] kube::config::InClusterError),
    #[error("cannot exec in pod {pod}: {source}")]
    Exec { pod: String, source: Box<kube::Error> },
    #[error("the command in pod {pod} has no exit status: {reason}")]
    Lost { pod: String, reason: String },
}
