//! Keeps the cache up to date from watch events, and keeps each namespace within its memory budget.

mod dropping;

use super::{
    budget::notice_key,
    context::Context,
    finished::{self, FinishedJobs},
    relist::{Listed, Relist},
    status,
    wake::{self, Change, Trigger},
};
use crate::{
    base::settings::SYSTEM_NAMESPACE,
    controllers::plan::Watch,
    live::{
        cache::{CONTROLLER_LABEL, Key, MANAGED_BY_LABEL, Object},
        cluster::{Error, Selection, WatchEvent},
        job,
    },
};
use futures::{
    StreamExt,
    future::OptionFuture,
    stream::{LocalBoxStream, SelectAll},
};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use std::{
    collections::{BTreeSet, HashSet},
    rc::Rc,
    time::Duration,
};
use tokio::time::{Interval, MissedTickBehavior, interval};

/// How often to check the namespaces that are over their budget, and to expire finished jobs and the records of
/// deleted pods.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// All watches of one engine. A watch is identified by its index in the controller's list.
pub struct Watches<'a> {
    context: &'a Context<'a>,
    namespace: &'a str,
    /// Each watch's index and selection, in [`finished::list_order`].
    selections: Vec<(usize, Selection)>,
    /// How many of the `selections` have been started.
    started: usize,
    events: SelectAll<LocalBoxStream<'static, (usize, WatchEvent)>>,
    states: Vec<WatchState>,
    maintenance: Interval,
    relist: Option<Relist>,
    pub finished: FinishedJobs,
    /// The namespaces to list again, because objects that were dropped from the cache are needed after all.
    to_restore: BTreeSet<String>,
    /// The changes since the last [`Update`].
    changes: Vec<Change>,
    update: Update,
}

#[derive(Default)]
struct WatchState {
    has_listed: bool,
    is_listing: bool,
    /// During a list: the keys that the watch delivered earlier and has not yet delivered again.
    unconfirmed: HashSet<Key>,
    /// The cause of the watch's last failure, so that each cause is logged once.
    last_cause: &'static str,
}

/// What one event means for the engine.
#[derive(Default)]
pub struct Update {
    pub triggers: Vec<Trigger>,
    /// A namespace that was evicted from the cache because it is over its budget.
    pub evicted: Option<String>,
}

fn selection(context: &Context<'_>, watch: Watch, only: Option<Key>, namespace: &str) -> Selection {
    let all = Selection::all(watch.kind(), namespace);
    let ours = format!("{MANAGED_BY_LABEL}=rollcall,{CONTROLLER_LABEL}={}", context.name());
    let by_name = |name: &str| format!("metadata.name={name}");
    let mut selection = match (watch, only) {
        (_, Some(key)) => Selection { labels: ours, fields: by_name(&key.name), namespace: key.namespace, ..all },
        (Watch::Roots(_, labels), _) => Selection { labels: labels.to_owned(), ..all },
        (Watch::Versions(_, labels), _) => Selection { labels: labels.to_owned(), is_metadata_only: true, ..all },
        (Watch::Named(_, name), _) => Selection { fields: by_name(name), ..all },
        (Watch::Owned(_) | Watch::Descendants(_), _) => Selection { labels: ours, ..all },
    };
    // A singleton's objects are cluster-scoped or in its own namespace.
    if namespace.is_empty() && context.controller.singleton().is_none() {
        let separator = if selection.fields.is_empty() { "" } else { "," };
        selection.fields += &format!("{separator}metadata.namespace!={SYSTEM_NAMESPACE}");
    }
    selection
}

impl<'a> Watches<'a> {
    /// Starts the controller's watches in `namespace`. An empty `namespace` means all namespaces.
    pub fn start(context: &'a Context<'a>, namespace: &'a str) -> Self {
        let watches = context.controller.all_watches(context.settings).into_iter();
        let selections = watches.map(|(watch, only)| selection(context, watch, only, namespace));
        let mut selections: Vec<_> = selections.enumerate().collect();
        selections.sort_by_key(|(watch, _)| finished::list_order(context.watches[*watch]));
        let mut maintenance = interval(MAINTENANCE_INTERVAL);
        maintenance.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            context,
            namespace,
            events: SelectAll::new(),
            states: selections.iter().map(|_| WatchState::default()).collect(),
            selections,
            started: 0,
            maintenance,
            relist: None,
            finished: FinishedJobs::default(),
            to_restore: BTreeSet::new(),
            changes: Vec::new(),
            update: Update::default(),
        }
    }

    /// Whether every watch has completed its first list. Until then, an object that is missing from the cache may
    /// exist.
    pub fn are_synced(&self) -> bool {
        self.states.iter().all(|state| state.has_listed)
    }

    /// Starts the watches that are next in the list order, once all that come before them have completed a list.
    fn start_due_watches(&mut self) {
        let (started, rest) = self.selections.split_at(self.started);
        if rest.is_empty() || !started.iter().all(|(watch, _)| self.states[*watch].has_listed) {
            return;
        }
        let order = |(watch, _): &(usize, Selection)| finished::list_order(self.context.watches[*watch]);
        for (watch, selection) in rest.chunk_by(|a, b| order(a) == order(b)).take(1).flatten().cloned() {
            self.events.push(self.context.cluster.watch(selection).map(move |event| (watch, event)).boxed_local());
            self.started += 1;
        }
    }

    /// Waits for one event and applies it to the cache.
    pub async fn next(&mut self) -> Update {
        self.start_due_watches();
        let was_synced = self.are_synced();
        let may_relist = self.relist.is_none() && self.states.iter().all(|state| state.has_listed && !state.is_listing);
        tokio::select! {
            Some((watch, event)) = self.events.next() => self.take_event(watch, event),
            Some(listed) = OptionFuture::from(self.relist.as_mut().map(Relist::next)) => self.take_listed(listed),
            _ = self.maintenance.tick(), if may_relist => {
                self.expire_departures();
                self.expire_finished_jobs();
                let due = self.context.share.borrow_mut().take_due().or_else(|| self.to_restore.pop_first());
                self.relist = due.map(|namespace| Relist::start(self.context.cluster, &self.selections, namespace));
            }
        }

        let changes = std::mem::take(&mut self.changes);
        if was_synced {
            self.update.triggers.extend(changes.iter().flat_map(|change| wake::after(self.context, change)));
        } else if self.are_synced() {
            tracing::info!(controller = self.context.name(), namespace = self.namespace, "watching");
            self.wake(wake::everything(self.context));
        }
        self.update.triggers.iter().for_each(|trigger| self.finished.reconcile_is_due(&trigger.key));
        std::mem::take(&mut self.update)
    }

    fn take_event(&mut self, watch: usize, event: WatchEvent) {
        if let Ok(Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)) = &event {
            self.context.share.borrow_mut().note_change(&object.key.namespace);
            self.relist.iter_mut().for_each(|relist| relist.supersede(watch, &object.key));
        }
        match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                self.states[watch].unconfirmed.remove(&object.key);
                self.store(watch, self.next_version(object));
            }
            Ok(Event::Delete(last)) => self.forget(watch, &last.key.clone(), Some(self.next_version(last))),
            Ok(Event::Init) => {
                // The watch has missed changes, so it can no longer tell which objects of a running relist are stale.
                self.cancel_relist();
                // A missed change may have brought a namespace back within its budget.
                let over = self.context.share.borrow().notice_keys();
                over.iter().for_each(|key| self.context.share.borrow_mut().note_change(&key.namespace));

                let cache = self.context.cache.borrow();
                let keys = cache.objects().map(|object| &object.key);
                let cached = keys.filter(|key| cache.watch_of(key) == Some(watch));
                let dropped = self.finished.keys().filter(|(_, from)| *from == watch).map(|(key, _)| key);
                self.states[watch].unconfirmed = cached.chain(dropped).cloned().collect();
                self.states[watch].is_listing = true;
            }
            Ok(Event::InitDone) => {
                let listed = WatchState { has_listed: true, ..WatchState::default() };
                let gone = std::mem::replace(&mut self.states[watch], listed).unconfirmed;
                gone.iter().for_each(|key| self.forget(watch, key, None));
            }
            Err(error) => self.log_failure(watch, &error),
        }
    }

    fn take_listed(&mut self, listed: Option<Listed>) {
        match listed {
            Some(Ok((watch, object))) => {
                // A list can be ahead of the watches, so it must not replace what they keep up to date.
                let was_dropped = || self.context.cached(&object.key).is_none() && finished::is_leftover(&object);
                if self.context.share.borrow().is_over(&object.key.namespace) || was_dropped() {
                    self.store(watch, Rc::new(object));
                }
            }
            Some(Err(_)) => self.cancel_relist(),
            None => {
                let Some(Relist { namespace, .. }) = self.relist.take() else { return };
                self.finish_restoring(&namespace);
                if !self.context.share.borrow().is_over(&namespace) {
                    return;
                }
                tracing::info!(
                    controller = self.context.name(),
                    namespace,
                    "a namespace is within its memory budget again"
                );
                self.context.share.borrow_mut().set_within(&namespace);
                let in_namespace = wake::everything(self.context).into_iter().filter(|key| key.namespace == namespace);
                self.wake(in_namespace.chain([notice_key(&namespace)]));
            }
        }
    }

    fn cancel_relist(&mut self) {
        let Some(namespace) = self.relist.as_ref().map(|relist| relist.namespace.clone()) else { return };
        if self.context.share.borrow().is_over(&namespace) {
            self.evict_namespace(&namespace);
            self.context.share.borrow_mut().note_change(&namespace);
        } else {
            self.relist = None;
            self.to_restore.insert(namespace);
        }
    }

    fn next_version(&self, object: Object) -> Rc<Object> {
        let earlier = self.context.cached(&object.key);
        Rc::new(object.following(earlier.as_deref()))
    }

    fn store(&mut self, watch: usize, new: Rc<Object>) {
        let context = self.context;
        let namespace = &new.key.namespace;
        let is_relisted = self.relist.as_ref().is_some_and(|relist| relist.namespace == *namespace);
        if context.share.borrow().is_over(namespace) && !is_relisted {
            return;
        }
        if self.stays_dropped(watch, &new) {
            return;
        }

        match context.cached(&new.key) {
            Some(old) if old.uid != new.uid => self.depart(&old, old.clone()),
            Some(old) if new.is_deleting => self.note_deletion(&old, &new),
            _ => {}
        }
        let mut old = None;
        context.cache.send_modify(|cache| old = cache.insert(new.clone(), watch));
        let (old_cost, new_cost) = (old.as_ref().map_or(0, |old| old.cost()), new.cost());
        context.share.borrow_mut().replace(namespace, old_cost, new_cost);
        self.note_if_finished(&new, is_relisted || self.states[watch].is_listing);
        // A singleton watches a few objects by name, and its root is in no namespace.
        let has_budget = context.controller.singleton().is_none();
        if has_budget && !self.make_room(namespace) && new_cost > old_cost {
            self.evict_namespace(namespace);
        }

        let has_our_status = context.controller.writes_status && context.is_root(&new.key);
        match old {
            Some(old) if old.is_equivalent_to(&new) => {}
            Some(old) if has_our_status && status::only_reports_problem(&old, &new) => {}
            old => self.changes.push(Change { old, new: Some(new) }),
        }
    }

    /// Removes an object from the cache. `last` is the object's final version, if the watch delivered it.
    fn forget(&mut self, watch: usize, key: &Key, last: Option<Rc<Object>>) {
        self.remove_tombstone(key);
        // A change of labels can move an object from one watch to another.
        let is_from_this_watch = self.context.cache.borrow().watch_of(key) == Some(watch);
        let Some(old) = self.context.cached(key).filter(|_| is_from_this_watch) else { return };
        self.depart(&old, last.filter(|last| last.uid == old.uid).unwrap_or_else(|| old.clone()));
        self.remove(key);
        self.make_room(&key.namespace);
    }

    /// Records the job's state when a pod starts terminating. `old` is the pod's cached version.
    fn note_deletion(&self, old: &Object, new: &Object) {
        if old.pod().is_some() && self.context.cache.borrow().recently_deleted.leaving(old).is_none() {
            let leaving = job::leaving(old, new, &self.context.cache.borrow(), Timestamp::now());
            self.context.cache.send_modify(|cache| cache.recently_deleted.note_deletion(old, leaving));
        }
    }

    /// Keeps the `last` version of an object for a while, because its `old` version is about to leave the cache.
    fn depart(&self, old: &Object, last: Rc<Object>) {
        self.note_deletion(old, &last);
        let mut cost = 0;
        self.context.cache.send_modify(|cache| cost = cache.recently_deleted.keep(last, Timestamp::now()));
        self.context.share.borrow_mut().replace(&old.key.namespace, 0, cost);
    }

    fn expire_departures(&self) {
        let namespaces = self.context.cache.borrow().recently_deleted.namespaces();
        for namespace in namespaces {
            let mut cost = 0;
            self.context.cache.send_modify(|cache| cost = cache.recently_deleted.expire(&namespace, Timestamp::now()));
            self.context.share.borrow_mut().replace(&namespace, cost, 0);
        }
    }

    /// Drops finished jobs and records of deleted pods until `namespace` is within its budget. Returns false if that is
    /// not enough.
    fn make_room(&mut self, namespace: &str) -> bool {
        self.drop_old_jobs_for_room(namespace);
        while self.context.share.borrow().is_exceeded(namespace) && self.forget_a_departure(namespace) {}
        self.drop_any_jobs_to_fit(namespace);
        !self.context.share.borrow().is_exceeded(namespace)
    }

    /// Drops the oldest record of a deleted pod. Returns false if `namespace` has none.
    fn forget_a_departure(&self, namespace: &str) -> bool {
        let mut cost = None;
        self.context.cache.send_modify(|cache| cost = cache.recently_deleted.forget_oldest(namespace));
        self.context.share.borrow_mut().replace(namespace, cost.unwrap_or(0), 0);
        cost.is_some()
    }

    fn remove(&mut self, key: &Key) {
        self.finished.stop_waiting(key);
        let mut old = None;
        self.context.cache.send_modify(|cache| old = cache.remove(key));
        self.context.share.borrow_mut().replace(&key.namespace, old.as_ref().map_or(0, |old| old.cost()), 0);
        self.changes.push(Change { old, new: None });
    }

    /// Evicts everything in `namespace`, until a relist fits the budget.
    fn evict_namespace(&mut self, namespace: &str) {
        let context = self.context;
        if !context.share.borrow().is_over(namespace) {
            tracing::warn!(
                controller = context.name(),
                namespace,
                "a namespace is over its memory budget, so its jobs are not reconciled"
            );
        }
        let relist = self.relist.take_if(|relist| relist.namespace == namespace);
        context.share.borrow_mut().set_over(namespace, relist.map(|relist| relist.began.elapsed()).unwrap_or_default());

        let cache = context.cache.borrow();
        let in_namespace = cache.objects().map(|object| &object.key).filter(|key| key.namespace == namespace);
        let mut keys: Vec<Key> = in_namespace.cloned().collect();
        let uids: HashSet<String> = keys.iter().filter_map(|key| Some(cache.get(key)?.uid.clone())).collect();
        drop(cache);
        keys.iter().for_each(|key| self.remove(key));
        keys = self.finished.keys().map(|(key, _)| key).filter(|key| key.namespace == namespace).cloned().collect();
        keys.iter().for_each(|key| self.remove_tombstone(key));
        self.to_restore.remove(namespace);
        context.cache.send_modify(|cache| cache.recently_deleted.forget_deletions(|uid| uids.contains(uid)));
        while self.forget_a_departure(namespace) {}
        self.wake([notice_key(namespace)]);
        self.update.evicted = Some(namespace.to_owned());
    }

    fn wake(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.update.triggers.extend(keys.into_iter().map(|key| Trigger { key, max_delay: Duration::ZERO }));
    }

    fn log_failure(&mut self, watch: usize, error: &Error) {
        let controller = self.context.name();
        let kind = self.context.watches[watch].kind().name;
        let cause = match error.code() {
            // The watch's resource version is too old. A new list follows.
            Some(410) => return tracing::info!(controller, kind, "a watch expired; listing again"),
            Some(404) => "its CRD is not installed",
            Some(403) => "Rollcall lacks the RBAC permission",
            _ => "the API server is unavailable",
        };
        self.context.metrics.watch_failed(controller, kind);
        if self.states[watch].last_cause != cause {
            let namespace = self.namespace;
            tracing::warn!(controller, namespace, %error, "cannot watch {kind}: {cause}; admission is not affected");
            self.states[watch].last_cause = cause;
        }
    }
}
