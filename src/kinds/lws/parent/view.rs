//! The fields of LeaderWorkerSet and DisaggregatedSet that Rollcall reads. Any field may be absent, because CRD
//! versions differ in their defaults.

use crate::{
    base::text::Text,
    model::pod::{Claim, Metadata, Pod},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, de::IgnoredAny};

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a LeaderWorkerSet")]
pub struct LeaderWorkerSet<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: Option<LwsSpec<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a LeaderWorkerSet's spec")]
pub struct LwsSpec<'a> {
    pub replicas: Option<i32>,
    pub leader_worker_template: Option<GroupTemplate<'a>>,
    pub rollout_strategy: Option<Rollout<'a>>,
    pub startup_policy: Option<Text<'a>>,
    pub network_config: Option<Network<'a>>,
    pub group_identity: Option<Text<'a>>,
    pub scheduling: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a group's template")]
pub struct GroupTemplate<'a> {
    pub size: Option<i32>,
    pub restart_policy: Option<Text<'a>>,
    pub leader_template: Option<Pod<'a>>,
    pub worker_template: Option<Pod<'a>>,
    pub sub_group_policy: Option<SubgroupPolicy<'a>>,
    pub volume_claim_templates: Option<Vec<Claim<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a subgroup policy")]
pub struct SubgroupPolicy<'a> {
    pub sub_group_policy_type: Option<Text<'a>>,
    pub sub_group_size: Option<i32>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a rollout strategy")]
pub struct Rollout<'a> {
    pub r#type: Option<Text<'a>>,
    pub rolling_update_configuration: Option<RollingUpdate>,
}

impl Rollout<'_> {
    /// Whether the type is `RollingUpdate`, which is also the default.
    pub fn is_rolling_update(&self) -> bool {
        matches!(Text::or_empty(&self.r#type), "" | "RollingUpdate")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a rolling update's configuration")]
pub struct RollingUpdate {
    pub partition: Option<i32>,
    pub max_unavailable: Option<IntOrString>,
    pub max_surge: Option<IntOrString>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a network configuration")]
pub struct Network<'a> {
    pub subdomain_policy: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a DisaggregatedSet")]
pub struct DisaggregatedSet<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: Option<DisaggregatedSpec<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a DisaggregatedSet's spec")]
pub struct DisaggregatedSpec<'a> {
    pub slices: Option<i32>,
    pub roles: Option<Vec<Role<'a>>>,
    pub placement_policy: Option<Placement<'a>>,
}

/// One role of a DisaggregatedSet. Its large parts are boxed, so that a long list of empty roles takes little memory.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a role")]
pub struct Role<'a> {
    pub name: Option<Text<'a>>,
    pub scaling: Option<Scaling<'a>>,
    pub metadata: Option<Box<Metadata<'a>>>,
    pub spec: Option<Box<LwsSpec<'a>>>,
    /// This field belongs in `spec`. It is read only to report that mistake.
    #[serde(rename = "leaderWorkerTemplate")]
    pub misplaced_template: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a role's scaling")]
pub struct Scaling<'a> {
    pub mode: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a placement policy")]
pub struct Placement<'a> {
    pub r#type: Option<Text<'a>>,
    pub topology: Option<Text<'a>>,
}
