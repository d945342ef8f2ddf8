//! The validation rules that apply to both Jobs and JobSets.

use super::{
    backoff, failures, keys, layout,
    parent::{JobTemplate, MAX_PARTS, Parent},
    pod, success, templates,
};
use crate::{
    base::{findings::Findings, settings::Settings, tags},
    inject::launcher,
    model::{
        group::{self, Framework, Parts, WaitFor, agreement},
        pod::PatchBuilder,
    },
};
use std::collections::HashMap;

/// The warning for an object that opts in but has no layout.
const MISSING_LAYOUT_WARNING: &str = "the rollcall.dev/ annotations have no effect, because this job was stored while \
     Rollcall's webhook was not handling its kind: delete the job and create it again";

/// Validates `parent` against the shared rules and against `own_rules`, the rules of its kind.
pub fn validate(
    parent: &Parent<'_>,
    old: Option<&Parent<'_>>,
    settings: &Settings,
    findings: &mut Findings,
    own_rules: impl FnOnce(&mut Findings),
) {
    if old.is_some_and(Parent::lacks_layout) {
        return findings.warn(MISSING_LAYOUT_WARNING);
    }
    check_size_is_unchanged(parent, old, findings);
    if findings.errors.is_empty() {
        findings.validate_ratcheting(parent, old, |parent, found| check(parent, settings, old.is_none(), found));
        own_rules(findings);
    }
    if findings.errors.is_empty() {
        check_layout_is_current(parent, old, findings);
    }
}

/// Rejects a change of the group's size, because running pods keep the size that they were started with.
pub fn check_size_is_unchanged(parent: &Parent<'_>, old: Option<&Parent<'_>>, findings: &mut Findings) {
    let Some(old) = old else { return };
    let with_layout = old.templates.iter().filter(|template| template.layout().is_some());
    let old_templates: HashMap<&str, &JobTemplate<'_>> = with_layout.map(|found| (found.name, found)).collect();
    for template in parent.templates.iter().filter(|template| template.opts_in()) {
        let Some(before) = old_templates.get(template.name) else { continue };
        for ((field, now), (_, stored)) in sizes(template).into_iter().zip(sizes(before)) {
            if now != stored {
                let kind = parent.kind.as_str();
                let problem = format_args!(
                    "cannot replace {stored}, because running pods keep the group size that they started with: create \
                     a new {kind}"
                );
                findings.invalid(field, now, problem);
            }
        }
    }
}

/// The fields that decide how many pods a template has, and their values.
fn sizes(template: &JobTemplate<'_>) -> [(String, i32); 3] {
    [
        (format!("spec.replicatedJobs[{}].replicas", template.position.unwrap_or(0)), template.replicas),
        (template.field("parallelism"), template.parallelism()),
        (template.field("completions"), template.completions().unwrap_or(0)),
    ]
}

/// Rejects a missing or stale layout. Without a layout, each pod would run as an independent job and might well
/// succeed.
fn check_layout_is_current(parent: &Parent<'_>, old: Option<&Parent<'_>>, findings: &mut Findings) {
    let mut patch = PatchBuilder::default();
    layout::write(parent, old, &mut patch);
    if !patch.build().is_empty() {
        let problem = format_args!(
            "has a missing or stale {} on its pod templates, because a webhook that runs after Rollcall's has changed \
             them: put the rollcall.dev/ annotations in the manifest itself",
            group::keys::LAYOUT
        );
        findings.error("spec", problem);
    }
}

fn check(parent: &Parent<'_>, settings: &Settings, is_new: bool, findings: &mut Findings) {
    for template in parent.templates.iter().filter(|template| template.opts_in()) {
        check_all_run_at_once(template, findings);
        success::check_job(template, findings);
        backoff::check(template, findings);
        failures::check(template, findings);
    }
    for (key, _) in parent.annotations.iter().filter(|(key, _)| group::keys::OPTIONS.contains(key)) {
        findings.warn(format_args!(
            "{} has no effect on the job itself: move it to the pod template",
            tags::annotation(key)
        ));
    }
    match parent.parts() {
        Some(parts) => {
            check_pods(parent, &parts, settings, findings);
            templates::check(parent, &parts, is_new, findings);
            check_templates_together(parent, findings);
            check_backoff_limit_per_index(parent, &parts, findings);
        }
        None if parent.members().next().is_none() => {}
        None => findings.error(
            parent.kind.size_field(),
            format_args!(
                "is too large: at most {MAX_PARTS} templates may have rollcall.dev/ annotations, with at most {} \
                 pods in total",
                i32::MAX
            ),
        ),
    }
}

fn check_all_run_at_once(template: &JobTemplate<'_>, findings: &mut Findings) {
    if template.completion_mode() != "Indexed" {
        let problem = "gives the pods no index and no host name: use Indexed, or remove the rollcall.dev/ annotations";
        findings.invalid(template.field("completionMode"), template.completion_mode(), problem);
    }
    let parallelism = template.parallelism();
    match template.completions() {
        None => {
            findings.error(
                template.field("completions"),
                format_args!("is missing: set it to {parallelism} to match parallelism"),
            );
        }
        Some(completions) if completions != parallelism => {
            let problem =
                format_args!("must equal completions, {completions}, because all pods of a group run at once");
            findings.invalid(template.field("parallelism"), parallelism, problem);
        }
        Some(_) => {}
    }
    if template.annotations.has(keys::KUEUE_MIN_PARALLELISM) {
        findings.warn(format_args!(
            "{} lets Kueue admit only some of the pods, which Rollcall would reject: remove it",
            keys::KUEUE_MIN_PARALLELISM
        ));
    }
}

/// A Job with `backoffLimitPerIndex`, which a `FailIndex` rule also requires, keeps running after an index has failed
/// for good. Any member that waits for that index would wait forever.
fn check_backoff_limit_per_index(parent: &Parent<'_>, parts: &Parts, findings: &mut Findings) {
    let has_launcher = parent.members().next().is_some_and(|leader| leader.options().uses(Framework::Mpi));
    let waits = has_launcher || parent.members().any(|template| template.options().wait_for() != WaitFor::None);
    for template in parent.members().filter(|_| waits && parts.size().get() > 1) {
        // A Job with a single pod fails when that index fails.
        let continues_after_failure = template.spec.max_failed_indexes != Some(0) && template.parallelism() > 1;
        if let (Some(limit), true) = (template.spec.backoff_limit_per_index, continues_after_failure) {
            let problem = "would leave the other pods waiting forever for a failed index: set maxFailedIndexes: 0, or \
                 use backoffLimit instead";
            findings.invalid(template.field("backoffLimitPerIndex"), limit, problem);
        }
    }
}

/// Runs pod admission on the leader, and on each template's last pod, which has the longest names.
fn check_pods(parent: &Parent<'_>, parts: &Parts, settings: &Settings, findings: &mut Findings) {
    let size_annotation = tags::annotation(group::keys::LAYOUT).to_string();
    let mut longest_host = 0;
    for index in [0].into_iter().chain(parts.with_indices().map(|(_, indices)| indices.end - 1)) {
        let Some((pod, template)) = parent.pod(parts, index) else { continue };
        // A missing layout is reported once for the parent, and not again for each pod.
        if template.layout().is_none() {
            continue;
        }
        longest_host = longest_host.max(pod.meta().hostname.len());
        let mut pod_findings = Findings::default();
        pod::admit(pod.meta(), template.pod.spec.as_ref(), settings, &mut pod_findings);
        let source_of = |field: &str| match field == size_annotation {
            true => parent.kind.size_field().to_owned(),
            false => template.field(format_args!("template.{field}")),
        };
        findings.merge_from_pod(pod_findings, template.field("template"), source_of);
    }

    let has_launcher = parent.members().next().is_some_and(|leader| leader.options().uses(Framework::Mpi));
    let max_hosts = launcher::objects::max_hosts_with_pod_names(longest_host);
    if has_launcher && (max_hosts + 1..=group::MAX_HOSTS as usize).contains(&(parts.size().get() as usize)) {
        let problem = format_args!(
            "is too large for the MPI host files, which can hold {max_hosts} host names of this length: use shorter \
             names or fewer pods"
        );
        findings.invalid(parent.kind.size_field(), parts.size(), problem);
    }
}

fn check_templates_together(parent: &Parent<'_>, findings: &mut Findings) {
    let members: Vec<&JobTemplate<'_>> = parent.members().collect();
    let Some((leader, workers)) = members.split_first() else { return };
    let with_workers: Vec<&JobTemplate<'_>> = parent.workers().collect();
    for worker in &with_workers {
        let field = worker.field(format_args!("template.{}", tags::annotation(group::keys::WAIT_FOR)));
        agreement::check_waits(&leader.options(), &worker.options(), field, findings);
    }

    let mut warn = |first: &JobTemplate<'_>, second: &JobTemplate<'_>, keys: Vec<&str>| {
        for key in keys {
            let names = format_args!("{} and {}", first.name, second.name);
            findings.warn(format_args!("replicated jobs {names} disagree on {key}: give both the same value"));
        }
    };
    let have_tpus = |first: &JobTemplate<'_>, second: &JobTemplate<'_>| first.wants_tpus() && second.wants_tpus();
    for worker in workers {
        let keys = agreement::leader_worker_conflicts(&leader.options(), &worker.options(), have_tpus(leader, worker));
        warn(leader, worker, keys);
    }

    let Some((first, others)) = with_workers.split_first() else { return };
    for other in others {
        warn(first, other, agreement::worker_conflicts(&first.options(), &other.options(), have_tpus(first, other)));
    }
}
