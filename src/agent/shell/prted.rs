//! Answering for a daemon of Open MPI 5 in its launch's [ledger](crate::agent::launch::ledger).

use super::error::Error;
use crate::agent::launch::{self, ledger::Entry};
use std::{os::unix::process::parent_id, time::Duration};
use tokio::time::sleep;

/// How long the shell still waits for its daemon's exit status after `prterun` has exited.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the shell checks whether `prterun` has exited.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Awaits the task that runs the `daemon` on `host`, and returns its exit status.
pub async fn answer_for(host: &str, daemon: impl Future<Output = Result<u8, Error>>) -> Result<u8, Error> {
    let Some(entry) = Entry::record_start().map_err(Error::Ledger)? else {
        return if launch::is_bypassed() { Err(Error::Bypassed) } else { daemon.await };
    };
    let status = tokio::select! {
        biased;
        () = wait_for_prterun_exit() => 0,
        status = daemon => status?,
    };
    if status == 0 {
        entry.record_clean_exit();
    } else {
        eprintln!("rollcall: MPI's daemon on {host} ended with {status}");
    }
    Ok(status)
}

/// After a loss `prterun` kills its shells. So one that lives on belongs to a launch that has ended in order, and must
/// not hold that up because the API server is away or the worker's node has since fallen silent.
async fn wait_for_prterun_exit() {
    let prterun = parent_id();
    while parent_id() == prterun {
        sleep(POLL_INTERVAL).await;
    }
    sleep(EXIT_STATUS_TIMEOUT).await;
}
