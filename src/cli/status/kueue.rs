//! Explains why Kueue has not admitted a job, from the status of the job's Workload.

use crate::{
    base::findings::truncate,
    live::{
        cache::{Cache, Condition, Kind, Object},
        job::{Cause, JobState, LiveJob, Reason},
    },
};
use serde::Deserialize;
use std::collections::HashMap;

pub const WORKLOAD: Kind = Kind { name: "Workload", api_version: "kueue.x-k8s.io/v1beta2" };
/// Kueue's message can be long, because it describes every resource flavor that does not fit.
const MAX_MESSAGE_LENGTH: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Workload {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Labels,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "kueue.x-k8s.io/job-uid")]
    job: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    admission_checks: Vec<AdmissionCheck>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AdmissionCheck {
    name: String,
    state: String,
    message: String,
}

/// Why each pending job has not been admitted, keyed by the job's UID.
#[derive(Default)]
pub struct PendingWorkloads(HashMap<String, String>);

impl PendingWorkloads {
    /// Records why `workload` is pending, if it belongs to a job in the `cache`.
    pub fn add(&mut self, workload: &Object, cache: &Cache) {
        let Workload { metadata, status } = workload.view().unwrap_or_default();
        if let Some((job, reason)) = metadata.labels.job.filter(|uid| cache.has_uid(uid)).zip(status.reason()) {
            self.0.insert(
                job,
                truncate(format!("Kueue holds Workload {}: {reason}", workload.key.name), MAX_MESSAGE_LENGTH),
            );
        }
    }

    /// Adds the reason why `parent` is pending to its view.
    pub fn explain(&self, parent: &Object, job: &mut LiveJob) {
        let Some(hold) = self.0.get(&parent.uid).cloned() else { return };
        match &mut job.cause {
            Some(gated) => gated.note = Some(hold),
            None => job.cause = Some(Cause::new(Reason::Queued, hold)),
        }
    }
}

/// Kueue suspends a Job or a JobSet, and adds a scheduling gate to the pods of a LeaderWorkerSet.
pub fn may_be_pending(job: &LiveJob) -> bool {
    job.state() == JobState::Suspended || job.cause.as_ref().is_some_and(|cause| cause.reason == Reason::Gated)
}

impl Status {
    /// Why the Workload is pending. `None` if it is admitted or has finished.
    fn reason(&self) -> Option<String> {
        let condition_message = |r#type: &str, status: &str| {
            let found = self.conditions.iter().find(|found| found.r#type == r#type && found.status == status)?;
            Some(found.message.clone().unwrap_or_else(|| found.reason.clone()))
        };
        let evicted = condition_message("Evicted", "True");
        if condition_message("Finished", "True").is_some()
            || (condition_message("Admitted", "True").is_some() && evicted.is_none())
        {
            return None;
        }
        let check = self.admission_checks.iter().find(|check| check.state != "Ready").map(|check| {
            format!("its admission check {} is {}. {}", check.name, check.state, check.message).trim_end().to_owned()
        });
        let mut reasons =
            Vec::from_iter(evicted.into_iter().chain(condition_message("QuotaReserved", "False").or(check)));
        reasons.dedup();
        Some(if reasons.is_empty() { "it is waiting in the queue".to_owned() } else { reasons.join("; ") })
    }
}
