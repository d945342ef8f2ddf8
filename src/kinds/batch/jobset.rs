//! The adapter for a JobSet, and the rules that apply only to JobSets. JobSet's own webhooks validate the rest.

use super::{
    layout, order,
    parent::{JobTemplate, Parent, ParentKind},
    rules, success,
    view::{JobSet, ReplicatedJob},
};
use crate::{
    base::{findings::Findings, names, text::Text},
    model::{
        group::{self, Framework},
        pod::{Metadata, Patch, PatchBuilder},
        review::Change,
    },
};
use std::collections::HashSet;

/// The JobSet as a parent with a template for each replicated job.
pub fn parent<'a>(job_set: &'a JobSet<'a>, namespace: &'a str) -> Parent<'a> {
    let template = |(position, job): (usize, &'a ReplicatedJob<'a>)| {
        JobTemplate::new(job.template.as_ref()?, Some(position), &job.name, job.replicas.unwrap_or(1))
    };
    let templates = job_set.replicated_jobs().iter().enumerate().filter_map(template).collect();
    let parent = Parent::new(ParentKind::JobSet, job_set.metadata.as_ref(), namespace, templates);
    let subdomain = job_set.network().map_or("", |network| Text::or_empty(&network.subdomain));
    let subdomain = Some(if subdomain.is_empty() { parent.name } else { subdomain });
    Parent { subdomain, claims: job_set.claim_names(), ..parent }
}

/// Writes the layout onto the pod templates.
pub fn mutate(change: &Change<'_, JobSet<'_>>, _findings: &mut Findings) -> Patch {
    let mut patch = PatchBuilder::default();
    let old = change.old.map(|old| parent(old, change.namespace));
    layout::write(&parent(change.object, change.namespace), old.as_ref(), &mut patch);
    patch.build()
}

/// Rejects a JobSet whose group could never start.
pub fn validate(change: &Change<'_, JobSet<'_>>, findings: &mut Findings) {
    if change.object.metadata.as_ref().is_some_and(Metadata::is_deleting) {
        return;
    }
    let new = parent(change.object, change.namespace);
    let old = change.old.map(|old| parent(old, change.namespace));
    rules::validate(&new, old.as_ref(), change.settings, findings, |findings| {
        findings
            .validate_ratcheting(change.object, change.old, |job_set, found| check(job_set, change.namespace, found));
    });
}

fn check(job_set: &JobSet<'_>, namespace: &str, findings: &mut Findings) {
    let parent = parent(job_set, namespace);
    if parent.parts().is_none() {
        return;
    }
    if job_set.network().is_some_and(|network| network.enable_dns_hostnames == Some(false)) {
        let problem = "leaves the pods without the DNS names that they need to find each other: remove it";
        findings.invalid("spec.network.enableDNSHostnames", false, problem);
    }
    check_names(&parent, findings);
    order::check(job_set, &parent, findings);
    success::check_job_set(job_set, &parent, findings);
    check_coordinator(job_set, &parent, findings);
    check_launcher(&parent, findings);
}

/// A pod finds its part of the layout by its replicated job's name, so each name must be valid and unique.
fn check_names(parent: &Parent<'_>, findings: &mut Findings) {
    let mut seen = HashSet::new();
    for template in parent.members() {
        let field = format!("spec.replicatedJobs[{}].name", template.position.unwrap_or(0));
        if !names::is_dns_label(template.name) {
            findings.invalid(
                field,
                template.name,
                "cannot be part of a host name: use lower-case letters, digits and '-'",
            );
        } else if !seen.insert(template.name) {
            findings.invalid(field, template.name, "is used twice: rename one");
        }
    }
}

fn check_coordinator(job_set: &JobSet<'_>, parent: &Parent<'_>, findings: &mut Findings) {
    let Some(coordinator) = job_set.spec.as_ref().and_then(|spec| spec.coordinator.as_ref()) else { return };
    let Some(parts) = parent.parts() else { return };
    let index = parts.index(&coordinator.replicated_job, coordinator.job_index, coordinator.pod_index);
    let head = parent.head();
    if index != Some(head)
        && let Some((pod, _)) = parent.pod(&parts, head)
    {
        findings.warn(format_args!(
            "spec.coordinator is not the head, {}, to which Rollcall's environment variables point: make that pod the \
             coordinator, or list the coordinator's replicated job first",
            pod.meta().hostname
        ));
    }
}

/// Warns when the wrong pod would be the launcher, or the launcher has no workers. With no hostfile, or with its own
/// pod as the only host, `mpirun` runs all ranks in one pod and reports success.
fn check_launcher(parent: &Parent<'_>, findings: &mut Findings) {
    let uses_mpi = |template: &&JobTemplate<'_>| template.options().uses(Framework::Mpi);
    let members: Vec<&JobTemplate<'_>> = parent.members().collect();
    let Some((leader, workers)) = members.split_first() else { return };
    if !uses_mpi(leader) {
        if let Some(worker) = workers.iter().copied().find(uses_mpi) {
            findings.warn(format_args!(
                "mpi has no effect on replicated job {} alone, since the launcher is the first pod of {}: list the \
                 replicated job that runs mpirun first",
                worker.name, leader.name
            ));
        }
        return;
    }
    if !leader.is_one_pod()
        && let Some(likely) = workers.iter().copied().filter(uses_mpi).find(|worker| worker.is_one_pod())
    {
        let leader = leader.name;
        findings.warn(format_args!(
            "the launcher is the first pod of replicated job {leader}: if {} runs mpirun, list it first",
            likely.name
        ));
    }
    if leader.is_one_pod()
        && workers.is_empty()
        && let Some(non_member) = parent.templates.iter().find(|template| !template.opts_in())
    {
        findings.warn(format_args!(
            "the launcher has no workers: to make replicated job {} part of the group, give its pod template {}: mpi",
            non_member.name,
            group::keys::FRAMEWORKS
        ));
    }
}
