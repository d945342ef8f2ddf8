//! Warns that `ray symmetric-run` exits with 0 when Ray cannot start. No flag or variable changes that behaviour.

use super::{command::Command, job::Template, owner::OwnerKind};
use crate::base::findings::Findings;

/// Only a Job depends on the exit code, and a script that continues after Ray may check the result itself.
pub(super) fn check_command(template: &Template<'_>, commands: &[Command<'_>], findings: &mut Findings) {
    let mut last_programs = commands.iter().filter_map(|command| command.programs.last());
    if template.owner == OwnerKind::Job && last_programs.any(|last| last.called_as("ray symmetric-run").is_some()) {
        findings.warn(
            "ray symmetric-run exits with 0 when Ray cannot start, so the job can succeed without running your \
             program: call it as shown in examples/ray-job.yaml",
        );
    }
}
