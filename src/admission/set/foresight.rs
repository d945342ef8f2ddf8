//! The rules that upstream lacks: a set that would be stored, and then hang.

use super::{
    Blueprint, Stamped,
    rules::{Allowance, SIZE, SUBGROUP_SIZE},
};
use crate::{
    admission::pod,
    findings::{Fault, Findings},
    group::{Layout, Options, Ranks, keys},
    names::{self, STATEFUL_SET_LENGTH},
    pod::Text,
    settings::Settings,
};

const TOPOLOGIES: [&str; 2] = [keys::EXCLUSIVE_TOPOLOGY, keys::SUBGROUP_EXCLUSIVE_TOPOLOGY];

pub fn check(set: &Blueprint<'_>, settings: &Settings, findings: &mut Findings) {
    check_name(set, findings);
    check_annotations(set, findings);
    match set.subgroup_policy().map(|policy| policy.sub_group_size) {
        Some(None) => findings.fault(set.field(SUBGROUP_SIZE), "is missing: set it, or remove subGroupPolicy"),
        Some(Some(width)) if width < 1 => findings.invalid(set.field(SUBGROUP_SIZE), width, "must be 1 or more"),
        _ => {}
    }
    if set.template(1).is_none() {
        findings
            .fault(set.field("spec.leaderWorkerTemplate.workerTemplate"), "is missing: give the workers' pod template");
    }

    let Some(layout) = set.layout() else { return };
    // The first and the last subgroup have the longest host lists, and the last group the longest names.
    for index in [0, layout.last_index().min(1), layout.last_index()] {
        if let Some(pod) = set.pod(highest_group(set), index) {
            check_pod(set, &pod, settings, findings);
        }
    }
    if layout.last_index() > 0 {
        check_templates_agree(set, findings);
        check_slices(set, layout, findings);
    }
}

/// During a rollout there are extra groups, though never more of them than replicas.
fn highest_group(set: &Blueprint<'_>) -> u32 {
    let replicas = u32::try_from(set.replicas()).unwrap_or(0);
    let surge = Allowance::surge(set).groups.and_then(|surge| u32::try_from(surge).ok()).unwrap_or(0);
    (replicas + surge.min(replicas)).saturating_sub(1).min(i32::MAX.unsigned_abs())
}

fn check_name(set: &Blueprint<'_>, findings: &mut Findings) {
    let longest = if set.size() > 1 { format!("{}-{}", set.name, highest_group(set)) } else { set.name.clone() };
    if let Some(excess @ 1..) = longest.len().checked_sub(STATEFUL_SET_LENGTH) {
        let problem = format_args!(
            "is too long by {excess}: StatefulSet {longest} could create no pod, since that takes a name of at most \
             {STATEFUL_SET_LENGTH} characters. Shorten the name"
        );
        findings.invalid(&set.named_by.0, set.named_by.1, problem);
    }
}

fn check_annotations(set: &Blueprint<'_>, findings: &mut Findings) {
    for (key, value) in set.annotations.iter() {
        let field = set.field(keys::annotation(key));
        if TOPOLOGIES.contains(&key) {
            names::check_topology_key(field, value, findings);
        } else if key.starts_with(keys::ROLLCALL) {
            findings.warn(format_args!("{field} has no effect on a set: move it to the pod templates"));
        }
    }
}

/// Admits the pod as the webhook would, and blames the fields of the set from which its own come.
fn check_pod(set: &Blueprint<'_>, pod: &Stamped<'_>, settings: &Settings, findings: &mut Findings) {
    let mut found = Findings::default();
    pod::admit(pod.naming(), pod.spec, settings, &mut found);

    let template = set.field(format_args!("spec.leaderWorkerTemplate.{}", pod.template));
    for fault in found.faults {
        let is = |key: &str| fault.field == keys::annotation(key).to_string();
        let field = if is(keys::SIZE) {
            set.field(SIZE)
        } else if TOPOLOGIES.iter().any(|key| is(key) && set.annotations.get(key).is_some()) {
            set.field(&fault.field)
        } else {
            format!("{template}.{}", fault.field)
        };
        let fault = Fault { field, ..fault };
        if !findings.faults.iter().any(|known| known.same_cause(&fault)) {
            findings.add(fault);
        }
    }
    for warning in found.warnings {
        findings.warn(format_args!("{}{}: {warning}", set.prefix, pod.template));
    }
}

fn check_templates_agree(set: &Blueprint<'_>, findings: &mut Findings) {
    // Faults in these annotations were reported with the pods.
    let options = |index: u32| Some(Options::parse(set.template(index)?.1.annotations(), &mut Findings::default()));
    let Some((leader, worker)) = options(0).zip(options(1)) else { return };

    if leader.mpi && set.spec.is_some_and(|spec| Text::or_empty(&spec.startup_policy) == "LeaderReady") {
        let problem = "cannot be combined with mpi, since the leader waits for its workers: use LeaderCreated";
        findings.invalid(set.field("spec.startupPolicy"), "LeaderReady", problem);
    }

    let ranked = |options: &Options<'_>| options.torch || options.jax;
    let leader_has_rank = worker.ranks == Ranks::All || (ranked(&leader) && leader.ranks == Ranks::All);
    let leader_in_slice = set.wants_tpus(0) && set.wants_tpus(1) && !set.leader_excluded();
    let frameworks = (leader_has_rank && (leader.torch, leader.jax) != (worker.torch, worker.jax))
        || (leader_in_slice && leader.multislice != worker.multislice)
        || (worker.mpi && !leader.mpi);
    let disagreements = [
        (keys::FRAMEWORKS, frameworks),
        (
            keys::RANKS,
            leader.ranks != worker.ranks && (ranked(&leader) || (leader.mpi && worker.ranks == Ranks::Workers)),
        ),
        (keys::SLOTS, leader.slots != worker.slots && leader.torch && leader_has_rank),
        (keys::COLOCATE_TOPOLOGY, leader.colocate_topology != worker.colocate_topology),
        (keys::FILES, leader.files != worker.files && worker.files.is_some()),
    ];
    for (key, _) in disagreements.into_iter().filter(|(_, disagree)| *disagree) {
        findings.warn(format_args!(
            "{}leaderTemplate and workerTemplate disagree on {key}: give both the same value",
            set.prefix
        ));
    }
}

fn check_slices(set: &Blueprint<'_>, layout: Layout, findings: &mut Findings) {
    let leader_has_tpus = set.wants_tpus(0);
    if !set.wants_tpus(1) {
        if leader_has_tpus && layout.slice(0, true).len() > 1 {
            findings.warn(format_args!(
                "{}leaderTemplate wants TPUs and workerTemplate does not, so the leader's slice lists hosts that have \
                 none: use subGroupPolicyType LeaderExcluded",
                set.prefix
            ));
        }
        return;
    }
    let first_host = u32::from(!leader_has_tpus || set.leader_excluded());
    let first = layout.slice(first_host, leader_has_tpus).len();
    if let Some(subgroups) = layout.subgroups.filter(|subgroups| subgroups.width.get() as usize != first) {
        findings.warn(format_args!(
            "{} is {}, but the first TPU slice has {first} hosts: choose a size that fills each subgroup with pods \
             that have TPUs",
            set.field(SUBGROUP_SIZE),
            subgroups.width
        ));
    }
}
