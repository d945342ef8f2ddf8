//! What admission reads from an inference engine's command, to wire each pod of its group.

use super::{
    launcher_of,
    serving::{SGLANG, VLLM, runs_on_ray_head},
    table::Launcher,
};
use crate::{
    inject::{
        rules::command::{Command, Flags, MAX_TEXT_BYTES, Program, UNKNOWN},
        wiring,
    },
    model::{
        group::{Framework, Member},
        pod::{ContainerRef, env::Var},
    },
};

const VLLM_PORT: u16 = 8000;
const SGLANG_PORT: u16 = 30000;

/// Whether vLLM in this `container` of a follower is to run `--headless`. In the data-parallel modes that leave load
/// balancing to the user, other pods serve requests too. The container gets these `variables`.
pub fn is_vllm_headless(container: ContainerRef<'_>, variables: &[Var<'_>], rank: u32, nodes: u32) -> bool {
    let may_have_mode = ["-lb", "_lb", "-dph", "-dpm", "-dpe"].into_iter().any(|text| container.mentions(text));
    let Some(command) = may_have_mode.then(|| read(container, variables)).flatten() else { return true };
    let Some((_, flags)) = call(&command, &VLLM) else { return true };
    if flags.has(&["--data-parallel-hybrid-lb", "-dph", "--data-parallel-multi-port-external-lb", "-dpm"]) {
        return false;
    }
    // Each data-parallel rank has an API server, in the first of its pods.
    let replicas = flags.get(&["--data-parallel-size", "-dp"]).and_then(|(_, size)| size.parse().ok());
    let pods_per_replica = replicas.and_then(|replicas| nodes.checked_div(replicas)).unwrap_or_default();
    !(flags.has(&["--data-parallel-external-lb", "-dpe"]) && rank.is_multiple_of(pods_per_replica))
}

/// The port on which the `container`'s engine serves requests in the head, if nothing listens on it in this `member`.
pub fn head_only_port(member: &Member<'_>, container: ContainerRef<'_>) -> Option<u16> {
    member.rank().filter(|rank| *rank > 0)?;
    let engines = [(Framework::Vllm, &VLLM, VLLM_PORT), (Framework::Sglang, &SGLANG, SGLANG_PORT)];
    let uses = |framework| member.options.uses(framework) || member.options.uses(Framework::Ray);
    engines.into_iter().filter(|(framework, ..)| uses(*framework)).find_map(|(_, engine, default)| {
        let command = read(container, &wiring::framework_variables(member, 1, container))?;
        let (program, flags) = call(&command, engine)?;
        // SGLang's followers answer probes themselves, unless Ray runs the engine.
        let has_no_port = flags.has(&["--headless"]) || runs_on_ray_head(&command, program);
        // A port that cannot be read, such as `${PORT:-8000}`, is taken to be the engine's default.
        let port = flags.get(&["--port"]).and_then(|(_, port)| port.parse().ok()).unwrap_or(default);
        has_no_port.then_some(port)
    })
}

fn read<'a>(container: ContainerRef<'a>, variables: &[Var<'_>]) -> Option<Command<'a>> {
    let variables = variables.iter().map(|variable| (variable.name, variable.text().unwrap_or(UNKNOWN)));
    (Command::length(container) <= MAX_TEXT_BYTES).then(|| Command::read(container, variables))
}

/// The call of the `engine` that is certain to run, which may be the image's entry point.
fn call<'a>(command: &'a Command<'_>, engine: &'static Launcher) -> Option<(&'a Program, Flags<'a>)> {
    let named = command.programs.iter().filter(|program| program.is_certain).find_map(|program| {
        let (launcher, arguments) = launcher_of(program)?;
        std::ptr::eq(launcher, engine).then_some((program, arguments))
    });
    let as_entry_point = || {
        let program = command.programs.first().filter(|program| launcher_of(program).is_none())?;
        (!command.container.has_command() && wiring::has_flag_element(command.container))
            .then_some((program, program.arguments.as_slice()))
    };
    named.or_else(as_entry_point).map(|(program, arguments)| (program, Flags::parse(arguments, engine.syntax)))
}
