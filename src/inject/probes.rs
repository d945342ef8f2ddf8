//! A main container's probes and `preStop` hook under `restart`, and the probes of an inference engine's followers.
//!
//! The agent runs a server's own probes and hook, so that they agree with the state of the group. The probes of any
//! other program are left as they are. Rollcall adds its own startup and readiness probe where there is none.

use super::rules::head_only_port;
use crate::{
    contract::{
        serving::{Check, CheckKind, Handler},
        supervisor::ProbeKind,
    },
    model::{
        group::Member,
        pod::{ContainerRef, PatchBuilder, Probe, Spec},
    },
};
use k8s_openapi::api::core::v1::{self as api, ExecAction, LifecycleHandler};

const KINDS: [CheckKind; 3] = [CheckKind::Startup, CheckKind::Readiness, CheckKind::Liveness];
/// The timeout of Rollcall's probes, which is so long that a busy node does not fail them.
const PROBE_TIMEOUT_SECONDS: i32 = 600;
/// Each wait of this length for the other members counts as one failure of the user's startup probe.
const STARTUP_TIMEOUT_SECONDS: u32 = 7 * 24 * 3600;
/// The time that the agent has to start, on top of the time that the user's probe may take.
const AGENT_SECONDS: u32 = 30;
/// Programs that do nothing but make a request.
const CLIENTS: [&str; 4] = ["curl", "wget", "grpc_health_probe", "grpcurl"];

/// Gives the `member`'s supervised `main` container its probes and hook.
pub fn supervise(member: &Member<'_>, main: ContainerRef<'_>, spec: &Spec<'_>, patch: &mut PatchBuilder) {
    let serves = spec.always_restarts();
    let removed = head_only_probes(member, main, spec);
    for kind in KINDS {
        let probe = match (main.probe(kind).filter(|_| !removed.contains(&kind)), kind) {
            (Some(own), _) => wrapped(kind, own, main).filter(|_| serves),
            // This probe delays the pod's readiness and its other probes until the program has started.
            (None, CheckKind::Startup) => Some(own_probe(ProbeKind::Started, 1, i32::MAX)),
            // A server must leave its Services quickly.
            (None, CheckKind::Readiness) => Some(own_probe(ProbeKind::Ready, if serves { 1 } else { 3 }, 1)),
            (None, CheckKind::Liveness) => None,
        };
        probe.into_iter().for_each(|probe| patch.add(main.path.pointer(kind.field()), probe));
    }
    if let Some(handler) = pre_stop(main, spec) {
        let hook = LifecycleHandler { exec: exec(handler.pre_stop_command()), ..LifecycleHandler::default() };
        patch.set(&main.path.pointer("lifecycle"), "preStop", hook);
    }
}

/// What the agent is to do for the `preStop` hook of a supervised `main` container.
pub fn pre_stop(main: ContainerRef<'_>, spec: &Spec<'_>) -> Option<Handler> {
    let handler = handler(main.pre_stop_hook().filter(|_| spec.always_restarts())?, main)?;
    (!matches!(handler, Handler::Tcp { .. } | Handler::Grpc { .. })).then_some(handler)
}

/// The fields of the `main` container's probes and hook that connect to another host. Only the kubelet can run those.
pub fn with_other_host(main: ContainerRef<'_>) -> impl Iterator<Item = &'static str> {
    let actions = KINDS.map(|kind| (kind.field(), main.probe(kind))).into_iter();
    actions.chain([("lifecycle.preStop", main.pre_stop_hook())]).filter_map(|(field, probe)| {
        let probe = probe?;
        ((probe.http_get.is_some() || probe.tcp_socket.is_some()) && probe.connection().is_none()).then_some(field)
    })
}

/// Removes the probes that could never pass in this `member`, so that one template can serve the whole group.
pub fn remove_head_only(member: &Member<'_>, spec: &Spec<'_>, patch: &mut PatchBuilder) {
    for container in spec.running_containers() {
        for kind in head_only_probes(member, container, spec) {
            patch.remove(container.path.pointer(kind.field()));
        }
    }
}

/// The `container`'s probes of a port that its engine opens only in the head, if this `member` is a follower.
fn head_only_probes(member: &Member<'_>, container: ContainerRef<'_>, spec: &Spec<'_>) -> Vec<CheckKind> {
    let has_probes = KINDS.into_iter().any(|kind| container.probe(kind).is_some());
    let Some(port) = has_probes.then(|| head_only_port(member, container)).flatten() else { return Vec::new() };
    // A proxy in the same pod may listen on that port.
    let is_other = |other: &ContainerRef<'_>| other.path != container.path;
    if spec.running_containers().filter(is_other).any(|other| other.has_port(port)) {
        return Vec::new();
    }
    let is_of_port = |probe: &Probe| container.probed_port(probe) == Some(port) || requests(probe.command(), port);
    KINDS.into_iter().filter(|kind| container.probe(*kind).is_some_and(is_of_port)).collect()
}

/// Whether the `command` is a request to a local `port`, and fails if that request does.
fn requests(command: &[String], port: u16) -> bool {
    let text = command.join(" ");
    let words: Vec<&str> = text.split_whitespace().map(|word| word.rsplit('/').next().unwrap_or(word)).collect();
    let is_preamble = |word: &str| {
        ["sh", "bash", "exec", "set", "pipefail", "timeout"].contains(&word.trim_end_matches(';'))
            || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
    };
    let Some(program) = words.into_iter().find(|word| !is_preamble(word)) else { return false };
    let still_fails = |alternative: &str| ["exit 1", "false"].contains(&alternative.trim());
    let is_addressed = |host: &&str| {
        let address = format!("{host}:{port}");
        text.split(&address).skip(1).any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
    };
    CLIENTS.contains(&program)
        && text.split("||").skip(1).all(still_fails)
        && ["localhost", "127.0.0.1", "0.0.0.0", "[::1]", "=", "POD_IP", "POD_IP}", "POD_IP)"].iter().any(is_addressed)
}

/// The probe with which the agent runs the user's `own`. `None` if the agent cannot, or if the probe is not valid.
fn wrapped(kind: CheckKind, own: &Probe, main: ContainerRef<'_>) -> Option<api::Probe> {
    let number =
        |value: Option<i32>, default| value.filter(|value| *value != 0).map_or(Ok(default), u32::try_from).ok();
    let (delay, period) = (number(own.initial_delay_seconds, 0)?, number(own.period_seconds, 10)?);
    let (successes, failures) = (number(own.success_threshold, 1)?, number(own.failure_threshold, 3)?);
    let timeout = number(own.timeout_seconds, 1)?;
    let is_literal = |word: &String| !word.contains("$(") && !word.contains("$$");
    let (handler, command) = match handler(own, main)? {
        hidden if hidden.searches_processes() && own.command().iter().all(is_literal) => (Some(hidden), Vec::new()),
        Handler::Exec(command) => (None, command),
        Handler::Sleep { .. } => return None,
        other => (Some(other), Vec::new()),
    };

    // The kubelet's period, thresholds, and the time for which the agent may wait before it runs the user's probe.
    let (outer_period, outer_successes, outer_failures, wait) = match kind {
        CheckKind::Startup => (period, successes, failures, STARTUP_TIMEOUT_SECONDS),
        CheckKind::Liveness => (period, successes, failures, 0),
        CheckKind::Readiness => (1, 1, 1, delay.max(period)),
    };
    let signed = |number: u32| Some(number.try_into().unwrap_or(i32::MAX));
    Some(api::Probe {
        exec: exec(Check { kind, delay, period, timeout, successes, failures, handler, command }.command_line()),
        period_seconds: signed(outer_period),
        timeout_seconds: signed(wait.saturating_add(timeout).saturating_add(AGENT_SECONDS)),
        success_threshold: signed(outer_successes),
        failure_threshold: signed(outer_failures),
        termination_grace_period_seconds: own.termination_grace_period_seconds,
        ..api::Probe::default()
    })
}

/// What a `probe` or hook of the `container` does, if it has exactly one action and the agent can perform it.
fn handler(probe: &Probe, container: ContainerRef<'_>) -> Option<Handler> {
    let connection = probe.connection().filter(|connection| connection.unknown.is_empty());
    let port = connection.and(container.probed_port(probe));
    match (&probe.exec, &probe.sleep, &probe.http_get, &probe.tcp_socket, &probe.grpc) {
        (Some(_), None, None, None, None) if !probe.command().is_empty() => Some(Handler::Exec(probe.command().into())),
        (None, Some(sleep), None, None, None) => Some(Handler::Sleep { seconds: sleep.seconds?.try_into().ok()? }),
        (None, None, Some(http), None, None) => Some(Handler::Http {
            port: port?,
            path: http.path.clone().unwrap_or_default(),
            headers: http.http_headers.iter().flatten().map(|own| (own.name.clone(), own.value.clone())).collect(),
            tls: match http.scheme.as_deref().unwrap_or_default() {
                "" | "HTTP" => false,
                "HTTPS" => true,
                _ => return None,
            },
        }),
        (None, None, None, Some(_), None) => Some(Handler::Tcp { port: port? }),
        (None, None, None, None, Some(grpc)) => {
            Some(Handler::Grpc { port: port?, service: grpc.service.clone().unwrap_or_default() })
        }
        _ => None,
    }
}

fn own_probe(kind: ProbeKind, period_seconds: i32, failure_threshold: i32) -> api::Probe {
    api::Probe {
        exec: exec(kind.command()),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(PROBE_TIMEOUT_SECONDS),
        failure_threshold: Some(failure_threshold),
        ..api::Probe::default()
    }
}

fn exec(command: Vec<String>) -> Option<ExecAction> {
    Some(ExecAction { command: Some(command) })
}
