//! One pod's place in its group, parsed once from its name, labels and annotations.

use super::{Layout, MOST_HOSTS, Options, Ranks, Subgroups, Tags, append_index, keys, options::positive};
use crate::{
    findings::Findings,
    names::{self, digest},
};
use std::{borrow::Cow, ops::Range};

/// All that a [`Member`] is parsed from.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub subdomain: &'a str,
    pub labels: &'a Tags<'a>,
    pub annotations: &'a Tags<'a>,
}

#[derive(Debug)]
pub struct Member<'a> {
    pub set: &'a str,
    pub namespace: &'a str,
    /// The subdomain that the pod has once it is admitted.
    pub subdomain: &'a str,
    pub group_index: Cow<'a, str>,
    /// The name of the leader's pod.
    pub leader: &'a str,
    pub index: u32,
    pub layout: Layout,
    pub options: Options<'a>,
    labels: &'a Tags<'a>,
    annotations: &'a Tags<'a>,
}

impl<'a> Member<'a> {
    /// `None` when the pod is in no group, or when faults leave its place unknown.
    pub fn parse(pod: Naming<'a>, findings: &mut Findings) -> Option<Self> {
        let Naming { name, namespace, labels, annotations, .. } = pod;
        let set = labels.get(keys::SET_NAME)?;
        if annotations.get(keys::GROUP_IDENTITY) == Some("Hash") {
            let field = keys::annotation(keys::GROUP_IDENTITY);
            findings.warn(format_args!("{field}: Rollcall does not support Hash, and leaves this pod as it is"));
            return None;
        }

        let is_leader = labels.get(keys::WORKER_INDEX) == Some("0");
        let layout = parse_layout(annotations, findings);
        let options = Options::parse(annotations, findings);
        let ordinal = parse_ordinal(name, is_leader, findings);
        let group_index = match labels.get(keys::GROUP_INDEX) {
            None if is_leader => ordinal.map(|(_, ordinal)| ordinal.to_string().into()),
            None | Some("") => {
                findings.fault(keys::label(keys::GROUP_INDEX), "is missing: set it to the index of the pod's group");
                None
            }
            Some(index) => Some(index.into()),
        };
        let (layout, (parent, ordinal), group_index) = (layout?, ordinal?, group_index?);

        let own_subdomain = is_leader && annotations.get(keys::SUBDOMAIN_POLICY) == Some("UniquePerReplica");
        let subdomain = if own_subdomain { name } else { pod.subdomain };
        let named_leader = annotations.get(keys::LEADER_NAME).filter(|leader| !leader.is_empty());
        let (leader, index) = if is_leader { (name, 0) } else { (named_leader.unwrap_or(parent), ordinal) };
        let member =
            Self { set, namespace, subdomain, group_index, leader, index, layout, options, labels, annotations };
        member.check(findings);
        Some(member)
    }

    fn check(&self, findings: &mut Findings) {
        let (index, size) = (self.index, self.layout.size.get());
        if self.subdomain.is_empty() {
            findings.warn("spec.subdomain is not set, so peers' addresses will not resolve: name a headless Service");
        }
        if index >= size {
            findings.warn(format_args!("index {index} is outside a group of size {size}: no peer knows this pod"));
        }
        if size > MOST_HOSTS && (self.options.mpi || self.options.files.is_some()) {
            let problem = format_args!("is too large for mpi or {}: use {MOST_HOSTS} or fewer", keys::FILES);
            findings.invalid(keys::annotation(keys::SIZE), size, problem);
        }
        if self.is_launcher() && self.ranks().is_empty() {
            findings.warn(format_args!("{}: workers leaves a group of one with no host for mpirun", keys::RANKS));
        }
        if let Some(topology) = self.options.colocate_topology {
            for exclusive in [keys::EXCLUSIVE_TOPOLOGY, keys::SUBGROUP_EXCLUSIVE_TOPOLOGY] {
                if self.annotations.get(exclusive).is_some() {
                    let problem = format_args!("cannot be combined with {exclusive}: remove one of them");
                    findings.invalid(keys::annotation(keys::COLOCATE_TOPOLOGY), topology, problem);
                }
            }
        }
    }

    pub fn is_leader(&self) -> bool {
        self.index == 0
    }

    pub fn is_launcher(&self) -> bool {
        self.is_leader() && self.options.mpi
    }

    pub fn group_key(&self) -> Cow<'a, str> {
        self.labels.get(keys::GROUP_KEY).map_or_else(|| digest(&[self.namespace, self.leader]).into(), Cow::from)
    }

    pub fn subgroup(&self) -> Option<u32> {
        self.layout.subgroup(self.index)
    }

    /// The pod's subgroup and its key, unless an earlier admission has labelled the pod with them.
    pub fn new_subgroup(&self) -> Option<(String, String)> {
        let unlabelled = self.labels.get(keys::SUBGROUP_INDEX).is_none_or(str::is_empty);
        let index = self.subgroup().filter(|_| unlabelled)?.to_string();
        let key = digest(&[self.leader, &index]);
        Some((index, key))
    }

    /// The indices of the pods that have a rank.
    pub fn ranks(&self) -> Range<u32> {
        u32::from(self.options.ranks == Ranks::Workers)..self.layout.size.get()
    }

    pub fn rank(&self) -> Option<u32> {
        self.index.checked_sub(self.ranks().start)
    }

    /// Asked of a pod that has TPUs itself, so a leader knows the answer.
    pub fn leader_has_tpus(&self) -> bool {
        self.is_leader() || self.annotations.get(keys::LEADER_REQUESTS_TPUS) == Some("true")
    }

    /// The indices of the hosts of this pod's TPU slice.
    pub fn slice(&self) -> Range<u32> {
        self.layout.slice(self.index, self.leader_has_tpus())
    }

    /// The name of the group's pod `index`.
    pub fn pod_name(&self, index: u32) -> String {
        let mut name = self.leader.to_owned();
        append_index(&mut name, index);
        name
    }

    /// The DNS name of the group's pod `index`.
    pub fn address(&self, index: u32) -> String {
        let mut worker = String::new();
        append_index(&mut worker, index);
        [self.set, "-", &self.group_index, &worker, ".", self.subdomain, ".", self.namespace].concat()
    }
}

fn parse_layout(annotations: &Tags<'_>, findings: &mut Findings) -> Option<Layout> {
    let size = annotations.get(keys::SIZE).map(|size| positive(keys::SIZE, size, findings));
    if size.is_none() {
        findings.fault(keys::annotation(keys::SIZE), "is missing: set it to the number of pods in the group");
    }
    let leader_excluded = annotations.get(keys::SUBGROUP_POLICY) == Some("LeaderExcluded");
    let subgroups = match annotations.get(keys::SUBGROUP_SIZE) {
        Some(width) => Some(Subgroups { width: positive(keys::SUBGROUP_SIZE, width, findings)?, leader_excluded }),
        None => None,
    };
    Some(Layout { size: size.flatten()?, subgroups })
}

fn parse_ordinal<'a>(name: &'a str, is_leader: bool, findings: &mut Findings) -> Option<(&'a str, u32)> {
    let problem = match names::split_ordinal(name) {
        None => "does not end in a 32-bit ordinal: name the pod <name>-<number>, as a StatefulSet does",
        Some((_, 0)) if !is_leader => {
            "has the leader's ordinal, 0: start the workers at 1 (spec.ordinals.start), or label this pod \
             worker-index=0"
        }
        found => return found,
    };
    findings.invalid("metadata.name", name, problem);
    None
}
