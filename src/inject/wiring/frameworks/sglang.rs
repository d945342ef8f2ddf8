//! `sglang`: the flags that make `sglang serve` run across the group.

use super::Target;
use crate::{
    contract::serving::{SGLANG_FLAGS, SGLANG_HEAD_FLAG},
    model::pod::env::{Var, pod_ip, var},
};

pub const FLAGS: &str = SGLANG_FLAGS;
pub const PORT: u16 = 20000;

/// Returns `None` for a pod without a rank.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let rank = target.member.rank()?;
    let nodes = target.member.ranks().len();
    let flags = format!("--nnodes {nodes} --node-rank {rank} {SGLANG_HEAD_FLAG} {}:{PORT}", target.head);
    Some(vec![var(FLAGS, flags), pod_ip("SGLANG_HOST_IP")])
}
