//! Warnings for settings that are almost right, such as an annotation that is written as a label.

use super::{Job, Template, launch::launches};
use crate::{
    base::{
        findings::Findings,
        tags::{self, Tags},
    },
    model::{
        group::keys,
        pod::{ContainerRef, DEFAULT_CONTAINER, Pod, Spec},
    },
};

pub(super) fn check_tags(pod: &Pod<'_>, findings: &mut Findings) {
    for warning in misplaced_tags(pod.labels(), pod.annotations()) {
        findings.warn(warning);
    }
}

/// Returns a warning for each Rollcall annotation that is written as a label, or whose prefix resembles Rollcall's.
pub fn misplaced_tags(labels: &Tags<'_>, annotations: &Tags<'_>) -> Vec<String> {
    let meant = |key: &str| {
        let (domain, name) = key.split_once('/')?;
        let option = keys::OPTIONS.into_iter().find(|option| option.strip_prefix(keys::PREFIX) == Some(name));
        option.filter(|_| tags::resembles_rollcall_domain(domain))
    };
    let of_labels = labels.iter().filter_map(|(key, _)| {
        Some(format!("{} has no effect as a label: use the annotation {} instead", tags::label(key), meant(key)?))
    });
    let of_annotations = annotations.iter().filter_map(|(key, _)| {
        let meant = meant(key).filter(|meant| *meant != key)?;
        Some(format!("{} has no effect because its prefix is wrong: use {meant}", tags::annotation(key)))
    });
    of_labels.chain(of_annotations).collect()
}

/// `mpirun` and its ranks run in the default container of `kubectl exec`, which may turn out to be a sidecar proxy.
pub(super) fn check_main_container(job: &Job<'_>, template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let Some(main) = template.pod.default_container() else { return };
    if !job.has_launcher() || template.pod.annotations().get(DEFAULT_CONTAINER) == Some(main.name()) {
        return;
    }
    let elsewhere = |has_it: fn(ContainerRef<'_>) -> bool| {
        if has_it(main) { None } else { spec.running_containers().find(|other| has_it(*other)) }
    };
    let by_command = if template.is_launcher { elsewhere(launches) } else { None };
    let by_gpus = if template.has_rank && !launches(main) { elsewhere(|found| found.gpus() > 0) } else { None };
    if let Some(likely) = by_command.or(by_gpus) {
        findings.warn(format_args!(
            "MPI will run in container {}, but the program seems to be in container {}: select that container with \
             the annotation {DEFAULT_CONTAINER}",
            main.name(),
            likely.name()
        ));
    }
}
