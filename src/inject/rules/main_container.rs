//! Validates the choice of the container that `restart` supervises, in a pod with several regular containers.

use super::{Job, Template};
use crate::{
    base::{
        findings::{Findings, ValidationError},
        tags,
    },
    model::{
        group::keys::RESTART,
        pod::{DEFAULT_CONTAINER, Spec},
    },
};

pub(super) fn check(job: &Job<'_>, template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let is_supervised = template.member.as_ref().is_some_and(|member| member.options.is_supervised());
    let Some(main) = template.pod.default_container().filter(|_| is_supervised) else { return };
    let Some(other) = spec.accelerated_containers().find(|other| other.path != main.path) else { return };
    let (main_name, other_name) = (main.name(), other.name());
    if template.pod.annotations().get(DEFAULT_CONTAINER) == Some(main_name) {
        return findings.warn(format_args!(
            "container {other_name} has accelerators, but {RESTART} supervises only container {main_name} and never \
             restarts the other: run both programs in one container"
        ));
    }
    let (field, problem) = if spec.accelerated_containers().nth(1).is_some() {
        let problem = format!(
            "is required with {RESTART} if several containers have accelerators: name the main one, or run all their \
             programs in one container"
        );
        (tags::annotation(DEFAULT_CONTAINER).to_string(), problem)
    } else if !other.has_command() {
        let problem =
            format!("is required with {RESTART} in the container with accelerators: copy its entry point here");
        (format!("{}.command", other.path), problem)
    } else {
        return;
    };
    let error = ValidationError { field, value: None, problem };
    if job.is_new { findings.add(error) } else { findings.warn(error) }
}
