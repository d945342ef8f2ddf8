//! Drops finished jobs from the cache, and keeps them out. [`finished`] decides which jobs can be dropped.

use super::Watches;
use crate::{
    controllers::engine::finished::{self, Droppable, RETENTION},
    live::cache::{Key, Object},
};
use k8s_openapi::jiff::Timestamp;
use std::rc::Rc;

/// Jobs are dropped early above these shares of a namespace's budget. That begins well below the budget, because an engine
/// cannot drop the jobs of the other engines that share it.
const SHORT_OF_ROOM_PERCENT: usize = 50;
const NEARLY_FULL_PERCENT: usize = 75;

/// What happens to a finished job for which the controller has work left, such as recording its last incident.
#[derive(Clone, Copy, PartialEq)]
enum Unreconciled {
    Keep,
    Drop,
}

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
            self.context.restoring.borrow_mut().extend(finished::job_set_key(object));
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

    /// Resumes the JobSets of `namespace` whose dropped Jobs a list has brought back.
    pub(super) fn finish_restoring(&mut self, namespace: &str) {
        // This list may have passed the Jobs that were found to be needed while it ran.
        if self.to_restore.contains(namespace) {
            return;
        }
        let cache = self.context.cache.borrow();
        let is_resumed = |job: &&Rc<Object>| job.key.namespace == namespace && self.context.is_being_restored(job);
        let resumed: Vec<Key> = cache.objects().filter(is_resumed).map(|job| job.key.clone()).collect();
        drop(cache);
        self.context.restoring.borrow_mut().retain(|job_set| job_set.namespace != namespace);
        self.wake(resumed);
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

    /// Drops the jobs that the controller is done with: those whose retention has ended, and any if their namespace is
    /// short of room. A job that finished before this engine started gets a whole retention.
    pub(super) fn expire_finished_jobs(&mut self) {
        let (ended, now) = (retention_cutoff(), Timestamp::now());
        for namespace in self.finished.namespaces() {
            while self.context.started < ended && self.drop_oldest(&namespace, ended, Unreconciled::Keep) {}
            while self.uses_over(&namespace, SHORT_OF_ROOM_PERCENT)
                && self.drop_oldest(&namespace, now, Unreconciled::Keep)
            {}
        }
    }

    /// Nothing is reconciled until the first list has ended, and a namespace may have more finished jobs than its budget
    /// holds. So the jobs that finished long ago are dropped while they are listed.
    pub(super) fn drop_old_jobs_for_room(&mut self, namespace: &str) {
        let ended = retention_cutoff();
        while self.uses_over(namespace, NEARLY_FULL_PERCENT) && self.drop_oldest(namespace, ended, Unreconciled::Drop) {
        }
    }

    /// The last resort before `namespace` is evicted, which would also lose the work that is left for its finished jobs.
    pub(super) fn drop_any_jobs_to_fit(&mut self, namespace: &str) {
        let now = Timestamp::now();
        while self.context.share.borrow().is_exceeded(namespace) && self.drop_oldest(namespace, now, Unreconciled::Drop)
        {
        }
    }

    fn uses_over(&self, namespace: &str, percent: usize) -> bool {
        self.context.share.borrow().uses_over(namespace, percent)
    }

    /// Drops the job that has waited longest, or restarts its retention if it cannot be dropped yet. Returns false if
    /// no job has been waiting since before `time`.
    fn drop_oldest(&mut self, namespace: &str, time: Timestamp, unreconciled: Unreconciled) -> bool {
        let context = self.context;
        let Some(key) = self.finished.oldest(namespace, time) else { return false };
        let may_go = |object: &Rc<Object>| {
            unreconciled == Unreconciled::Drop
                || !(self.finished.has_work_left(&object.key) || context.is_being_restored(object))
        };
        let droppable = context.cached(&key).and_then(|root| Droppable::of(&root, &context.cache.borrow()));
        let Some(Droppable { objects, keeps_root, summary }) = droppable.filter(|job| job.objects.iter().all(may_go))
        else {
            self.finished.wait(&key, Timestamp::now().max(time));
            return true;
        };
        self.finished.stop_waiting(&key);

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
