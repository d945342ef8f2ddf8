//! Patches a job's pods, to set a plan's labels and to make the kubelet refresh a mounted ConfigMap immediately.
//!
//! The kubelet otherwise takes up to a minute. Any change to a pod triggers a refresh, so the pods get an annotation
//! with a hash of the files.

use super::{
    pace::{MAX_MILESTONE_DELAY, Pace},
    writer::Writer,
};
use crate::{
    base::names::digest,
    controllers::plan::{Milestone, Problem, Refresh, Relabel},
    live::cache::Object,
    model::group::keys::CONFIG_HASH,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use std::{
    rc::Rc,
    time::{Duration, Instant},
};

/// This limit keeps a large refresh from delaying the next update of the launcher's Role for long.
const PATCHES_PER_RECONCILE: usize = 256;
/// A job without a Role is refreshed in at most this many reconciles. Each reconcile visits every member, so the cost
/// would be quadratic in the job's size if the number of reconciles grew with it.
const MAX_BATCHES: usize = 3;
const CONCURRENT_PATCHES: usize = 8;

/// The pods that are to get a new hash in this reconcile.
#[derive(Default)]
pub struct Due {
    hash: String,
    pods: Vec<Rc<Object>>,
    /// The time until more pods are due.
    pub again: Option<Duration>,
}

/// Picks the pods to refresh now that the job has these `config_maps`. `rendering_for` is how long newer files have
/// been pending, if any are.
pub fn due(
    refresh: Refresh,
    config_maps: &[Rc<Object>],
    rendering_for: Option<Duration>,
    has_rbac: bool,
    pace: &mut Pace,
) -> Due {
    let batch = PATCHES_PER_RECONCILE.max(if has_rbac { 0 } else { refresh.pods.len().div_ceil(MAX_BATCHES) });
    let stale_for = |hash: &str| -> Vec<Rc<Object>> {
        refresh.pods.iter().filter(|pod| is_stale(pod, config_maps, hash, &refresh.milestone)).cloned().collect()
    };
    // Finish the current refresh first. Pods that have already started change the files, and must not delay the start
    // of the others.
    if let Some(hash) = pace.take_unfinished() {
        return Due { again: Some(Duration::ZERO), ..first_batch(stale_for(&hash), batch, hash, pace) };
    }

    // Wait briefly for files that are about to change, but do not let them block the other ConfigMaps.
    let milestone = match rendering_for {
        Some(waited) if waited < MAX_MILESTONE_DELAY => {
            return Due { again: Some(MAX_MILESTONE_DELAY - waited), ..Due::default() };
        }
        Some(_) => Milestone { has_old_files: true, ..refresh.milestone.clone() },
        None => refresh.milestone.clone(),
    };
    let hash = digest(&Vec::from_iter(config_maps.iter().filter_map(|config_map| config_map.data_hash.as_deref())));
    let stale = stale_for(&hash);
    let wait = pace.wait(&hash, &milestone, stale.len(), Instant::now());
    if wait.is_zero() { first_batch(stale, batch, hash, pace) } else { Due { again: Some(wait), ..Due::default() } }
}

/// Takes as many of the `stale` pods as one reconcile may patch, and leaves the rest for the next reconcile.
fn first_batch(mut stale: Vec<Rc<Object>>, batch: usize, hash: String, pace: &mut Pace) -> Due {
    let has_more = stale.len() > batch;
    if has_more {
        pace.leave_unfinished();
    }
    stale.truncate(batch);
    Due { hash, pods: stale, again: has_more.then_some(Duration::ZERO) }
}

fn is_stale(pod: &Object, config_maps: &[Rc<Object>], hash: &str, milestone: &Milestone) -> bool {
    let Some(pod) = pod.live_pod() else { return false };
    let mounts_one = config_maps.iter().any(|config_map| pod.config_maps.contains(&config_map.key.name));
    (mounts_one || milestone.names_need_readiness) && pod.annotations.get(CONFIG_HASH) != Some(hash)
}

impl Due {
    /// Patches every pod, even if one fails, and returns the first failure.
    pub async fn annotate(&self, writer: &Writer<'_>) -> Result<(), Problem> {
        let annotation = json!({"annotations": {CONFIG_HASH: self.hash}});
        patch_all(writer, self.pods.iter().map(|pod| (pod, annotation.clone()))).await
    }
}

/// Applies as many of these `changes` as one reconcile may.
pub async fn relabel(writer: &Writer<'_>, changes: &[Relabel]) -> Result<(), Problem> {
    let changes = changes.iter().take(PATCHES_PER_RECONCILE);
    patch_all(writer, changes.map(|change| (&change.pod, json!({"labels": change.labels})))).await
}

/// Merges metadata into each pod. The UID in the patch protects a new pod with the same name.
async fn patch_all<'a>(
    writer: &Writer<'_>,
    patches: impl Iterator<Item = (&'a Rc<Object>, Value)>,
) -> Result<(), Problem> {
    let patches = patches.map(async |(pod, mut metadata)| {
        metadata["uid"] = pod.uid.as_str().into();
        writer.merge(&pod.key, &json!({"metadata": metadata})).await
    });
    let results: Vec<_> = stream::iter(patches).buffer_unordered(CONCURRENT_PATCHES).collect().await;
    results.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{controllers::testing::*, live::cache::Kind};

    #[test]
    fn a_refresh_that_takes_several_reconciles_is_finished_although_the_files_change() {
        let files = |text: &str| [object(Kind::CONFIG_MAP, "files").with(json!({"data": {"a": text}})).cached()];
        // The first `patched` of 300 pods have the hash.
        let refresh = |patched: usize, hash: &str| {
            let member = |index: usize| {
                let annotations = json!({CONFIG_HASH: if index < patched { hash } else { "old" }});
                let spec = json!({"volumes": [{"configMap": {"name": "files"}}]});
                pod(&format!("p-{index}"))
                    .with(json!({"metadata": {"annotations": annotations}, "spec": spec}))
                    .cached()
            };
            Refresh { pods: (0..300).map(member).collect(), milestone: Milestone::default() }
        };
        let mut pace = Pace::default();
        let hash = digest(&[files("open")[0].data_hash.as_ref().unwrap()]);
        pace.wait(&hash, &Milestone::default(), 0, Instant::now());

        let first = due(refresh(0, ""), &files("open"), None, true, &mut pace);
        assert_eq!((first.pods.len(), first.again), (256, Some(Duration::ZERO)));
        let second = due(refresh(256, &hash), &files("one has started"), None, true, &mut pace);
        assert_eq!((second.pods.len(), &second.hash), (44, &hash));
        let third = due(refresh(300, &hash), &files("one has started"), None, true, &mut pace);
        assert!(third.pods.is_empty() && third.again.is_some_and(|again| again > MAX_MILESTONE_DELAY));
    }
}
