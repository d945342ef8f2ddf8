//! The little that is kept of each pod.

use crate::{pod::Pod, tags::Tags};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::DynamicObject;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

/// What the controllers need to know of a pod.
#[derive(Debug, PartialEq)]
pub struct PodSummary {
    pub labels: Tags<'static>,
    pub annotations: Tags<'static>,
    pub created: Option<Time>,
    pub subdomain: String,
    /// The ServiceAccount as which it runs.
    pub account: String,
    pub slots: u32,
    /// The ConfigMaps that it mounts.
    pub config_maps: Vec<String>,
    pub node: Option<String>,
    pub ip: Option<String>,
    /// Whether its phase is final.
    pub has_ended: bool,
    /// Whether its main container is running. That is the one that `kubectl exec` chooses, and in which ranks run.
    pub is_running: bool,
    pub is_ready: bool,
    /// What keeps it from being scheduled or started.
    pub obstacle: Option<String>,
}

impl PodSummary {
    pub(super) fn of(found: DynamicObject) -> Self {
        let mut json = found.data;
        json["metadata"] = json!(found.metadata);
        let pod = Pod::deserialize(&json).unwrap_or_default();
        let StoredPod { spec, status } = StoredPod::deserialize(&json).unwrap_or_default();
        let main = pod.default_container().and_then(|main| status.containers().find(|found| found.name == main.name()));
        Self {
            labels: pod.labels().to_static(),
            annotations: pod.annotations().to_static(),
            created: found.metadata.creation_timestamp,
            slots: pod.slots(),
            config_maps: spec.config_maps(),
            subdomain: spec.subdomain,
            account: spec.service_account_name,
            node: spec.node_name,
            has_ended: matches!(status.phase, Phase::Succeeded | Phase::Failed),
            is_running: status.phase == Phase::Running && main.is_none_or(|main| main.state.running.is_some()),
            is_ready: status.condition("Ready").is_some_and(|ready| ready.status == "True"),
            obstacle: status.obstacle(),
            ip: status.pod_ip,
        }
    }
}

/// The fields of a pod that admission has no use for.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredPod {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    subdomain: String,
    service_account_name: String,
    node_name: Option<String>,
    volumes: Vec<VolumeSource>,
}

/// A volume, or one source of a projected volume.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSource {
    config_map: Option<Named>,
    projected: Option<Projected>,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<VolumeSource>>,
}

#[derive(Deserialize)]
struct Named {
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Phase,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize, PartialEq)]
enum Phase {
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    waiting: Option<Waiting>,
    running: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Waiting {
    reason: Option<String>,
}

impl Spec {
    fn config_maps(&self) -> Vec<String> {
        let projected = self.volumes.iter().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
        self.volumes.iter().chain(projected).filter_map(|source| source.config_map.as_ref()?.name.clone()).collect()
    }
}

impl Status {
    fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == r#type)
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }

    /// The scheduler's complaint, or else why a container waits, unless it is only starting.
    fn obstacle(&self) -> Option<String> {
        let unscheduled = self.condition("PodScheduled").filter(|scheduled| scheduled.status == "False");
        if let Some(message) = unscheduled.and_then(|condition| condition.message.clone()) {
            return Some(message);
        }
        let mut reasons = self.containers().filter_map(|container| container.state.waiting.as_ref()?.reason.clone());
        reasons.find(|reason| reason != "ContainerCreating" && reason != "PodInitializing")
    }
}
