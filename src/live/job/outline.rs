//! What a kind of job finds of one in the cache. Nothing has been judged yet.

use super::{cause::Cause, phase::Phase, timed_obstacles};
use crate::{
    inject::files::RosterEntry,
    live::cache::{Cache, Kind, Object},
    model::group::{Framework, Group, Options, Ranks},
};
use k8s_openapi::jiff::Timestamp;
use std::rc::Rc;

/// The most pods of a job that has an outline. Each is held in memory, whether or not it exists.
pub const MOST_MEMBERS: u32 = 100_000;

/// A job, as far as the objects that were made for it show.
pub struct JobOutline {
    pub kind: Kind,
    pub phase: Phase,
    /// Only a LeaderWorkerSet has other than one.
    pub groups: Vec<GroupOutline>,
    /// What it lacks, where no member shows that, such as some of its Jobs.
    pub gap: Option<Cause>,
}

/// Why a job has no outline.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoOutline {
    #[error("it is not a multi-node Job, which needs completionMode: Indexed and parallelism equal to completions")]
    NoGroup,
    #[error("it is part of {0}: run the command on {0} instead")]
    PartOf(String),
    #[error("it has more than {MOST_MEMBERS} pods")]
    TooLarge,
    #[error("its spec is invalid")]
    Invalid,
}

/// The members of one group, or the workers of one MPIJob.
#[derive(Default)]
pub struct GroupOutline {
    /// The prefix of its objects.
    pub name: String,
    /// In the order of their indices.
    pub members: Vec<MemberOutline>,
    /// The job's pods that are no members: an MPIJob's launcher, or those of a JobSet's other Jobs.
    pub others: Vec<MemberOutline>,
    pub leader: Leader,
    /// The index of the head.
    pub head: u32,
    /// The Service that gives the members their addresses, if they name one.
    pub subdomain: Option<String>,
    /// The ConfigMap with the templates of its files.
    pub files: Option<String>,
}

/// Who leads a group.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Leader {
    /// The first member.
    #[default]
    Member,
    /// The first member, which runs `mpirun` over these.
    Launcher(Ranks),
    /// A launcher that is the first of the others, so that every member is a worker.
    Outside,
}

/// One member, whether or not it has a pod.
pub struct MemberOutline {
    pub entry: RosterEntry,
    /// All its pods. A name or a label proves nothing, since anyone can choose those: unless a pod is being deleted, it
    /// must be tied to the job by its chain of owners, each by UID.
    pub pods: Vec<Rc<Object>>,
    /// The pods of an earlier job that have its address and are being deleted.
    pub namesakes: Vec<Rc<Object>>,
    /// The StatefulSet, ReplicaSet or Job that should make its pod, if that exists.
    pub owner: Option<Rc<Object>>,
    pub record: Option<Record>,
}

/// Why a Job makes no pod for a member. One that it had may have been collected since.
#[derive(Clone, Copy, PartialEq)]
pub enum Record {
    Completed,
    /// It has used up its `backoffLimitPerIndex`, or has met a `FailIndex` rule.
    Failed,
    /// JobSet refuses its pod on purpose, until the Job's first pod has a node to be placed beside.
    NotYetDue,
}

impl JobOutline {
    /// A job of one group that lacks nothing else.
    pub fn of_group(kind: Kind, phase: Phase, group: GroupOutline) -> Self {
        Self { kind, phase, groups: vec![group], gap: None }
    }
}

impl GroupOutline {
    /// A `group` that Rollcall has wired, from the options of its `leader` and of its `workers`' templates.
    pub fn of(
        group: &Group<'_>,
        leader: &Options<'_>,
        workers: &[Options<'_>],
        mut members: Vec<MemberOutline>,
    ) -> Self {
        for MemberOutline { entry, pods, .. } in &mut members {
            // A later webhook may have given a pod other devices than its template has.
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
    /// A member with no pod, and nothing that would make one.
    pub fn vacant(entry: RosterEntry) -> Self {
        Self { entry, pods: Vec::new(), namesakes: Vec::new(), owner: None, record: None }
    }

    /// A member whose pod has its host name, and comes from a StatefulSet in the namespace of `near`.
    pub fn of_stateful_set(entry: RosterEntry, owner: Option<&Rc<Object>>, near: &Object, cache: &Cache) -> Self {
        // An earlier StatefulSet's pod keeps the name from this one until it has gone.
        let counts = |pod: &&Rc<Object>| pod.is_deleting || owner.is_some_and(|owner| pod.is_owned_by(owner));
        let pod = cache.get(&near.key.sibling(Kind::POD, &entry.name)).filter(counts);
        Self { pods: Vec::from_iter(pod.cloned()), owner: owner.cloned(), ..Self::vacant(entry) }
    }

    /// Its live pod and when that should have been set up on its node, unless it has been.
    pub fn in_setup(&self) -> Option<(&Rc<Object>, Timestamp)> {
        self.pods.iter().find_map(|object| Some((object, timed_obstacles::setup_due(object.live_pod()?)?)))
    }

    /// Its owner, if that should be making a pod for it now.
    pub fn owner_at_work(&self) -> Option<&Rc<Object>> {
        let needs_none = |object: &Rc<Object>| object.pod().is_some_and(|pod| !pod.has_ended || pod.has_succeeded);
        let is_due = self.record.is_none() && !self.pods.iter().any(needs_none);
        self.owner.as_ref().filter(|owner| is_due && !owner.is_deleting)
    }
}
