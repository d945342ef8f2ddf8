//! Recently deleted pods and their owners. Once a failed pod is deleted, this is the only record of its failure.

use super::{kind::Kind, object::Object, runs::Run};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::{
    collections::{HashMap, VecDeque},
    rc::Rc,
};

/// Long enough for a JobSet or a LeaderWorkerSet to replace a group whose pods are slow to terminate.
const RETENTION: SignedDuration = SignedDuration::from_mins(5);

/// A pod's circumstances when it was first seen terminating, captured before its controllers react to the deletion.
#[derive(Clone, Copy)]
pub struct DeletionContext {
    pub seen: Timestamp,
    /// When deletion was requested. The kubelet's final delete request changes the timestamp on the pod itself.
    pub requested: Timestamp,
    /// Whether the pod was deleted in the foreground. The finalizer that shows this is removed before the pod is.
    pub was_in_foreground: bool,
    /// Whether the pod's main container had not yet exited.
    pub was_running: bool,
    /// The latest run of the pod's main container.
    pub latest_run: Option<Run>,
    /// Whether the pod's owners still wanted it, which means that something else deleted it.
    pub was_wanted: bool,
    /// The owner's `generation` on which `was_wanted` is based.
    pub owners_generation: Option<i64>,
}

/// The last known version of each recently deleted object.
#[derive(Default)]
pub struct RecentlyDeleted {
    /// By namespace, the oldest first.
    in_order: HashMap<String, VecDeque<(Timestamp, Rc<Object>)>>,
    by_uid: HashMap<String, Rc<Object>>,
    /// Pods, by their namespace and their member's name.
    by_member: HashMap<(String, String), VecDeque<Rc<Object>>>,
    /// Keyed by the UID of a terminating or deleted pod.
    leaving: HashMap<String, DeletionContext>,
}

impl RecentlyDeleted {
    /// Records that `pod` is terminating.
    pub fn note_deletion(&mut self, pod: &Object, leaving: DeletionContext) {
        self.leaving.insert(pod.uid.clone(), leaving);
    }

    /// Drops the [`DeletionContext`] of each pod whose UID passes `test`, for pods that leave the cache without being deleted.
    pub fn forget_deletions(&mut self, test: impl Fn(&str) -> bool) {
        self.leaving.retain(|uid, _| !test(uid));
    }

    /// `None` if the pod is not terminating, or was already terminating when first seen and has not changed since.
    pub fn leaving(&self, pod: &Object) -> Option<DeletionContext> {
        self.leaving.get(&pod.uid).copied()
    }

    /// Retains the `last` version of a deleted object and returns its cost in bytes. An object that cannot be evidence
    /// of a failure is not retained, and costs 0.
    pub fn keep(&mut self, last: Rc<Object>, now: Timestamp) -> usize {
        let can_show_failure = match last.pod() {
            Some(pod) => pod.arrived.is_some() || !pod.runs.is_empty(),
            None => [Kind::JOB, Kind::STATEFUL_SET, Kind::REPLICA_SET].contains(&last.key.kind),
        };
        if !can_show_failure || self.by_uid.contains_key(&last.uid) {
            self.leaving.remove(&last.uid);
            return 0;
        }
        if let Some(member) = member_of(&last) {
            self.by_member.entry(member).or_default().push_back(last.clone());
        }
        self.by_uid.insert(last.uid.clone(), last.clone());
        self.in_order.entry(last.key.namespace.clone()).or_default().push_back((now, last.clone()));
        last.cost()
    }

    /// The object with this UID.
    pub fn get(&self, uid: &str) -> Option<&Rc<Object>> {
        self.by_uid.get(uid)
    }

    /// The deleted pods that had this `member`'s name, whichever job owned them.
    pub fn of_member(&self, namespace: &str, member: &str) -> impl Iterator<Item = &Rc<Object>> + use<'_> {
        let has_any = self.in_order.contains_key(namespace);
        has_any.then(|| self.by_member.get(&(namespace.to_owned(), member.to_owned()))).flatten().into_iter().flatten()
    }

    /// The objects deleted from `namespace` in the same second as `time`, or later.
    pub fn since(&self, namespace: &str, time: Timestamp) -> impl Iterator<Item = &Rc<Object>> + use<'_> {
        let latest_first = self.in_order.get(namespace).into_iter().flatten().rev();
        latest_first.take_while(move |(left, _)| left.as_second() >= time.as_second()).map(|(_, object)| object)
    }

    /// The namespaces that have retained objects.
    pub fn namespaces(&self) -> Vec<String> {
        self.in_order.keys().cloned().collect()
    }

    /// Drops the objects of `namespace` whose retention has expired, and returns the bytes freed.
    pub fn expire(&mut self, namespace: &str, now: Timestamp) -> usize {
        let is_old = |(left, _): &(Timestamp, Rc<Object>)| now.duration_since(*left) > RETENTION;
        let old = self.in_order.get(namespace).map_or(0, |kept| kept.partition_point(is_old));
        (0..old).filter_map(|_| self.forget_oldest(namespace)).sum()
    }

    /// Drops the oldest object of `namespace`, if any, and returns the bytes freed.
    pub fn forget_oldest(&mut self, namespace: &str) -> Option<usize> {
        let kept = self.in_order.get_mut(namespace)?;
        let (_, oldest) = kept.pop_front()?;
        if kept.is_empty() {
            self.in_order.remove(namespace);
        }
        self.by_uid.remove(&oldest.uid);
        self.leaving.remove(&oldest.uid);
        if let Some(member) = member_of(&oldest)
            && let Some(pods) = self.by_member.get_mut(&member)
        {
            pods.pop_front();
            if pods.is_empty() {
                self.by_member.remove(&member);
            }
        }
        Some(oldest.cost())
    }
}

/// A member is identified by its hostname. An MPIJob's launcher has none, and is identified by its Job's name.
fn member_of(object: &Object) -> Option<(String, String)> {
    let launcher = object.owner.as_ref().filter(|owner| object.is_managed && owner.has_kind(Kind::JOB));
    let name = launcher.map_or(&object.pod()?.hostname, |job| &job.name);
    Some((object.key.namespace.clone(), name.clone()))
}
