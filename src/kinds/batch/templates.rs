//! Applies the pod template rules that all kinds share to a Job or a JobSet.

use super::{keys, member, parent::Parent};
use crate::{
    base::{findings::Findings, names, tags},
    inject::rules::{self, OwnerKind},
    kinds::labels,
    model::group::{self, Member, Parts},
};
use std::collections::BTreeSet;

pub fn check(parent: &Parent<'_>, parts: &Parts, is_new: bool, findings: &mut Findings) {
    let ends = parts.with_indices().flat_map(|(_, indices)| [indices.start, indices.end - 1]);
    let pods: Vec<_> = BTreeSet::from_iter(ends).into_iter().filter_map(|index| parent.pod(parts, index)).collect();

    let mut templates = Vec::new();
    for (pod, template) in &pods {
        let field = template.field("template");
        for (key, value) in template.pod.labels().iter().filter(|(key, _)| *key != keys::KIND) {
            if let Some(kind) = labels::claimed_by(key) {
                let label = tags::label(key);
                findings.warn(format_args!("{field}: {label}: {value:?} belongs to the pods of a {kind}: remove it"));
            }
        }
        let member = member::parse(pod.meta(), &mut Findings::default());
        let completion_index = names::split_ordinal(pod.meta().hostname).map(|(_, index)| index.to_string());
        templates.push(rules::Template {
            name: field.clone(),
            field,
            pod: template.pod,
            owner: OwnerKind::Job,
            claims: parent.claims.clone(),
            variables: vec![("JOB_COMPLETION_INDEX", completion_index)],
            is_launcher: member.as_ref().is_some_and(Member::is_launcher),
            has_rank: member.as_ref().is_some_and(|member| member.rank().is_some()),
            member,
        });
    }
    if templates.iter().any(|template| template.is_launcher) {
        check_launcher_opts_in(parent, findings);
    }
    rules::check(
        &rules::Job { templates, size: parts.size().get(), own_slots: None, is_new, may_be_running: !is_new },
        findings,
    );
}

/// With `mpi` only on the workers, the first worker becomes the launcher, and the pod that runs `mpirun` is not
/// configured.
fn check_launcher_opts_in(parent: &Parent<'_>, findings: &mut Findings) {
    for template in parent.templates.iter().filter(|template| !template.opts_in()) {
        if template.pod.default_container().is_some_and(rules::launches) {
            findings.warn(format_args!(
                "{} seems to run MPI, but mpi is set on the workers alone: add {}: mpi to this template, and list it \
                 first",
                template.field("template"),
                group::keys::FRAMEWORKS
            ));
        }
    }
}
