//! Adds a job's incidents to its plan. The engine writes them to the incident record.

use super::{
    job_view::time_until,
    plan::{GroupFailures, Observed, Plan},
};
use crate::{
    kinds::mpijob,
    live::{
        cache::{Key, Kind, Object},
        job::{Evidence, GroupFailure, LiveJob, ProvenLoss},
    },
};

/// Adds to `plan` those failures of the `job`'s only group that the kubelets have had time to report, the times at
/// which the group has started, and the members that may be moved.
pub fn report(observed: &Observed<'_>, job: &LiveJob, loss: Option<ProvenLoss<'_>>, plan: &mut Plan) {
    let Observed { root, cache, now, .. } = *observed;
    let Some((parent, uid)) = parent(observed, job.kind) else { return };
    let Some(group) = job.groups.first() else { return };
    let announced = loss.as_ref().map(|loss| loss.member.to_owned());
    let mut found = job.breaks(&Evidence { cache, namespace: &root.key.namespace, parent: &uid, loss, now });
    // With `groupIdentity: Hash`, a LeaderWorkerSet's replacement group has another name, and cannot see this group's
    // pods.
    let is_last_chance = root.is_deleting && root.owner.as_ref().is_some_and(|owner| owner.has_kind(Kind::REPLICA_SET));
    let is_settled = |found: &GroupFailure| is_last_chance || found.settled <= now;
    let next = found.iter().filter(|found| !is_settled(found)).map(|found| found.settled).min();
    if let Some(wait) = next.and_then(|next| time_until(next, now)) {
        plan.recheck_in(wait);
    }
    found.retain(is_settled);
    // A group can resume long after the pods that show its failure have been deleted.
    if found.is_empty() && observed.settings.records.avoided_nodes(&parent.namespace, &parent.name).is_none() {
        return;
    }
    let mut starts = group.starts();
    // The current start follows the failure that is not settled, and not the last one in the record.
    starts.running_since.take_if(|_| next.is_some());
    // An MPIJob's controller replaces its pods itself.
    let may_move = job.is_active() && job.kind != mpijob::KIND;
    let movable = if may_move { group.movable(&found, now) } else { Vec::new() };
    plan.failures = Some(GroupFailures { kind: job.kind, parent, uid, found, starts, movable, announced });
}

/// The key and UID of the user's object of this `kind`, unless that object is terminating. No watch selects a
/// LeaderWorkerSet or a JobSet.
fn parent(observed: &Observed<'_>, kind: Kind) -> Option<(Key, String)> {
    let itself = |object: &Object| (!object.is_deleting).then(|| (object.key.clone(), object.uid.clone()));
    let top = observed.cache.chain(observed.root).last()?;
    if observed.root.key.kind == kind {
        return itself(observed.root);
    }
    match top.owner.as_ref().filter(|owner| owner.has_kind(kind)) {
        // A JobSet deletes its Jobs to restart, but a LeaderWorkerSet keeps the owner of its leaders for as long as it
        // exists.
        Some(_) if top.is_deleting && top.key.kind != Kind::JOB => None,
        Some(owner) => Some((top.key.sibling(kind, &owner.name), owner.uid.clone())),
        None if [Kind::STATEFUL_SET, Kind::DEPLOYMENT].contains(&top.key.kind) => itself(top),
        None => None,
    }
}
