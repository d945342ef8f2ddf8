//! The supervisor's timers.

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
