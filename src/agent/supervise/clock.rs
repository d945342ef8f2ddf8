//! The supervisor's timers.

use k8s_openapi::jiff::SignedDuration;
use std::{
    future,
    time::{Duration, Instant},
};
use tokio::time::{self, Interval, MissedTickBehavior};

/// Returns at `time`, or never if there is none.
pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => time::sleep_until(time.into()).await,
        None => future::pending().await,
    }
}

/// Ticks once per `period`. Ticks that are missed while the process is stopped are skipped.
pub fn ticks(period: Duration) -> Interval {
    let mut ticks = time::interval_at(time::Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// How long a program has written nothing. Counting ticks leaves out the time in which the agent did not run.
pub struct Silence {
    timeout: Duration,
    so_far: Duration,
}

impl Silence {
    /// For a program that has just started.
    pub fn new(timeout: SignedDuration) -> Self {
        Self { timeout: timeout.unsigned_abs(), so_far: Duration::ZERO }
    }

    /// Counts one `period`, and returns whether the program is quiet if that has changed.
    pub fn tick(&mut self, period: Duration, has_written: bool) -> Option<bool> {
        let was_quiet = self.is_quiet();
        self.so_far = if has_written { Duration::ZERO } else { self.so_far.saturating_add(period) };
        Some(self.is_quiet()).filter(|is_quiet| *is_quiet != was_quiet)
    }

    /// The first period may be partial, so the count must exceed the timeout.
    fn is_quiet(&self) -> bool {
        self.so_far > self.timeout
    }
}
