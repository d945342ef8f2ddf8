//! The engine maintains one controller's cache, decides when each root is reconciled, and executes the root's plan.
//!
//! The engine depends on no particular controller or kind of object. This file has the main loop, and `reconcile` has
//! the steps of one reconcile.

mod apply;
mod budget;
mod context;
mod drift;
mod events;
mod evictions;
mod fair_queue;
mod finished;
mod followers;
mod orphans;
mod pace;
mod queue;
mod rbac;
mod reconcile;
mod recorder;
mod refresh;
mod relist;
mod rendering;
mod singleton;
mod status;
mod wake;
mod watches;
mod work_queue;
mod writer;

pub use budget::Budgets;

use super::{metrics::Metrics, node_watch::Nodes, plan::Controller};
use crate::{
    base::settings::Settings,
    live::{cache::Key, cluster::Cluster},
};
use context::Context;
use futures::{StreamExt, future::abortable, stream::FuturesUnordered};
use queue::Queue;
use reconcile::{Reconciled, RootState};
use std::{collections::HashMap, pin::pin, rc::Rc, time::Duration};
use tokio::time::{Instant, interval_at};
use wake::Trigger;
use watches::{Update, Watches};
use work_queue::{Class, WorkQueue};

/// A root that takes more than this many bytes in the cache is in [`Class::Large`].
const LARGE_ROOT_BYTES: usize = 32 << 10;
/// A reconcile starts this long after a change, so that it also sees related changes.
const MIN_BATCH: Duration = Duration::from_millis(50);
/// Every root is reconciled at this interval, in case a change triggered no reconcile. An up-to-date root costs no
/// request.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// Runs the engine, and never returns. An empty `namespace` means all namespaces.
pub async fn run(
    controller: &'static Controller,
    namespace: &str,
    cluster: &Cluster,
    settings: &Settings,
    metrics: &Metrics,
    mut nodes: Nodes,
    budgets: Rc<Budgets>,
) {
    if controller.watches_pods() {
        // Until the Nodes have been listed, a pod on a lost node would count as present.
        let _ = nodes.wait_for(Option::is_some).await;
    }
    let (queue, due_keys) = Queue::new();
    let mut due_keys = pin!(due_keys);
    let context = Context::new(controller, cluster, settings, metrics, nodes.clone(), budgets, queue.clone());
    let mut watches = Watches::start(&context, namespace);
    let mut resync = interval_at(Instant::now() + RESYNC_INTERVAL, RESYNC_INTERVAL);

    let mut work = WorkQueue::new();
    let mut running = FuturesUnordered::new();
    let mut aborts = HashMap::new();
    let mut states = HashMap::<Key, RootState>::new();
    loop {
        while watches.are_synced()
            && let Some(key) = work.start()
        {
            let (reconcile, abort) =
                abortable(reconcile::run(&context, key.clone(), states.remove(&key).unwrap_or_default()));
            aborts.insert(key.clone(), abort);
            watches.finished.reconcile_started(&key);
            running.push(async { reconcile.await.unwrap_or(Reconciled { key, state: None, again: None }) });
        }
        tokio::select! {
            Update { triggers, evicted } = watches.next() => {
                // A running reconcile in that namespace would see an empty cache and conclude that its objects are
                // gone.
                if let Some(namespace) = evicted {
                    aborts.iter().filter(|(key, _)| key.namespace == namespace).for_each(|(_, abort)| abort.abort());
                }
                for Trigger { key, max_delay } in triggers {
                    let batch = states.get(&key).map_or(MIN_BATCH, |state| state.batch_time().max(MIN_BATCH));
                    queue.schedule(key, batch.max(max_delay));
                }
            }
            Ok(()) = nodes.changed() => for key in wake::after_change_of_nodes(&context) {
                queue.schedule(key, MIN_BATCH);
            },
            _ = resync.tick() => for key in wake::everything(&context) {
                queue.schedule(key, MIN_BATCH);
            },
            Some(key) = due_keys.next() => {
                let class = class_of(&context, &key);
                work.push(key, class);
            }
            Some(Reconciled { key, state, again }) = running.next() => {
                work.finish(&key);
                watches.finished.reconcile_ended(&key, again);
                aborts.remove(&key);
                if let Some(state) = state {
                    states.insert(key.clone(), state);
                }
                if let Some(wait) = again {
                    queue.schedule(key, wait);
                }
            }
        }
    }
}

fn class_of(context: &Context<'_>, key: &Key) -> Class {
    match context.cached(key) {
        _ if rbac::is_rbac(key.kind) => Class::Rbac,
        Some(root) if root.cost() > LARGE_ROOT_BYTES => Class::Large,
        Some(root) if rbac::has_any(&context.cache.borrow(), &root) => Class::Rbac,
        _ => Class::Ordinary,
    }
}
