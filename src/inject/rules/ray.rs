//! `ray symmetric-run` exits with 0 when Ray cannot start. It has no flag or variable that would change that.

use super::{command::Command, job::Template, owner::OwnerKind};
use crate::base::findings::Findings;

/// Only a Job goes by the exit status, and a script that goes on may well check for itself.
pub(super) fn check_command(template: &Template<'_>, commands: &[Command<'_>], findings: &mut Findings) {
    let mut last_programs = commands.iter().filter_map(|command| command.programs.last());
    if template.owner == OwnerKind::Job && last_programs.any(|last| last.called_as("ray symmetric-run").is_some()) {
        findings.warn(
            "ray symmetric-run exits with 0 when Ray cannot start, so the job can succeed without running your \
             program: call it as shown in examples/ray-job.yaml",
        );
    }
}
