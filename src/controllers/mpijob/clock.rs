//! Deadlines that count from a time in a status.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use std::time::Duration;

/// The time from `now` until `seconds` after `since`, which is zero once that has passed. No `since` means now.
pub fn time_left(now: Timestamp, since: Option<&Time>, seconds: i64) -> Duration {
    let since = since.map_or(now, |since| since.0);
    // A time in the future, from another machine's clock, counts as now.
    let passed = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    Duration::from_secs(seconds.try_into().unwrap_or(0)).saturating_sub(passed)
}
