//! The pod webhooks. Each pod is dispatched to a kind of workload according to its labels.

use crate::{
    base::{
        findings::Findings,
        tags::{self, Tags},
    },
    kinds::{self, WORKLOADS},
    model::{
        pod::{Patch, Pod},
        review::{Change, Limits, Resource, Route, route},
    },
};

const POD: Resource = Resource { api_version: "v1", kind: "Pod", limits: Limits::PARTLY_DECODED };

pub static ROUTES: &[Route] =
    &[route!("/mutate--v1-pod", POD, mutator = mutate), route!("/validate--v1-pod", POD, validator = validate)];

fn mutate(change: &Change<'_, Pod<'_>>, findings: &mut Findings) -> Patch {
    let pod = change.object;
    match kinds::of_pod(pod.labels()) {
        Some(workload) if !change.is_update => {
            workload.admit_pod(pod.meta(change.namespace), pod.spec.as_ref(), change.settings, findings)
        }
        _ => Patch::default(),
    }
}

fn validate(change: &Change<'_, Pod<'_>>, findings: &mut Findings) {
    match change.old {
        Some(old) => check_identity_labels_unchanged(old.labels(), change.object.labels(), findings),
        None => {
            // A later mutating webhook may have made the pod invalid, so run the mutator's checks again.
            mutate(change, findings);
            let pod = change.object;
            if let Some(workload) = kinds::of_pod(pod.labels()) {
                workload.check_mutated_pod(pod.meta(change.namespace), pod.spec.as_ref(), findings);
            }
        }
    }
}

/// A running pod's environment variables cannot change, so its identity labels may be added or removed, but not given a
/// new value.
fn check_identity_labels_unchanged(old: &Tags<'_>, new: &Tags<'_>, findings: &mut Findings) {
    for key in WORKLOADS.iter().flat_map(|workload| workload.identity_labels()) {
        if let (Some(before), Some(after)) = (old.get(key), new.get(key))
            && before != after
        {
            let problem = format_args!("cannot replace {before:?}: delete the pod, or remove the label to detach it");
            findings.invalid(tags::label(key), after, problem);
        }
    }
}
