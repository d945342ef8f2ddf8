//! `jax`: the arguments of `jax.distributed.initialize`.
//!
//! On TPUs, JAX derives the arguments from `TPU_*` and `MEGASCALE_*`, so the injected values must agree with those
//! variables. JAX counts the TPU processes of one slice or, with `multislice`, of all slices.

use super::Target;
use crate::{
    inject::wiring::tpu::Process,
    model::{
        group::Framework,
        pod::env::{Var, var},
    },
};

pub const PORT: u16 = 29501;

/// The hosts that JAX runs on.
struct World {
    /// The index of the first host.
    coordinator: u32,
    hosts: u32,
    /// This pod's position among the hosts.
    position: u32,
}

/// Returns `None` for a pod that has neither a rank nor TPUs.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let world = if target.tpu_process.is_some() { on_tpus(target) } else { by_rank(target)? };
    let process = target.tpu_process.unwrap_or(Process::ONLY);
    Some(vec![
        var("JAX_COORDINATOR_ADDRESS", format!("{}:{PORT}", target.member.group.hosts.address(world.coordinator))),
        var("JAX_NUM_PROCESSES", (u64::from(world.hosts) * process.per_pod).to_string()),
        var("JAX_PROCESS_ID", process.id_on(world.position).to_string()),
    ])
}

fn by_rank(target: &Target<'_>) -> Option<World> {
    let ranks = target.member.ranks();
    Some(World { coordinator: ranks.start, hosts: ranks.len() as u32, position: target.member.rank()? })
}

fn on_tpus(target: &Target<'_>) -> World {
    let member = target.member;
    let slice = member.slice();
    let position = member.index.saturating_sub(slice.start);
    match member.multislice() {
        Some(all) if member.options.uses(Framework::Multislice) => {
            World { coordinator: all.coordinator, hosts: all.hosts, position: all.earlier_hosts + position }
        }
        _ => World { coordinator: slice.start, hosts: slice.len() as u32, position },
    }
}
