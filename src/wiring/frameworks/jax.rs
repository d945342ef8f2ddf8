//! `jax`: the arguments of `jax.distributed.initialize`.

use super::{Injection, NewPod, Recipients};
use crate::pod::env::var;

const PORT: u16 = 29501;

/// A pod that has no rank gets none.
pub fn variables(pod: &NewPod<'_>) -> Option<Injection> {
    let member = pod.member;
    let rank = member.rank()?;
    let variables = vec![
        var("JAX_COORDINATOR_ADDRESS", format!("{}:{PORT}", member.head_address())),
        var("JAX_NUM_PROCESSES", member.ranks().len().to_string()),
        var("JAX_PROCESS_ID", rank.to_string()),
    ];
    Some(Injection { recipients: Recipients::All, variables })
}
