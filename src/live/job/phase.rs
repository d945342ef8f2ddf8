//! Whether a Job, a JobSet or an MPIJob is meant to have pods, by its own word.

use crate::live::cache::{Condition, Object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

/// The reasons for a failure that its pods have brought about. Any other, such as a deadline, ends them.
const POD_FAILURE_REASONS: [&str; 7] = [
    "BackoffLimitExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
    "FailedJobs",
    "FailJobSetFailurePolicyAction",
    "ReachedMaxRestarts",
];

/// The reason of the event and of the conditions that tell of an MPIJob's lost worker.
pub const WORKER_LOST: &str = "WorkerLost";

/// The values of `managedBy` that mean the controller of Jobs, and that of JobSets.
const DEFAULT_CONTROLLERS: [&str; 2] = ["kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller"];

/// Whether a job is meant to have pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Active,
    Suspended,
    /// Its `managedBy` names this controller, and not its kind's own. MultiKueue's runs it in another cluster.
    Delegated(String),
    Finished(Finish),
}

/// How a job has ended, in its controller's words.
#[derive(Clone, Debug, PartialEq)]
pub struct Finish {
    pub has_succeeded: bool,
    /// Whether its controller is done with it. Before that, a Job has its result and is still ending its pods.
    pub is_final: bool,
    pub reason: String,
    pub message: String,
    pub time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    spec: SpecView,
    status: StatusView,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpecView {
    suspend: Option<bool>,
    managed_by: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusView {
    conditions: Vec<Condition>,
}

impl Phase {
    /// From the spec and the conditions of `object`.
    pub fn of(object: &Object) -> Self {
        let View { spec, status } = object.view().unwrap_or_default();
        let finishes = status.conditions.into_iter().filter(|found| found.status == "True").filter_map(Finish::of);
        match finishes.max_by_key(|finish| (finish.is_final, !finish.has_succeeded)) {
            Some(finish) => Self::Finished(finish),
            None if spec.suspend == Some(true) => Self::Suspended,
            None => spec
                .managed_by
                .filter(|name| !DEFAULT_CONTROLLERS.contains(&name.as_str()))
                .map_or(Self::Active, Self::Delegated),
        }
    }

    /// That of several Jobs together. They have failed with any, and have succeeded only with all.
    pub fn of_all<'a>(phases: impl IntoIterator<Item = &'a Self>) -> Self {
        let weight = |phase: &&Self| match phase {
            Self::Finished(Finish { has_succeeded: true, .. }) => 0,
            Self::Suspended | Self::Delegated(_) => 1,
            Self::Active => 2,
            Self::Finished(_) => 3,
        };
        phases.into_iter().max_by_key(weight).cloned().unwrap_or(Self::Active)
    }

    /// Whether the job has done its work.
    pub fn has_succeeded(&self) -> bool {
        matches!(self, Self::Finished(Finish { has_succeeded: true, .. }))
    }

    /// How the job has ended, once its controller is done with it.
    pub fn into_final(self) -> Option<Finish> {
        match self {
            Self::Finished(finish) if finish.is_final => Some(finish),
            _ => None,
        }
    }
}

impl Finish {
    fn of(condition: Condition) -> Option<Self> {
        let (has_succeeded, is_final) = match condition.r#type.as_str() {
            "Complete" | "Completed" | "Succeeded" => (true, true),
            "SuccessCriteriaMet" => (true, false),
            "Failed" => (false, true),
            "FailureTarget" => (false, false),
            _ => return None,
        };
        let Condition { reason, message, last_transition_time: time, .. } = condition;
        Some(Self { has_succeeded, is_final, reason, message: message.unwrap_or_default(), time })
    }

    /// Whether its pods have brought the failure about.
    pub(super) fn blames_pods(&self) -> bool {
        POD_FAILURE_REASONS.contains(&self.reason.as_str())
    }
}
