//! The observed state of one MPIJob.

use super::{clock::time_left, launcher::Launcher, objects};
use crate::{
    base::names::digest,
    controllers::{job_objects::JobObjects, plan::Observed},
    kinds::mpijob::{MPIJob, RunStatus, WorkerLoss},
    live::job::{LiveGroup, LiveMember},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::time::Duration;

/// The input of each of an MPIJob's plans.
pub struct ObservedMpiJob<'a> {
    pub observed: &'a Observed<'a>,
    pub job: &'a MPIJob,
    /// The stored status, with up-to-date worker counts.
    pub run: RunStatus,
    /// The job's workers, and its launcher as the only other pod.
    pub group: &'a LiveGroup,
    /// The time after which `group` could change without a watch event.
    pub recheck: Option<Duration>,
    pub launcher: Option<Launcher<'a>>,
}

impl<'a> ObservedMpiJob<'a> {
    /// Combines the job's `stored` status with the current state of its `group`.
    pub fn new(
        observed: &'a Observed<'a>,
        job: &'a MPIJob,
        stored: RunStatus,
        group: &'a LiveGroup,
        recheck: Option<Duration>,
        launcher: Option<Launcher<'a>>,
    ) -> Self {
        let pods = || group.members.iter().filter_map(LiveMember::pod);
        let run = RunStatus {
            workers: pods().count().try_into().unwrap_or(i32::MAX),
            ready_workers: pods().filter(|pod| pod.is_ready).count().try_into().unwrap_or(i32::MAX),
            selector: objects::worker_selector(job),
            ..stored
        };
        Self { observed, job, run, group, recheck, launcher }
    }

    /// The builder of the objects that list the job's workers.
    pub fn job_objects(&self) -> JobObjects<'a> {
        JobObjects { observed: self.observed, group: self.group }
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.observed.root.key.name
    }

    /// The time of this reconcile.
    pub fn now(&self) -> Time {
        Time(self.observed.now)
    }

    /// A hash of the parts of the spec that are fixed while the job runs.
    pub fn revision(&self) -> String {
        digest(&[&serde_json::to_string(&self.job.fixed_fields()).unwrap_or_default()])
    }

    /// Whether the current run must end. The run's spec can differ from the job's only if the job was suspended and
    /// resumed without the controller seeing it.
    pub fn is_stopped(&self) -> bool {
        self.job.spec.suspend || self.run.revision.as_ref().is_some_and(|running| *running != self.revision())
    }

    /// Whether the status says that a launcher exists, so that a missing launcher is a failure. Rollcall clears the
    /// launch time before it deletes a launcher itself.
    pub fn expects_launcher(&self) -> bool {
        self.run.launch_time.is_some()
    }

    /// The recorded worker loss, if it belongs to the current launcher.
    pub fn current_loss(&self) -> Option<&WorkerLoss> {
        let loss = self.run.worker_loss.as_ref()?;
        let is_current = loss.launcher_uid == self.launcher.as_ref()?.object.uid && !self.job.is_elastic();
        is_current.then_some(loss)
    }

    /// The attempts of earlier launchers, which count towards `backoffLimit`.
    pub fn earlier_attempts(&self) -> i32 {
        self.run.worker_loss.as_ref().map_or(0, |loss| loss.attempts)
    }

    /// What is left of `activeDeadlineSeconds`, if the job has that.
    pub fn until_deadline(&self) -> Option<Duration> {
        Some(self.time_left(self.run.start_time.as_ref(), self.job.spec.active_deadline_seconds?))
    }

    /// The time until `seconds` after `since`, which is zero once that has passed. No `since` means now.
    pub fn time_left(&self, since: Option<&Time>, seconds: i64) -> Duration {
        time_left(self.observed.now, since, seconds)
    }
}
