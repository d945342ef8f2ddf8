//! The pods that have left the cache in the last minutes, and their owners. A failure can outlast its pod only here.

use super::{kind::Kind, object::Object};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::{
    collections::{HashMap, VecDeque},
    rc::Rc,
};

/// Long enough for a JobSet or a set to replace a group whose pods take their time to end.
const RETENTION: SignedDuration = SignedDuration::from_mins(5);

/// What held when a pod was first seen to be going. A moment later, its controllers have reacted.
#[derive(Clone, Copy)]
pub struct Leaving {
    pub seen: Timestamp,
    /// When it was told to go. Its kubelet's last request moves the time that the pod itself shows.
    pub requested: Timestamp,
    /// Whether its main container had yet to end.
    pub was_running: bool,
    /// Whether its owners still wanted it, so that it is not they who deleted it.
    pub was_wanted: bool,
    /// The `generation` of its owner by which that was judged.
    pub owners_generation: Option<i64>,
}

/// The last version of each.
#[derive(Default)]
pub struct Departures {
    /// By namespace, the oldest first.
    in_order: HashMap<String, VecDeque<(Timestamp, Rc<Object>)>>,
    by_uid: HashMap<String, Rc<Object>>,
    /// Pods, by their namespace and their member's name.
    by_member: HashMap<(String, String), VecDeque<Rc<Object>>>,
    /// By the UID of a pod that is going or has gone.
    leaving: HashMap<String, Leaving>,
}

impl Departures {
    /// Notes that a `pod` is going.
    pub fn note_leaving(&mut self, pod: &Object, leaving: Leaving) {
        self.leaving.insert(pod.uid.clone(), leaving);
    }

    /// Forgets that of the pods whose UIDs pass the `test`, since they leave the cache without departing.
    pub fn forget_leaving(&mut self, test: impl Fn(&str) -> bool) {
        self.leaving.retain(|uid, _| !test(uid));
    }

    /// `None` for a pod that is not going, or was so already when it was first seen and has not changed since.
    pub fn leaving(&self, pod: &Object) -> Option<Leaving> {
        self.leaving.get(&pod.uid).copied()
    }

    /// Takes the `last` version of what has left the cache, and returns the cost of keeping it. That is 0 for what
    /// cannot tell of a failure.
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

    /// The pods that had the name of this `member`, whosever they were.
    pub fn of_member(&self, namespace: &str, member: &str) -> impl Iterator<Item = &Rc<Object>> + use<'_> {
        let has_any = self.in_order.contains_key(namespace);
        has_any.then(|| self.by_member.get(&(namespace.to_owned(), member.to_owned()))).flatten().into_iter().flatten()
    }

    /// What has left `namespace` in the second of this `time`, or later.
    pub fn since(&self, namespace: &str, time: Timestamp) -> impl Iterator<Item = &Rc<Object>> + use<'_> {
        let latest_first = self.in_order.get(namespace).into_iter().flatten().rev();
        latest_first.take_while(move |(left, _)| left.as_second() >= time.as_second()).map(|(_, object)| object)
    }

    /// The namespaces of which it keeps something.
    pub fn namespaces(&self) -> Vec<String> {
        self.in_order.keys().cloned().collect()
    }

    /// Forgets what has been kept long enough in `namespace`, and returns what that cost.
    pub fn expire(&mut self, namespace: &str, now: Timestamp) -> usize {
        let is_old = |(left, _): &(Timestamp, Rc<Object>)| now.duration_since(*left) > RETENTION;
        let old = self.in_order.get(namespace).map_or(0, |kept| kept.partition_point(is_old));
        (0..old).filter_map(|_| self.forget_oldest(namespace)).sum()
    }

    /// Forgets one object of `namespace` if there is any, and returns what it cost.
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

/// A member goes by its host name. An MPIJob's launcher has none of its own, and goes by its Job's name.
fn member_of(object: &Object) -> Option<(String, String)> {
    let launcher = object.owner.as_ref().filter(|owner| object.is_managed && owner.has_kind(Kind::JOB));
    let name = launcher.map_or(&object.pod()?.hostname, |job| &job.name);
    Some((object.key.namespace.clone(), name.clone()))
}
