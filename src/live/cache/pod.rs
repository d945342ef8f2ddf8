//! The summary of a pod that the cache keeps in place of the whole object.

use super::{
    obstacle::{self, Obstacle, ObstacleKind},
    pinning::{self, Affinity, NodeLabels},
    runs::{ContainerStatus, DroppedRun, Exit, Run, Termination},
    supervision::Supervision,
    views::Condition,
};
use crate::{
    base::tags::Tags,
    contract::{pod::AGENT_CONTAINER, termination::MESSAGE_LIMIT},
    inject::{barrier, proxy, supervisor},
    model::pod::Pod,
};
use k8s_openapi::{
    api::core::v1::PodIP,
    jiff::{SignedDuration, Timestamp},
};
use serde::{Deserialize, Serialize};

/// The label that the controllers put on a pod while Kubernetes has marked its node unreachable. Kubernetes shows this
/// in the pod's own status only if the pod was ready, and few users may read Nodes.
pub const NODE_LOST_LABEL: &str = "rollcall.dev/node-lost";

/// What the controllers need to know of a pod.
#[derive(Debug, PartialEq)]
pub struct PodSummary {
    pub labels: Tags<'static>,
    pub annotations: Tags<'static>,
    /// When the pod's deletion was requested, if the pod is terminating.
    pub deletion_requested: Option<Timestamp>,
    /// When the grace period of the deletion ends.
    pub deletion_due: Option<Timestamp>,
    /// Whether the deletion waits for the pod's dependents, as it does when a LeaderWorkerSet recreates a group.
    pub is_deleted_in_foreground: bool,
    pub hostname: String,
    pub subdomain: String,
    /// The pod's ServiceAccount.
    pub account: String,
    pub slots: u32,
    /// The ConfigMaps that the pod mounts and may still read.
    pub config_maps: Vec<String>,
    pub node: Option<String>,
    /// Whether the pod's node selector or node affinity allows only one node.
    pub is_pinned: bool,
    /// Whether the kubelet restarts a failed container in the same pod.
    pub restarts_in_place: bool,
    /// When the pod was scheduled.
    pub scheduled: Option<Timestamp>,
    /// The pod's IPs, with the primary IP first.
    pub ips: Vec<String>,
    /// Whether the pod's phase is `Succeeded` or `Failed`.
    pub has_ended: bool,
    pub has_succeeded: bool,
    /// The pod's progress through the start barrier.
    pub agent: AgentState,
    /// When the pod reached the start barrier, if it has.
    pub arrived: Option<Timestamp>,
    /// Whether the main container is known to be running, and is not waiting for an attempt. The main container is the
    /// default for `kubectl exec`, and runs the ranks.
    pub is_running: bool,
    /// The latest run of the main container, followed by the previous run, if they exist.
    pub runs: Vec<Run>,
    /// The terminations of the `runs` that have ended.
    pub terminations: Vec<Termination>,
    /// The previous run, if the status no longer shows it but the controller has seen it.
    pub dropped_run: Option<Box<DroppedRun>>,
    pub main_container: String,
    /// `None` unless Rollcall's supervisor runs the main container's command.
    pub supervision: Option<Supervision>,
    /// Whether the pod says for itself how long it stays on an unreachable node.
    pub has_own_toleration: bool,
    /// Whether the pod has something that admission adds. Not every admitted pod does.
    pub is_wired: bool,
    pub is_ready: bool,
    /// When the pod last became ready or stopped being ready.
    pub readiness_changed: Option<Timestamp>,
    /// Whether the pod's node has stopped reporting, in which case the rest of the status may be out of date.
    pub is_unreachable: bool,
    /// When Kubernetes marked the node unreachable. Known only if the pod was ready until then.
    pub unreachable_since: Option<Timestamp>,
    pub disruption: Option<Disruption>,
    /// What keeps the pod from running.
    pub obstacle: Option<Obstacle>,
    /// A warning that a service mesh proxy intercepts the agent's connections.
    pub proxy_warning: Option<String>,
}

/// Kubernetes' report that it is terminating a pod because of an eviction, a preemption, a taint or a node shutdown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Disruption {
    pub time: Option<Timestamp>,
    /// Whether the pod's Node has been deleted or marked out of service.
    pub is_of_node: bool,
    pub by: Disruptor,
}

/// What has evicted a pod.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Disruptor {
    Preemption,
    #[serde(rename = "EvictionAPI")]
    EvictionApi,
    Taint,
    Kubelet,
    /// Rollcall itself. Only the incident record can tell this from another use of the Eviction API.
    NodeFailureLimit,
    #[serde(other)]
    Other,
}

/// The state of the agent that holds a pod at the start barrier.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentState {
    /// The agent has not started, or the pod has no agent.
    NotStarted,
    /// The agent's init container has been running since this time, by the node's clock.
    Waiting(Option<Timestamp>),
    /// The agent has been waiting in the main container since this time: at the start barrier, for the first attempt,
    /// or for the next one after its program has stopped.
    Gathering(Option<Timestamp>),
    Passed,
}

impl AgentState {
    /// Since when the pod has been waiting, if it is.
    pub fn waiting_since(self) -> Option<Timestamp> {
        if let Self::Waiting(since) | Self::Gathering(since) = self { since } else { None }
    }
}

impl PodSummary {
    /// Whether the pod has progressed as far as it can without the other members: its agent has started or, if it has
    /// no agent, its main container has.
    pub fn is_present(&self) -> bool {
        !self.is_unreachable && self.has_been_present()
    }

    /// Whether the pod was [present](Self::is_present) when its node last reported.
    pub fn has_been_present(&self) -> bool {
        !self.ips.is_empty() && (self.agent != AgentState::NotStarted || !self.runs.is_empty())
    }

    /// Whether the latest run of the main container exited with code 0.
    pub fn has_exited_successfully(&self) -> bool {
        self.runs.first().and_then(|run| run.exit).is_some_and(|exit| exit.is_success)
    }

    /// The termination of the main container's latest run, if that run has ended.
    pub fn latest_termination(&self) -> Option<&Termination> {
        self.terminations.first().filter(|found| self.runs.first().is_some_and(|run| run.number == found.run))
    }

    /// The `runs`, followed by the `dropped_run`.
    pub fn known_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().chain(self.dropped_run.iter().map(|dropped| &dropped.run))
    }

    /// The terminations of the [`known_runs`](Self::known_runs).
    pub fn known_terminations(&self) -> impl Iterator<Item = &Termination> {
        self.terminations.iter().chain(self.dropped_run.iter().flat_map(|dropped| &dropped.termination))
    }

    /// Takes the previous run from the pod's `earlier` version, if this version shows only the latest run.
    pub(super) fn keep_dropped_run(&mut self, earlier: &Self) {
        let [latest] = self.runs.as_slice() else { return };
        let Some(&run) = earlier.known_runs().find(|run| run.number == latest.number.saturating_sub(1)) else { return };
        let termination = earlier.known_terminations().find(|found| found.run == run.number).cloned();
        // A supervised run is evidence only through the record in its termination.
        if termination.is_some() || self.supervision.is_none() {
            self.dropped_run = Some(DroppedRun { run, termination }.into());
        }
    }

    /// The approximate size of the summary in bytes, including every field that a user can make long.
    pub(super) fn cost(&self) -> usize {
        /// The overhead of a string, in addition to its text.
        const STRING: usize = 40;
        let tags = self.labels.iter().chain(self.annotations.iter()).flat_map(<[&str; 2]>::from);
        let messages = self.obstacle.iter().map(|found| &found.detail).chain(&self.proxy_warning);
        let others = self.config_maps.iter().chain(&self.ips).chain(messages);
        let others = others.chain(self.known_terminations().map(|found| &found.message)).chain([&self.main_container]);
        let records = self.known_terminations().filter(|found| found.record.is_some()).count() * MESSAGE_LIMIT;
        size_of::<Self>()
            + records
            + tags.chain(others.map(String::as_str)).map(|text| STRING + text.len()).sum::<usize>()
    }

    pub(super) fn of(json: &str) -> Self {
        let pod: Pod<'_> = serde_json::from_str(json).unwrap_or_default();
        let StoredPod { metadata, spec, status } = serde_json::from_str(json).unwrap_or_default();
        let main = pod.default_container().and_then(|main| status.containers().find(|found| found.name == main.name()));
        let runs = main.map_or_else(|| status.runs_by_phase(), ContainerStatus::runs);
        let has_started = main.is_some_and(|main| main.started);
        let supervision = pod.default_container().and_then(|container| Supervision::of(container, main));
        let is_held = main.is_some() && supervision.is_some_and(|found| found.is_idle);
        let held_run = runs.first().filter(|run| is_held && run.exit.is_none());
        let stopped = status.condition("ContainersReady").filter(|_| has_started).and_then(Condition::since);
        let agent = held_run.map_or_else(|| status.agent(), |run| AgentState::Gathering(run.started.max(stopped)));
        let reads_barrier = matches!(agent, AgentState::NotStarted | AgentState::Waiting(_))
            || pod.default_container().is_some_and(|main| supervisor::reads_barrier(main, has_started));
        let is_ready = status.condition("Ready").is_some_and(|ready| ready.status == "True");
        // When a node recovers, its kubelet reports the pod as ready shortly before the label is removed.
        let is_unreachable = status.is_unreachable() || (pod.labels().has(NODE_LOST_LABEL) && !is_ready);
        let obstacle = status.obstacle(&spec, is_unreachable);
        let scheduled = status.condition("PodScheduled").filter(|found| found.status == "True");
        Self {
            labels: pod.labels().to_static(),
            annotations: pod.annotations().to_static(),
            deletion_requested: metadata.requested(),
            deletion_due: metadata.due(),
            is_deleted_in_foreground: metadata.finalizers.iter().flatten().any(|name| name == "foregroundDeletion"),
            scheduled: scheduled.and_then(Condition::since),
            is_wired: agent != AgentState::NotStarted || is_wired(&pod, &spec),
            readiness_changed: status.condition("Ready").and_then(Condition::since),
            is_pinned: pinning::is_pinned(&spec.node_selector, &spec.affinity),
            restarts_in_place: spec.restart_policy != "Never",
            slots: pod.slots(),
            config_maps: spec.config_maps(reads_barrier),
            hostname: spec.hostname,
            subdomain: spec.subdomain,
            account: spec.service_account_name,
            node: spec.node_name,
            has_ended: matches!(status.phase, Phase::Succeeded | Phase::Failed),
            has_succeeded: status.phase == Phase::Succeeded,
            agent,
            is_running: status.phase == Phase::Running
                && !is_unreachable
                && held_run.is_none()
                && runs.first().is_some_and(|run| run.exit.is_none()),
            runs,
            terminations: main.map(ContainerStatus::terminations).unwrap_or_default(),
            dropped_run: None,
            main_container: pod.default_container().map(|main| main.name().to_owned()).unwrap_or_default(),
            arrived: status.agent_run().filter(|_| agent != AgentState::NotStarted).and_then(|run| run.started),
            unreachable_since: status.condition("Ready").filter(|_| status.is_unreachable()).and_then(Condition::since),
            disruption: status.disruption(),
            supervision,
            has_own_toleration: has_own_toleration(&pod),
            is_unreachable,
            is_ready,
            obstacle,
            proxy_warning: proxy::warning(&pod),
            ips: status.ips(),
        }
    }
}

/// Admission labels every pod of a Job, gives a variable to every pod with a framework and a rank, and mounts a volume
/// for files, the start barrier and MPI.
fn is_wired(pod: &Pod<'_>, spec: &Spec) -> bool {
    /// The first release gave only the frameworks' own variables.
    const VARIABLES: [&str; 3] = ["ROLLCALL_NUM_NODES", "PET_NODE_RANK", "JAX_PROCESS_ID"];
    let mut containers = pod.spec.iter().flat_map(|spec| spec.all_containers());
    pod.labels().has("rollcall.dev/group")
        || containers.any(|container| VARIABLES.iter().any(|name| container.variable(name).is_some()))
        || spec.volumes.iter().filter_map(|volume| volume.name.as_ref()).any(|name| name.starts_with("rollcall-"))
}

fn has_own_toleration(pod: &Pod<'_>) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    tolerations.any(|toleration| toleration.is_own_for_unreachable_node())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Deletion {
    /// When the grace period ends. Kept as text, because the year can be out of range for `Timestamp`.
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Option<Vec<String>>,
}

impl Deletion {
    fn due(&self) -> Option<Timestamp> {
        self.deletion_timestamp.as_ref()?.parse().ok()
    }

    fn requested(&self) -> Option<Timestamp> {
        let grace = SignedDuration::from_secs(self.deletion_grace_period_seconds.unwrap_or(0));
        self.due()?.checked_sub(grace).ok()
    }
}

/// The fields of a pod that the admission model does not read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredPod {
    metadata: Deletion,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hostname: String,
    subdomain: String,
    service_account_name: String,
    node_name: Option<String>,
    node_selector: NodeLabels,
    affinity: Affinity,
    restart_policy: String,
    scheduling_gates: Vec<Named>,
    volumes: Vec<VolumeSource>,
}

/// A volume, or one source of a projected volume.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSource {
    name: Option<String>,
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
    /// Why the pod failed, for example after an eviction.
    message: Option<String>,
    reason: String,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIP>,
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

impl Spec {
    fn config_maps(&self, reads_barrier: bool) -> Vec<String> {
        let is_read = |volume: &&VolumeSource| reads_barrier || volume.name.as_deref() != Some(barrier::MOUNT.name);
        let projected = self.volumes.iter().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
        self.volumes
            .iter()
            .filter(is_read)
            .chain(projected)
            .filter_map(|source| source.config_map.as_ref()?.name.clone())
            .collect()
    }
}

impl Status {
    fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == r#type)
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }

    fn ips(&self) -> Vec<String> {
        let others = self.pod_ips.iter().map(|entry| &entry.ip).filter(|ip| Some(*ip) != self.pod_ip.as_ref());
        self.pod_ip.iter().chain(others).cloned().collect()
    }

    fn disruption(&self) -> Option<Disruption> {
        let condition = self.condition("DisruptionTarget").filter(|found| found.status == "True");
        let reason = condition.map(|found| found.reason.as_str()).or((self.reason == "Evicted").then_some("Evicted"))?;
        Some(Disruption {
            time: condition.and_then(Condition::since),
            is_of_node: reason == "DeletionByPodGC",
            by: match reason {
                "PreemptionByScheduler" => Disruptor::Preemption,
                "EvictionByEvictionAPI" => Disruptor::EvictionApi,
                "DeletionByTaintManager" => Disruptor::Taint,
                "TerminationByKubelet" | "Evicted" => Disruptor::Kubelet,
                _ => Disruptor::Other,
            },
        })
    }

    fn agent_run(&self) -> Option<Run> {
        let status = self.init_container_statuses.iter().find(|found| found.name == AGENT_CONTAINER)?;
        status.runs().into_iter().next()
    }

    fn agent(&self) -> AgentState {
        match self.agent_run() {
            Some(Run { exit: None, started, .. }) => AgentState::Waiting(started),
            Some(Run { exit: Some(Exit { is_success: true, .. }), .. }) => AgentState::Passed,
            Some(_) | None => AgentState::NotStarted,
        }
    }

    /// Derives the runs from the phase, for a pod whose main container has no status, such as a pod that its node
    /// rejected.
    fn runs_by_phase(&self) -> Vec<Run> {
        let exit = match self.phase {
            Phase::Other => return Vec::new(),
            Phase::Running => None,
            Phase::Succeeded | Phase::Failed => Some(Exit { is_success: self.phase == Phase::Succeeded, time: None }),
        };
        vec![Run { number: 0, started: None, exit }]
    }

    /// A kubelet reports a pod with ready containers as ready, unless the pod has readiness gates. Only the node
    /// controller sets `Ready` to false while `ContainersReady` stays true.
    fn is_unreachable(&self) -> bool {
        let containers_are_ready = self.condition("ContainersReady").is_some_and(|ready| ready.status == "True");
        let unready = self.condition("Ready").filter(|ready| ready.status == "False");
        containers_are_ready && unready.is_some_and(|ready| ready.reason != "ReadinessGatesNotReady")
    }

    fn obstacle(&self, spec: &Spec, is_unreachable: bool) -> Option<Obstacle> {
        let of_containers = self.containers().filter_map(obstacle::of_container).min_by_key(|found| found.kind);
        match self.phase {
            Phase::Succeeded => None,
            Phase::Failed => {
                let detail = self.message.clone().or(of_containers.map(|found| found.detail));
                Some(ObstacleKind::Failed.with(detail.unwrap_or_else(|| "it has failed".to_owned())))
            }
            _ if is_unreachable => Some(obstacle::of_lost_node(spec.node_name.as_deref())),
            Phase::Other if self.containers().next().is_none() => self.scheduling_obstacle(spec),
            _ => of_containers,
        }
    }

    fn scheduling_obstacle(&self, spec: &Spec) -> Option<Obstacle> {
        let gates: Vec<&str> = spec.scheduling_gates.iter().filter_map(|gate| gate.name.as_deref()).collect();
        if !gates.is_empty() {
            return Some(ObstacleKind::Gated.with(format!("held by the scheduling gate {}", gates.join(", "))));
        }
        // The condition remains after the scheduling gates are removed, until the scheduler has processed the pod.
        let is_unschedulable = |found: &&Condition| found.status == "False" && found.reason != "SchedulingGated";
        let message = self.condition("PodScheduled").filter(is_unschedulable)?.message.as_ref()?;
        Some(ObstacleKind::Unschedulable.with(message))
    }
}
