//! How the remote shells of one launch tell the agent around it that their daemons were not lost.
//!
//! A shell *signs in* before it starts a daemon, and *signs out* if that has come to an orderly end. One that is killed
//! need do nothing to be counted. The ledger is a pipe, which closes once all shells are gone. They open it through
//! `/proc`, since `prterun` passes them no descriptor and the launcher may have no folder to write in.

use std::{
    env,
    fs::{File, OpenOptions},
    io::{self, Write},
    os::fd::AsRawFd,
    process::{self, Command},
};
use tokio::{io::AsyncReadExt, net::unix::pipe, task::JoinHandle};

/// The variable with the ledger's path.
const PATH_VARIABLE: &str = "ROLLCALL_LAUNCH_LEDGER";
const STARTED: u8 = b'+';
const EXITED_CLEANLY: u8 = b'-';

/// The agent's side.
pub struct Ledger {
    /// Keeps the pipe open while shells may yet come.
    writer: pipe::Sender,
    records: JoinHandle<io::Result<Vec<u8>>>,
}

impl Ledger {
    /// A ledger for the shells that `mpirun` will start.
    pub fn open(mpirun: &mut Command) -> io::Result<Self> {
        let (writer, mut reader) = pipe::pipe()?;
        mpirun.env(PATH_VARIABLE, format!("/proc/{}/fd/{}", process::id(), writer.as_raw_fd()));
        let records = tokio::spawn(async move {
            let mut records = Vec::new();
            reader.read_to_end(&mut records).await.map(|_| records)
        });
        Ok(Self { writer, records })
    }

    /// Waits until every shell has ended. Call it once `mpirun` has.
    pub async fn all_signed_out(self) -> io::Result<bool> {
        drop(self.writer);
        let records = self.records.await??;
        let count = |wanted: u8| records.iter().filter(|record| **record == wanted).count();
        Ok(count(STARTED) == count(EXITED_CLEANLY))
    }
}

/// A shell's side.
pub struct Entry(File);

impl Entry {
    /// `None` in a launch that has no ledger.
    pub fn record_start() -> io::Result<Option<Self>> {
        let Some(path) = env::var_os(PATH_VARIABLE) else { return Ok(None) };
        let mut pipe = OpenOptions::new().write(true).open(path)?;
        pipe.write_all(&[STARTED])?;
        Ok(Some(Self(pipe)))
    }

    pub fn record_clean_exit(mut self) {
        // Nobody reads the ledger of a launch that has failed by itself.
        let _ = self.0.write_all(&[EXITED_CLEANLY]);
    }
}
