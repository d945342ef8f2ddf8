//! Checks that a pod's command would join its group. Each launcher has a table of the settings that it accepts.
//!
//! A false positive costs more than a missed mistake. A call is therefore reported only if it is certain to run, and no
//! other call in the pod joins the group.

mod address;
mod consistency;
mod engine;
pub(super) mod per_slot;
mod serving;
mod table;
mod training;

pub use consistency::Capacity;
pub use engine::{head_only_port, is_vllm_headless};

use super::{
    command::{Command, Flags, IgnoredBy, MAX_TEXT_BYTES, Program, known},
    job::{Job, Template},
};
use crate::{
    base::findings::Findings,
    inject::wiring,
    model::{group::Framework, pod::ContainerRef},
};
use serving::{RAY, SGLANG, VLLM};
use std::cell::LazyCell;
use table::{Call, Launcher, Problem};
use training::{ACCELERATE, DEEPSPEED, JAX, MPIRUN, PYTHON, TORCHRUN};

/// The launchers that are recognised by name.
static LAUNCHERS: [&Launcher; 7] = [&TORCHRUN, &ACCELERATE, &DEEPSPEED, &MPIRUN, &VLLM, &SGLANG, &RAY];
/// How many calls are validated per pod.
const MAX_CALLS: usize = 16;

/// Validates the `commands` of a pod of the `template`.
pub(super) fn check(
    job: &Job<'_>,
    capacity: Capacity,
    template: &Template<'_>,
    commands: &[Command<'_>],
    findings: &mut Findings,
) {
    if per_slot::check_command(template, commands, findings) {
        return;
    }
    let calls = calls(template, commands);
    let problems = calls.iter().map(|call| match call.program {
        Some(program) if !program.is_certain => Vec::new(),
        _ => consistency::problems(call, job, capacity, template),
    });
    let validated: Vec<(&Call<'_>, Vec<Problem>)> = calls.iter().zip(problems).collect();
    let valid = validated.iter().filter(|(_, problems)| !problems.iter().any(|problem| problem.is_fatal));
    let joined: Vec<&Framework> = valid.flat_map(|(call, _)| call.launcher.frameworks).collect();

    for (call, problems) in &validated {
        // If another call joins the group, a call that runs alone is assumed to do setup or cleanup.
        let is_auxiliary = call.launcher.frameworks.iter().any(|framework| joined.contains(&framework));
        let is_sure = LazyCell::new(|| {
            !call.command.has_here_document
                && !is_followed_by_hidden_launch(call)
                && !has_python_that_may_join(call, job, capacity, template)
        });
        for Problem { is_fatal, subject, text } in problems.iter().filter(|problem| !(problem.is_fatal && is_auxiliary))
        {
            if *is_fatal && job.is_new && *is_sure {
                findings.invalid(call.container.path, subject, text);
            } else {
                findings.warn_invalid(call.container.path, subject, text);
            }
        }
    }
}

/// Whether a later program may hide the launch that really joins the group. A program before the `call` is assumed to
/// be setup.
fn is_followed_by_hidden_launch(call: &Call<'_>) -> bool {
    call.command.programs.iter().rev().take_while(|program| !call.is_of(program)).any(may_hide_launch)
}

/// Whether the program is a script file, a subshell, or a tool such as a profiler that starts torchrun.
fn may_hide_launch(program: &Program) -> bool {
    let starts_torchrun = !program.is_utility() && program.names_any(TORCHRUN.names);
    launcher_of(program).is_none() && (program.hides_a_shell() || known(&program.name).is_none() || starts_torchrun)
}

/// Whether another, plain Python program in the container has everything it needs to join the group.
fn has_python_that_may_join(call: &Call<'_>, job: &Job<'_>, capacity: Capacity, template: &Template<'_>) -> bool {
    let is_other =
        |program: &&Program| program.is_python_program() && launcher_of(program).is_none() && !call.is_of(program);
    let may_join = |program| {
        let other = call.of_other(&PYTHON, program);
        (other.slots == 1 || training::has_node_arguments(program))
            && !consistency::problems(&other, job, capacity, template).iter().any(|problem| problem.is_fatal)
    };
    call.launcher.frameworks.contains(&Framework::Torch)
        && call.command.programs.iter().filter(is_other).take(MAX_CALLS).any(may_join)
}

/// The calls to the launchers of the pod's frameworks. If none is visible, the main container is assumed to hide one.
fn calls<'a>(template: &'a Template<'a>, commands: &'a [Command<'a>]) -> Vec<Call<'a>> {
    let member = template.member.as_ref();
    let uses = |framework: &Framework| match framework {
        Framework::Mpi => template.is_launcher,
        _ => template.has_rank && member.is_some_and(|member| member.options.uses(*framework)),
    };
    let slots = template.pod.slots();
    let call = |launcher: &'static Launcher, command: &'a Command<'a>, run: Option<(&'a Program, &'a [String])>| {
        let flags = run.map_or(Flags::HIDDEN, |(_, arguments)| Flags::parse(arguments, launcher.syntax));
        let is_wanted = launcher.frameworks.iter().any(uses) && !flags.has(&["--help", "--version"]);
        let program = run.map(|(program, _)| program);
        is_wanted.then_some(Call { launcher, flags, program, command, container: command.container, member, slots })
    };

    let running = commands.iter().filter(|command| !command.container.is_plain_init_container());
    let programs = running.flat_map(|command| command.programs.iter().map(move |program| (command, program)));
    let named = programs.filter_map(|(command, program)| {
        let (launcher, arguments) = launcher_of(program)?;
        call(launcher, command, Some((program, arguments)))
    });
    let named: Vec<Call<'_>> = named.take(MAX_CALLS).collect();
    let main = template.pod.default_container().map(|main| main.path);
    let (Some(main), true) = (commands.iter().find(|found| Some(found.container.path) == main), named.is_empty())
    else {
        return named;
    };

    let whole = |program: &'a Program| (program, program.arguments.as_slice());
    let as_entry_point = |engine| {
        let has_flags = !main.container.has_command() && wiring::has_flag_element(main.container);
        call(engine, main, Some(whole(main.programs.first().filter(|_| has_flags)?)))
    };
    // Another framework's program may start PyTorch's processes.
    let others = [Framework::Jax, Framework::Mpi, Framework::Ray, Framework::Vllm, Framework::Sglang];
    let has_others = member.is_some_and(|member| others.into_iter().any(|other| member.options.uses(other)));
    let hidden = [&VLLM, &SGLANG].into_iter().find_map(as_entry_point);
    let hidden = hidden.or_else(|| call(&PYTHON, main, Some(whole(last_python(main).filter(|_| !has_others)?))));
    Vec::from_iter(hidden.or_else(|| [&TORCHRUN, &JAX].into_iter().find_map(|launcher| call(launcher, main, None))))
}

fn launcher_of(program: &Program) -> Option<(&'static Launcher, &[String])> {
    let arguments = |launcher: &Launcher| launcher.names.iter().find_map(|name| program.called_as(name));
    LAUNCHERS.into_iter().find_map(|launcher| Some((launcher, arguments(launcher)?)))
}

/// The Python program that does the container's main work, unless a script file or a here-document may do that work instead.
fn last_python<'a>(command: &'a Command<'_>) -> Option<&'a Program> {
    let last = command.last_main_program()?;
    let may_be_hidden = command.has_here_document || command.programs.iter().any(may_hide_launch);
    (last.is_python_program() && !may_be_hidden).then_some(last)
}

/// Whether the container's command starts an MPI job.
pub fn launches(container: ContainerRef<'_>) -> bool {
    let is_mpirun = |program: &Program| MPIRUN.names.contains(&program.name.as_str());
    Command::length(container) <= MAX_TEXT_BYTES && Command::read(container, []).programs.iter().any(is_mpirun)
}

/// The launcher whose exit code is the container's, if it exits with 1 whichever code its workers exit with.
pub fn hides_exit_code(container: ContainerRef<'_>) -> Option<String> {
    let command = (Command::length(container) <= MAX_TEXT_BYTES).then(|| Command::read(container, []))?;
    let last = command.last_main_program().filter(|last| last.failure_ends_script)?;
    let (launcher, _) = launcher_of(last)?;
    let chooses_code = |program: &Program| {
        (program.name == "exit" && program.arguments.iter().any(|code| code != "1")) || program.name == "trap"
    };
    let is_torch = [TORCHRUN.names, ACCELERATE.names].contains(&launcher.names);
    (is_torch && !command.programs.iter().any(chooses_code)).then(|| last.name.clone())
}

/// The program that does the container's main work: the last launcher of a training job, or else a Python program or a
/// script file that only utilities and uploads follow.
pub(super) fn main_program<'a>(command: &'a Command<'_>) -> Option<&'a Program> {
    let is_query = |program: &Program| {
        program.arguments.iter().any(|word| word == "--version" || word == "--help")
            || ["which", "command", "type", "chmod"].contains(&program.name.as_str())
    };
    let work = command.programs.iter().filter(|found| !found.is_utility() && !found.is_cleanup() && !is_query(found));
    let launchers = [TORCHRUN.names, ACCELERATE.names, DEEPSPEED.names, MPIRUN.names];
    let is_launcher = |program: &&Program| {
        launcher_of(program).is_some_and(|(launcher, _)| launchers.contains(&launcher.names))
            || program.names_any(TORCHRUN.names)
    };
    let mut own =
        work.clone().filter(|program| (program.is_python && program.name != "pip") || program.hides_a_shell());
    let last = own.next_back().filter(|last| work.clone().next_back().is_some_and(|other| std::ptr::eq(*last, other)));
    // After other work, `|| true` marks an optional step.
    let last = last.filter(|last| last.ignored != Some(IgnoredBy::Handler) || own.next().is_none());
    work.clone().rfind(is_launcher).or(last)
}
