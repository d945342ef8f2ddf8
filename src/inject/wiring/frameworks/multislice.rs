//! `multislice`: how the TPU slices of one group find each other.

use super::Target;
use crate::model::pod::env::{Var, var};

const FIRST_PORT: u64 = 8081;

/// Returns `None` for a container without TPUs, and for a leader that is excluded from the subgroups.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    if !target.container.wants_tpus() {
        return None;
    }
    let slice = target.member.multislice()?;
    let mut variables = vec![
        var("MEGASCALE_NUM_SLICES", slice.count.to_string()),
        var("MEGASCALE_SLICE_ID", slice.id.to_string()),
        var("MEGASCALE_COORDINATOR_ADDRESS", target.member.group.hosts.address(slice.coordinator)),
    ];
    // The containers of a pod share its ports.
    if let Some(process) = target.tpu_process.filter(|process| process.per_pod > 1) {
        variables.push(var("MEGASCALE_PORT", (FIRST_PORT + process.number).to_string()));
    }
    Some(variables)
}
