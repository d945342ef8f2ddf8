//! Debounces the patches that tell a job's pods that their files have changed.
//!
//! While a group starts, its files change with every pod. Patching every pod after every change would take a number of
//! patches that is quadratic in the group's size. So a *milestone*, which is a change that a pod may be waiting for, is
//! always published, and other changes are published only within a budget of patches.

use crate::controllers::plan::{Milestone, progress_delay};
use std::time::{Duration, Instant};

/// A burst of changes has ended after this long without a change.
const QUIET_PERIOD: Duration = Duration::from_millis(500);
/// A milestone waits no longer than this for a burst to end.
pub const MAX_MILESTONE_DELAY: Duration = Duration::from_millis(1500);
/// After this long without a change, deferred changes are published and the patch budget is reset.
const SETTLE_PERIOD: Duration = Duration::from_secs(30);
/// How many patches changes other than milestones may cost. The last refresh may exceed the budget, so that a group of
/// any size gets at least one.
const PATCH_BUDGET: usize = 64;

/// The history of one job's refreshes.
#[derive(Default)]
pub struct Pace {
    /// The latest hash of the files, and when it was first seen.
    latest: Option<(String, Instant)>,
    /// The hash that is being published. A pod that is created later gets this hash without delay.
    published_hash: String,
    /// Whether some pods still lack the published hash, because there were too many to patch in one reconcile.
    is_unfinished: bool,
    /// The milestone that was last published.
    published_milestone: Option<Milestone>,
    /// When an unpublished milestone was first seen.
    milestone_since: Option<Instant>,
    /// The patches that changes other than milestones have cost.
    spent: usize,
}

impl Pace {
    /// How long to wait before patching `hash` onto the `stale` pods, of which there may be none. If the result is
    /// zero, the hash counts as published.
    pub fn wait(&mut self, hash: &str, milestone: &Milestone, stale: usize, now: Instant) -> Duration {
        let unchanged_for = self.observe(hash, now);
        let is_milestone = self.published_milestone.get_or_insert_with(|| milestone.clone()) != milestone;
        let is_published = self.published_hash == hash;

        let wait = if stale == 0 || is_published {
            Duration::ZERO
        } else if is_milestone {
            let waited = now - *self.milestone_since.get_or_insert(now);
            QUIET_PERIOD.saturating_sub(unchanged_for).min(MAX_MILESTONE_DELAY.saturating_sub(waited))
        } else if self.spent < PATCH_BUDGET {
            QUIET_PERIOD.max(progress_delay(stale)).saturating_sub(unchanged_for)
        } else {
            SETTLE_PERIOD.max(progress_delay(stale)).saturating_sub(unchanged_for)
        };

        if wait.is_zero() {
            if !is_milestone && !is_published {
                self.spent = self.spent.saturating_add(stale);
            }
            self.publish(hash, milestone);
        }
        wait
    }

    /// Records that some pods still lack the published hash.
    pub fn leave_unfinished(&mut self) {
        self.is_unfinished = true;
    }

    /// The published hash, if some pods still lack it.
    pub fn take_unfinished(&mut self) -> Option<String> {
        std::mem::take(&mut self.is_unfinished).then(|| self.published_hash.clone())
    }

    /// Records the files' current hash, and returns how long the hash has been unchanged.
    fn observe(&mut self, hash: &str, now: Instant) -> Duration {
        if let Some((latest, since)) = &self.latest {
            let unchanged_for = now - *since;
            if unchanged_for >= SETTLE_PERIOD {
                self.spent = 0;
            }
            if latest == hash {
                return unchanged_for;
            }
        }
        self.latest = Some((hash.to_owned(), now));
        Duration::ZERO
    }

    fn publish(&mut self, hash: &str, milestone: &Milestone) {
        hash.clone_into(&mut self.published_hash);
        self.published_milestone = Some(milestone.clone());
        self.milestone_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many times a group is refreshed when its files change at these times, in ms, with these milestones.
    fn refreshes(size: usize, changes: &[(u64, &str)]) -> usize {
        let mut pace = Pace::default();
        let start = Instant::now();
        let mut published = Vec::new();
        for now in (0..changes.last().unwrap().0 + 3000).step_by(50) {
            let current = changes.iter().rposition(|(at, _)| *at <= now).unwrap();
            let stale = if published.last() == Some(&current) { 0 } else { size };
            let milestone = Milestone { pods: Some(changes[current].1.to_owned()), ..Milestone::default() };
            let wait = pace.wait(&current.to_string(), &milestone, stale, start + Duration::from_millis(now));
            if wait.is_zero() && stale > 0 {
                published.push(current);
            }
        }
        assert_eq!(published.last(), Some(&(changes.len() - 1)), "the last change arrives within 3 s");
        published.len()
    }

    #[test]
    fn a_slow_start_of_a_large_group_takes_few_refreshes() {
        let phase = |step| ["starting", "complete", "running", "ready"][step as usize / 64];
        let changes: Vec<_> = (0..=192).map(|step| (step * 2000, phase(step))).collect();
        assert_eq!(refreshes(64, &changes), 4);
    }

    #[test]
    fn a_burst_is_one_refresh_and_separate_milestones_are_one_each() {
        assert_eq!(refreshes(64, &[(0, "a"), (100, "b"), (200, "c"), (600, "d")]), 1);
        assert_eq!(refreshes(64, &[(0, "a"), (1000, "b"), (2000, "c"), (3000, "d")]), 4);
    }
}
