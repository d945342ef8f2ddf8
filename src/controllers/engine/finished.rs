//! Decides which finished jobs can be dropped from the cache, so that they do not use up their namespace's budget.
//!
//! A finished job never runs again. Once it has been cleaned up and its last incident recorded, the job and its pods
//! are replaced by a tombstone, which keeps them from being cached again and keeps the job in the jobs metric. A job that
//! is edited is cached again.

use crate::{
    controllers::{
        metrics::GaugeGuard,
        plan::{JobSummary, Watch},
    },
    kinds::mpijob,
    live::{
        cache::{Cache, Key, Kind, Object, Owner},
        job::{Finish, JobState, Phase},
    },
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    time::Duration,
};

/// How long a finished job stays in the cache if its namespace has room.
pub const RETENTION: SignedDuration = SignedDuration::from_mins(1);
const JOB_SET_KIND: Kind = Kind { name: "JobSet", api_version: "jobset.x-k8s.io/v1alpha2" };
/// The memory that a tombstone uses in addition to its key's text.
const TOMBSTONE_BYTES: usize = 400;

/// The order in which to list the watches, lowest first. The objects that keep a job in the cache come before the jobs,
/// and those that are dropped with a job come after them. So the finished jobs never have to be cached all at once.
pub fn list_order(watch: Watch) -> u8 {
    match watch.kind() {
        Kind::POD => 3,
        _ if matches!(watch, Watch::Roots(..)) => 1,
        Kind::JOB | Kind::CONFIG_MAP | Kind::SERVICE_ACCOUNT => 2,
        _ => 0,
    }
}

/// How `object` has finished, if it is a Job or an MPIJob that has.
pub fn finish_of(object: &Object) -> Option<Finish> {
    let is_job = [Kind::JOB, mpijob::KIND].contains(&object.key.kind);
    (is_job && !object.is_deleting).then(|| Phase::of(object).into_final())?
}

/// The reference to the JobSet of which `object` is a Job.
fn job_set_of(object: &Object) -> Option<&Owner> {
    object.owner.as_ref().filter(|owner| object.key.kind == Kind::JOB && owner.has_kind(JOB_SET_KIND))
}

/// The key of the JobSet of which `object` is a Job.
pub fn job_set_key(object: &Object) -> Option<Key> {
    job_set_of(object).map(|owner| object.key.sibling(JOB_SET_KIND, &owner.name))
}

/// Whether `object` needs no further attention once the job that owns it has finished.
pub fn is_leftover(object: &Object) -> bool {
    match object.key.kind {
        Kind::POD => !object.is_deleting && object.pod().is_some_and(|pod| pod.has_ended),
        Kind::CONFIG_MAP | Kind::SERVICE_ACCOUNT => true,
        _ => finish_of(object).is_some(),
    }
}

/// A finished job that can be dropped from the cache.
pub struct Droppable {
    /// The job's root, the other Jobs if it is a JobSet, and everything that these own directly or indirectly.
    pub objects: Vec<Rc<Object>>,
    /// Whether the root must stay cached, because the controller deletes it when its time to live ends.
    pub keeps_root: bool,
    pub summary: JobSummary,
}

#[derive(Deserialize)]
struct Expiring {
    spec: ExpiringSpec,
}

#[derive(Deserialize)]
struct ExpiringSpec {
    #[serde(rename = "ttlSecondsAfterFinished")]
    ttl: Option<i64>,
}

impl Droppable {
    /// Returns `None` while any part of the job of `root` is still running or has yet to be deleted.
    pub fn of(root: &Rc<Object>, cache: &Cache) -> Option<Self> {
        let job_set = job_set_of(root);
        let siblings = cache.siblings(root).filter(|other| job_set.is_some() && other.key.kind == Kind::JOB);
        let mut objects: Vec<Rc<Object>> = [root].into_iter().chain(siblings).cloned().collect();
        let finishes: Vec<Finish> = objects.iter().map(|job| finish_of(job)).collect::<Option<_>>()?;
        // Two levels reach the pods of an MPIJob's launcher.
        let mut level = 0..objects.len();
        for _ in 0..2 {
            let children: Vec<_> = objects[level.clone()].iter().flat_map(|job| cache.children(job)).cloned().collect();
            if !children.iter().all(|child| is_leftover(child)) {
                return None;
            }
            objects.extend(children);
            level = level.end..objects.len();
        }
        let has_ttl = || root.view().is_some_and(|job: Expiring| job.spec.ttl.is_some());
        let has_succeeded = finishes.iter().all(|finish| finish.has_succeeded);
        let summary = JobSummary {
            kind: if job_set.is_some() { JOB_SET_KIND.name } else { root.key.kind.name },
            state: if has_succeeded { JobState::Succeeded } else { JobState::Failed },
        };
        Some(Self { objects, keeps_root: root.key.kind == mpijob::KIND && has_ttl(), summary })
    }
}

/// What remains of a finished Job or MPIJob.
struct Tombstone {
    uid: String,
    version: String,
    /// The UID of the JobSet that owns the Job.
    job_set: Option<String>,
    /// The index of the watch that delivered the object.
    watch: usize,
    _in_metric: Option<GaugeGuard>,
}

/// The Jobs of one JobSet that have tombstones.
#[derive(Default)]
struct DroppedJobSet {
    names: BTreeSet<String>,
    in_metric: Option<GaugeGuard>,
}

/// A finished root that is still cached.
struct Waiting {
    /// The time from which its [`RETENTION`] counts.
    since: Timestamp,
    reconcile: Reconcile,
}

/// Whether the controller has acted on the latest change of a finished root.
#[derive(PartialEq)]
enum Reconcile {
    Due,
    Running,
    Done,
}

/// One engine's finished jobs: those that are waiting to be dropped, and the tombstones of the others.
#[derive(Default)]
pub struct FinishedJobs {
    waiting: HashMap<Key, Waiting>,
    /// By namespace, the waiting roots, beginning with the one that has waited longest.
    in_order: HashMap<String, BTreeSet<(Timestamp, Key)>>,
    tombstones: HashMap<Key, Tombstone>,
    /// Keyed by the JobSet's UID.
    job_sets: HashMap<String, DroppedJobSet>,
}

impl FinishedJobs {
    /// Starts, or restarts, the retention of the finished root at `key`.
    pub fn wait(&mut self, key: &Key, since: Timestamp) {
        let in_order = self.in_order.entry(key.namespace.clone()).or_default();
        let waiting = self.waiting.entry(key.clone()).or_insert(Waiting { since, reconcile: Reconcile::Due });
        in_order.remove(&(waiting.since, key.clone()));
        in_order.insert((since, key.clone()));
        waiting.since = since;
    }

    /// Ends the retention of the root at `key`.
    pub fn stop_waiting(&mut self, key: &Key) {
        let Some(Waiting { since, .. }) = self.waiting.remove(key) else { return };
        let Some(in_order) = self.in_order.get_mut(&key.namespace) else { return };
        in_order.remove(&(since, key.clone()));
        if in_order.is_empty() {
            self.in_order.remove(&key.namespace);
        }
    }

    /// Records that a change requires a reconcile of `key`.
    pub fn reconcile_is_due(&mut self, key: &Key) {
        if let Some(waiting) = self.waiting.get_mut(key) {
            waiting.reconcile = Reconcile::Due;
        }
    }

    /// Records that a reconcile of `key` has started, which sees every change so far.
    pub fn reconcile_started(&mut self, key: &Key) {
        if let Some(waiting) = self.waiting.get_mut(key) {
            waiting.reconcile = Reconcile::Running;
        }
    }

    /// Records that a reconcile of `key` has ended, and when it runs `again`. Every retry, and every incident that has
    /// yet to be recorded, is due within [`RETENTION`]. What is due later, such as a time to live, needs only the root.
    pub fn reconcile_ended(&mut self, key: &Key, again: Option<Duration>) {
        if let Some(waiting) = self.waiting.get_mut(key).filter(|waiting| waiting.reconcile == Reconcile::Running) {
            let has_work_left = again.is_some_and(|wait| wait <= RETENTION.unsigned_abs());
            waiting.reconcile = if has_work_left { Reconcile::Due } else { Reconcile::Done };
        }
    }

    /// Whether `key` is a finished root for which the controller has something left to do.
    pub fn has_work_left(&self, key: &Key) -> bool {
        self.waiting.get(key).is_some_and(|waiting| waiting.reconcile != Reconcile::Done)
    }

    /// The root in `namespace` that has waited longest, if it has been waiting since before `time`.
    pub fn oldest(&self, namespace: &str, time: Timestamp) -> Option<Key> {
        self.in_order.get(namespace)?.first().filter(|(since, _)| *since < time).map(|(_, key)| key.clone())
    }

    /// The namespaces that have waiting roots.
    pub fn namespaces(&self) -> Vec<String> {
        self.in_order.keys().cloned().collect()
    }

    /// Adds a tombstone for `job`, which must have none, and returns its cost in bytes.
    pub fn add(&mut self, job: &Object, watch: usize, mut in_metric: Option<GaugeGuard>) -> usize {
        let job_set = job_set_of(job).map(|owner| owner.uid.clone());
        if let Some(uid) = &job_set {
            let dropped = self.job_sets.entry(uid.clone()).or_default();
            dropped.names.insert(job.key.name.clone());
            // During a list, a JobSet's Jobs can be dropped one by one. It counts once, as failed if any of them has.
            let has_failed = finish_of(job).is_some_and(|finish| !finish.has_succeeded);
            if let Some(guard) = in_metric.take().filter(|_| has_failed || dropped.in_metric.is_none()) {
                dropped.in_metric = Some(guard);
            }
        }
        let tombstone =
            Tombstone { uid: job.uid.clone(), version: job.version.clone(), job_set, watch, _in_metric: in_metric };
        self.tombstones.insert(job.key.clone(), tombstone);
        tombstone_cost(&job.key)
    }

    /// Removes the tombstone at `key`, if there is one, and returns the bytes freed.
    pub fn remove(&mut self, key: &Key) -> usize {
        let Some(tombstone) = self.tombstones.remove(key) else { return 0 };
        if let Some(uid) = &tombstone.job_set
            && let Some(DroppedJobSet { names, .. }) = self.job_sets.get_mut(uid)
        {
            names.remove(&key.name);
            if names.is_empty() {
                self.job_sets.remove(uid);
            }
        }
        tombstone_cost(key)
    }

    /// Whether this version of `object` has a tombstone.
    pub fn has(&self, object: &Object) -> bool {
        self.tombstones.get(&object.key).is_some_and(|found| found.uid == object.uid && found.version == object.version)
    }

    /// Whether the controller of `object` has a tombstone.
    pub fn has_owner_of(&self, object: &Object) -> bool {
        let Some(owner) = &object.owner else { return false };
        let kind = [Kind::JOB, mpijob::KIND].into_iter().find(|kind| owner.has_kind(*kind));
        let tombstone = kind.and_then(|kind| self.tombstones.get(&object.key.sibling(kind, &owner.name)));
        tombstone.is_some_and(|found| found.uid == owner.uid)
    }

    /// The keys of the tombstones of the Jobs in the same JobSet as `object`.
    pub fn siblings_of(&self, object: &Object) -> Vec<Key> {
        let names = job_set_of(object).and_then(|owner| Some(&self.job_sets.get(&owner.uid)?.names));
        names.into_iter().flatten().map(|name| object.key.sibling(Kind::JOB, name)).collect()
    }

    /// The key of each tombstone, with the index of its watch.
    pub fn keys(&self) -> impl Iterator<Item = (&Key, usize)> {
        self.tombstones.iter().map(|(key, tombstone)| (key, tombstone.watch))
    }
}

fn tombstone_cost(key: &Key) -> usize {
    TOMBSTONE_BYTES + key.namespace.len() + 2 * key.name.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_job_has_work_left_until_a_reconcile_has_seen_its_last_change_and_needs_no_retry() {
        let key = Key::new(Kind::JOB, "ml", "j");
        let mut finished = FinishedJobs::default();
        // This reconcile began before the job finished.
        finished.reconcile_started(&key);
        finished.wait(&key, Timestamp::UNIX_EPOCH);
        finished.reconcile_ended(&key, None);
        assert!(finished.has_work_left(&key));

        let mut has_work_left_after = |has_changed_meanwhile: bool, again_seconds: Option<u64>| {
            finished.reconcile_started(&key);
            if has_changed_meanwhile {
                finished.reconcile_is_due(&key);
            }
            finished.reconcile_ended(&key, again_seconds.map(Duration::from_secs));
            finished.wait(&key, Timestamp::now());
            finished.has_work_left(&key)
        };
        assert!(has_work_left_after(true, None));
        assert!(has_work_left_after(false, Some(60)));
        assert!(!has_work_left_after(false, Some(3600)));
        assert!(!has_work_left_after(false, None));

        finished.stop_waiting(&key);
        assert!(finished.waiting.is_empty() && finished.in_order.is_empty());
    }
}
