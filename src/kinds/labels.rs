//! The labels that identify which kind of workload a pod belongs to. On another kind's template, such a label would
//! make admission treat the pods as the wrong kind.

/// The label on the pods of a Job or a JobSet that has opted in.
pub const BATCH_KIND: &str = "rollcall.dev/kind";
/// The prefix of every label that the LeaderWorkerSet project defines.
const LWS_PREFIX: &str = "leaderworkerset.sigs.k8s.io/";

/// The kind of parent for whose pods the label `key` is reserved, as messages name that kind.
pub fn claimed_by(key: &str) -> Option<&'static str> {
    match key {
        BATCH_KIND => Some("Job or JobSet"),
        _ if key.starts_with(LWS_PREFIX) => Some("LeaderWorkerSet"),
        _ => None,
    }
}
