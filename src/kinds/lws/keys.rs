//! The labels and annotations that the LeaderWorkerSet project defines.

use crate::base::tags::Tags;

macro_rules! lws_key {
    ($name:literal) => {
        concat!("leaderworkerset.sigs.k8s.io/", $name)
    };
}

// Labels.
pub const LWS_NAME: &str = lws_key!("name");
pub const GROUP_INDEX: &str = lws_key!("group-index");
pub const GROUP_KEY: &str = lws_key!("group-key");
pub const WORKER_INDEX: &str = lws_key!("worker-index");
pub const SUBGROUP_INDEX: &str = lws_key!("subgroup-index");
pub const SUBGROUP_KEY: &str = lws_key!("subgroup-key");
pub const REVISION: &str = lws_key!("template-revision-hash");
/// The label on the LeaderWorkerSets that a DisaggregatedSet creates.
pub const DISAGGREGATED_SET: &str = "disaggregatedset.x-k8s.io/name";

/// The labels that identify a pod within its LeaderWorkerSet.
pub const IDENTITY: [&str; 6] = [LWS_NAME, GROUP_INDEX, GROUP_KEY, WORKER_INDEX, SUBGROUP_INDEX, SUBGROUP_KEY];

// Annotations.
pub const SIZE: &str = lws_key!("size");
pub const LEADER_NAME: &str = lws_key!("leader-name");
pub const LEADER_REQUESTS_TPUS: &str = lws_key!("leader-requests-tpus");
pub const SUBDOMAIN_POLICY: &str = lws_key!("subdomainPolicy");
pub const SUBGROUP_SIZE: &str = lws_key!("subgroup-size");
pub const SUBGROUP_POLICY: &str = lws_key!("subgroup-policy-type");
pub const EXCLUSIVE_TOPOLOGY: &str = lws_key!("exclusive-topology");
pub const SUBGROUP_EXCLUSIVE_TOPOLOGY: &str = lws_key!("subgroup-exclusive-topology");
pub const GROUP_IDENTITY: &str = lws_key!("group-identity");
pub const LEADER_ADDRESS: &str = lws_key!("leader-address");
pub const WORKLOAD_AWARE_SCHEDULING: &str = lws_key!("workload-aware-scheduling");

/// The annotations that request an exclusive topology domain.
pub const EXCLUSIVE_TOPOLOGIES: [&str; 2] = [EXCLUSIVE_TOPOLOGY, SUBGROUP_EXCLUSIVE_TOPOLOGY];

/// Rollcall's label on a pod that the LeaderWorkerSet webhook has not yet assigned to its gang. Rollcall's validating
/// webhook selects by this label.
pub const AWAITS_GANG: &str = "rollcall.dev/awaits-gang";

/// Volcano's annotation for a pod's pod group.
pub const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";

// Values that are the same in a LeaderWorkerSet's spec and in its pods' annotations.
pub const HASH: &str = "Hash";
pub const LEADER_WORKER: &str = "LeaderWorker";
pub const LEADER_EXCLUDED: &str = "LeaderExcluded";
pub const UNIQUE_PER_REPLICA: &str = "UniquePerReplica";

/// A placeholder for the eight random characters that the LeaderWorkerSet webhook generates for a group with `Hash`.
pub const HASH_PLACEHOLDER: &str = "xxxxxxxx";

/// Whether these are the labels of a leader, or of the template for one.
pub fn is_leader(labels: &Tags<'_>) -> bool {
    labels.get(WORKER_INDEX) == Some("0")
}
