//! Lets the remote shells of a launch tell the agent that wraps `mpirun` whether their daemons exited cleanly.
//!
//! Each shell writes one record before it starts a daemon, and another if the daemon exits cleanly. A shell that is
//! killed never writes the second record, and so counts as a lost daemon. The ledger is a pipe, which closes once all
//! shells have exited. The shells open it through `/proc`, because `prterun` passes them no file descriptors and the
//! launcher may have no writable directory.

use std::{
    env,
    fs::{File, OpenOptions},
    io::{self, Write},
    os::fd::AsRawFd,
    process::{self, Command},
};
use tokio::{io::AsyncReadExt, net::unix::pipe, task::JoinHandle};

/// The environment variable that contains the ledger's path.
const PATH_VARIABLE: &str = "ROLLCALL_LAUNCH_LEDGER";
const STARTED: u8 = b'+';
const EXITED_CLEANLY: u8 = b'-';

/// The reading end of the ledger, which the agent owns.
pub struct Ledger {
    /// Keeps the pipe open while more shells may still start.
    writer: pipe::Sender,
    records: JoinHandle<io::Result<Vec<u8>>>,
}

impl Ledger {
    /// Creates a ledger for the shells that `mpirun` will start.
    pub fn open(mpirun: &mut Command) -> io::Result<Self> {
        let (writer, mut reader) = pipe::pipe()?;
        mpirun.env(PATH_VARIABLE, format!("/proc/{}/fd/{}", process::id(), writer.as_raw_fd()));
        let records = tokio::spawn(async move {
            let mut records = Vec::new();
            reader.read_to_end(&mut records).await.map(|_| records)
        });
        Ok(Self { writer, records })
    }

    /// Waits until every shell has exited, and returns whether all daemons exited cleanly. Call this after `mpirun` has
    /// exited.
    pub async fn all_exited_cleanly(self) -> io::Result<bool> {
        drop(self.writer);
        let records = self.records.await??;
        let count = |wanted: u8| records.iter().filter(|record| **record == wanted).count();
        Ok(count(STARTED) == count(EXITED_CLEANLY))
    }
}

/// The writing end of the ledger in one remote shell.
pub struct Entry(File);

impl Entry {
    /// Records that a daemon is about to start. Returns `None` if the launch has no ledger.
    pub fn record_start() -> io::Result<Option<Self>> {
        let Some(path) = env::var_os(PATH_VARIABLE) else { return Ok(None) };
        let mut pipe = OpenOptions::new().write(true).open(path)?;
        pipe.write_all(&[STARTED])?;
        Ok(Some(Self(pipe)))
    }

    pub fn record_clean_exit(mut self) {
        // The write can fail: if `mpirun` itself has failed, the agent no longer reads the ledger.
        let _ = self.0.write_all(&[EXITED_CLEANLY]);
    }
}
