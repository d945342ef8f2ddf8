//! Validation of the templates of a job that has `restart`.

use super::{
    job::{Job, Template},
    launch::per_slot,
};
use crate::{
    base::{findings::Findings, tags},
    contract::{pod::PORT_VARIABLE, serving::CheckKind},
    inject::{probes, supervisor},
    model::{
        group::{Options, keys},
        pod::{ContainerRef, Spec},
    },
};

/// Warns of settings in one template that interfere with group restarts.
pub(super) fn check_template(template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    if template.member.as_ref().is_none_or(|member| !member.options.is_supervised()) {
        return;
    }
    let Some(main) = template.pod.default_container() else { return };
    if spec.always_restarts() {
        check_server(template, main, findings);
    } else {
        check_probes(main, findings);
    }
}

/// The agent runs a server's probes and hook, so they need no warning unless only the kubelet can run them.
fn check_server(template: &Template<'_>, main: ContainerRef<'_>, findings: &mut Findings) {
    if template.member.as_ref().is_some_and(|member| member.options.silence_timeout.is_some()) {
        findings.warn(format_args!(
            "{} restarts a healthy server that is idle, and access logs hide a stuck one from it: remove it, and use a \
             livenessProbe that generates a token",
            keys::SILENCE_TIMEOUT
        ));
    }
    for field in probes::with_other_host(main) {
        findings.warn(format_args!(
            "{}.{field} names a host, so Rollcall cannot make it follow the state of the group: remove the host",
            main.path
        ));
    }
}

fn check_probes(main: ContainerRef<'_>, findings: &mut Findings) {
    let path = main.path;
    if main.probe(CheckKind::Liveness).is_some() {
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
    if main.pre_stop_hook().is_some() {
        findings.warn(format_args!(
            "{path}.lifecycle.preStop runs before Rollcall learns of the shutdown, so a program that it stops is \
             reported as finished or failed: handle SIGTERM instead"
        ));
    }
}

/// Rejects templates whose agents could not connect to each other, or would use different silence timeouts.
pub(super) fn check_templates_match(job: &Job<'_>, findings: &mut Findings) {
    per_slot::check_templates_match(job, findings);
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
        (keys::HANG_TIMEOUT, one.hang_timeout != other.hang_timeout),
    ];
    annotations.into_iter().find_map(|(key, differs)| differs.then_some(key))
}

/// A port that cannot be read at admission is assumed to match.
fn agree_on_port(one: &Template<'_>, other: &Template<'_>) -> bool {
    let port = |template: &Template<'_>| supervisor::port(template.pod.default_container()?);
    port(one).zip(port(other)).is_none_or(|(one, other)| one == other)
}
