//! Records the outcome of an Open MPI 5 daemon in the launch's [ledger](crate::agent::launch::ledger).

use super::error::Error;
use crate::agent::launch::{self, ledger::Entry};
use std::{os::unix::process::parent_id, time::Duration};
use tokio::time::sleep;

/// How long the shell still waits for its daemon's exit status after `prterun` has exited.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the shell checks whether `prterun` has exited.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Awaits the task that runs the `daemon` on `host`, records the outcome, and returns the daemon's exit status.
pub async fn run_and_record(host: &str, daemon: impl Future<Output = Result<u8, Error>>) -> Result<u8, Error> {
    let Some(entry) = Entry::record_start().map_err(Error::Ledger)? else {
        return if launch::is_bypassed() {
            Err(Error::Bypassed)
        } else if launch::is_direct_prterun() {
            Err(Error::DirectPrterun)
        } else {
            daemon.await
        };
    };
    let status = tokio::select! {
        biased;
        () = wait_for_prterun_exit() => 0,
        status = daemon => status?,
    };
    if status == 0 {
        entry.record_clean_exit();
    } else {
        eprintln!("rollcall: the MPI daemon on {host} exited with status {status}");
    }
    Ok(status)
}

/// Returns shortly after `prterun` has exited. `prterun` kills its remote shells when it loses a daemon, so a shell
/// that outlives it belongs to a launch that ended normally. Such a shell must not block the launch from completing
/// just because the API server or the worker's node has since become unreachable.
async fn wait_for_prterun_exit() {
    let prterun = parent_id();
    while parent_id() == prterun {
        sleep(POLL_INTERVAL).await;
    }
    sleep(EXIT_STATUS_TIMEOUT).await;
}
