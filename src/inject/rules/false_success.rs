//! Refuses launchers that can exit with 0 although the work was not done. No flag or variable changes that behaviour.

use super::{
    command::{Command, Program},
    job::{Job, Template},
    owner::OwnerKind,
};
use crate::base::findings::Findings;

const RAY: &str = "ray symmetric-run";
/// Programs that may follow a launcher in a script, and that cannot be checking its result.
const REPORTERS: [&str; 5] = ["echo", "printf", "date", "tee", "sleep"];

/// Only a Job depends on the exit code.
pub(super) fn check(job: &Job<'_>, template: &Template<'_>, commands: &[Command<'_>], findings: &mut Findings) {
    for command in commands.iter().filter(|_| template.owner == OwnerKind::Job) {
        let mut report = |program: &Program, name: &str, problem: &str| {
            if !job.may_be_running && program.is_certain && !command.has_here_document {
                findings.invalid(command.container.path, name, problem);
            } else {
                findings.warn_invalid(command.container.path, name, problem);
            }
        };
        // A script that continues after Ray may check the result itself.
        let last = command.programs.iter().rfind(|program| !REPORTERS.contains(&program.name.as_str()));
        if let Some(ray) = last.filter(|last| last.called_as(RAY).is_some()) {
            let problem = "exits with 0 when Ray cannot start: have your program create a file, and end the script by \
                testing for it on rank 0, as examples/ray-job.yaml does";
            report(ray, RAY, problem);
        }
        for program in command.programs.iter().filter(|program| template.is_launcher && starts_prte(program)) {
            let problem =
                "can exit with 0 when it loses a worker: start the program with mpirun, which Rollcall watches";
            report(program, &program.name, problem);
        }
    }
}

/// Whether the program starts Open MPI 5's daemons without `mpirun`.
fn starts_prte(program: &Program) -> bool {
    let only_prints =
        matches!(program.arguments.first().map(String::as_str), Some("--version" | "-V" | "--help" | "-h"));
    ["prterun", "prte"].contains(&program.name.as_str()) && !only_prints
}
