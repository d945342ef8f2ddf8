//! The environment variables that every framework gets. The framework `env` gives only these.

use super::Target;
use crate::{
    contract::mpi::PER_POD_VARIABLES,
    model::pod::env::{Var, pod_ip, var},
};

/// Returns `None` for a pod without a rank.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let [node_rank, first_rank, ip] = PER_POD_VARIABLES;
    let rank = u64::from(target.member.rank()?);
    let nodes = target.member.ranks().len() as u64;
    let slots = u64::from(target.slots);
    Some(vec![
        var(node_rank, rank.to_string()),
        var("ROLLCALL_NUM_NODES", nodes.to_string()),
        var("ROLLCALL_SLOTS", slots.to_string()),
        var("ROLLCALL_WORLD_SIZE", (nodes * slots).to_string()),
        var(first_rank, (rank * slots).to_string()),
        var("ROLLCALL_HEAD_ADDRESS", target.head.to_owned()),
        pod_ip(ip),
    ])
}
