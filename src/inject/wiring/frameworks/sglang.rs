//! `sglang`: the flags that make `sglang serve` run across the group.

use super::Target;
use crate::model::pod::env::{Var, pod_ip, var};

pub const FLAGS: &str = "ROLLCALL_SGLANG_ARGS";
const PORT: u16 = 20000;

/// Returns `None` for a pod without a rank.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let rank = target.member.rank()?;
    let nodes = target.member.ranks().len();
    let flags = format!("--nnodes {nodes} --node-rank {rank} --dist-init-addr {}:{PORT}", target.head);
    Some(vec![var(FLAGS, flags), pod_ip("SGLANG_HOST_IP")])
}
