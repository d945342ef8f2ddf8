//! Whether a Job, a JobSet or an MPIJob is supposed to have pods, according to its own spec and status.

use crate::live::cache::{Condition, Object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

/// The condition reasons that mean pod failures failed the job. With any other reason, such as an exceeded deadline,
/// the job failed first and then terminated its pods.
const POD_FAILURE_REASONS: [&str; 7] = [
    "BackoffLimitExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
    "FailedJobs",
    "FailJobSetFailurePolicyAction",
    "ReachedMaxRestarts",
];

/// The reason of the event and the conditions that report an MPIJob's lost worker.
pub const WORKER_LOST: &str = "WorkerLost";

/// The values of `managedBy` that name the default Job and JobSet controllers.
const DEFAULT_CONTROLLERS: [&str; 2] = ["kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller"];

/// Whether a job is supposed to have pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Active,
    Suspended,
    /// The job's `managedBy` names this non-default controller. MultiKueue, for example, runs the job in another
    /// cluster.
    Delegated(String),
    Finished(Finish),
}

/// How a job finished, as reported by its controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Finish {
    pub has_succeeded: bool,
    /// Whether the controller has finished with the job. Until then a Job has its result but is still terminating pods.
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
    /// Derives the phase from the spec and the conditions of `object`.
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

    /// The combined phase of several Jobs: failed if any has failed, and succeeded only if all have succeeded.
    pub fn of_all<'a>(phases: impl IntoIterator<Item = &'a Self>) -> Self {
        let weight = |phase: &&Self| match phase {
            Self::Finished(Finish { has_succeeded: true, .. }) => 0,
            Self::Suspended | Self::Delegated(_) => 1,
            Self::Active => 2,
            Self::Finished(_) => 3,
        };
        phases.into_iter().max_by_key(weight).cloned().unwrap_or(Self::Active)
    }

    /// Whether the job has finished successfully.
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

    /// Whether pod failures caused the job to fail.
    pub(super) fn is_caused_by_pods(&self) -> bool {
        POD_FAILURE_REASONS.contains(&self.reason.as_str())
    }
}
