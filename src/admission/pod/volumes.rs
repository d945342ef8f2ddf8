//! The webhook's half of `mpi` and `files`. The group controller makes what is mounted here.

use super::{Subject, environment};
use crate::{
    files,
    findings::Findings,
    group::keys,
    launcher::{self, Wiring},
    pod::Patch,
    settings::ControllerName,
};

pub(super) fn attach(subject: &Subject<'_>, patch: &mut Patch, findings: &mut Findings) {
    let Subject { member, naming, spec, settings } = subject;
    let asked = [(keys::FRAMEWORKS, member.is_launcher()), (keys::FILES, member.options.files.is_some())];
    for (key, _) in asked.into_iter().filter(|(_, asked)| *asked) {
        if let Some(reason) = settings.neglect(ControllerName::Group, member.namespace) {
            findings.warn(format_args!("{key} will keep the pod from starting, as {reason}"));
        }
    }

    if member.options.files.is_some() {
        files::attach(member.leader, spec, patch, findings);
    }
    if member.is_launcher() {
        if settings.agent_image.is_none() {
            findings.invalid(
                keys::annotation(keys::FRAMEWORKS),
                "mpi",
                "needs the agent: start Rollcall with --agent-image",
            );
        }
        let wiring = Wiring {
            job: member.leader,
            account: &launcher::name(member.set),
            agent_image: settings.agent_image.as_deref().unwrap_or_default(),
            uid: None,
            variables: &environment::identity(member),
        };
        wiring.apply(spec, naming.annotations, patch, findings);
    }
}
