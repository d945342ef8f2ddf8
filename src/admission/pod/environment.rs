//! Each container's variables, in order: `LWS_*`, `TPU_*`, then the frameworks'.

use super::{Subject, frameworks, tpu::Tpus};
use crate::{
    findings::Findings,
    group::Member,
    launcher,
    pod::{
        Patch,
        env::{self, Var, var},
    },
};

pub(super) fn inject(subject: &Subject<'_>, patch: &mut Patch, findings: &mut Findings) {
    let Subject { member, naming, spec, .. } = subject;
    let identity = identity(member);
    let ranks = frameworks::ranks(member, spec);
    let multislice = frameworks::multislice(member);
    if let Some(long) = [&identity[..], &ranks, &multislice]
        .into_iter()
        .flatten()
        .find(|var| !env::fits(var.name, var.value.len() as u64))
    {
        return findings
            .fault("metadata", format_args!("its names make {} longer than 128 KiB: shorten them", long.name));
    }
    let mut tpus = Tpus::new(member, spec, findings);
    let launcher =
        member.is_launcher().then(|| spec.default_container(naming.annotations)).flatten().map(|(slot, _)| slot);

    for (slot, container) in spec.all_containers() {
        if patch.is_too_large() {
            break;
        }
        let tpu = tpus.next_variables(slot, container, findings);
        let multislice = multislice.iter().filter(|_| container.wants_tpus());
        let ranks = ranks.iter().filter(|_| container.name.0 != launcher::AGENT_CONTAINER);
        let mpi = launcher::VARIABLES.iter().filter(|_| launcher == Some(slot));
        env::inject(patch, (slot, container), &identity, tpu.iter().chain(ranks).chain(multislice).chain(mpi));
    }
}

/// These replace the user's, as upstream's do.
pub(super) fn identity(member: &Member<'_>) -> [Var<'static>; 3] {
    [
        var("LWS_LEADER_ADDRESS", member.address(0)),
        var("LWS_GROUP_SIZE", member.layout.size.to_string()),
        var("LWS_WORKER_INDEX", member.index.to_string()),
    ]
}
