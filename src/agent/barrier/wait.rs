//! The timing of a wait: when to check again, when to log the reason, and when to give up.

use k8s_openapi::jiff::SignedDuration;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Why the pod cannot start yet.
pub enum Pending {
    /// The reason is in the barrier's files, which are cheap to read again.
    Barrier(String),
    /// The reason was found by a DNS query or a connection, so checking again puts load on someone else.
    Network(String),
}

/// The error of a wait whose timeout has expired.
#[derive(Debug, thiserror::Error)]
#[error("gave up after {timeout:#}, {reason}")]
pub struct TimedOut {
    timeout: SignedDuration,
    reason: String,
}

/// A wait for the pod, or for the next attempt, to start.
pub struct Wait {
    started: Instant,
    /// There is no timeout by default, because a failed init container makes a LeaderWorkerSet recreate its group.
    timeout: Option<SignedDuration>,
    /// When the barrier was last found closed.
    last_closed: Instant,
    pub reason: String,
    logged: String,
}

impl Wait {
    /// Starts a wait.
    pub fn new(timeout: Option<SignedDuration>) -> Self {
        let now = Instant::now();
        Self { started: now, timeout, last_closed: now, reason: String::new(), logged: String::new() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Records why a check has failed, and returns the pause before the next check. The pause grows with the time that
    /// has been spent waiting for the network.
    pub fn back_off(&mut self, pending: Pending) -> Duration {
        if matches!(pending, Pending::Barrier(_)) {
            self.last_closed = Instant::now();
        }
        let (Pending::Barrier(reason) | Pending::Network(reason)) = pending;
        self.reason = reason;
        (self.last_closed.elapsed() / 20).clamp(MIN_PAUSE, MAX_PAUSE)
    }

    /// The reason, if it has changed since this function last returned it.
    pub fn reason_to_log(&mut self) -> Option<&str> {
        (self.reason != self.logged).then(|| {
            self.logged.clone_from(&self.reason);
            self.logged.as_str()
        })
    }

    /// Fails once the timeout has expired.
    pub fn check_timeout(&self) -> Result<(), TimedOut> {
        match self.timeout.filter(|timeout| self.elapsed() >= timeout.unsigned_abs()) {
            Some(timeout) => Err(TimedOut { timeout, reason: self.reason.clone() }),
            None => Ok(()),
        }
    }

    /// Repeats `check` until it passes or the timeout expires, and logs each new reason.
    pub async fn until(&mut self, check: impl AsyncFn() -> Result<(), Pending>) -> Result<(), TimedOut> {
        while let Err(pending) = check().await {
            let pause = self.back_off(pending);
            self.check_timeout()?;
            self.reason_to_log().inspect(|reason| eprintln!("{reason}"));
            sleep(pause).await;
        }
        Ok(())
    }
}
