//! Admission's half of `mpi` and `files`. The group controller makes the ConfigMaps that are mounted here.

use super::NewPod;
use crate::{
    files, findings::Findings, group::keys, launcher::Wiring, pod::PatchBuilder, settings::ControllerName, tags,
};

pub(super) fn attach(pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    let member = pod.member;
    if member.is_launcher() {
        warn_without_controller(pod, keys::FRAMEWORKS, findings);
    }
    if member.options.files.is_some() {
        warn_without_controller(pod, keys::FILES, findings);
        files::attach(member.group.name, pod.spec, patch, findings);
    }
    if member.is_launcher() {
        make_launcher(pod, patch, findings);
    }
}

fn warn_without_controller(pod: &NewPod<'_>, annotation: &str, findings: &mut Findings) {
    if let Some(reason) = pod.settings.why_unserved(ControllerName::Group, pod.member.group.hosts.namespace) {
        findings.warn(format_args!("{annotation} will keep the pod from starting, as {reason}"));
    }
}

fn make_launcher(pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    let agent_image = pod.settings.agent_image.as_deref();
    if agent_image.is_none() {
        let problem = "needs the agent: start Rollcall with --agent-image";
        findings.invalid(tags::annotation(keys::FRAMEWORKS), "mpi", problem);
    }
    let wiring = Wiring {
        job: pod.member.group.name,
        account: pod.launcher_account,
        agent_image: agent_image.unwrap_or_default(),
        awaited_uid: None,
        identity: pod.identity,
    };
    wiring.apply(pod.spec, pod.annotations, patch, findings);
}
