//! The observed state of the launcher's Job and its pods.

use super::{
    clock::time_left,
    loss::{Attempt, WorkerMarks},
    objects::pod_selector,
    report::Outcome,
};
use crate::{
    controllers::plan::{NoPlan, Observed},
    inject::launcher,
    kinds::mpijob::MPIJob,
    live::{
        cache::{JobView, Kind, Object, Run},
        job::{Finish, Phase},
    },
};
use k8s_openapi::{api::batch::v1::JobStatus, apimachinery::pkg::apis::meta::v1::Time};
use std::{collections::HashMap, rc::Rc, time::Duration};

/// How long the workers' kubelets get to report a terminated container after the launcher's Job has finished.
const SETTLE_SECONDS: i64 = 3;

/// A launcher's Job that exists.
pub struct Launcher<'a> {
    pub object: &'a Object,
    pub marks: WorkerMarks,
    status: JobStatus,
    finish: Option<Finish>,
    /// The Job's pods, including those that have terminated.
    pub pods: Vec<&'a Rc<Object>>,
}

/// The state of a launcher.
pub enum LauncherState {
    /// The launcher has not finished, and has all its workers.
    Active,
    /// The launcher has finished, but a lost worker could still be reported for this much longer.
    Settling(Duration),
    /// The launcher has lost the worker with this name, whether or not it has finished.
    Lost(String),
    Ended(Outcome),
}

impl<'a> Launcher<'a> {
    /// Finds the root's launcher. If a launcher `is_expected` but not cached, the API server must confirm that it is
    /// gone, because it may only have lost the labels that the watch selects.
    pub fn find(observed: &Observed<'a>, is_expected: bool) -> Result<Option<Self>, NoPlan> {
        let Observed { root, cache, .. } = *observed;
        let key = root.key.sibling(Kind::JOB, &launcher::name(&root.key.name));
        let found = match cache.get(&key) {
            None if is_expected => observed.get_live(key)?,
            cached => cached,
        };
        let Some(object) = found.filter(|found| found.is_owned_by(root)) else { return Ok(None) };
        let JobView { metadata, status } = object.view().unwrap_or_default();
        let marks = WorkerMarks::read(&metadata.annotations.unwrap_or_default());
        Ok(Some(Self {
            object,
            marks,
            status,
            finish: Phase::of(object).into_final(),
            pods: cache.children(object).collect(),
        }))
    }

    /// Determines the launcher's state from its Job and, unless `job` is elastic, from its workers.
    pub fn state(&self, observed: &Observed<'a>, job: &MPIJob) -> Result<LauncherState, NoPlan> {
        let by_job_alone = || self.outcome().map_or(LauncherState::Active, LauncherState::Ended);
        if job.is_elastic() || self.marks.is_empty() {
            return Ok(by_job_alone());
        }
        let root = &observed.root.key;
        let cached = |name: &str| observed.cache.get(&root.sibling(Kind::POD, name)).map(Rc::as_ref);
        if let Some(worker) = self.lost_worker(job, cached) {
            return Ok(LauncherState::Lost(worker));
        }
        let Some(end) = &self.finish else {
            return Ok(LauncherState::Active);
        };

        // An outcome is final, so it must not depend on a kubelet reporting promptly or on the cache being up to date.
        if let Some(ended) = &end.time {
            let wait = time_left(observed.now, Some(ended), SETTLE_SECONDS);
            if !wait.is_zero() {
                return Ok(LauncherState::Settling(wait));
            }
        }
        let live = observed.list_live(Kind::POD, pod_selector(job))?;
        let live: HashMap<&str, &Object> = live.iter().map(|pod| (pod.key.name.as_str(), pod.as_ref())).collect();
        Ok(self.lost_worker(job, |name| live.get(name).copied()).map_or_else(by_job_alone, LauncherState::Lost))
    }

    /// The Job's outcome, if it has finished.
    pub fn outcome(&self) -> Option<Outcome> {
        let Finish { has_succeeded, reason, message, .. } = self.finish.as_ref()?;
        let failure = || Outcome::failure(reason, &format!("{message}; see kubectl logs job/{}", self.object.key.name));
        Some(if *has_succeeded { Outcome::success() } else { failure() })
    }

    /// How many times the launcher's container has been started, or a pod has failed before it could start.
    pub fn attempts(&self) -> i32 {
        let started = self.latest_runs().map(|run| run.number.saturating_add(1)).fold(0, i32::saturating_add);
        // The Job's status also counts pods that have since been deleted.
        let ended = self.status.failed.unwrap_or(0).saturating_add(self.status.succeeded.unwrap_or(0));
        started.max(ended)
    }

    /// Whether an attempt that had started by `time` is still running.
    pub fn is_running_since(&self, time: &Time) -> bool {
        self.latest_runs().any(|run| run.exit.is_none() && run.started.is_none_or(|started| started <= time.0))
    }

    fn lost_worker(&self, job: &MPIJob, find: impl Fn(&str) -> Option<&'a Object>) -> Option<String> {
        let hosts = job.hosts();
        let index = self.marks.first_lost(self.attempt(), job.worker_count(), |index| find(&hosts.name(index)))?;
        Some(hosts.name(index))
    }

    /// The attempt that decides the Job's outcome. Between a failed attempt and the next one, its times are unknown.
    fn attempt(&self) -> Attempt {
        let claims_success = self.finish.as_ref().is_some_and(|finish| finish.has_succeeded);
        let job_has_failed = self.finish.is_some() && !claims_success;
        let decides = |run: &Run| run.exit.is_none_or(|exit| exit.is_success || job_has_failed);
        let run = self.latest_runs().filter(decides).max_by_key(|run| run.started);
        // The Job is complete a moment after its last attempt has ended.
        let completed = self.status.completion_time.as_ref().map(|time| time.0);
        Attempt {
            started: run.and_then(|run| run.started),
            ended: run.and_then(|run| run.exit?.time).or(completed),
            claims_success,
        }
    }

    /// The last run of each pod that has had one.
    fn latest_runs(&self) -> impl Iterator<Item = Run> {
        self.pods.iter().filter_map(|pod| pod.pod()?.runs.first().copied())
    }
}
