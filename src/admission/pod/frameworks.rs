//! The variables by which torchrun, JAX and TPU multislice find their peers.

use crate::{
    group::Member,
    pod::{
        Spec,
        env::{Var, var},
    },
};

const TORCH_PORT: &str = "29500";
const JAX_PORT: &str = "29501";

/// For every container of a pod that has a rank.
pub(super) fn ranks(member: &Member<'_>, spec: &Spec<'_>) -> Vec<Var<'static>> {
    let options = &member.options;
    let Some(rank) = member.rank().filter(|_| options.torch || options.jax) else { return Vec::new() };
    let (count, first) = (member.ranks().len(), member.address(member.ranks().start));
    let mut variables = Vec::new();
    if options.torch {
        variables.extend([
            var("PET_NNODES", count.to_string()),
            var("PET_NODE_RANK", rank.to_string()),
            var("PET_NPROC_PER_NODE", spec.slots(options).to_string()),
            var("PET_MASTER_ADDR", first.clone()),
            var("PET_MASTER_PORT", TORCH_PORT),
            var("MASTER_ADDR", first.clone()),
            var("MASTER_PORT", TORCH_PORT),
        ]);
    }
    if options.jax {
        variables.extend([
            var("JAX_COORDINATOR_ADDRESS", format!("{first}:{JAX_PORT}")),
            var("JAX_NUM_PROCESSES", count.to_string()),
            var("JAX_PROCESS_ID", rank.to_string()),
        ]);
    }
    variables
}

/// For the containers that want TPUs.
pub(super) fn multislice(member: &Member<'_>) -> Vec<Var<'static>> {
    let slice = member.options.multislice.then(|| member.layout.multislice(member.index, member.leader_has_tpus()));
    let Some(slice) = slice.flatten() else { return Vec::new() };
    vec![
        var("MEGASCALE_NUM_SLICES", slice.count.to_string()),
        var("MEGASCALE_SLICE_ID", slice.id.to_string()),
        var("MEGASCALE_COORDINATOR_ADDRESS", member.address(slice.coordinator)),
    ]
}
