//! A job's expected members and their pods, as found in the cache, before any state is evaluated.

use super::{cause::Cause, phase::Phase, timed_obstacles};
use crate::{
    inject::files::RosterEntry,
    live::cache::{Cache, Kind, Object},
    model::group::{Framework, Group, Options, Ranks},
};
use k8s_openapi::jiff::Timestamp;
use std::rc::Rc;

/// The maximum number of pods in an outline. Every expected member uses memory, whether or not its pod exists.
pub const MAX_MEMBERS: u32 = 100_000;

/// A job, as shown by the objects that were created for it.
pub struct JobOutline {
    pub kind: Kind,
    pub phase: Phase,
    /// Every kind except LeaderWorkerSet has exactly one group.
    pub groups: Vec<GroupOutline>,
    /// Something missing that no member shows, such as some of a JobSet's Jobs.
    pub gap: Option<Cause>,
}

/// Why a job has no outline.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoOutline {
    #[error("it is not a multi-node Job, which needs completionMode: Indexed and parallelism equal to completions")]
    NoGroup,
    #[error("it is part of {0}: run the command on {0} instead")]
    PartOf(String),
    #[error("it has more than {MAX_MEMBERS} pods")]
    TooLarge,
    #[error("its spec is invalid")]
    Invalid,
}

/// The members of one group, or the workers of one MPIJob.
#[derive(Default)]
pub struct GroupOutline {
    /// The name prefix of the group's objects.
    pub name: String,
    /// The members, ordered by index.
    pub members: Vec<MemberOutline>,
    /// The job's pods that are not members: an MPIJob's launcher, or the pods of a JobSet's other Jobs.
    pub others: Vec<MemberOutline>,
    pub leader: Leader,
    /// The index of the head.
    pub head: u32,
    /// The headless Service that gives the members their DNS names, if they set a subdomain.
    pub subdomain: Option<String>,
    /// The ConfigMap that holds the group's file templates.
    pub files: Option<String>,
}

/// Who leads a group.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Leader {
    /// The first member.
    #[default]
    Member,
    /// The first member, which runs `mpirun` on these ranks.
    Launcher(Ranks),
    /// A separate launcher, the first entry of `others`. Every member is then a worker.
    Outside,
}

/// One member, whether or not it has a pod.
pub struct MemberOutline {
    pub entry: RosterEntry,
    /// All pods of the member. Anyone can choose a name or a label, so unless a pod is terminating, it must be tied to
    /// the job by a chain of owner UIDs.
    pub pods: Vec<Rc<Object>>,
    /// Terminating pods of an earlier job that have the same DNS name as this member.
    pub earlier_job_pods: Vec<Rc<Object>>,
    /// The StatefulSet, ReplicaSet or Job that should create the member's pod, if that owner exists.
    pub owner: Option<Rc<Object>>,
    pub record: Option<IndexStatus>,
}

/// Why a Job creates no pod for a member. An earlier pod of the member may have been garbage-collected.
#[derive(Clone, Copy, PartialEq)]
pub enum IndexStatus {
    Completed,
    /// The index has exhausted its `backoffLimitPerIndex`, or has matched a `FailIndex` rule.
    Failed,
    /// JobSet's webhook deliberately rejects the pod until the Job's first pod is scheduled, so as to colocate them.
    NotYetDue,
}

impl JobOutline {
    /// The outline of a job with a single group and no gap.
    pub fn of_group(kind: Kind, phase: Phase, group: GroupOutline) -> Self {
        Self { kind, phase, groups: vec![group], gap: None }
    }
}

impl GroupOutline {
    /// The outline of a `group` that Rollcall configures, from the options of its `leader` and `workers` templates.
    pub fn of(
        group: &Group<'_>,
        leader: &Options<'_>,
        workers: &[Options<'_>],
        mut members: Vec<MemberOutline>,
    ) -> Self {
        for MemberOutline { entry, pods, .. } in &mut members {
            // A later webhook may have changed the pod's devices from those in its template.
            entry.slots = pods.iter().find_map(|pod| pod.live_pod()).map_or(entry.slots, |pod| pod.slots);
        }
        Self {
            name: group.name.to_owned(),
            members,
            others: Vec::new(),
            leader: if leader.uses(Framework::Mpi) { Leader::Launcher(leader.ranks) } else { Leader::Member },
            head: leader.head_with(workers),
            subdomain: Some(group.hosts.subdomain.to_owned()).filter(|subdomain| !subdomain.is_empty()),
            files: leader.files.map(str::to_owned),
        }
    }
}

impl MemberOutline {
    /// A member with no pod and no owner to create one.
    pub fn vacant(entry: RosterEntry) -> Self {
        Self { entry, pods: Vec::new(), earlier_job_pods: Vec::new(), owner: None, record: None }
    }

    /// A member whose pod is named after its hostname and is created by a StatefulSet in the namespace of `near`.
    pub fn of_stateful_set(entry: RosterEntry, owner: Option<&Rc<Object>>, near: &Object, cache: &Cache) -> Self {
        // A terminating pod of an earlier StatefulSet holds the name until it is removed.
        let counts = |pod: &&Rc<Object>| pod.is_deleting || owner.is_some_and(|owner| pod.is_owned_by(owner));
        let pod = cache.get(&near.key.sibling(Kind::POD, &entry.name)).filter(counts);
        Self { pods: Vec::from_iter(pod.cloned()), owner: owner.cloned(), ..Self::vacant(entry) }
    }

    /// The member's live pod and its setup deadline, if the kubelet has not finished setting the pod up.
    pub fn in_setup(&self) -> Option<(&Rc<Object>, Timestamp)> {
        self.pods.iter().find_map(|object| Some((object, timed_obstacles::setup_due(object.live_pod()?)?)))
    }

    /// The member's owner, if the owner should be creating a pod for the member now.
    pub fn owner_creating_pod(&self) -> Option<&Rc<Object>> {
        let needs_none = |object: &Rc<Object>| object.pod().is_some_and(|pod| !pod.has_ended || pod.has_succeeded);
        let is_due = self.record.is_none() && !self.pods.iter().any(needs_none);
        self.owner.as_ref().filter(|owner| is_due && !owner.is_deleting)
    }
}
