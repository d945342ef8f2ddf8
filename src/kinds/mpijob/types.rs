//! The MPIJob as it is stored. The doc comments on these types are the descriptions in its CRD.

use crate::model::custom_resource::{Progress, preserve_unknown_fields};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "rollcall.dev", version = "v1alpha1", kind = "MPIJob", namespaced, status = "MPIJobStatus")]
#[kube(shortname = "rcmpi", category = "rollcall")]
#[kube(doc = "Runs mpirun once in a launcher pod, over a set of worker pods.")]
#[kube(validation = Rule::new("size(self.metadata.name) <= 45").message("the name must have at most 45 characters"))]
#[kube(scale(
    spec_replicas_path = ".spec.numWorkers",
    status_replicas_path = ".status.workers",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Workers", "type": "integer", "jsonPath": ".spec.numWorkers"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyWorkers"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct MPIJobSpec {
    /// The number of worker pods. It can be changed while the job runs.
    #[schemars(range(min = 1, max = 4096))]
    pub num_workers: i32,
    /// The template of the pod that runs mpirun. Its restartPolicy is Never unless it is set to OnFailure.
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub launcher_template: Value,
    /// The template of the pods in which the ranks run. Their command must keep running, for example sleep infinity.
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub worker_template: Value,
    /// The number of ranks on each worker. Defaults to the worker's number of GPUs, or 1 if it has none.
    #[schemars(range(min = 1))]
    pub slots_per_worker: Option<i32>,
    /// Deletes the pods and the launcher's RBAC permissions. Resuming starts the job from the beginning.
    #[serde(default)]
    pub suspend: bool,
    /// Lets the job succeed even if workers are added or removed while it runs. The program must support that.
    pub elastic: Option<bool>,
    /// The number of retries after the launcher fails or loses a worker. Defaults to 6, as for a Job.
    #[schemars(range(min = 0))]
    pub backoff_limit: Option<i32>,
    /// Fails the job this many seconds after status.startTime, including the time spent waiting for workers.
    #[schemars(range(min = 1))]
    pub active_deadline_seconds: Option<i64>,
    /// Deletes the MPIJob this many seconds after it has finished.
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
    /// Whether the workers are deleted (All) or kept (None) when the job finishes.
    #[serde(default)]
    pub clean_pod_policy: CleanPodPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum CleanPodPolicy {
    #[default]
    All,
    None,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MPIJobStatus {
    #[serde(flatten)]
    pub progress: Progress,
    #[serde(flatten)]
    pub run: RunStatus,
}

// The status fields that the controller sets itself. A doc comment here would become part of the CRD.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RunStatus {
    /// When the job was created or last resumed.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub start_time: Option<Time>,
    /// When the current launcher's Job was created.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub launch_time: Option<Time>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub completion_time: Option<Time>,
    /// A hash of the parts of the spec that were fixed at startTime.
    pub revision: Option<String>,
    pub worker_loss: Option<WorkerLoss>,
    /// The number of worker pods that exist.
    pub workers: i32,
    pub ready_workers: i32,
    /// The label selector for the worker pods.
    pub selector: String,
}

/// The most recent time that a worker was deleted, evicted or restarted while a launcher was running.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerLoss {
    /// The worker's name.
    pub worker: String,
    /// When the loss was detected.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Time,
    /// The UID of the Job of the launcher that lost the worker.
    #[serde(rename = "launcherUID")]
    pub launcher_uid: String,
    /// The number of attempts up to the loss. They count towards backoffLimit.
    pub attempts: i32,
}
