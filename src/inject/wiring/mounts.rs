//! The admission side of `mpi`, `files`, `wait-for` and `restart`. The group controller creates the ConfigMaps that are
//! mounted here.

use super::{NewPod, shared_memory};
use crate::{
    base::{findings::Findings, settings::ControllerName, tags},
    inject::{
        barrier::{Agent, Peers},
        files, launcher, supervisor,
    },
    model::{
        group::{WaitFor, keys},
        pod::PatchBuilder,
    },
};

pub(super) fn attach(pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    let member = pod.member;
    let job = member.group.name;
    if member.is_launcher() {
        warn_if_no_controller(pod, keys::FRAMEWORKS, findings);
        require_agent(pod, keys::FRAMEWORKS, "mpi", findings);
        if pod.settings.mpi_disabled {
            let problem = "is switched off in this cluster: ask your cluster administrator to set the Helm value \
                mpi=true, or to start Rollcall without --no-mpi";
            findings.invalid(tags::annotation(keys::FRAMEWORKS), "mpi", problem);
        }
    }
    if member.options.files.is_some() {
        warn_if_no_controller(pod, keys::FILES, findings);
        files::attach(job, pod.spec, patch, findings);
    }
    let peers = peers(pod);
    if member.options.is_supervised() {
        warn_if_no_controller(pod, keys::RESTART, findings);
        require_agent(pod, keys::RESTART, &member.options.restart.to_string(), findings);
        if let Some(main) = pod.spec.default_container(pod.annotations) {
            supervisor::attach(member, main, pod.spec, shared_memory::is_added(pod), patch, findings);
        }
    } else if peers.is_some() {
        warn_if_no_controller(pod, keys::WAIT_FOR, findings);
        require_agent(pod, keys::WAIT_FOR, &member.wait_for().to_string(), findings);
    }

    let image = pod.settings.agent_image.as_deref().unwrap_or_default();
    let agent = Agent { image, identity: pod.identity, awaited_uid: None, peers, timeout: member.options.wait_timeout };
    if member.is_launcher() {
        launcher::attach(job, pod.launcher_account, &agent, pod.spec, pod.annotations, patch, findings);
    } else if agent.peers.is_some() {
        agent.attach(None, pod.spec, pod.annotations, patch, findings);
    }
}

/// The peers that the pod waits for because of `wait-for`.
fn peers<'a>(pod: &NewPod<'a>) -> Option<Peers<'a>> {
    let member = pod.member;
    let head_port = match member.wait_for() {
        WaitFor::None => return None,
        WaitFor::Group => None,
        WaitFor::Head(port) => Some(port),
    };
    let is_supervised = member.options.is_supervised();
    let main = pod.spec.default_container(pod.annotations);
    if is_supervised && main.is_some_and(|main| supervisor::can_hold_pod(main, pod.spec)) {
        return Some(Peers { job: member.group.name, head_address: None, head_port, own_address: None, is_supervised });
    }
    let own_address = head_port.is_none().then(|| member.group.hosts.address(member.index));
    // With `ranks: workers`, a group of one has no head.
    let head_address = (!member.ranks().is_empty()).then(|| member.head_address());
    Some(Peers { job: member.group.name, head_address, head_port, own_address, is_supervised })
}

fn warn_if_no_controller(pod: &NewPod<'_>, annotation: &str, findings: &mut Findings) {
    if let Some(reason) = pod.settings.unreconciled_reason(ControllerName::Group, pod.member.group.hosts.namespace) {
        findings.warn(format_args!("{annotation} will keep the pod from starting because {reason}"));
    }
}

fn require_agent(pod: &NewPod<'_>, annotation: &str, value: &str, findings: &mut Findings) {
    if pod.settings.agent_image.is_none() {
        findings.invalid(
            tags::annotation(annotation),
            value,
            "requires the agent image, which is not configured: start Rollcall with --agent-image",
        );
    }
}
