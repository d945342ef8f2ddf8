//! Making the kubelet refresh a mounted ConfigMap now, and not in a minute.
//!
//! Any change to a pod does that, so its pods get an annotation with a hash of the job's files. While
//! a group starts, the files change with each pod, and telling every pod of every change would take a
//! number of patches that grows with the square of its size. So a milestone is always passed on, and
//! other progress only within an allowance.

use super::pass::{Pass, Trouble};
use crate::{
    group::keys::CONFIG_HASH,
    names::digest,
    reconcile::{
        object::{Kind, Object},
        plan::{Refresh, Wanted},
    },
};
use futures::{StreamExt, stream};
use serde_json::json;
use std::time::{Duration, Instant};

/// A burst of changes is over after this long without one.
const QUIET: Duration = Duration::from_millis(500);
/// A milestone waits no longer for that.
const URGENT: Duration = Duration::from_millis(1500);
/// After this long without a change, what was put off is passed on and the allowance is whole again.
const SETTLED: Duration = Duration::from_secs(30);
/// In patches. The last refresh may exceed it, so that a group of any size has one.
const ALLOWANCE: usize = 64;
/// So that a large refresh keeps the next change of a grant waiting for no more than a moment.
const PATCHES_PER_PASS: usize = 256;

#[derive(Default)]
pub struct Pace {
    hash: String,
    changed: Option<Instant>,
    /// The hash that is being passed on. A pod that comes late gets it at once.
    released: String,
    /// The milestone that was last passed on, and since when another has been waiting.
    milestone: Option<String>,
    milestone_waits: Option<Instant>,
    spent: usize,
}

impl Pace {
    /// How long to wait before `hash` goes to the `stale` pods, of which there may be none.
    fn wait(&mut self, hash: &str, milestone: &str, stale: usize, now: Instant) -> Duration {
        if self.changed.is_some_and(|changed| now - changed >= SETTLED) {
            self.spent = 0;
        }
        if self.hash != hash {
            (self.hash, self.changed) = (hash.to_owned(), Some(now));
        }
        let left = |period: Duration, since: Option<Instant>| period.saturating_sub(now - since.unwrap_or(now));
        let is_milestone = self.milestone.get_or_insert_with(|| milestone.to_owned()) != milestone;
        let wait = if stale == 0 || self.released == hash {
            Duration::ZERO
        } else if is_milestone {
            left(QUIET, self.changed).min(left(URGENT, Some(*self.milestone_waits.get_or_insert(now))))
        } else {
            left(if self.spent < ALLOWANCE { QUIET } else { SETTLED }, self.changed)
        };
        if wait.is_zero() {
            self.spent = self.spent.saturating_add(if is_milestone || self.released == hash { 0 } else { stale });
            (self.released, self.milestone, self.milestone_waits) = (hash.to_owned(), Some(milestone.to_owned()), None);
        }
        wait
    }
}

impl Pass<'_> {
    /// `objects` have been applied.
    pub async fn refresh(&mut self, refresh: Refresh, objects: &[Wanted]) -> Result<(), Trouble> {
        // Files that are about to change are worth a moment's wait, but must not hold up the host files.
        let milestone = match self.memory.rendering.under_way() {
            Some(waited) if waited < URGENT => return Ok(()),
            Some(_) => format!("{}, with old files", refresh.milestone),
            None => refresh.milestone,
        };
        let config_maps =
            || objects.iter().map(|wanted| &wanted.json).filter(|json| json["kind"] == Kind::CONFIG_MAP.name);
        let hash = digest(&[&config_maps().map(|json| json["data"].to_string()).collect::<String>()]);
        let is_stale = |pod: &&Object| {
            pod.live_pod().is_some_and(|pod| {
                let mounts =
                    config_maps().any(|json| pod.config_maps.iter().any(|name| json["metadata"]["name"] == *name));
                mounts && pod.annotations.get(CONFIG_HASH) != Some(&hash)
            })
        };
        let stale: Vec<_> = refresh.pods.iter().map(|pod| &**pod).filter(is_stale).collect();

        let wait = self.memory.pace.wait(&hash, &milestone, stale.len(), Instant::now());
        if !wait.is_zero() || stale.len() > PATCHES_PER_PASS {
            self.again_in(wait);
        }
        let patch = async |pod: &Object| {
            let patch = json!({"metadata": {"uid": pod.uid, "annotations": {CONFIG_HASH: hash}}});
            self.engine.write().merge(&pod.key, None, &patch).await.map_err(|error| Trouble::of(&pod.key, error))
        };
        let due = stale.into_iter().take(if wait.is_zero() { PATCHES_PER_PASS } else { 0 });
        let results: Vec<_> = stream::iter(due).map(&patch).buffer_unordered(8).collect().await;
        results.into_iter().map(|patched| patched.map(|pod| self.wrote(pod))).fold(Ok(()), Result::and)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often a group is refreshed when its files change at these times, in ms, with these milestones.
    fn refreshes(size: usize, changes: &[(u64, &str)]) -> usize {
        let (mut pace, start, mut told, mut count) = (Pace::default(), Instant::now(), None, 0);
        for now in (0..changes.last().unwrap().0 + 3000).step_by(50) {
            let current = changes.iter().rposition(|(at, _)| *at <= now).unwrap();
            let stale = if told == Some(current) { 0 } else { size };
            if pace.wait(&current.to_string(), changes[current].1, stale, start + Duration::from_millis(now)).is_zero()
                && stale > 0
            {
                (told, count) = (Some(current), count + 1);
            }
        }
        assert_eq!(told, Some(changes.len() - 1), "the last change arrives within 3 s");
        count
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
