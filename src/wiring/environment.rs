//! Each container's variables, in order: the kind's own, then `TPU_*`, then the frameworks'.

use super::{NewPod, frameworks, tpu::Tpus};
use crate::{
    findings::Findings,
    pod::{PatchBuilder, env},
};

pub(super) fn inject(pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    let frameworks = frameworks::variables(pod);
    let mut all = pod.identity.iter().chain(frameworks.iter().flat_map(|framework| &framework.variables));
    if let Some(long) = all.find(|variable| !env::fits(variable.name, variable.value.len() as u64)) {
        let problem = format_args!("its names make {} longer than 128 KiB: shorten them", long.name);
        return findings.fault("metadata", problem);
    }

    let mut tpus = Tpus::new(pod.member, pod.spec, findings);
    for container in pod.spec.all_containers() {
        if patch.is_too_large() {
            break;
        }
        let tpu_variables = tpus.next_variables(container, findings);
        let applying = frameworks.iter().filter(|framework| framework.recipients.include(container));
        let defaults = tpu_variables.iter().chain(applying.flat_map(|framework| &framework.variables));
        env::inject(container, pod.identity, defaults, patch);
    }
}
