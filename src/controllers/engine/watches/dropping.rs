//! Drops finished jobs from the cache, and keeps them out. [`finished`] decides which jobs can be dropped.

use super::Watches;
use crate::{
    controllers::engine::finished::{self, Droppable, RETENTION},
    live::cache::{Key, Object},
};
use k8s_openapi::jiff::Timestamp;

impl Watches<'_> {
    /// Whether `object` belongs to a job that has been dropped, and so must not be cached.
    pub(super) fn stays_dropped(&mut self, watch: usize, object: &Object) -> bool {
        if self.finished.has(object) {
            return true;
        }
        self.remove_tombstone(&object.key);
        // A JobSet can create a Job after its earlier Jobs have finished, and the group then needs all of them.
        let siblings = self.finished.siblings_of(object);
        if !siblings.is_empty() && !object.is_deleting && finished::finish_of(object).is_none() {
            siblings.iter().for_each(|key| self.remove_tombstone(key));
            self.to_restore.insert(object.key.namespace.clone());
        }

        let is_dropped = self.finished.has_owner_of(object) && finished::is_leftover(object);
        if is_dropped && self.context.cached(&object.key).is_some() {
            self.remove(&object.key);
        }
        if is_dropped && finished::finish_of(object).is_some() {
            let cost = self.finished.add(object, watch, None);
            self.context.share.borrow_mut().replace(&object.key.namespace, 0, cost);
        }
        is_dropped
    }

    /// Starts the retention of `object` if it is a finished root. A job that `is_listed` may have finished long ago,
    /// while a job that a watch reports has only just changed.
    pub(super) fn note_if_finished(&mut self, object: &Object, is_listed: bool) {
        let now = Timestamp::now();
        match self.context.is_root(&object.key).then(|| finished::finish_of(object)).flatten() {
            Some(finish) => {
                let since = finish.time.filter(|_| is_listed).map_or(now, |time| time.0.min(now));
                self.finished.wait(&object.key, since);
            }
            None => self.finished.stop_waiting(&object.key),
        }
    }

    /// Drops the jobs whose retention has ended. A job that finished before this engine started gets as long.
    pub(super) fn expire_finished_jobs(&mut self) {
        let ended = retention_cutoff();
        for namespace in self.finished.namespaces() {
            while self.context.started < ended && self.drop_oldest(&namespace, ended) {}
            self.drop_finished_jobs_for_room(&namespace);
        }
    }

    /// Drops finished jobs early if `namespace` is short of room: first those that finished long ago, and then any. That
    /// begins below the budget, because an engine cannot drop the jobs of the other engines that share the budget.
    pub(super) fn drop_finished_jobs_for_room(&mut self, namespace: &str) {
        for (percent, time) in [(50, retention_cutoff()), (75, Timestamp::now())] {
            while self.context.share.borrow().uses_over(namespace, percent) && self.drop_oldest(namespace, time) {}
        }
    }

    /// Drops the job that has waited longest, or restarts its retention if it cannot be dropped yet. Returns false if
    /// no job has been waiting since before `time`.
    fn drop_oldest(&mut self, namespace: &str, time: Timestamp) -> bool {
        let context = self.context;
        let Some(key) = self.finished.oldest(namespace, time) else { return false };
        self.finished.stop_waiting(&key);
        let Some(root) = context.cached(&key) else { return true };
        let Some(Droppable { objects, keeps_root, summary }) = Droppable::of(&root, &context.cache.borrow()) else {
            self.finished.wait(&key, Timestamp::now().max(time));
            return true;
        };

        let mut in_metric = (!keeps_root).then(|| context.metrics.count(summary, namespace));
        for object in &objects {
            let watch = context.cache.borrow().watch_of(&object.key);
            if let Some(watch) = watch.filter(|_| finished::finish_of(object).is_some()) {
                self.remove_tombstone(&object.key);
                let cost = self.finished.add(object, watch, in_metric.take());
                context.share.borrow_mut().replace(namespace, 0, cost);
            }
            if !(keeps_root && object.key == key) {
                self.remove(&object.key);
            }
        }
        true
    }

    pub(super) fn remove_tombstone(&mut self, key: &Key) {
        let freed = self.finished.remove(key);
        if freed > 0 {
            self.context.share.borrow_mut().replace(&key.namespace, freed, 0);
        }
    }
}

/// The retention of a job that has been waiting since before this time has ended.
fn retention_cutoff() -> Timestamp {
    Timestamp::now().checked_sub(RETENTION).unwrap_or(Timestamp::MIN)
}
