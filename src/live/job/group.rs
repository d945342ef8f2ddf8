//! One group of a live job, and the roles of its members.

use super::{
    events::Events,
    member::LiveMember,
    outline::{GroupOutline, IndexStatus, Leader, MemberOutline},
};
use crate::{inject::files::Roster, live::cache::PodSummary};
use k8s_openapi::jiff::Timestamp;

/// The members of one group, or the workers of one MPIJob.
#[derive(Default)]
pub struct LiveGroup {
    /// The name prefix of the group's objects.
    pub name: String,
    /// The members, ordered by index.
    pub members: Vec<LiveMember>,
    /// The job's pods that are not members: an MPIJob's launcher, or the pods of a JobSet's other Jobs.
    pub others: Vec<LiveMember>,
    /// The headless Service that gives the members their DNS names, if they set a subdomain.
    pub subdomain: Option<String>,
    /// Whether that Service is known to publish only ready pods. Finding that out takes a request, so a controller sets it.
    pub names_need_readiness: bool,
    /// The ConfigMap that holds the group's file templates.
    pub files: Option<String>,
    /// Whether the group is a server, which is whole only while its pods are ready.
    pub(super) serves: bool,
    leader: Leader,
    head: u32,
}

impl LiveGroup {
    pub(super) fn of(outline: GroupOutline, serves: bool, events: &Events, now: Timestamp) -> Self {
        let GroupOutline { name, members, others, leader, head, subdomain, files } = outline;
        let is_up = |pod: &PodSummary| pod.is_running && (pod.is_ready || !serves);
        let has_resumed = members.iter().all(|member| {
            member.record == Some(IndexStatus::Completed)
                || member.pods.iter().filter_map(|pod| pod.live_pod()).any(is_up)
        });
        let evaluate = |all: Vec<MemberOutline>| {
            all.into_iter().map(|one| LiveMember::of(one, has_resumed, events, now)).collect()
        };
        Self {
            name,
            members: evaluate(members),
            others: evaluate(others),
            subdomain,
            names_need_readiness: false,
            files,
            serves,
            leader,
            head,
        }
    }

    /// The pods that are not members, followed by the members.
    pub fn all_pods(&self) -> impl Iterator<Item = &LiveMember> {
        self.others.iter().chain(&self.members)
    }

    /// Like [`everyone`](Self::everyone), with the rank of each entry that has one.
    pub fn with_ranks(&self) -> impl Iterator<Item = (&LiveMember, Option<u32>)> {
        let members = self.members.iter().map(|member| (member, member.entry.index.checked_sub(self.first_rank())));
        self.others.iter().map(|other| (other, None)).chain(members)
    }

    /// The pods that must all run for the group to be whole: the members, and a separate launcher if there is one.
    pub(super) fn participants(&self) -> impl Iterator<Item = &LiveMember> {
        self.launcher().filter(|_| self.leader == Leader::Outside).into_iter().chain(&self.members)
    }

    /// Whether `member` runs `mpirun`.
    pub(super) fn is_launcher(&self, member: &LiveMember) -> bool {
        self.launcher().is_some_and(|launcher| launcher.entry.name == member.entry.name)
    }

    /// The first member, unless the job has a separate launcher.
    pub fn leader(&self) -> Option<&LiveMember> {
        self.members.first().filter(|_| self.leader != Leader::Outside)
    }

    /// The pod that runs `mpirun`, if any.
    pub fn launcher(&self) -> Option<&LiveMember> {
        match self.leader {
            Leader::Member => None,
            Leader::Launcher(_) => self.members.first(),
            Leader::Outside => self.others.first(),
        }
    }

    /// The members other than the leader.
    pub fn workers(&self) -> &[LiveMember] {
        self.members.get(usize::from(self.leader().is_some())..).unwrap_or_default()
    }

    /// The member to which the others connect. With `ranks: workers`, a group of one has none.
    pub fn head(&self) -> Option<&LiveMember> {
        self.members.get(self.head as usize)
    }

    /// The index of the member with rank 0. An MPI launcher assigns the ranks itself.
    pub fn first_rank(&self) -> u32 {
        if let Leader::Launcher(ranks) = self.leader { ranks.head() } else { self.head }
    }

    /// The data that is passed to the group's file templates.
    pub fn roster(&self, namespace: &str) -> Roster {
        Roster::new(&self.name, namespace, self.members.iter().map(|member| member.entry.clone()).collect())
    }
}
