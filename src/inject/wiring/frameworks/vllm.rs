//! `vllm`: the flags that make `vllm serve` run across the group.

use super::{Target, common};
use crate::{
    contract::serving::{VLLM_FLAGS, VLLM_HEAD_FLAG},
    inject::rules,
    model::{
        group::Framework,
        pod::env::{Var, pod_ip, var},
    },
};

pub const FLAGS: &str = VLLM_FLAGS;
/// The default of vLLM's `--master-port`.
pub const PORT: u16 = 29501;

/// Returns `None` for a pod without a rank.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let rank = target.member.rank()?;
    let is_on_ray = target.member.options.uses(Framework::Ray);
    let flags = if is_on_ray {
        "--distributed-executor-backend ray".to_owned()
    } else {
        let nodes = target.member.ranks().len().try_into().ok()?;
        let is_headless =
            rank > 0 && rules::is_vllm_headless(target.container, &common::variables(target)?, rank, nodes);
        let headless = if is_headless { " --headless" } else { "" };
        format!("--nnodes {nodes} --node-rank {rank} {VLLM_HEAD_FLAG} {}{headless}", target.head)
    };
    let mut variables = vec![var(FLAGS, flags), pod_ip("VLLM_HOST_IP")];
    variables.extend((is_on_ray && target.container.wants_tpus()).then(|| var("TPU_MULTIHOST_BACKEND", "ray")));
    Some(variables)
}
