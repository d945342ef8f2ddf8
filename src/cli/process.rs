//! Helpers that all subcommands share: writing output, running an async task and reporting an exit status.

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

/// An error that ends a command: a one-line message for the user, and an exit status.
pub struct CommandError {
    pub error: Box<dyn Error>,
    pub status: ExitCode,
}

impl CommandError {
    pub fn with_status(status: u8, error: impl Error + 'static) -> Self {
        Self { error: error.into(), status: status.into() }
    }
}

impl<E: Error + 'static> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self::with_status(1, error)
    }
}

/// Writes `text` to standard output.
pub fn print(text: &str) -> io::Result<()> {
    print_with(|out| out.write_all(text.as_bytes()))
}

/// Calls `write` with standard output. A broken pipe, as when the output is piped to `head`, is not an error.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Runs a task that returns the exit status.
pub fn block_on(task: impl Future<Output = Result<u8, CommandError>>) -> Result<ExitCode, CommandError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(task);
    // Do not wait for blocking threads: one may be blocked on standard input indefinitely.
    runtime.shutdown_background();
    status.map(ExitCode::from)
}
