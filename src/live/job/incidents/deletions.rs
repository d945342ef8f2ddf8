//! Tells a pod that its own controller has deleted from one that something else has deleted. Only the second has failed.

use super::container_runs::CLOCK_SKEW;
use crate::{
    base::names,
    live::{
        cache::{Cache, DeletionContext, Kind, Object, ReplicaStatus},
        job::phase::Phase,
    },
};
use k8s_openapi::{
    api::apps::v1::{StatefulSetOrdinals, StatefulSetUpdateStrategy},
    jiff::Timestamp,
};
use serde::Deserialize;
use std::{iter, rc::Rc};

/// Which of its pods an owner is deleting by itself.
#[derive(Clone, Copy, PartialEq)]
pub enum OwnerDeletes {
    None,
    /// The owner is suspended, or has ended for a reason other than pod failures.
    Any,
    /// A StatefulSet is scaling down or rolling out, from this ordinal on.
    From(u32),
    /// A Job that has failed because of some pods deletes the others. But a deletion may also be what failed the Job.
    Survivors,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    spec: Spec,
    status: ReplicaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: u32,
    ordinals: StatefulSetOrdinals,
    update_strategy: StatefulSetUpdateStrategy,
}

impl OwnerDeletes {
    /// Derives the answer from the spec and the status of this `owner`.
    pub fn of(owner: &Object) -> Self {
        match owner.key.kind {
            Kind::JOB => match Phase::of(owner) {
                Phase::Active => Self::None,
                Phase::Finished(finish) if finish.is_caused_by_pods() => Self::Survivors,
                Phase::Finished(_) | Phase::Suspended | Phase::Delegated(_) => Self::Any,
            },
            Kind::STATEFUL_SET => {
                let View { spec, status } = owner.view().unwrap_or_default();
                // The StatefulSet controller deletes a pod first, and writes the status afterwards. Deleting the
                // StatefulSet itself also raises its generation, and that is no rollout.
                let is_outdated = (status.observed_generation != owner.generation && !owner.is_deleting)
                    || (status.current_revision != status.update_revision && status.updated_replicas < status.replicas);
                let StatefulSetUpdateStrategy { type_, rolling_update } = spec.update_strategy;
                let rolls_from = rolling_update.and_then(|rolling| rolling.partition).unwrap_or(0).unsigned_abs();
                let is_rolling = is_outdated && type_.as_deref() != Some("OnDelete");
                let kept = if is_rolling { rolls_from.min(spec.replicas) } else { spec.replicas };
                Self::From(kept.saturating_add_signed(spec.ordinals.start.unwrap_or(0)))
            }
            _ => Self::None,
        }
    }

    /// Whether the owner accounts for a deletion of this `pod`.
    pub fn covers(self, pod: &Object) -> bool {
        match self {
            Self::None | Self::Survivors => false,
            Self::Any => true,
            Self::From(first) => names::split_ordinal(&pod.key.name).is_some_and(|(_, ordinal)| ordinal >= first),
        }
    }
}

/// The circumstances of a pod that is `now` terminating. `pod` is its version before the `latest`, if one has been seen.
pub fn leaving(pod: &Object, latest: &Object, cache: &Cache, now: Timestamp) -> DeletionContext {
    let run = pod.pod().and_then(|pod| pod.runs.first());
    // One watch shows both a leader and its workers, so the order of their changes is certain. The order relative
    // to their StatefulSet's changes is not.
    let has_lost_leader = |link: &Object| {
        link.owner.as_ref().is_some_and(|owner| owner.has_kind(Kind::POD)) && cache.owner(link).is_none()
    };
    let requested = [pod, latest].into_iter().find_map(|version| version.pod()?.deletion_requested).unwrap_or(now);
    let wants_it = |owner: &Rc<Object>| {
        cache.chain(owner).all(|link| !link.is_deleting && !has_lost_leader(link))
            && !OwnerDeletes::of(owner).covers(pod)
            && !is_surplus(pod, owner, cache)
            && !has_just_failed(owner, requested, cache)
    };
    DeletionContext {
        seen: now,
        requested,
        was_in_foreground: [pod, latest].into_iter().filter_map(Object::pod).any(|pod| pod.is_deleted_in_foreground),
        owners_generation: cache.owner(pod).and_then(|owner| owner.generation),
        was_running: pod.is_deleting || run.is_some_and(|run| run.exit.is_none()),
        latest_run: run.copied(),
        was_wanted: run.is_some() && cache.owner(pod).is_some_and(wants_it),
    }
}

/// Whether a pod of this Job, or of its JobSet, has been seen to fail just before a deletion that is `requested`. The
/// controllers may then be deleting the other pods before any Job's status says so, and the times alone would not show
/// that the failure came first.
fn has_just_failed(owner: &Rc<Object>, requested: Timestamp, cache: &Cache) -> bool {
    if owner.key.kind != Kind::JOB {
        return false;
    }
    let since = requested.checked_sub(CLOCK_SKEW).unwrap_or(requested);
    let jobs = || iter::once(owner).chain(cache.siblings(owner));
    let is_just_failed = |other: &&Rc<Object>| {
        let failed = other.pod().filter(|pod| pod.has_ended && !pod.has_succeeded);
        failed.and_then(|pod| pod.latest_termination()?.time).is_some_and(|time| time.as_second() >= since.as_second())
    };
    let mut departed = cache.recently_deleted.since(&owner.key.namespace, since).filter(is_just_failed);
    jobs().flat_map(|job| cache.children(job)).any(|pod| is_just_failed(&pod))
        || departed.any(|pod| jobs().any(|job| pod.is_owned_by(job)))
}

/// A ReplicaSet creates a replacement only after a deletion. So if it has enough without `pod`, it is scaling down.
fn is_surplus(pod: &Object, owner: &Object, cache: &Cache) -> bool {
    let others = || cache.children(owner).filter(|other| other.uid != pod.uid && other.live_pod().is_some()).count();
    owner.key.kind == Kind::REPLICA_SET
        && owner.view().is_some_and(|view: View| others() >= view.spec.replicas as usize)
}
