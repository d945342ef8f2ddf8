//! An MPIJob's life: waiting for workers, running, and then finished or suspended.
//!
//! The process may be killed between any two writes. So a step that removes something is first recorded in the
//! status, by itself, and only the next plan acts on it.

use super::{
    launcher::Launcher,
    objects,
    report::{self, Outcome},
};
use crate::{
    api::{
        State,
        mpijob::{CleanPodPolicy, MPIJob, Role, RunStatus},
    },
    cache::Kind,
    files, launcher,
    names::digest,
    pod::Spec,
    reconcile::{
        controllers::members::{Goal, LiveMember, Members},
        plan::{Action, NoPlan, Objects, Observed, Plan, Problem, Report, Wanted},
    },
};
use k8s_openapi::{api::core::v1::ServiceAccount, apimachinery::pkg::apis::meta::v1::Time};
use serde_json::Value;
use std::time::Duration;

/// How long the StatefulSet may go without making a pod, before a missing one is looked into.
const CREATION_GRACE_SECONDS: i64 = 3;
/// No watch shows a stranger's pod come or go.
const STRANGER_RECHECK: Duration = Duration::from_secs(10);

pub fn plan(observed: &Observed<'_>) -> Result<Plan, NoPlan> {
    let job: MPIJob = observed.read()?;
    let status = job.status.clone().unwrap_or_default();
    let outcome = Outcome::recorded_in(&status.progress);
    let launcher = Launcher::find(observed, outcome.is_none() && status.run.launch_time.is_some())?;
    let life = Life::new(observed, &job, status.run, launcher);
    match outcome {
        Some(outcome) => Ok(life.clean_up(&outcome)),
        None => life.advance(),
    }
}

/// One job, and all that is observed of it.
struct Life<'a> {
    observed: &'a Observed<'a>,
    job: &'a MPIJob,
    /// The stored status, with the workers counted anew.
    run: RunStatus,
    workers: Members<'a>,
    launcher: Option<Launcher<'a>>,
}

impl<'a> Life<'a> {
    fn new(observed: &'a Observed<'a>, job: &'a MPIJob, stored: RunStatus, launcher: Option<Launcher<'a>>) -> Self {
        let Observed { root, cache, .. } = *observed;
        // A name or a label proves nothing: a worker must lead to the job through its chain of controllers.
        let stateful_set = cache.child(root, Kind::STATEFUL_SET, &job.workers_name());
        let all = job.roster_entries().into_iter().map(|entry| {
            let pod = stateful_set.and_then(|stateful_set| cache.stateful_pod(stateful_set, &entry.name));
            LiveMember::new(entry, pod)
        });
        let workers = Members { observed, job: &root.key.name, all: all.collect(), first_worker: 0 };

        let pods = || workers.all.iter().filter_map(LiveMember::pod);
        let run = RunStatus {
            workers: pods().count().try_into().unwrap_or(i32::MAX),
            ready_workers: pods().filter(|pod| pod.is_ready).count().try_into().unwrap_or(i32::MAX),
            selector: objects::worker_selector(job),
            ..stored
        };
        Self { observed, job, run, workers, launcher }
    }

    /// The next step of a job that has not finished.
    fn advance(&self) -> Result<Plan, NoPlan> {
        if let Some(outcome) = self.launcher.as_ref().and_then(Launcher::outcome) {
            return Ok(self.finish(&outcome));
        }
        // The spec can differ from the run's only if the job was suspended and resumed while nobody looked.
        let is_outdated = self.run.revision.as_ref().is_some_and(|running| *running != self.revision());
        if self.job.spec.suspend || is_outdated {
            return Ok(self.suspend());
        }
        if self.until_deadline().is_some_and(|left| left.is_zero()) {
            let message = "it was still not finished after activeDeadlineSeconds";
            return Ok(self.finish(&Outcome::failure("DeadlineExceeded", message)));
        }
        if self.run.launch_time.is_some() && self.launcher.is_none() {
            // It may have finished before it went, and a finished job never runs again.
            let message = "the launcher's Job was deleted before its result was seen";
            return Ok(self.finish(&Outcome::failure("LauncherDeleted", message)));
        }
        self.keep_running()
    }

    /// Records the outcome. The clean-up comes after that.
    fn finish(&self, outcome: &Outcome) -> Plan {
        let run = RunStatus { completion_time: Some(self.now()), ..self.run.clone() };
        Plan::status_only(report::finished(outcome, &run))
    }

    fn suspend(&self) -> Plan {
        let report = |run: &RunStatus| {
            report::in_state(State::Suspended, "Suspended", "its pods and its grant are removed", run)
        };
        if self.run.start_time.is_some() || self.run.launch_time.is_some() {
            // Otherwise a job resumed in mid-removal would keep its old deadline, and seem to have lost its launcher.
            return Plan::status_only(report(&RunStatus { start_time: None, launch_time: None, ..self.run.clone() }));
        }
        Plan { report: Some(report(&RunStatus { revision: None, ..self.run.clone() })), ..Plan::default() }
    }

    fn keep_running(&self) -> Result<Plan, NoPlan> {
        self.observed.check(self.job)?;
        let Some(agent_image) = &self.observed.settings.agent_image else {
            return Err(NoPlan::Invalid("the launcher needs the agent: start Rollcall with --agent-image".to_owned()));
        };
        let files = self.job.files().map(|source| self.workers.files_request(&source));
        let mut refresh = self.workers.refresh(files.as_ref());

        let mut objects = self.grant();
        objects.extend([self.workers.host_files(0), objects::service(self.job)]);
        objects.extend(files.map(|request| self.workers.files(request)));
        objects.push(objects::workers(self.job)?);
        if let Some(launcher) = &self.launcher {
            objects.push(Wanted::named(Kind::JOB, &launcher.object.key.name, Action::Annotate(Default::default())));
            refresh.pods.extend(launcher.pods.iter().copied().cloned());
        } else if self.workers.waiting_for(Goal::Ready).is_none() {
            objects.push(objects::launcher(self.job, agent_image)?);
        }

        let stranger = self.look_for_stranger()?;
        Ok(Plan {
            refresh: Some(refresh),
            problem: stranger.problem,
            report: Some(self.running_report()),
            recheck: self.until_deadline().into_iter().chain(stranger.recheck).min(),
            ..Plan::of(Objects::Exactly(objects))
        })
    }

    /// The Role, the launcher's account unless it names one of its own, and the binding of the two.
    fn grant(&self) -> Vec<Wanted> {
        let template = self.job.view(Role::Launcher);
        if let Some(own) = template.spec.as_ref().and_then(Spec::own_account) {
            return vec![self.workers.role(), self.workers.binding(own)];
        }
        let name = launcher::name(self.name());
        let account = ServiceAccount { metadata: crate::objects::named(&name), ..ServiceAccount::default() };
        vec![self.workers.role(), Wanted::new(account), self.workers.binding(&name)]
    }

    /// Asks whether a worker is missing because someone else's pod has its name.
    fn look_for_stranger(&self) -> Result<Stranger, NoPlan> {
        let Some(missing) = self.workers.all.iter().find(|worker| worker.pod().is_none()) else {
            return Ok(Stranger { problem: None, recheck: None });
        };
        let creations = self.workers.all.iter().filter_map(|worker| worker.pod()?.created.as_ref());
        let last_progress = self.run.start_time.as_ref().and_then(|start| creations.chain([start]).max());
        let grace = self.time_left(last_progress, CREATION_GRACE_SECONDS);
        if !grace.is_zero() {
            return Ok(Stranger { problem: None, recheck: Some(grace) });
        }

        let root = &self.observed.root.key;
        let key = root.neighbour(Kind::POD, &missing.entry.name);
        // A pod whose StatefulSet has the right name is ours, or is a predecessor's and on its way out.
        let stateful_set = root.neighbour(Kind::STATEFUL_SET, &self.job.workers_name());
        let is_taken = self.observed.get_live(key.clone())?.is_some_and(|pod| {
            !pod.is_deleting && !pod.owner.as_ref().is_some_and(|owner| owner.has_key(&stateful_set))
        });
        Ok(Stranger { problem: is_taken.then_some(Problem::NameTaken(key)), recheck: Some(STRANGER_RECHECK) })
    }

    fn running_report(&self) -> Report {
        let or_now = |time: &Option<Time>| time.clone().unwrap_or_else(|| self.now());
        let run = RunStatus {
            start_time: Some(or_now(&self.run.start_time)),
            launch_time: self.launcher.is_some().then(|| or_now(&self.run.launch_time)),
            revision: Some(self.revision()),
            ..self.run.clone()
        };
        if self.launcher.is_none()
            && let Some(message) = self.workers.waiting_for(Goal::Ready)
        {
            return report::in_state(State::Waiting, "WaitingForWorkers", &message, &run);
        }

        let job = launcher::name(self.name());
        let pods = self.launcher.as_ref().map_or(&[][..], |launcher| &launcher.pods);
        let live = pods.iter().find_map(|object| Some((&object.key.name, object.live_pod()?)));
        let waiting = |state: State, message: String| report::in_state(state, "WaitingForLauncher", &message, &run);
        match live {
            Some((name, pod)) if pod.is_running => {
                report::in_state(State::Running, "LauncherRunning", &format!("{name} is running"), &run)
            }
            Some((name, pod)) => {
                let obstacle = pod.obstacle.as_deref().unwrap_or("starting");
                waiting(State::Waiting, format!("waiting for the launcher; {name}: {obstacle}"))
            }
            None if pods.is_empty() => waiting(State::Waiting, format!("waiting for Job {job} to create its pod")),
            // Between the end of its pod and the Job's verdict, a job has not gone back to waiting.
            None => {
                waiting(State::Running, format!("the launcher has ended; waiting for Job {job} to finish or try again"))
            }
        }
    }

    /// What is left of a job whose outcome has been recorded.
    fn clean_up(&self, outcome: &Outcome) -> Plan {
        let spec = &self.job.spec;
        let completed = self.run.completion_time.as_ref();
        let until_expiry = spec.ttl_seconds_after_finished.map(|ttl| self.time_left(completed, ttl.into()));
        if until_expiry.is_some_and(|left| left.is_zero()) {
            return Plan::of(Objects::DeleteRoot);
        }

        let name = self.name();
        let mut kept = vec![
            Wanted::kept(Kind::SERVICE_ACCOUNT, &launcher::name(name)),
            Wanted::kept(Kind::CONFIG_MAP, &launcher::config_name(name)),
            Wanted::kept(Kind::CONFIG_MAP, &files::config_name(name)),
        ];
        // A launcher that has ended stays for its logs. One that has not is stopped.
        if self.launcher.as_ref().is_some_and(|launcher| launcher.outcome().is_some()) {
            kept.push(Wanted::kept(Kind::JOB, &launcher::name(name)));
        }
        if spec.clean_pod_policy == CleanPodPolicy::None {
            kept.push(Wanted::kept(Kind::SERVICE, name));
            kept.push(Wanted::kept(Kind::STATEFUL_SET, &self.job.workers_name()));
        }
        Plan {
            report: Some(report::finished(outcome, &self.run)),
            recheck: until_expiry,
            ..Plan::of(Objects::Exactly(kept))
        }
    }

    fn name(&self) -> &str {
        &self.observed.root.key.name
    }

    fn now(&self) -> Time {
        Time(self.observed.now)
    }

    /// A hash of the parts of the spec that are fixed while the job runs.
    fn revision(&self) -> String {
        digest(&[&Value::from(self.job.fixed_fields()).to_string()])
    }

    fn until_deadline(&self) -> Option<Duration> {
        Some(self.time_left(self.run.start_time.as_ref(), self.job.spec.active_deadline_seconds?))
    }

    /// The time until `seconds` after `since`, which is zero once that has passed. No `since` means now.
    fn time_left(&self, since: Option<&Time>, seconds: i64) -> Duration {
        let now = self.observed.now;
        let passed = Duration::try_from(now.duration_since(since.map_or(now, |since| since.0))).unwrap_or_default();
        Duration::from_secs(seconds.try_into().unwrap_or(0)).saturating_sub(passed)
    }
}

/// What a look for a stranger's pod has found, and when to look again.
struct Stranger {
    problem: Option<Problem>,
    recheck: Option<Duration>,
}
