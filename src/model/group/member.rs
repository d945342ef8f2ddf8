//! A group, and one pod's membership in it.

use super::{Framework, Hosts, Layout, MAX_HOSTS, Options, WaitFor, keys, layout::Multislice};
use crate::base::{findings::Findings, tags};
use std::ops::Range;

/// The pods that work together.
#[derive(Clone, Debug)]
pub struct Group<'a> {
    /// The name prefix of the objects that are created for the group, which the manual calls `<job>`.
    pub name: &'a str,
    pub layout: Layout,
    pub hosts: Hosts<'a>,
    /// The pod annotation that holds the group's size. The error for a group that is too large names this field.
    pub size_annotation: &'static str,
}

/// One pod of a group, with its index and its options.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub group: Group<'a>,
    /// The pod's index in its group. The leader has index 0.
    pub index: u32,
    pub options: Options<'a>,
    /// Whether the leader is part of a TPU slice. Only pods that have TPUs themselves know this.
    pub leader_has_tpus: bool,
}

impl Group<'_> {
    /// Reports that the group is too large. `problem` continues a sentence that starts with its size.
    pub fn report_too_large(&self, problem: impl std::fmt::Display, findings: &mut Findings) {
        findings.invalid(tags::annotation(self.size_annotation), self.layout.size, problem);
    }
}

impl Member<'_> {
    /// Applies the validation rules that hold for a member of any kind of group.
    pub fn check(&self, findings: &mut Findings) {
        let size = self.group.layout.size.get();
        if self.group.hosts.subdomain.is_empty() {
            findings.warn("spec.subdomain is not set, so peers' addresses will not resolve: name a headless Service");
        }
        if self.index >= size {
            let index = self.index;
            findings.warn(format_args!(
                "index {index} is outside a group of size {size}: the other pods will not list it as a peer"
            ));
        }
        if size > MAX_HOSTS && self.options.needs_controller() {
            let problem = format_args!("is too large for mpi, files, wait-for or restart: use {MAX_HOSTS} or fewer");
            self.group.report_too_large(problem, findings);
        }
        self.options.check_restart(findings);
        let waits = self.options.wait_for() != WaitFor::None || self.options.uses(Framework::Mpi);
        if self.options.wait_timeout.is_some() && !waits {
            findings.warn(format_args!(
                "{} has no effect on a pod that does not wait: add {}",
                keys::WAIT_TIMEOUT,
                keys::WAIT_FOR
            ));
        }
        if self.is_launcher() && self.ranks().is_empty() {
            findings.warn(format_args!("{}: workers leaves a group of one with no host for mpirun", keys::RANKS));
        }
    }

    /// Whether this is the pod with index 0.
    pub fn is_leader(&self) -> bool {
        self.index == 0
    }

    /// Whether this is the pod that runs `mpirun`.
    pub fn is_launcher(&self) -> bool {
        self.is_leader() && self.options.uses(Framework::Mpi)
    }

    /// The pod's subgroup, unless it is in none.
    pub fn subgroup(&self) -> Option<u32> {
        self.group.layout.subgroup(self.index)
    }

    /// The indices of the pods that have a rank.
    pub fn ranks(&self) -> Range<u32> {
        self.options.ranks.head()..self.group.layout.size.get()
    }

    /// The pod's rank, or `None` if it does not take part in the computation.
    pub fn rank(&self) -> Option<u32> {
        self.index.checked_sub(self.ranks().start)
    }

    /// The DNS name of the head, which is the pod with rank 0.
    pub fn head_address(&self) -> String {
        self.group.hosts.address(self.ranks().start)
    }

    /// What the pod waits for before its containers start.
    pub fn wait_for(&self) -> WaitFor {
        self.options.wait_at(self.index)
    }

    /// The position of this pod's TPU slice among the slices of the group.
    pub fn multislice(&self) -> Option<Multislice> {
        self.group.layout.multislice(self.index, self.leader_has_tpus)
    }

    /// The indices of the hosts of this pod's TPU slice.
    pub fn slice(&self) -> Range<u32> {
        self.group.layout.slice(self.index, self.leader_has_tpus)
    }
}
