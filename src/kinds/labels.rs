//! The labels that identify which kind of workload a pod belongs to. On another kind's template, such a label would
//! make admission treat the pods as the wrong kind.

use super::{batch, lws};

/// The kind of parent for whose pods the label `key` is reserved, as messages name that kind.
pub fn claimed_by(key: &str) -> Option<&'static str> {
    match key {
        batch::keys::KIND => Some("Job or JobSet"),
        _ if key.starts_with(lws::keys::PREFIX) => Some("LeaderWorkerSet"),
        _ => None,
    }
}
