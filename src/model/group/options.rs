//! The options that a pod template sets with its `rollcall.dev/` annotations.

use super::{WaitFor, keys};
use crate::base::{
    findings::Findings,
    names,
    tags::{self, Tags},
};
use k8s_openapi::jiff::SignedDuration;
use std::{collections::BTreeSet, fmt, num::NonZeroU32};

/// No valid framework list, object name or label key is longer than this. The limit is needed because a pod's
/// annotations can be changed without an admission review.
const MAX_VALUE_LENGTH: usize = 512;

/// The `rollcall.dev/` annotations of one pod or template.
#[derive(Clone, Debug, Default)]
pub struct Options<'a> {
    pub frameworks: BTreeSet<Framework>,
    pub ranks: Ranks,
    /// How many processes each pod runs, if the user has set it.
    pub slots: Option<NonZeroU32>,
    /// The node label whose value all pods of the group must share.
    pub colocate_topology: Option<&'a str>,
    /// The ConfigMap that holds the templates of the group's files.
    pub files: Option<&'a str>,
    /// What the pods wait for, if the user has set it. The default depends on the frameworks.
    wait_for: Option<WaitFor>,
    /// How long a pod waits at the start barrier before it fails.
    pub wait_timeout: Option<SignedDuration>,
    pub restart: Restart,
    /// How long all members may produce no output before the attempt fails.
    pub silence_timeout: Option<SignedDuration>,
    /// How long no rank may make progress before the attempt fails.
    pub hang_timeout: Option<SignedDuration>,
    /// Whether the agent runs the command once for each slot, in place of a launcher such as torchrun.
    pub per_slot: bool,
    /// Whether a command that exits with 0 has succeeded even if its last torchrun has failed.
    pub trusts_exit_code: bool,
    /// After how many failures on one node a member is moved to another.
    pub node_failure_limit: Option<NonZeroU32>,
}

/// What Rollcall restarts when a member fails.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Restart {
    #[default]
    None,
    /// The program of every member. The healthy members keep their containers.
    Group,
    /// The main container of every member.
    Containers,
}

/// The value of the annotation.
impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Group => "group",
            Self::Containers => "containers",
        })
    }
}

/// A value of `rollcall.dev/frameworks`. A container gets the frameworks' environment variables in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Framework {
    Torch,
    /// Implies `Torch`.
    Accelerate,
    Jax,
    Multislice,
    Mpi,
    Ray,
    Vllm,
    Sglang,
    /// Only the environment variables that are common to all frameworks.
    Env,
}

impl Framework {
    /// The frameworks whose processes rendezvous at the head, and block there until every rank has joined.
    pub const WITH_RENDEZVOUS: [Self; 5] = [Self::Torch, Self::Jax, Self::Ray, Self::Vllm, Self::Sglang];
}

/// Each framework by the name that users write.
const FRAMEWORKS: [(&str, Framework); 9] = [
    ("torch", Framework::Torch),
    ("accelerate", Framework::Accelerate),
    ("jax", Framework::Jax),
    ("multislice", Framework::Multislice),
    ("mpi", Framework::Mpi),
    ("ray", Framework::Ray),
    ("vllm", Framework::Vllm),
    ("sglang", Framework::Sglang),
    ("env", Framework::Env),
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
    /// Parses the annotations, and reports each one that is invalid or unknown.
    pub fn parse(annotations: &'a Tags<'_>, findings: &mut Findings) -> Self {
        let mut options = Self::default();
        for (key, value) in annotations.iter().filter(|(key, _)| keys::opts_in(key)) {
            let field = tags::annotation(key);
            match (key, value) {
                (keys::FRAMEWORKS | keys::COLOCATE_TOPOLOGY | keys::FILES, _) if value.len() > MAX_VALUE_LENGTH => {
                    findings.invalid(field, value, format_args!("is longer than {MAX_VALUE_LENGTH} bytes"));
                }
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
                (keys::WAIT_FOR, _) => {
                    options.wait_for = WaitFor::parse(value);
                    if options.wait_for.is_none() {
                        let problem = "is not supported: use group, none, or head:PORT with a port from 1 to 65535";
                        findings.invalid(field, value, problem);
                    }
                }
                (keys::WAIT_TIMEOUT, _) => options.wait_timeout = parse_duration(key, value, findings),
                (keys::RESTART, "group") => options.restart = Restart::Group,
                (keys::RESTART, "containers") => options.restart = Restart::Containers,
                (keys::RESTART, "none") => options.restart = Restart::None,
                (keys::RESTART, _) => findings.invalid(field, value, "is not supported: use containers, group or none"),
                (keys::SILENCE_TIMEOUT, _) => options.silence_timeout = parse_duration(key, value, findings),
                (keys::HANG_TIMEOUT, _) => options.hang_timeout = parse_duration(key, value, findings),
                (keys::PROCESSES, "per-slot") => {
                    options.per_slot = true;
                    // The ranks need the rendezvous address that torchrun would give them.
                    options.frameworks.insert(Framework::Torch);
                }
                (keys::PROCESSES, "per-pod") => {}
                (keys::PROCESSES, _) => findings.invalid(field, value, "is not supported: use per-slot or per-pod"),
                (keys::TRUST_EXIT_CODE, "true" | "false") => options.trusts_exit_code = value == "true",
                (keys::TRUST_EXIT_CODE, _) => findings.invalid(field, value, "is not supported: use true or false"),
                (keys::NODE_FAILURE_LIMIT, _) => options.node_failure_limit = parse_count(key, value, findings),
                _ => {
                    let nearest = keys::OPTIONS.into_iter().min_by_key(|known| strsim::levenshtein(key, known));
                    let nearest = nearest.unwrap_or_default();
                    findings.warn(format_args!("{field} is unknown and ignored: the most similar one is {nearest}"));
                }
            }
        }
        options
    }

    /// Parses annotations whose validation errors are reported elsewhere.
    pub fn of(annotations: &'a Tags<'_>) -> Self {
        Self::parse(annotations, &mut Findings::default())
    }

    /// Whether the main container runs under the agent, which restarts all members together.
    pub fn is_supervised(&self) -> bool {
        self.restart != Restart::None
    }

    /// Whether `framework` is enabled.
    pub fn uses(&self, framework: Framework) -> bool {
        self.frameworks.contains(&framework)
    }

    /// Whether the pod's processes rendezvous with those of other pods through `framework`. On Ray, vLLM runs only in
    /// the head pod.
    pub fn has_rendezvous_through(&self, framework: Framework) -> bool {
        self.uses(framework) && !(framework == Framework::Vllm && self.uses(Framework::Ray))
    }

    /// Whether any enabled framework has a rendezvous.
    pub fn has_rendezvous(&self) -> bool {
        Framework::WITH_RENDEZVOUS.into_iter().any(|framework| self.uses(framework))
    }

    /// Whether the pod's program depends on which pods have a rank.
    pub fn reads_ranks(&self) -> bool {
        self.has_rendezvous() || self.uses(Framework::Env)
    }

    /// The index of the group's head, given the leader's options (`self`) and those of the `workers`' templates.
    ///
    /// A template that does not use the head need not set `ranks`, so a worker template that does use the head takes
    /// precedence.
    pub fn head_with(&self, workers: &[Options<'_>]) -> u32 {
        let uses_head = |worker: &&Options<'_>| worker.reads_ranks() || worker.wait_for() != WaitFor::None;
        let highest_head = || workers.iter().map(|worker| worker.ranks.head()).fold(self.ranks.head(), u32::max);
        workers.iter().find(uses_head).map_or_else(highest_head, |worker| worker.ranks.head())
    }

    /// What the template's pods wait for. `ray symmetric-run` exits if the head's name does not resolve yet.
    pub fn wait_for(&self) -> WaitFor {
        let needs_group = self.uses(Framework::Ray) || self.is_supervised();
        self.wait_for.unwrap_or(if needs_group { WaitFor::Group } else { WaitFor::None })
    }

    /// The annotation that makes the template's pods wait, as the user wrote it, for use in messages.
    pub fn waiting_annotation(&self) -> String {
        if self.is_supervised() {
            format!("{}: {}", keys::RESTART, self.restart)
        } else if self.wait_for.is_none() && self.uses(Framework::Ray) {
            format!("{}: ray", keys::FRAMEWORKS)
        } else {
            format!("{}: {}", keys::WAIT_FOR, self.wait_for())
        }
    }

    /// What the template's pod `index` waits for. Neither the head nor a leader without a rank waits for the head.
    pub fn wait_at(&self, index: u32) -> WaitFor {
        match self.wait_for() {
            WaitFor::Head(_) if index <= self.ranks.head() => WaitFor::None,
            wait_for => wait_for,
        }
    }

    /// Reports options that conflict with `restart`, or have no effect without it.
    pub(super) fn check_restart(&self, findings: &mut Findings) {
        if !self.is_supervised() {
            let dependents = [
                (keys::SILENCE_TIMEOUT, self.silence_timeout.is_some()),
                (keys::HANG_TIMEOUT, self.hang_timeout.is_some()),
                (keys::TRUST_EXIT_CODE, self.trusts_exit_code),
            ];
            for (key, _) in dependents.into_iter().filter(|(_, is_set)| *is_set) {
                findings.warn(format_args!("{key} has no effect without {}", keys::RESTART));
            }
            if self.per_slot {
                let problem =
                    format_args!("needs Rollcall's agent to start the processes: add {}: group", keys::RESTART);
                findings.invalid(tags::annotation(keys::PROCESSES), "per-slot", problem);
            }
            return;
        }
        let ranks_pods = [Framework::Jax, Framework::Multislice, Framework::Ray, Framework::Vllm, Framework::Sglang];
        let conflict = FRAMEWORKS.iter().find(|(_, framework)| ranks_pods.contains(framework) && self.uses(*framework));
        if let Some((name, _)) = conflict.filter(|_| self.per_slot) {
            let problem = format_args!(
                "cannot be combined with the framework {name}, which gives all processes of a pod the same rank: \
                 remove one of them"
            );
            findings.invalid(tags::annotation(keys::PROCESSES), "per-slot", problem);
        }
        if self.uses(Framework::Mpi) {
            let problem = "cannot be combined with mpi, whose launcher starts the program on every host: remove it";
            findings.invalid(tags::annotation(keys::RESTART), self.restart, problem);
        }
        if self.wait_for() != WaitFor::Group {
            let problem =
                format_args!("contradicts {}, which starts all members together: remove it", self.waiting_annotation());
            findings.invalid(tags::annotation(keys::WAIT_FOR), self.wait_for(), problem);
        }
    }

    /// Reports an error if `colocate-topology` is set. Call this when the workload's own placement annotation,
    /// `exclusive`, is set too: a pod would have to satisfy the affinity terms of both.
    pub fn check_no_colocation_with(&self, exclusive: &str, findings: &mut Findings) {
        if let Some(topology) = self.colocate_topology {
            let problem = format_args!("cannot be combined with {exclusive}: remove one of them");
            findings.invalid(tags::annotation(keys::COLOCATE_TOPOLOGY), topology, problem);
        }
    }

    /// Whether the pod mounts a ConfigMap that only the group controller creates.
    pub fn needs_controller(&self) -> bool {
        self.uses(Framework::Mpi) || self.files.is_some() || self.wait_for() != WaitFor::None
    }

    fn add_frameworks(&mut self, list: &str, findings: &mut Findings) {
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            if let Some((_, framework)) = FRAMEWORKS.iter().find(|(known, _)| *known == name) {
                self.frameworks.insert(*framework);
                self.frameworks.extend((*framework == Framework::Accelerate).then_some(Framework::Torch));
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

fn parse_duration(key: &str, value: &str, findings: &mut Findings) -> Option<SignedDuration> {
    let duration = value.trim().parse().ok().filter(|duration| *duration >= SignedDuration::from_secs(1));
    if duration.is_none() {
        let problem = "is not a duration of a second or more: write one such as 90s, 20m or 1h30m";
        findings.invalid(tags::annotation(key), value, problem);
    }
    duration
}
