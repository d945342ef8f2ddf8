//! Admission for `restart: group`: wraps the main container's command in the agent, which then supervises it.

use crate::{
    base::{findings::Findings, objects},
    contract::{
        pod::{DEFAULT_PORT, OWN_IPS_VARIABLE, PORT_VARIABLE, UID_VARIABLE},
        supervisor::{self, DEFAULT_TERMINATION_LOG, ProbeKind, SupervisorFlags},
        termination::MESSAGE_LIMIT,
    },
    model::{
        group::{Member, keys},
        pod::{ContainerPath, ContainerRef, PatchBuilder, Spec},
    },
};
use k8s_openapi::api::core::v1::{ExecAction, Probe};
use std::num::NonZeroU16;

/// Kubernetes' default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_PERIOD_SECONDS: i64 = 30;

/// Whether `container` runs its command under the agent.
pub fn is_supervised(container: ContainerRef<'_>) -> bool {
    supervisor::is_supervisor(container.command())
}

/// Whether the supervisor in `container` still reads the start barrier. Every supervisor reads it until its container
/// `has_started`, and the head's supervisor always does.
pub fn reads_barrier(container: ContainerRef<'_>, has_started: bool) -> bool {
    is_supervised(container) && (!has_started || supervisor::is_head(container.command()))
}

/// Whether `container` has Rollcall's startup probe, which passes once the supervisor has started the program.
pub fn is_probed(container: ContainerRef<'_>) -> bool {
    container.startup_command().is_some_and(|command| ProbeKind::Started.is_run_by(command))
}

/// Whether the supervisor can wait at the start barrier for the whole pod, which is faster than waiting in an init
/// container. The supervisor cannot delay another container, and a user's startup probe would count the wait as startup
/// time.
pub fn can_hold_pod(main: ContainerRef<'_>, spec: &Spec<'_>) -> bool {
    let regular = spec.all_containers().filter(|container| matches!(container.path, ContainerPath::Regular(_)));
    regular.count() == 1 && (main.startup_command().is_none() || is_probed(main))
}

/// The value of the port variable in the `main` container. `None` if the pod spec does not determine it.
pub fn port(main: ContainerRef<'_>) -> Option<NonZeroU16> {
    match main.variable(PORT_VARIABLE) {
        Some(own) => own.literal()?.trim().parse().ok(),
        None => (!main.has_env_from()).then_some(DEFAULT_PORT),
    }
}

/// Runs the command of the `member`'s `main` container under the agent.
pub fn attach(
    member: &Member<'_>,
    main: ContainerRef<'_>,
    spec: &Spec<'_>,
    patch: &mut PatchBuilder,
    findings: &mut Findings,
) {
    // The pod is being admitted again.
    if spec.all_containers().any(is_supervised) {
        return;
    }
    check(member, main, findings);
    if main.command().is_empty() {
        return;
    }
    let command = main.path.pointer("command");
    for (position, word) in flags(member, main, spec).command_line().into_iter().enumerate() {
        patch.add(command.with_trailing_token(position), word);
    }
    for (name, field) in [(UID_VARIABLE, "metadata.uid"), (OWN_IPS_VARIABLE, "status.podIPs")] {
        patch.append(&main.path.pointer("env"), !main.variables().is_empty(), objects::field_env_var(name, field));
    }
    if main.startup_command().is_none() {
        patch.add(main.path.pointer("startupProbe"), startup_probe());
    }
}

fn check(member: &Member<'_>, main: ContainerRef<'_>, findings: &mut Findings) {
    let path = main.path;
    if main.command().is_empty() {
        let problem = format_args!(
            "is required with {}, because admission cannot see the image's entry point: copy the entry point here",
            keys::RESTART
        );
        findings.error(format_args!("{path}.command"), problem);
    }
    if matches!(path, ContainerPath::Init(_)) {
        let problem = format_args!(
            "is a sidecar, which {} cannot supervise: make a regular container the main container",
            keys::RESTART
        );
        findings.error(path, problem);
    }
    if main.has_terminal() && member.options.silence_timeout.is_some() {
        let problem =
            format_args!("hides the program's output from {}: remove one of the two settings", keys::SILENCE_TIMEOUT);
        findings.invalid(format_args!("{path}.tty"), true, problem);
    }
    let port = main.variable(PORT_VARIABLE).and_then(|port| port.literal()).filter(|port| !port.contains("$("));
    if let Some(port) = port.filter(|port| port.trim().parse::<NonZeroU16>().is_err()) {
        findings.invalid(format_args!("{path}.env[{PORT_VARIABLE}]"), port, "must be a port from 1 to 65535");
    }
}

fn flags(member: &Member<'_>, main: ContainerRef<'_>, spec: &Spec<'_>) -> SupervisorFlags {
    let size = member.group.layout.size.get();
    // With `ranks: workers`, a group of one has no other head.
    let head = member.ranks().start.min(size - 1);
    let grace = spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_PERIOD_SECONDS);
    SupervisorFlags {
        head: member.index == head,
        index: member.index as usize,
        size: size as usize,
        head_address: member.group.hosts.address(head),
        own_address: Some(member.group.hosts.address(member.index)),
        grace: grace.max(0).try_into().unwrap_or(u32::MAX),
        serves: spec.always_restarts(),
        restart_container: false,
        message_limit: MESSAGE_LIMIT,
        publish_output: true,
        post_start_hook: false,
        shared_memory: None,
        silence_timeout: member.options.silence_timeout,
        wait_timeout: member.options.wait_timeout,
        termination_log: main.termination_log().unwrap_or(DEFAULT_TERMINATION_LOG).to_owned(),
    }
}

/// The probe that delays the pod's readiness and its other probes until the program has started, with no time limit.
fn startup_probe() -> Probe {
    Probe {
        exec: Some(ExecAction { command: Some(ProbeKind::Started.command()) }),
        period_seconds: Some(1),
        timeout_seconds: Some(600),
        failure_threshold: Some(i32::MAX),
        ..Probe::default()
    }
}
