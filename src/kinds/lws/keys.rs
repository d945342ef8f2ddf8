//! The labels and annotations that the LeaderWorkerSet project defines.

use crate::base::tags::Tags;

macro_rules! upstream {
    ($name:literal) => {
        concat!("leaderworkerset.sigs.k8s.io/", $name)
    };
}

// Labels.
pub const SET_NAME: &str = upstream!("name");
pub const GROUP_INDEX: &str = upstream!("group-index");
pub const GROUP_KEY: &str = upstream!("group-key");
pub const WORKER_INDEX: &str = upstream!("worker-index");
pub const SUBGROUP_INDEX: &str = upstream!("subgroup-index");
pub const SUBGROUP_KEY: &str = upstream!("subgroup-key");
pub const REVISION: &str = upstream!("template-revision-hash");
/// The label on the LeaderWorkerSets that a DisaggregatedSet creates.
pub const DISAGGREGATED_SET: &str = "disaggregatedset.x-k8s.io/name";

/// The labels that identify a pod within its LeaderWorkerSet.
pub const IDENTITY: [&str; 6] = [SET_NAME, GROUP_INDEX, GROUP_KEY, WORKER_INDEX, SUBGROUP_INDEX, SUBGROUP_KEY];

// Annotations.
pub const SIZE: &str = upstream!("size");
pub const LEADER_NAME: &str = upstream!("leader-name");
pub const LEADER_REQUESTS_TPUS: &str = upstream!("leader-requests-tpus");
pub const SUBDOMAIN_POLICY: &str = upstream!("subdomainPolicy");
pub const SUBGROUP_SIZE: &str = upstream!("subgroup-size");
pub const SUBGROUP_POLICY: &str = upstream!("subgroup-policy-type");
pub const EXCLUSIVE_TOPOLOGY: &str = upstream!("exclusive-topology");
pub const SUBGROUP_EXCLUSIVE_TOPOLOGY: &str = upstream!("subgroup-exclusive-topology");
pub const GROUP_IDENTITY: &str = upstream!("group-identity");
pub const LEADER_ADDRESS: &str = upstream!("leader-address");
pub const WORKLOAD_AWARE_SCHEDULING: &str = upstream!("workload-aware-scheduling");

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
pub const DRAWN: &str = "xxxxxxxx";

/// Whether these are the labels of a leader, or of the template for one.
pub fn is_leader(labels: &Tags<'_>) -> bool {
    labels.get(WORKER_INDEX) == Some("0")
}
