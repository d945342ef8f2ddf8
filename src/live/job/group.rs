//! One group of a live job, and the parts that its members play.

use super::{
    events::Events,
    member::LiveMember,
    outline::{GroupOutline, Leader, MemberOutline},
};
use crate::inject::files::Roster;
use k8s_openapi::jiff::Timestamp;

/// The members of one group, or the workers of one MPIJob.
#[derive(Default)]
pub struct LiveGroup {
    /// The prefix of its objects.
    pub name: String,
    /// In the order of their indices.
    pub members: Vec<LiveMember>,
    /// The job's pods that are no members: an MPIJob's launcher, or those of a JobSet's other Jobs.
    pub others: Vec<LiveMember>,
    /// The Service that gives the members their addresses, if they name one.
    pub subdomain: Option<String>,
    /// The ConfigMap with the templates of its files.
    pub files: Option<String>,
    leader: Leader,
    head: u32,
}

impl LiveGroup {
    pub(super) fn of(outline: GroupOutline, events: &Events, now: Timestamp) -> Self {
        let GroupOutline { name, members, others, leader, head, subdomain, files } = outline;
        let evaluate = |all: Vec<MemberOutline>| all.into_iter().map(|one| LiveMember::of(one, events, now)).collect();
        Self { name, members: evaluate(members), others: evaluate(others), subdomain, files, leader, head }
    }

    /// The others, and then the members.
    pub fn everyone(&self) -> impl Iterator<Item = &LiveMember> {
        self.others.iter().chain(&self.members)
    }

    /// The same, each with its rank if it has one.
    pub fn with_ranks(&self) -> impl Iterator<Item = (&LiveMember, Option<u32>)> {
        let members = self.members.iter().map(|member| (member, member.entry.index.checked_sub(self.first_rank())));
        self.others.iter().map(|other| (other, None)).chain(members)
    }

    /// Those that must all run for it to be whole: its members, and a launcher from outside.
    pub(super) fn participants(&self) -> impl Iterator<Item = &LiveMember> {
        self.launcher().filter(|_| self.leader == Leader::Outside).into_iter().chain(&self.members)
    }

    /// Whether this is the one that runs `mpirun`.
    pub(super) fn is_launcher(&self, member: &LiveMember) -> bool {
        self.launcher().is_some_and(|launcher| launcher.entry.name == member.entry.name)
    }

    /// The first member, unless the job is led from outside.
    pub fn leader(&self) -> Option<&LiveMember> {
        self.members.first().filter(|_| self.leader != Leader::Outside)
    }

    /// Whoever runs `mpirun`, if anyone does.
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

    /// The index of the member with rank 0. A launcher gives out the ranks itself.
    pub fn first_rank(&self) -> u32 {
        if let Leader::Launcher(ranks) = self.leader { ranks.head() } else { self.head }
    }

    /// What its templates see.
    pub fn roster(&self, namespace: &str) -> Roster {
        Roster::new(&self.name, namespace, self.members.iter().map(|member| member.entry.clone()).collect())
    }
}
