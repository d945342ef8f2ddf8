//! `multislice`: how the TPU slices of one group find each other.

use super::{Injection, NewPod, Recipients};
use crate::pod::env::var;

/// A leader that is excluded from the subgroups gets none.
pub fn variables(pod: &NewPod<'_>) -> Option<Injection> {
    let member = pod.member;
    let slice = member.group.layout.multislice(member.index, member.leader_has_tpus)?;
    let variables = vec![
        var("MEGASCALE_NUM_SLICES", slice.count.to_string()),
        var("MEGASCALE_SLICE_ID", slice.id.to_string()),
        var("MEGASCALE_COORDINATOR_ADDRESS", member.group.hosts.address(slice.coordinator)),
    ];
    Some(Injection { recipients: Recipients::WithTpus, variables })
}
