//! Tracks which nodes are unreachable. One watch serves every engine, and only the names of those nodes are kept.

use super::{metrics::Metrics, plan::LostNodes};
use crate::live::{
    cache::{Condition, Kind, Object},
    cluster::{Cluster, Selection},
};
use futures::StreamExt;
use kube::runtime::watcher::Event;
use serde::Deserialize;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};
use tokio::sync::watch;

/// Kubernetes garbage-collects the pods of a deleted Node within this time, starting after a minute.
const POD_GC_TIMEOUT: Duration = Duration::from_mins(10);

/// The lost nodes, or `None` until the first attempt to list them has ended.
pub type Nodes = watch::Receiver<Option<LostNodes>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeView {
    status: StatusView,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusView {
    conditions: Vec<Condition>,
}

/// Keeps `nodes` up to date, and never returns. Without permission to watch Nodes, no node counts as lost.
pub async fn run(cluster: &Cluster, metrics: &Metrics, nodes: &watch::Sender<Option<LostNodes>>) {
    let mut events = cluster.watch(Selection::all(Kind::NODE, ""));
    let mut lost = LostNodes::new();
    let mut listed = LostNodes::new();
    // When each lost Node was deleted. The pods of a deleted Node still count as lost.
    let mut deleted: HashMap<String, Instant> = HashMap::new();
    let mut has_warned = false;
    while let Some(event) = events.next().await {
        if let Ok(Event::InitApply(node) | Event::Apply(node)) = &event {
            deleted.remove(&node.key.name);
            // Prometheus sees no increase in a series that starts at 1.
            metrics.node_failures(&node.key.name);
        }
        match event {
            Ok(Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(Event::InitApply(node)) => {
                listed.extend(is_unreachable(&node).then_some(node.key.name));
                continue;
            }
            Ok(Event::InitDone) => {
                (lost, has_warned) = (listed.drain().chain(deleted.keys().cloned()).collect(), false);
            }
            Ok(Event::Apply(node)) if is_unreachable(&node) => _ = lost.insert(node.key.name),
            Ok(Event::Apply(node)) => _ = lost.remove(&node.key.name),
            Ok(Event::Delete(node)) => {
                metrics.forget_node(&node.key.name);
                deleted.extend(lost.get(&node.key.name).map(|name| (name.clone(), Instant::now())))
            }
            // The watch has expired, and a new list follows.
            Err(error) if error.code() == Some(410) => {}
            Err(error) => {
                metrics.watch_failed("nodes", Kind::NODE.name);
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "cannot watch Nodes, so a waiting pod on an unreachable node counts as present");
                }
            }
        }
        for (name, _) in deleted.extract_if(|_, time| time.elapsed() > POD_GC_TIMEOUT) {
            lost.remove(&name);
        }
        if nodes.borrow().as_ref() != Some(&lost) {
            nodes.send_replace(Some(lost.clone()));
        }
    }
}

/// A kubelet reports `Ready` as `True` or `False`. The node controller sets it to `Unknown`, and then adds the taint.
fn is_unreachable(node: &Object) -> bool {
    let NodeView { status } = node.view().unwrap_or_default();
    status.conditions.iter().any(|found| found.r#type == "Ready" && found.status == "Unknown")
}
