//! Validation of a job that has `processes: per-slot`, under which the agent is the launcher.

use super::launcher_of;
use crate::{
    base::{findings::Findings, tags},
    contract::supervisor::RANK_VARIABLES,
    inject::rules::{
        command::{Command, Flags, Program, kubelet_references},
        job::{Job, Template},
    },
    model::group::{Framework, keys},
};

/// Rejects a command that starts ranks of its own, and warns of a variable that the kubelet cannot expand. Returns
/// whether the command is rejected, in which case advice on its launcher would mislead.
pub(super) fn check_command(template: &Template<'_>, commands: &[Command<'_>], findings: &mut Findings) -> bool {
    let main = template.pod.default_container().filter(|_| template.runs_per_slot()).map(|main| main.path);
    let Some(command) = commands.iter().find(|command| Some(command.container.path) == main) else { return false };
    let path = command.container.path;
    if let Some(launcher) = command.programs.iter().find(|program| starts_ranks(program)) {
        let problem = format_args!(
            "would run once for each slot, and start ranks of its own each time: run the training script directly, as \
             in python train.py, or remove {}",
            keys::PROCESSES
        );
        findings.invalid(path, &launcher.name, problem);
        return true;
    }
    let is_referenced =
        |name: &&str| command.container.texts().flat_map(kubelet_references).any(|found| found == *name);
    if let Some(name) = RANK_VARIABLES.into_iter().filter(|_| template.pod.slots() > 1).find(is_referenced) {
        findings.warn(format_args!(
            "{path}: $({name}) is not expanded, because per-slot sets {name} only when it starts each rank: read it \
             in the program, or as ${name} in a shell"
        ));
    }
    false
}

/// Whether the `program` is a launcher that starts the ranks of a training job.
fn starts_ranks(program: &Program) -> bool {
    launcher_of(program).is_some_and(|(launcher, arguments)| {
        launcher.frameworks.iter().any(|framework| matches!(framework, Framework::Torch | Framework::Mpi))
            && !Flags::parse(arguments, launcher.syntax).has(&["--help", "--version"])
    })
}

/// Rejects templates that would number their ranks differently.
pub fn check_templates_match(job: &Job<'_>, findings: &mut Findings) {
    let Some(first) = job.templates.iter().find(|template| template.runs_per_slot()) else { return };
    for template in job.templates.iter().filter(|template| template.has_rank) {
        let key = match template.runs_per_slot() {
            false => keys::PROCESSES,
            true if template.pod.slots() != first.pod.slots() => keys::SLOTS,
            true => continue,
        };
        let problem = format_args!("must be the same as in {}, which has {}: per-slot", first.name, keys::PROCESSES);
        findings.error(format_args!("{}.{}", template.field, tags::annotation(key)), problem);
    }
}
