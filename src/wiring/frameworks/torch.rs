//! `torch`: torchrun reads each of its flags from a `PET_` variable, so it needs none on its command line.

use super::{Injection, NewPod, Recipients};
use crate::pod::env::var;

const PORT: &str = "29500";

/// A pod that has no rank gets none.
pub fn variables(pod: &NewPod<'_>) -> Option<Injection> {
    let member = pod.member;
    let rank = member.rank()?;
    let head = member.head_address();
    let variables = vec![
        var("PET_NNODES", member.ranks().len().to_string()),
        var("PET_NODE_RANK", rank.to_string()),
        var("PET_NPROC_PER_NODE", pod.spec.slots(&member.options).to_string()),
        var("PET_MASTER_ADDR", head.clone()),
        var("PET_MASTER_PORT", PORT),
        var("MASTER_ADDR", head),
        var("MASTER_PORT", PORT),
    ];
    Some(Injection { recipients: Recipients::All, variables })
}
