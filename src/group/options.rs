//! What a pod template asks for with its `rollcall.dev/` annotations.

use super::keys;
use crate::{
    findings::Findings,
    names,
    tags::{self, Tags},
};
use std::{collections::BTreeSet, num::NonZeroU32};

/// The `rollcall.dev/` annotations of one pod or template.
#[derive(Clone, Debug, Default)]
pub struct Options<'a> {
    pub frameworks: BTreeSet<Framework>,
    pub ranks: Ranks,
    /// How many processes each pod runs, if the user has said so.
    pub slots: Option<NonZeroU32>,
    /// The node label whose value all pods of the group must share.
    pub colocate_topology: Option<&'a str>,
    /// The ConfigMap that holds the templates of the group's files.
    pub files: Option<&'a str>,
}

/// A value of `rollcall.dev/frameworks`. A container gets their variables in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Framework {
    Torch,
    Jax,
    Multislice,
    Mpi,
}

impl Framework {
    /// Those whose processes meet at the head, and wait there until every rank has come.
    pub const WITH_RENDEZVOUS: [Self; 2] = [Self::Torch, Self::Jax];
}

/// Each framework by the name that users write.
const FRAMEWORKS: [(&str, Framework); 4] = [
    ("torch", Framework::Torch),
    ("jax", Framework::Jax),
    ("multislice", Framework::Multislice),
    ("mpi", Framework::Mpi),
];

/// Which pods of a group take part in its computation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ranks {
    #[default]
    All,
    Workers,
}

impl Ranks {
    /// The index of the head, which is the pod with rank 0.
    pub fn head(self) -> u32 {
        match self {
            Self::All => 0,
            Self::Workers => 1,
        }
    }
}

impl<'a> Options<'a> {
    /// Reads the annotations, and reports each that is wrong or unknown.
    pub fn parse(annotations: &'a Tags<'_>, findings: &mut Findings) -> Self {
        let mut options = Self::default();
        for (key, value) in annotations.iter().filter(|(key, _)| keys::asks(key)) {
            let field = tags::annotation(key);
            match (key, value) {
                (keys::FRAMEWORKS, _) => options.add_frameworks(value, findings),
                (keys::RANKS, "all") => options.ranks = Ranks::All,
                (keys::RANKS, "workers") => options.ranks = Ranks::Workers,
                (keys::RANKS, _) => findings.invalid(field, value, "is not supported: use all or workers"),
                (keys::SLOTS, _) => options.slots = parse_count(key, value, findings),
                (keys::COLOCATE_TOPOLOGY, _) => {
                    names::check_topology_key(field, value, findings);
                    options.colocate_topology = Some(value);
                }
                (keys::FILES, _) => {
                    names::check_object_name(field, value, "ConfigMap", findings);
                    options.files = Some(value);
                }
                _ => findings.warn(format_args!(
                    "{field} is unknown and ignored: Rollcall reads frameworks, ranks, slots, colocate-topology and \
                     files"
                )),
            }
        }
        options
    }

    /// Reads annotations whose faults are reported elsewhere.
    pub fn of(annotations: &'a Tags<'_>) -> Self {
        Self::parse(annotations, &mut Findings::default())
    }

    /// Whether `framework` is among those that are asked for.
    pub fn uses(&self, framework: Framework) -> bool {
        self.frameworks.contains(&framework)
    }

    /// Whether the pod's variables depend on which pods have a rank.
    pub fn reads_ranks(&self) -> bool {
        Framework::WITH_RENDEZVOUS.into_iter().any(|framework| self.uses(framework))
    }

    /// Reports `colocate-topology` beside `exclusive`, a kind's own annotation for placement. One pod would have to
    /// match the terms of both.
    pub fn check_not_placed_by(&self, exclusive: &str, findings: &mut Findings) {
        if let Some(topology) = self.colocate_topology {
            let problem = format_args!("cannot be combined with {exclusive}: remove one of them");
            findings.invalid(tags::annotation(keys::COLOCATE_TOPOLOGY), topology, problem);
        }
    }

    /// Whether the pod mounts a ConfigMap that only the group controller makes.
    pub fn needs_controller(&self) -> bool {
        self.uses(Framework::Mpi) || self.files.is_some()
    }

    fn add_frameworks(&mut self, list: &str, findings: &mut Findings) {
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            if let Some((_, framework)) = FRAMEWORKS.iter().find(|(known, _)| *known == name) {
                self.frameworks.insert(*framework);
            } else {
                let [others @ .., last] = FRAMEWORKS.map(|(known, _)| known);
                let others = others.join(", ");
                let problem = format_args!("is not a framework: list any of {others} and {last}, separated by commas");
                findings.invalid(tags::annotation(keys::FRAMEWORKS), name, problem);
            }
        }
    }
}

/// Reads the annotation `key`, whose `value` must be a positive 32-bit integer.
pub fn parse_count(key: &str, value: &str, findings: &mut Findings) -> Option<NonZeroU32> {
    let count = value.parse::<i32>().ok().and_then(|number| NonZeroU32::new(number.try_into().ok()?));
    if count.is_none() {
        findings.invalid(tags::annotation(key), value, format_args!("must be a whole number from 1 to {}", i32::MAX));
    }
    count
}
