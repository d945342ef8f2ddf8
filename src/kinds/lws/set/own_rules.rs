//! Rollcall's own rules, which catch a LeaderWorkerSet that the project's webhook would admit but that would then hang.

use super::{
    blueprint::{Blueprint, SIZE, SUBGROUP_SIZE, Template},
    rollout::highest_group_index,
    templates,
};
use crate::{
    base::{
        findings::Findings,
        names::{self, LABEL_LENGTH, STATEFUL_SET_LENGTH},
        settings::Settings,
        tags,
        text::Text,
    },
    inject::rules,
    kinds::lws::{
        keys, stamp,
        upstream_webhook::{Identity, SWITCH_ON},
    },
    model::{
        group::{self, Framework, Layout, Options, Ranks, Restart, WaitFor, agreement},
        pod::{ContainerRef, Spec},
    },
};

/// Applies all of the rules. `is_new` is true when the user is creating the object.
pub fn check(set: &Blueprint<'_>, settings: &Settings, is_new: bool, findings: &mut Findings) {
    check_name_length(set, findings);
    warn_of_needing_upstream(set, findings);
    check_annotations(set, findings);
    check_required_fields(set, findings);

    let Some(layout) = set.layout() else { return };
    // The first and the last subgroup have the longest host lists, and the last group the longest names.
    for index in [0, layout.last_index().min(1), layout.last_index()] {
        check_pod(set, index, settings, findings);
    }
    templates::check(set, &layout, is_new, findings);
    if layout.last_index() > 0 {
        check_templates_together(set, findings);
        check_slices(set, &layout, findings);
    }
}

fn check_name_length(set: &Blueprint<'_>, findings: &mut Findings) {
    let Some(leader) = set.leader_host(highest_group_index(set)) else { return };
    let (name, most, consequence) = match (set.size(), set.identity()) {
        (2.., _) => (&leader, STATEFUL_SET_LENGTH, format!("StatefulSet {leader} could not create pods")),
        (_, Identity::Hash) => (&leader, LABEL_LENGTH, format!("{leader} would not be a valid host name")),
        _ => (&set.name, STATEFUL_SET_LENGTH, format!("StatefulSet {} could not create pods", set.name)),
    };
    if name.len() > most {
        let problem = format_args!(
            "is too long by {}: {consequence}, because its name can have at most {most} characters. Shorten the name",
            name.len() - most
        );
        findings.invalid(&set.name_field, set.given_name, problem);
    }
}

/// Warns of fields that need the LeaderWorkerSet project's webhooks. Rollcall cannot see whether those are enabled. If
/// they are not, Rollcall denies the pods.
fn warn_of_needing_upstream(set: &Blueprint<'_>, findings: &mut Findings) {
    let has_scheduling = set.spec.is_some_and(|spec| spec.scheduling.is_some());
    for (field, is_used) in [("groupIdentity", set.identity() != Identity::Ordinal), ("scheduling", has_scheduling)] {
        if is_used {
            let field = set.field(format_args!("spec.{field}"));
            findings.warn(format_args!("{field} needs the LeaderWorkerSet webhooks: {SWITCH_ON}"));
        }
    }
}

fn check_annotations(set: &Blueprint<'_>, findings: &mut Findings) {
    for warning in rules::misplaced_tags(set.labels, set.annotations) {
        findings.warn(format_args!("{}, on the pod templates", set.field(warning)));
    }
    for (key, value) in set.annotations.iter() {
        let field = set.field(tags::annotation(key));
        if keys::EXCLUSIVE_TOPOLOGIES.contains(&key) {
            names::check_topology_key(field, value, findings);
        } else if key.starts_with(group::keys::PREFIX) {
            findings
                .warn(format_args!("{field} has no effect on a LeaderWorkerSet itself: move it to the pod templates"));
        }
    }
}

fn check_required_fields(set: &Blueprint<'_>, findings: &mut Findings) {
    if let Some(policy) = set.subgroup_policy() {
        match policy.sub_group_size {
            None => findings.fault(set.field(SUBGROUP_SIZE), "is missing: set it, or remove subGroupPolicy"),
            Some(width @ ..1) => findings.invalid(set.field(SUBGROUP_SIZE), width, "must be 1 or more"),
            Some(_) => {}
        }
    }
    if set.template(1).is_none() {
        let field = set.field("spec.leaderWorkerTemplate.workerTemplate");
        findings.fault(field, "is missing: add the workers' pod template");
    }
}

/// Runs pod admission on the pod `index`, and reports each error on the LeaderWorkerSet field that caused it.
fn check_pod(set: &Blueprint<'_>, index: u32, settings: &Settings, findings: &mut Findings) {
    let (Some(pod), Some(template)) = (set.pod(highest_group_index(set), index), set.template(index)) else { return };
    let mut of_pod = Findings::default();
    stamp::admit(pod.meta(), template.pod.spec.as_ref(), settings, &mut of_pod);
    findings.add_of_pod(of_pod, set.field(template.field), |field| source_of(field, set, template));
}

/// The field of the LeaderWorkerSet from which a pod's `field` comes.
fn source_of(field: &str, set: &Blueprint<'_>, template: Template<'_>) -> String {
    let is_annotation = |key: &str| field == tags::annotation(key).to_string();
    if is_annotation(keys::SIZE) {
        set.field(SIZE)
    } else if keys::EXCLUSIVE_TOPOLOGIES.iter().any(|key| is_annotation(key) && set.annotations.has(key)) {
        set.field(field)
    } else {
        set.field(format_args!("spec.leaderWorkerTemplate.{}.{field}", template.field))
    }
}

fn check_templates_together(set: &Blueprint<'_>, findings: &mut Findings) {
    let (Some(leader), Some(worker)) = (set.template(0), set.template(1)) else { return };
    let has_probe = leader.pod.spec.iter().flat_map(Spec::running_containers).any(ContainerRef::has_readiness_probe);
    let workers_wait = source_of(&tags::annotation(group::keys::WAIT_FOR).to_string(), set, worker);
    // Invalid values in these annotations were already reported when the pods were validated.
    let leader = Options::of(leader.pod.annotations());
    let worker = Options::of(worker.pod.annotations());

    let startup_policy = set.spec.map_or("", |spec| Text::or_empty(&spec.startup_policy));
    if leader.uses(Framework::Mpi) && startup_policy == "LeaderReady" {
        let problem = "cannot be combined with mpi, because the leader waits for its workers: use LeaderCreated";
        findings.invalid(set.field("spec.startupPolicy"), startup_policy, problem);
    }

    if leader.wait_for() == WaitFor::Group && startup_policy == "LeaderReady" {
        let problem = "cannot be combined with wait-for: group, which ray and restart: group imply, because the \
             leader waits for its workers: use LeaderCreated";
        findings.invalid(set.field("spec.startupPolicy"), startup_policy, problem);
    }
    if startup_policy == "LeaderReady" && has_probe && leader.has_rendezvous() && leader.ranks == Ranks::All {
        findings.warn(format_args!(
            "{}: with LeaderReady the workers wait for the leader's readinessProbe, which may never pass while its \
             framework waits for them: use LeaderCreated",
            set.field("spec.startupPolicy")
        ));
    }
    let group = set.spec.and_then(|spec| spec.leader_worker_template.as_ref());
    let restart_policy = group.map_or("", |group| Text::or_empty(&group.restart_policy));
    if worker.restart == Restart::Group && !matches!(restart_policy, "None" | "Default") {
        findings.warn(format_args!(
            "{} recreates the healthy pods that {} would keep: use None",
            set.field("spec.leaderWorkerTemplate.restartPolicy"),
            group::keys::RESTART
        ));
    }
    if worker.uses(Framework::Mpi) && !leader.uses(Framework::Mpi) {
        let template = set.field("workerTemplate");
        findings.warn(format_args!(
            "{template}: {}: mpi has no effect on the workers alone: put it on leaderTemplate",
            group::keys::FRAMEWORKS
        ));
    }
    agreement::check_waits(&leader, &worker, workers_wait, findings);

    let share_a_slice = set.wants_tpus(0) && set.wants_tpus(1) && !set.leader_excluded();
    for key in agreement::of_leader_and_worker(&leader, &worker, share_a_slice) {
        let templates = set.field("leaderTemplate and workerTemplate");
        findings.warn(format_args!("{templates} disagree on {key}: give both the same value"));
    }
}

/// Warns of a TPU slice that lists hosts without TPUs, or whose size differs from that of the other slices.
fn check_slices(set: &Blueprint<'_>, layout: &Layout, findings: &mut Findings) {
    let leader_has_tpus = set.wants_tpus(0);
    if !set.wants_tpus(1) {
        if leader_has_tpus && layout.slice(0, true).len() > 1 {
            findings.warn(format_args!(
                "{} requests TPUs but workerTemplate does not, so the leader's slice lists hosts that have none: use \
                 subGroupPolicyType LeaderExcluded",
                set.field("leaderTemplate")
            ));
        }
        return;
    }
    let Some(subgroups) = layout.subgroups() else { return };
    let hosts = layout.slice(layout.first_tpu_host(leader_has_tpus), leader_has_tpus).len();
    if hosts != subgroups.width.get() as usize {
        findings.warn(format_args!(
            "{} is {}, but the first TPU slice has {hosts} hosts: choose a size that fills each subgroup with pods \
             that have TPUs",
            set.field(SUBGROUP_SIZE),
            subgroups.width
        ));
    }
}
