//! The adapter for an Indexed Job, and the admission of any Job that opts in.

use super::{
    keys, layout,
    parent::{JobTemplate, Parent, ParentKind},
    rules,
    view::Job,
};
use crate::{
    base::{
        findings::Findings,
        names::{self, MAX_LABEL_LENGTH},
    },
    live::cache::CONTROLLER_LABEL,
    model::{
        pod::{Metadata, Patch, PatchBuilder},
        review::Change,
    },
};
use json_patch::jsonptr::Pointer;

const METADATA: &Pointer = Pointer::from_static("/metadata");

/// The Job as a parent with one template.
pub fn parent<'a>(job: &'a Job<'a>, namespace: &'a str) -> Parent<'a> {
    let templates = Vec::from_iter(JobTemplate::new(job, None, "", 1));
    Parent::new(ParentKind::Job, job.metadata.as_ref(), namespace, templates)
}

/// Admission skips an MPIJob's launcher, which the MPIJob controller configures, and a terminating Job, because no rule
/// may block the removal of a finalizer.
fn is_exempt(job: &Job<'_>) -> bool {
    job.metadata.as_ref().is_some_and(|metadata| metadata.labels().has(CONTROLLER_LABEL) || metadata.is_deleting())
}

/// Writes the layout, and labels the Job itself so that the group controller's watch selects it.
pub fn mutate(change: &Change<'_, Job<'_>>, findings: &mut Findings) -> Patch {
    let job = change.object;
    if is_exempt(job) {
        return Patch::default();
    }
    let new = parent(job, change.namespace);
    let old = change.old.map(|old| parent(old, change.namespace));
    // Checked here because Kubernetes would otherwise reject the changed layout first, with a misleading error about
    // the pod template.
    rules::check_size_is_unchanged(&new, old.as_ref(), findings);

    let mut patch = PatchBuilder::default();
    let kind = if job.is_in_job_set() {
        job.template().and_then(|template| template.labels().get(keys::KIND))
    } else {
        layout::write(&new, old.as_ref(), &mut patch);
        let has_layout = new.parts().is_some() && !old.as_ref().is_some_and(Parent::lacks_layout);
        has_layout.then_some(ParentKind::Job.as_str())
    };
    if let Some(metadata) = &job.metadata {
        layout::write_label(metadata, METADATA, kind, &mut patch);
    }
    patch.build()
}

/// Validates a standalone Job. The Jobs of a JobSet were already validated as part of the JobSet.
pub fn validate(change: &Change<'_, Job<'_>>, findings: &mut Findings) {
    let job = change.object;
    if is_exempt(job) || job.is_in_job_set() {
        return;
    }
    let new = parent(job, change.namespace);
    let old = change.old.map(|old| parent(old, change.namespace));
    rules::validate(&new, old.as_ref(), change.settings, findings, |findings| {
        if new.parts().is_some() && job.needs_service() {
            let name = job.metadata.as_ref().map_or("", Metadata::name);
            names::check_dns_1035("metadata.name", &names::job_service(name), MAX_LABEL_LENGTH, findings);
        }
    });
}
