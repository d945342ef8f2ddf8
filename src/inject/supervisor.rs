//! Admission for `restart`: wraps the main container's command in the agent, which then supervises it.

use super::probes;
use crate::{
    base::{findings::Findings, objects, tags},
    contract::{
        pod::{DEFAULT_PORT, OWN_IPS_VARIABLE, PORT_VARIABLE, UID_VARIABLE},
        supervisor::{self, DEFAULT_TERMINATION_LOG, ProbeKind, SharedMemory, Slots, SupervisorFlags},
        termination::MESSAGE_LIMIT,
    },
    model::{
        group::{Framework, Member, Restart, keys},
        pod::{ContainerPath, ContainerRef, PatchBuilder, Spec},
    },
};
use json_patch::jsonptr::Pointer;
use std::num::NonZeroU16;

const SPEC: &Pointer = Pointer::from_static("/spec");
/// A pod without a grace period disappears from the API as soon as it is evicted, although it may still run on an
/// unreachable node. The controller could then not keep a second group from starting.
const MIN_GRACE_SECONDS: u32 = 1;
/// An inference engine that has lost a peer cannot finish its requests, but waits for them until its shutdown timeout.
const ENGINE_CRASH_GRACE_SECONDS: u32 = 5;
/// The kubelet divides this many bytes of termination messages equally among all containers of a pod.
const POD_MESSAGE_LIMIT: usize = 12 << 10;
/// Rollcall's init container, and room for two containers that a later webhook or `kubectl debug` adds.
const ADDED_CONTAINERS: usize = 3;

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

/// Whether `container` has Rollcall's readiness probe, and so is ready only while its program runs.
pub fn has_ready_probe(container: ContainerRef<'_>) -> bool {
    container.readiness_command().is_some_and(|command| ProbeKind::Ready.is_run_by(command))
}

/// Whether the supervisor can wait at the start barrier for the whole pod, which is faster than waiting in an init
/// container. The supervisor cannot delay another container, a user's startup probe would count the wait as startup
/// time, and the kubelet does not refresh the start barrier while a `postStart` hook runs.
pub fn can_hold_pod(main: ContainerRef<'_>, spec: &Spec<'_>) -> bool {
    let regular = spec.all_containers().filter(|container| matches!(container.path, ContainerPath::Regular(_)));
    regular.count() == 1 && !main.has_post_start_hook() && (main.startup_command().is_none() || is_probed(main))
}

/// The value of the port variable in the `main` container. `None` if the pod spec does not determine it.
pub fn port(main: ContainerRef<'_>) -> Option<NonZeroU16> {
    match main.variable(PORT_VARIABLE) {
        Some(own) => own.literal()?.trim().parse().ok(),
        None => (!main.has_env_from()).then_some(DEFAULT_PORT),
    }
}

/// Runs the command of the `member`'s `main` container under the agent. `has_shared_memory` says whether
/// `/dev/shm` is Rollcall's volume.
pub fn attach(
    member: &Member<'_>,
    main: ContainerRef<'_>,
    spec: &Spec<'_>,
    has_shared_memory: bool,
    patch: &mut PatchBuilder,
    findings: &mut Findings,
) {
    let command_line = flags(member, main, spec, has_shared_memory).command_line();
    if let Some(supervised) = spec.all_containers().find(|container| is_supervised(*container)) {
        return update_shared_memory(supervised, &command_line, patch);
    }
    check(member, main, spec, findings);
    if main.command().is_empty() {
        return;
    }
    let command = main.path.pointer("command");
    for (position, word) in command_line.into_iter().enumerate() {
        patch.add(command.with_trailing_token(position), word);
    }
    for (name, field) in [(UID_VARIABLE, "metadata.uid"), (OWN_IPS_VARIABLE, "status.podIPs")] {
        patch.append(&main.path.pointer("env"), !main.variables().is_empty(), objects::field_env_var(name, field));
    }
    probes::supervise(member, main, spec, patch);
    if spec.grace_seconds() < MIN_GRACE_SECONDS {
        patch.set(SPEC, "terminationGracePeriodSeconds", MIN_GRACE_SECONDS);
    }
}

/// A pod is admitted again after another webhook has changed it. If that webhook has added a sidecar, `/dev/shm` no
/// longer belongs to the `supervised` container alone.
fn update_shared_memory(supervised: ContainerRef<'_>, wanted: &[String], patch: &mut PatchBuilder) {
    let is_flag = |argument: &str| argument.starts_with("--shared-memory=");
    let flags = supervised.command().iter().take_while(|argument| **argument != "--");
    if let Some((position, current)) = flags.enumerate().find(|(_, argument)| is_flag(argument))
        && let Some(wanted) = wanted.iter().find(|argument| is_flag(argument) && *current != argument.as_str())
    {
        let path = supervised.path.pointer("command").with_trailing_token(position);
        patch.remove(path.clone());
        patch.add(path, wanted);
    }
}

fn check(member: &Member<'_>, main: ContainerRef<'_>, spec: &Spec<'_>, findings: &mut Findings) {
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
    let options = &member.options;
    // If stacks cannot be read, the hang timeout counts silence too.
    let counts_silence =
        options.silence_timeout.map(|_| keys::SILENCE_TIMEOUT).or(options.hang_timeout.map(|_| keys::HANG_TIMEOUT));
    if let Some(key) = counts_silence.filter(|_| main.has_terminal()) {
        let problem = format_args!("hides the program's output from {key}: remove one of the two settings");
        findings.invalid(format_args!("{path}.tty"), true, problem);
    }
    if options.hang_timeout.is_some() && spec.always_restarts() {
        let problem = "cannot be used in a LeaderWorkerSet, because an idle server makes no progress: remove it, and use a \
            liveness probe that generates a token";
        findings.error(tags::annotation(keys::HANG_TIMEOUT), problem);
    }
    let port = main.variable(PORT_VARIABLE).and_then(|port| port.literal()).filter(|port| !port.contains("$("));
    if let Some(port) = port.filter(|port| port.trim().parse::<NonZeroU16>().is_err()) {
        findings.invalid(format_args!("{path}.env[{PORT_VARIABLE}]"), port, "must be a port from 1 to 65535");
    }
}

fn flags(member: &Member<'_>, main: ContainerRef<'_>, spec: &Spec<'_>, has_shared_memory: bool) -> SupervisorFlags {
    let size = member.group.layout.size.get();
    // With `ranks: workers`, a group of one has no other head.
    let head = member.ranks().start.min(size - 1);
    let serves = spec.always_restarts();
    let is_engine = member.options.uses(Framework::Vllm) || member.options.uses(Framework::Sglang);
    let sharing = if spec.running_containers().count() > 1 { SharedMemory::Shared } else { SharedMemory::Exclusive };
    SupervisorFlags {
        head: member.index == head,
        index: member.index as usize,
        size: size as usize,
        head_address: member.group.hosts.address(head),
        own_address: can_hold_pod(main, spec).then(|| member.group.hosts.address(member.index)),
        grace: spec.grace_seconds().max(MIN_GRACE_SECONDS),
        crash_grace: (serves && is_engine).then_some(ENGINE_CRASH_GRACE_SECONDS),
        serves,
        restart_container: serves || member.options.restart == Restart::Containers,
        slots: member.rank().filter(|_| member.options.per_slot).map(|node_rank| Slots {
            count: spec.slots(&member.options),
            node_rank,
            nodes: size.saturating_sub(member.ranks().start),
        }),
        trust_exit_code: member.options.trusts_exit_code,
        message_limit: MESSAGE_LIMIT.min(POD_MESSAGE_LIMIT / (spec.all_containers().count() + ADDED_CONTAINERS)),
        publish_output: main.publishes_log(),
        post_start_hook: main.has_post_start_hook(),
        pre_stop: probes::pre_stop(main, spec),
        shared_memory: has_shared_memory.then_some(sharing),
        silence_timeout: member.options.silence_timeout,
        hang_timeout: member.options.hang_timeout,
        wait_timeout: member.options.wait_timeout,
        termination_log: main.termination_log().unwrap_or(DEFAULT_TERMINATION_LOG).to_owned(),
    }
}
