//! The features after v0.10 that Rollcall leaves to the LeaderWorkerSet project's own webhook: groups with random
//! names, and native gang scheduling.
//!
//! With `groupIdentity: Hash`, leaders come from a Deployment. The LeaderWorkerSet webhook, which runs after
//! Rollcall's, generates a group key and a host name for each leader. So Rollcall configures a leader only when the API
//! server reinvokes it. Identity labels, exclusive placement, `LWS_*` and `TPU_*` are always left to the
//! LeaderWorkerSet webhook.

use super::keys::{self, is_leader};
use crate::{
    base::{findings::Findings, tags},
    model::pod::{PodMeta, Spec},
};

/// The advice that ends every message about a feature that needs the LeaderWorkerSet project's webhooks.
pub const ENABLE_WEBHOOKS_ADVICE: &str = "run the LeaderWorkerSet controller with ENABLE_WEBHOOKS=true and its webhook \
     configurations, alongside Rollcall";

/// How the groups of a LeaderWorkerSet are identified.
#[derive(Clone, Copy, PartialEq)]
pub enum Identity {
    /// By the ordinals of a StatefulSet's pods.
    Ordinal,
    /// By a random key that the LeaderWorkerSet webhook generates.
    Hash,
    /// By a scheme that this version of Rollcall does not know.
    Unknown,
}

impl Identity {
    /// Parses a LeaderWorkerSet's `groupIdentity`, or the corresponding annotation of its pods.
    pub fn named(name: &str) -> Self {
        match name {
            "" | "Ordinal" => Self::Ordinal,
            keys::HASH => Self::Hash,
            _ => Self::Unknown,
        }
    }

    /// The identity scheme of the pod's LeaderWorkerSet.
    pub fn of(pod: PodMeta<'_>) -> Self {
        Self::named(pod.annotations.get(keys::GROUP_IDENTITY).unwrap_or_default())
    }
}

/// Whether the pod is a leader with `Hash` that the LeaderWorkerSet webhook has not named yet.
pub fn is_unnamed_leader(pod: PodMeta<'_>) -> bool {
    let has_key = pod.labels.get(keys::GROUP_KEY).is_some_and(|key| !key.is_empty());
    Identity::of(pod) == Identity::Hash && is_leader(pod.labels) && (pod.hostname.is_empty() || !has_key)
}

/// The host name of a worker's leader. The annotation `leader-name` is not used, because it may hold the leader's pod
/// name instead.
pub fn leader_host<'a>(worker: PodMeta<'a>) -> Option<&'a str> {
    worker.annotations.get(keys::LEADER_ADDRESS)?.split('.').next().filter(|host| !host.is_empty())
}

/// Whether the pod should be in a gang that the LeaderWorkerSet webhook assigns.
pub fn is_in_gang(pod: PodMeta<'_>) -> bool {
    pod.annotations.get(keys::WORKLOAD_AWARE_SCHEDULING).is_some_and(|mode| !mode.is_empty())
}

/// Whether the pod should be in such a gang but has not been assigned to one yet.
pub fn awaits_gang(pod: PodMeta<'_>, spec: Option<&Spec<'_>>) -> bool {
    // When the LeaderWorkerSet controller uses Volcano as its scheduler provider, the gang is in an annotation.
    let has_gang = spec.is_some_and(|spec| spec.scheduling_group.is_some()) || pod.annotations.has(keys::VOLCANO_GROUP);
    is_in_gang(pod) && !has_gang
}

/// Reports a pod that needs the LeaderWorkerSet webhook but was not mutated by it. Runs after all mutating webhooks.
pub fn check_webhook_has_run(pod: PodMeta<'_>, spec: Option<&Spec<'_>>, findings: &mut Findings) {
    let identity = tags::annotation(keys::GROUP_IDENTITY);
    if is_unnamed_leader(pod) {
        let problem = format_args!(
            "needs the LeaderWorkerSet pod webhook to give this leader a group key and a host name: \
             {ENABLE_WEBHOOKS_ADVICE}"
        );
        findings.invalid(identity, keys::HASH, problem);
    } else if Identity::of(pod) == Identity::Hash && !pod.labels.has(keys::WORKER_INDEX) {
        findings.warn(format_args!(
            "{identity}: this worker has no index label and no LWS_* variables: {ENABLE_WEBHOOKS_ADVICE}"
        ));
    }

    if awaits_gang(pod, spec) {
        let problem = format_args!(
            "needs the LeaderWorkerSet pod webhook to set spec.schedulingGroup, or the pod will not be gang-scheduled: \
             {ENABLE_WEBHOOKS_ADVICE}"
        );
        findings.error(tags::annotation(keys::WORKLOAD_AWARE_SCHEDULING), problem);
    }
}
