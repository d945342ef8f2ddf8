//! Rollcall's own rules, which catch a LeaderWorkerSet that the project's webhook would admit but that would then hang.

use super::{
    resolved::{ResolvedLws, SIZE, SUBGROUP_SIZE, Template},
    rollout::highest_group_index,
    templates,
};
use crate::{
    base::{
        findings::Findings,
        names::{self, MAX_LABEL_LENGTH, MAX_STATEFUL_SET_NAME_LENGTH},
        settings::Settings,
        tags,
        text::Text,
    },
    inject::rules,
    kinds::lws::{
        keys,
        lws_webhook::{ENABLE_WEBHOOKS_ADVICE, Identity},
        pod,
    },
    model::{
        group::{self, Framework, Layout, Options, Ranks, WaitFor, agreement},
        pod::{ContainerRef, Spec},
    },
};

/// Applies all of the rules. `is_new` is true when the user is creating the object.
pub fn check(lws: &ResolvedLws<'_>, settings: &Settings, is_new: bool, findings: &mut Findings) {
    check_name_length(lws, findings);
    warn_if_lws_webhooks_needed(lws, findings);
    check_annotations(lws, findings);
    check_required_fields(lws, findings);

    let Some(layout) = lws.layout() else { return };
    // The first and the last subgroup have the longest host lists, and the last group the longest names.
    for index in [0, layout.last_index().min(1), layout.last_index()] {
        check_pod(lws, index, settings, findings);
    }
    templates::check(lws, &layout, is_new, findings);
    if layout.last_index() > 0 {
        check_templates_together(lws, findings);
        check_slices(lws, &layout, findings);
    }
}

fn check_name_length(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    let Some(leader) = lws.leader_host(highest_group_index(lws)) else { return };
    let (name, max_length, consequence) = match (lws.size(), lws.identity()) {
        (2.., _) => (&leader, MAX_STATEFUL_SET_NAME_LENGTH, format!("StatefulSet {leader} could not create pods")),
        (_, Identity::Hash) => (&leader, MAX_LABEL_LENGTH, format!("{leader} would not be a valid host name")),
        _ => (&lws.name, MAX_STATEFUL_SET_NAME_LENGTH, format!("StatefulSet {} could not create pods", lws.name)),
    };
    if name.len() > max_length {
        let problem = format_args!(
            "is too long by {}: {consequence}, because its name can have at most {max_length} characters. \
             Shorten the name",
            name.len() - max_length
        );
        findings.invalid(&lws.name_field, lws.given_name, problem);
    }
}

/// Warns of fields that need the LeaderWorkerSet project's webhooks. Rollcall cannot see whether those are enabled. If
/// they are not, Rollcall denies the pods.
fn warn_if_lws_webhooks_needed(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    let has_scheduling = lws.spec.is_some_and(|spec| spec.scheduling.is_some());
    for (field, is_used) in [("groupIdentity", lws.identity() != Identity::Ordinal), ("scheduling", has_scheduling)] {
        if is_used {
            let field = lws.field(format_args!("spec.{field}"));
            findings.warn(format_args!("{field} needs the LeaderWorkerSet webhooks: {ENABLE_WEBHOOKS_ADVICE}"));
        }
    }
}

fn check_annotations(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    for warning in rules::misplaced_tags(lws.labels, lws.annotations) {
        findings.warn(format_args!("{}, on the pod templates", lws.field(warning)));
    }
    for (key, value) in lws.annotations.iter() {
        let field = lws.field(tags::annotation(key));
        if keys::EXCLUSIVE_TOPOLOGIES.contains(&key) {
            names::check_topology_key(field, value, findings);
        } else if key.starts_with(group::keys::PREFIX) {
            findings
                .warn(format_args!("{field} has no effect on a LeaderWorkerSet itself: move it to the pod templates"));
        }
    }
}

fn check_required_fields(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    if let Some(policy) = lws.subgroup_policy() {
        match policy.sub_group_size {
            None => findings.error(lws.field(SUBGROUP_SIZE), "is missing: set it, or remove subGroupPolicy"),
            Some(width @ ..1) => findings.invalid(lws.field(SUBGROUP_SIZE), width, "must be 1 or more"),
            Some(_) => {}
        }
    }
    if lws.template(1).is_none() {
        let field = lws.field("spec.leaderWorkerTemplate.workerTemplate");
        findings.error(field, "is missing: add the workers' pod template");
    }
}

/// Runs pod admission on the pod `index`, and reports each error on the LeaderWorkerSet field that caused it.
fn check_pod(lws: &ResolvedLws<'_>, index: u32, settings: &Settings, findings: &mut Findings) {
    let (Some(pod), Some(template)) = (lws.pod(highest_group_index(lws), index), lws.template(index)) else { return };
    let mut pod_findings = Findings::default();
    pod::admit(pod.meta(), template.pod.spec.as_ref(), settings, &mut pod_findings);
    findings.merge_from_pod(pod_findings, lws.field(template.field), |field| source_of(field, lws, template));
}

/// The field of the LeaderWorkerSet from which a pod's `field` comes.
fn source_of(field: &str, lws: &ResolvedLws<'_>, template: Template<'_>) -> String {
    let is_annotation = |key: &str| field == tags::annotation(key).to_string();
    if is_annotation(keys::SIZE) {
        lws.field(SIZE)
    } else if keys::EXCLUSIVE_TOPOLOGIES.iter().any(|key| is_annotation(key) && lws.annotations.has(key)) {
        lws.field(field)
    } else {
        lws.field(format_args!("spec.leaderWorkerTemplate.{}.{field}", template.field))
    }
}

fn check_templates_together(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    let (Some(leader), Some(worker)) = (lws.template(0), lws.template(1)) else { return };
    let has_probe = leader.pod.spec.iter().flat_map(Spec::running_containers).any(ContainerRef::has_readiness_probe);
    let workers_wait = source_of(&tags::annotation(group::keys::WAIT_FOR).to_string(), lws, worker);
    // Invalid values in these annotations were already reported when the pods were validated.
    let leader = Options::of(leader.pod.annotations());
    let worker = Options::of(worker.pod.annotations());

    let startup_policy = lws.spec.map_or("", |spec| Text::or_empty(&spec.startup_policy));
    if leader.uses(Framework::Mpi) && startup_policy == "LeaderReady" {
        let problem = "cannot be combined with mpi, because the leader waits for its workers: use LeaderCreated";
        findings.invalid(lws.field("spec.startupPolicy"), startup_policy, problem);
    }

    if leader.wait_for() == WaitFor::Group && startup_policy == "LeaderReady" {
        let problem = format_args!(
            "cannot be combined with {}, because the leader waits for its workers: use LeaderCreated",
            leader.waiting_annotation()
        );
        findings.invalid(lws.field("spec.startupPolicy"), startup_policy, problem);
    }
    if startup_policy == "LeaderReady" && has_probe && leader.has_rendezvous() && leader.ranks == Ranks::All {
        findings.warn(format_args!(
            "{}: with LeaderReady the workers wait for the leader's readinessProbe, which may never pass while its \
             framework waits for them: use LeaderCreated",
            lws.field("spec.startupPolicy")
        ));
    }
    let group = lws.spec.and_then(|spec| spec.leader_worker_template.as_ref());
    let restart_policy = group.map_or("", |group| Text::or_empty(&group.restart_policy));
    if worker.is_supervised() && !matches!(restart_policy, "None" | "Default") {
        findings.warn(format_args!(
            "{} recreates the healthy pods that {} would keep: use None",
            lws.field("spec.leaderWorkerTemplate.restartPolicy"),
            group::keys::RESTART
        ));
    }
    if worker.uses(Framework::Mpi) && !leader.uses(Framework::Mpi) {
        let template = lws.field("workerTemplate");
        findings.warn(format_args!(
            "{template}: {}: mpi has no effect on the workers alone: put it on leaderTemplate",
            group::keys::FRAMEWORKS
        ));
    }
    agreement::check_waits(&leader, &worker, workers_wait, findings);

    let share_tpu_slice = lws.wants_tpus(0) && lws.wants_tpus(1) && !lws.leader_excluded();
    for key in agreement::leader_worker_conflicts(&leader, &worker, share_tpu_slice) {
        let templates = lws.field("leaderTemplate and workerTemplate");
        findings.warn(format_args!("{templates} disagree on {key}: give both the same value"));
    }
}

/// Warns of a TPU slice that lists hosts without TPUs, or whose size differs from that of the other slices.
fn check_slices(lws: &ResolvedLws<'_>, layout: &Layout, findings: &mut Findings) {
    let leader_has_tpus = lws.wants_tpus(0);
    if !lws.wants_tpus(1) {
        if leader_has_tpus && layout.slice(0, true).len() > 1 {
            findings.warn(format_args!(
                "{} requests TPUs but workerTemplate does not, so the leader's slice lists hosts that have none: use \
                 subGroupPolicyType LeaderExcluded",
                lws.field("leaderTemplate")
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
            lws.field(SUBGROUP_SIZE),
            subgroups.width
        ));
    }
}
