//! Making the kubelet refresh a mounted ConfigMap now, and not in a minute.
//!
//! Any change to a pod does that, so the pods get an annotation with a hash of the job's files.

use super::{
    pace::{Pace, URGENT},
    writer::Writer,
};
use crate::{
    cache::{Kind, Object},
    group::keys::CONFIG_HASH,
    names::digest,
    objects,
    reconcile::plan::{Problem, Refresh, Wanted},
};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use std::{
    rc::Rc,
    time::{Duration, Instant},
};

/// So that a large refresh keeps the next change of a grant waiting for no more than a moment.
const PATCHES_PER_RECONCILE: usize = 256;
const CONCURRENT_PATCHES: usize = 8;

/// The pods that are to get a new hash in this reconcile.
#[derive(Default)]
pub struct Due {
    hash: String,
    pods: Vec<Rc<Object>>,
    /// When more will be due.
    pub again: Option<Duration>,
}

/// Picks the pods to refresh now that `objects` have been applied. `rendering_for` is how long newer files have been
/// on their way, if any are.
pub fn due(refresh: Refresh, objects: &[Wanted], rendering_for: Option<Duration>, pace: &mut Pace) -> Due {
    // Files that are about to change are worth a moment's wait, but must not hold up the other ConfigMaps.
    let milestone = match rendering_for {
        Some(waited) if waited < URGENT => return Due::default(),
        Some(_) => format!("{}, with old files", refresh.milestone),
        None => refresh.milestone,
    };
    let config_maps: Vec<&Wanted> = objects.iter().filter(|wanted| wanted.kind == Kind::CONFIG_MAP).collect();
    let contents = config_maps.iter().filter_map(|wanted| wanted.json()).map(|json| json["data"].to_string());
    let hash = digest(&[&contents.collect::<String>()]);

    let mut stale = refresh.pods;
    stale.retain(|pod| is_stale(pod, &config_maps, &hash));
    let wait = pace.wait(&hash, &milestone, stale.len(), Instant::now());
    if !wait.is_zero() {
        return Due { again: Some(wait), ..Due::default() };
    }
    let again = (stale.len() > PATCHES_PER_RECONCILE).then_some(Duration::ZERO);
    stale.truncate(PATCHES_PER_RECONCILE);
    Due { hash, pods: stale, again }
}

fn is_stale(pod: &Object, config_maps: &[&Wanted], hash: &str) -> bool {
    let Some(pod) = pod.live_pod() else { return false };
    let mounts_one = config_maps.iter().any(|config_map| pod.config_maps.contains(&config_map.name));
    mounts_one && pod.annotations.get(CONFIG_HASH) != Some(hash)
}

impl Due {
    /// Patches every pod, even if one fails, and returns the first failure.
    pub async fn annotate(&self, writer: &Writer<'_>) -> Result<(), Problem> {
        let patches = self.pods.iter().map(async |pod| {
            let metadata = ObjectMeta {
                uid: Some(pod.uid.clone()),
                annotations: Some(objects::map([(CONFIG_HASH, &self.hash)])),
                ..ObjectMeta::default()
            };
            writer.merge(&pod.key, &json!({"metadata": metadata})).await
        });
        let results: Vec<_> = stream::iter(patches).buffer_unordered(CONCURRENT_PATCHES).collect().await;
        results.into_iter().collect()
    }
}
