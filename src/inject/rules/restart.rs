//! Validation of the templates of a job that has `restart`.

use super::job::{Job, Template};
use crate::{
    base::{findings::Findings, tags, text::Text},
    contract::pod::PORT_VARIABLE,
    inject::supervisor,
    model::{
        group::{Options, keys},
        pod::{ContainerPath, ContainerRef, Spec},
    },
};

/// Warns of settings in one template that interfere with group restarts.
pub(super) fn check_template(template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    if template.member.as_ref().is_none_or(|member| !member.options.is_supervised()) {
        return;
    }
    let Some(main) = template.pod.default_container() else { return };
    let path = main.path;
    if main.has_liveness_probe() {
        findings.warn(format_args!(
            "{path}.livenessProbe fails while the group restarts, so the kubelet also restarts healthy containers: \
             remove it, or use {} to detect hangs",
            keys::SILENCE_TIMEOUT
        ));
    }
    if main.startup_command().is_some() {
        findings.warn(format_args!(
            "{path}.startupProbe also counts the time spent waiting for other pods to start, so it can restart a \
             healthy container: use a readinessProbe instead"
        ));
    }
    if main.has_pre_stop_hook() {
        findings.warn(format_args!(
            "{path}.lifecycle.preStop runs before Rollcall learns of the shutdown, so a program that it stops is \
             reported as finished or failed: handle SIGTERM instead"
        ));
    }
    let is_other = |other: &ContainerRef<'_>| matches!(other.path, ContainerPath::Regular(_)) && other.path != path;
    if let (Some(other), "Never") = (spec.running_containers().find(is_other), Text::or_empty(&spec.restart_policy)) {
        findings.warn(format_args!(
            "{} can keep running after the main container fails, which keeps the pod from being replaced: make it a \
             native sidecar, \
             or use restartPolicy OnFailure",
            other.path
        ));
    }
}

/// Rejects templates whose agents could not connect to each other, or would use different silence timeouts.
pub(super) fn check_templates_match(job: &Job<'_>, findings: &mut Findings) {
    let members = || job.templates.iter().filter_map(|template| Some((template, &template.member.as_ref()?.options)));
    let Some((first, wanted)) = members().find(|(_, options)| options.is_supervised()) else { return };
    for (template, options) in members() {
        let mut reject = |field: String| {
            let problem =
                format_args!("must be the same as in {}, which has {}: {}", first.name, keys::RESTART, wanted.restart);
            findings.error(format_args!("{}.{field}", template.field), problem);
        };
        if let Some(key) = differing_annotation(wanted, options) {
            reject(tags::annotation(key).to_string());
        } else if let (Some(main), false) = (template.pod.default_container(), agree_on_port(first, template)) {
            reject(format!("{}.env[{PORT_VARIABLE}]", main.path));
        }
    }
}

fn differing_annotation(one: &Options<'_>, other: &Options<'_>) -> Option<&'static str> {
    let annotations = [
        (keys::RESTART, one.restart != other.restart),
        (keys::RANKS, one.ranks != other.ranks),
        (keys::SILENCE_TIMEOUT, one.silence_timeout != other.silence_timeout),
    ];
    annotations.into_iter().find_map(|(key, differs)| differs.then_some(key))
}

/// A port that cannot be read at admission is assumed to match.
fn agree_on_port(one: &Template<'_>, other: &Template<'_>) -> bool {
    let port = |template: &Template<'_>| supervisor::port(template.pod.default_container()?);
    port(one).zip(port(other)).is_none_or(|(one, other)| one == other)
}
