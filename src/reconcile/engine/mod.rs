//! The engine: it keeps one controller's cache, decides when each root gets a pass, and carries out its plan.

mod apply;
mod drift;
mod pass;
mod refresh;
mod rendering;
mod status;
mod watches;

pub use status::rfc3339;

use super::{cache::Cache, cluster::Cluster, metrics::Metrics, object::Key, plan::Controller};
use crate::settings::Settings;
use futures::{StreamExt, channel::mpsc, stream::FuturesUnordered};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use pass::Memory;
use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    time::Duration,
};
use tokio::{sync::watch, time::Instant};
use watches::Watches;

/// How many roots have a pass at the same time.
const CONCURRENCY: usize = 8;
/// A root waits this long after a change, so that one pass sees the changes that come with it.
const BATCH: Duration = Duration::from_millis(50);
/// The scheduler's timers reach only so far. A pass that comes too early asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

struct Engine<'a> {
    controller: &'static Controller,
    cluster: &'a Cluster,
    settings: &'a Settings,
    metrics: &'a Metrics,
    /// In a channel, so that a pass can wait until the cache shows what it wrote.
    cache: watch::Sender<Cache>,
}

impl Engine<'_> {
    /// The cluster, for one request that changes it.
    fn write(&self) -> &Cluster {
        self.metrics.writes(self.controller.name.as_str()).inc();
        self.cluster
    }
}

/// Never returns. `namespace` is empty for all of them.
pub async fn run(
    controller: &'static Controller,
    namespace: &str,
    cluster: &Cluster,
    settings: &Settings,
    metrics: &Metrics,
) {
    let engine = Engine { controller, cluster, settings, metrics, cache: watch::Sender::default() };
    let mut watches = Watches::start(&engine, namespace);
    let (requests, queue) = mpsc::unbounded();
    let mut queue = pin!(scheduler(queue));
    // Of several requests for one root, the scheduler keeps the earliest.
    let schedule = |root: Key, wait: Duration| {
        let _ =
            requests.unbounded_send(ScheduleRequest { message: root, run_at: Instant::now() + wait.min(LONGEST_WAIT) });
    };
    let (mut passes, mut busy, mut memories) = (FuturesUnordered::new(), HashSet::new(), HashMap::<Key, Memory>::new());

    loop {
        let has_room = watches.are_synced() && passes.len() < CONCURRENCY;
        let mut due = queue.as_mut().hold_unless(|root| !busy.contains(root));
        tokio::select! {
            roots = watches.next() => for root in roots {
                let wait = memories.get(&root).map_or(BATCH, |memory| memory.pause().max(BATCH));
                schedule(root, wait);
            },
            Some(root) = due.next(), if has_room => {
                let memory = memories.remove(&root).unwrap_or_default();
                busy.insert(root.clone());
                passes.push(pass::run(&engine, root, memory));
            }
            Some((root, memory, again)) = passes.next() => {
                busy.remove(&root);
                memories.extend(memory.map(|memory| (root.clone(), memory)));
                if let Some(wait) = again {
                    schedule(root, wait);
                }
            }
        }
    }
}
