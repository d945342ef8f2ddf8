//! Injects each container's environment variables, in order: those of the job's kind, then `TPU_*`, then the
//! frameworks'.

use super::{
    NewPod, flags,
    frameworks::{self, Target},
    host_ports,
    tpu::Tpus,
};
use crate::{
    base::findings::Findings,
    inject::{barrier, launcher},
    model::{
        group::Member,
        pod::{
            ContainerRef, PatchBuilder,
            env::{self, Var},
        },
    },
};

pub(super) fn inject(pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    let member = pod.member;
    let head = if member.options.frameworks.is_empty() { String::new() } else { member.head_address() };
    let slots = pod.spec.slots(&member.options);
    let grace_seconds = pod.spec.grace_seconds();
    let has_host_network = pod.spec.host_network == Some(true);
    let main = pod.spec.default_container(pod.annotations).map(|container| container.path);

    let mut tpus = Tpus::new(pod, findings);
    for container in pod.spec.all_containers() {
        if patch.is_too_large() {
            break;
        }
        let tpu_process = tpus.next_process(container);
        let is_main = main == Some(container.path);
        let of_frameworks = if !barrier::is_own(container) {
            let target =
                Target { member, container, head: &head, slots, grace_seconds, has_host_network, is_main, tpu_process };
            if is_main {
                host_ports::reserve(&target, pod.spec, patch);
            }
            frameworks::variables(&target)
        } else {
            Vec::new()
        };
        if let Some(long) = pod.identity.iter().chain(&of_frameworks).find(|variable| !variable.fits()) {
            let problem = format_args!(
                "the names make the environment variable {} longer than 128 KiB: use shorter names",
                long.name
            );
            return findings.error("metadata", problem);
        }

        let of_tpus = tpus.variables(container, tpu_process, findings);
        if is_main && member.is_launcher() {
            launcher::move_own_prterun(container, patch);
        }
        env::inject(container, pod.identity, of_tpus.iter().chain(&of_frameworks), patch);
        flags::expand(container, &of_frameworks, patch);
    }
}

/// The variables that the frameworks give this `member`'s `container`, ignoring TPUs, the grace period and
/// `hostNetwork`.
pub fn framework_variables(member: &Member<'_>, slots: u32, container: ContainerRef<'_>) -> Vec<Var<'static>> {
    let head = &member.head_address();
    frameworks::variables(&Target {
        member,
        container,
        head,
        slots,
        grace_seconds: 0,
        has_host_network: false,
        is_main: true,
        tpu_process: None,
    })
}
