//! An MPIJob's life: waiting for workers, running, and then finished or suspended.

mod objects;

use super::members::{Members, Seat};
use crate::{
    api::mpijob::{CleanPodPolicy, MPIJob, MPIJobStatus, Role},
    files, launcher,
    names::digest,
    reconcile::{
        engine::rfc3339,
        object::{Key, Kind, Object, condition},
        plan::{Controller, Fact, Objects, Observed, Plan, Policy, Report, Wanted, Watch, checked},
    },
    settings::ControllerName,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{rc::Rc, time::Duration};

/// How long the StatefulSet gets to make its pods, before a missing one is looked into.
const GRACE_SECONDS: i64 = 3;

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::Mpijob,
    watches: &[
        Watch::Roots(Kind::MPI_JOB, ""),
        Watch::Owned(Kind::SERVICE_ACCOUNT),
        Watch::Owned(Kind::ROLE),
        Watch::Owned(Kind::ROLE_BINDING),
        Watch::Owned(Kind::CONFIG_MAP),
        Watch::Owned(Kind::SERVICE),
        Watch::Owned(Kind::STATEFUL_SET),
        Watch::Owned(Kind::JOB),
        Watch::Pods,
        Watch::Templates,
    ],
    singleton: None,
    plan: |observed| {
        observed
            .read()
            .and_then(|job| Run::new(observed, &job).plan())
            .unwrap_or_else(|reason| Plan::of(Objects::Invalid(reason)))
    },
};

struct Run<'a> {
    observed: &'a Observed<'a>,
    job: &'a MPIJob,
    name: &'a str,
    status: MPIJobStatus,
    /// The launcher's Job.
    launcher: Option<&'a Rc<Object>>,
    members: Members<'a>,
}

impl<'a> Run<'a> {
    fn new(observed: &'a Observed<'a>, job: &'a MPIJob) -> Self {
        let name = &observed.root.key.name;
        let launcher = observed.cache.child(observed.root, Kind::JOB, &launcher::name(name));
        let members = Members::find(observed, &job.workers_name(), job.entries());
        Self { observed, job, name, status: job.status.clone().unwrap_or_default(), launcher, members }
    }

    fn plan(self) -> Result<Plan, String> {
        let root = self.observed.root.json();
        if let Some(end) = ["Succeeded", "Failed"].into_iter().find(|end| condition(&root, end)["status"] == "True") {
            return Ok(self.clean_up(end, condition(&root, end)));
        }
        // The spec can differ from the run's only if it was suspended and resumed while nobody looked.
        let revision = digest(&[&Value::from(self.job.fixed_fields()).to_string()]);
        let is_outdated = self.status.revision.as_ref().is_some_and(|running| *running != revision);
        let is_stopped = self.job.spec.suspend || is_outdated;

        // The final condition is written by itself, so that no clean-up can come before it.
        if let Some((end, reason, message)) = self.launcher_result().or_else(|| self.failure().filter(|_| !is_stopped))
        {
            let mut report = self.final_report(end, &reason, message);
            report.fields["completionTime"] = rfc3339(self.observed.now).into();
            let launcher = Key::new(Kind::JOB, &self.observed.root.key.namespace, &launcher::name(self.name));
            let presumed_gone = self.launcher.is_none().then_some(launcher);
            return Ok(Plan { report: Some(report), presumed_gone, ..Plan::of(Objects::Untouched) });
        }
        if is_stopped { Ok(self.suspend()) } else { self.run(revision) }
    }

    fn suspend(&self) -> Plan {
        let mut report = self.report("Suspended", "Suspended", "its pods and its grant are removed".to_owned());
        ["startTime", "launchTime"].into_iter().for_each(|field| report.fields[field] = Value::Null);
        // That is written by itself first, or a job resumed in mid-removal would keep its old deadline
        // and seem to have lost its launcher.
        if self.status.start_time.is_some() || self.status.launch_time.is_some() {
            return Plan { report: Some(report), ..Plan::of(Objects::Untouched) };
        }
        report.fields["revision"] = Value::Null;
        Plan { report: Some(report), ..Plan::default() }
    }

    /// The time until `seconds` after `since`, which is zero once that has passed.
    fn time_left(&self, since: Option<&str>, seconds: i64) -> Duration {
        let since = since.and_then(|since| since.parse::<Timestamp>().ok()).unwrap_or(self.observed.now);
        let passed = Duration::try_from(self.observed.now.duration_since(since)).unwrap_or_default();
        Duration::from_secs(seconds.try_into().unwrap_or(0)).saturating_sub(passed)
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.time_left(self.status.start_time.as_deref(), self.job.spec.active_deadline_seconds?))
    }

    fn launcher_result(&self) -> Option<(&'static str, String, String)> {
        let launcher = self.launcher?.json();
        let failed = condition(&launcher, "Failed");
        let text = |field: &str| failed[field].as_str().unwrap_or("Failed");
        if condition(&launcher, "Complete")["status"] == "True" {
            return Some(("Succeeded", "LauncherSucceeded".to_owned(), "the launcher has finished".to_owned()));
        }
        let message = format!("{}; see kubectl logs job/{}", text("message"), launcher::name(self.name));
        (failed["status"] == "True").then(|| ("Failed", text("reason").to_owned(), message))
    }

    fn failure(&self) -> Option<(&'static str, String, String)> {
        let (reason, message) = if self.deadline().is_some_and(|left| left.is_zero()) {
            ("DeadlineExceeded", "it was still not finished after activeDeadlineSeconds")
        } else if self.status.launch_time.is_some() && self.launcher.is_none() {
            // It may have finished before it went, and a finished job never runs again.
            ("LauncherDeleted", "the launcher's Job was deleted before its result was seen")
        } else {
            return None;
        };
        Some(("Failed", reason.to_owned(), message.to_owned()))
    }

    fn run(self, revision: String) -> Result<Plan, String> {
        let Self { observed, name, .. } = self;
        let job = checked(self.job)?;
        let agent_image = observed
            .settings
            .agent_image
            .as_deref()
            .ok_or("the launcher needs the agent: start Rollcall with --agent-image")?;

        let launcher_pod = job.view(Role::Launcher);
        let mut objects = self.members.grant(launcher_pod.spec.as_ref().and_then(|spec| spec.own_account()));
        objects.push(self.members.host_files(0));
        objects.extend([objects::service(job), objects::workers(job)?].map(Wanted::maintained));

        let waiting = self.members.waiting("ready", |pod| pod.is_ready).filter(|_| self.launcher.is_none());
        if self.launcher.is_some() {
            objects.push(Wanted::kept(Kind::JOB, &launcher::name(name)));
        } else if waiting.is_none() {
            objects.push(Wanted { policy: Policy::Once, json: objects::launcher(job, agent_image)? });
        }
        let launchers: Vec<_> =
            self.launcher.iter().flat_map(|launcher| observed.cache.children(launcher)).cloned().collect();
        let mut report = match waiting {
            Some(reason) => self.report("Waiting", "WaitingForWorkers", reason),
            None => self.launcher_report(&launchers),
        };
        let now = || rfc3339(observed.now);
        report.fields["startTime"] = self.status.start_time.clone().unwrap_or_else(now).into();
        report.fields["launchTime"] = self.launcher.map(|_| self.status.launch_time.clone().unwrap_or_else(now)).into();
        report.fields["revision"] = revision.into();

        let missing = self.members.seats().iter().find(|seat| seat.pod().is_none()).map(|seat| seat.entry.name.clone());
        let grace = Some(self.time_left(self.status.start_time.as_deref(), GRACE_SECONDS))
            .filter(|left| missing.is_some() && !left.is_zero());
        let recheck = [self.deadline(), grace].into_iter().flatten().min();
        let (files, refresh) = self.members.into_files(job.files(), launchers);
        let missing_pod = missing.filter(|_| grace.is_none());
        Ok(Plan {
            files,
            refresh: Some(refresh),
            missing_pod,
            report: Some(report),
            recheck,
            ..Plan::of(Objects::Exactly(objects))
        })
    }

    fn launcher_report(&self, launchers: &[Rc<Object>]) -> Report {
        let live = launchers.iter().find_map(|object| Some((&object.key.name, object.live_pod()?)));
        let message = match live {
            Some((name, pod)) if pod.is_running => {
                return self.report("Running", "LauncherRunning", format!("{name} is running"));
            }
            Some((name, pod)) => {
                format!("waiting for the launcher; {name}: {}", pod.obstacle.as_deref().unwrap_or("starting"))
            }
            None if launchers.is_empty() => format!("waiting for Job {} to create its pod", launcher::name(self.name)),
            None => {
                format!("the launcher has ended; waiting for Job {} to finish or try again", launcher::name(self.name))
            }
        };
        // Between the end of its pod and the Job's verdict, a job has not gone back to waiting.
        let state = if live.is_none() && !launchers.is_empty() { "Running" } else { "Waiting" };
        self.report(state, "WaitingForLauncher", message)
    }

    fn clean_up(&self, end: &'static str, recorded: &Value) -> Plan {
        let spec = &self.job.spec;
        let ttl = spec
            .ttl_seconds_after_finished
            .map(|ttl| self.time_left(self.status.completion_time.as_deref(), ttl.into()));
        if ttl.is_some_and(|left| left.is_zero()) {
            return Plan::of(Objects::Expired);
        }
        let keeps_workers = spec.clean_pod_policy == CleanPodPolicy::None;
        let kept = [
            (Kind::SERVICE_ACCOUNT, launcher::name(self.name), true),
            (Kind::CONFIG_MAP, launcher::config_name(self.name), true),
            (Kind::CONFIG_MAP, files::config_name(self.name), true),
            // For its logs. One that ran past the deadline has to be stopped.
            (Kind::JOB, launcher::name(self.name), self.launcher_result().is_some()),
            (Kind::SERVICE, self.name.to_owned(), keeps_workers),
            (Kind::STATEFUL_SET, self.job.workers_name(), keeps_workers),
        ];
        let kept = kept.iter().filter(|(.., stays)| *stays).map(|(kind, name, _)| Wanted::kept(*kind, name)).collect();
        let text = |field: &str| recorded[field].as_str().unwrap_or_default();
        Plan {
            report: Some(self.final_report(end, text("reason"), text("message").to_owned())),
            recheck: ttl,
            ..Plan::of(Objects::Exactly(kept))
        }
    }

    fn final_report(&self, end: &'static str, reason: &str, message: String) -> Report {
        let mut report = self.report(end, reason, message);
        report.conditions.push(Fact::new(end, true, reason, &report.message));
        report
    }

    fn report(&self, state: &'static str, reason: &str, message: String) -> Report {
        let is_suspended = state == "Suspended";
        let conditions = vec![
            Fact::new("Running", state == "Running", reason, &message),
            Fact::new("Suspended", is_suspended, if is_suspended { "Suspended" } else { "NotSuspended" }, ""),
        ];
        let pods = || self.members.seats().iter().filter_map(Seat::pod);
        let fields = json!({
            "workers": pods().count(), "readyWorkers": pods().filter(|pod| pod.is_ready).count(),
            "selector": objects::selector(self.job),
        });
        Report { state, message, conditions, fields }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::scene::*, *};

    fn job(mut rest: Value) -> (Kind, Value) {
        let template = json!({"spec": {"containers": [{"name": "main", "image": "mpi"}]}});
        json_patch::merge(
            &mut rest,
            &json!({"spec": {"numWorkers": 2, "launcherTemplate": template, "workerTemplate": template}}),
        );
        object(Kind::MPI_JOB, "j", None, rest)
    }

    fn workers() -> (Kind, Value) {
        object(Kind::STATEFUL_SET, "j-worker", Some("MPIJob j"), json!({}))
    }

    fn worker(index: u32) -> (Kind, Value) {
        ready_pod(&format!("j-worker-{index}"), "StatefulSet j-worker")
    }

    #[test]
    fn only_live_pods_of_its_own_are_granted() {
        let granted = |pods: &[(Kind, Value)]| {
            wanted(&plan(&CONTROLLER, &[&[job(json!({})), workers()], pods].concat()), Kind::ROLE)["rules"].take()
        };
        assert_eq!(granted(&[]), json!([]));
        assert_eq!(
            granted(&[worker(1), worker(2), ready_pod("j-worker-0", "a stranger")])[1]["resourceNames"],
            json!(["j-worker-1"])
        );
        let mut leaving = worker(0);
        leaving.1["metadata"]["deletionTimestamp"] = NOW.into();
        assert_eq!(granted(&[leaving]), json!([]));
    }

    #[test]
    fn the_launcher_starts_when_every_worker_is_ready() {
        assert!(wanted(&plan(&CONTROLLER, &[job(json!({})), workers(), worker(0)]), Kind::JOB).is_null());
        let launcher = wanted(&plan(&CONTROLLER, &[job(json!({})), workers(), worker(0), worker(1)]), Kind::JOB);
        let pod = &launcher["spec"]["template"]["spec"];
        assert_eq!(
            [&pod["restartPolicy"], &pod["serviceAccountName"], &pod["initContainers"][0]["image"]],
            ["Never", "j-launcher", "agent"]
        );
    }

    #[test]
    fn the_deadline_counts_from_the_start_and_is_recorded_before_any_clean_up() {
        let started = |seconds: i64| {
            plan(
                &CONTROLLER,
                &[job(json!({
                    "spec": {"activeDeadlineSeconds": seconds}, "status": {"startTime": "2026-01-01T11:59:00Z"},
                }))],
            )
        };
        assert_eq!(started(70).recheck, Some(Duration::from_secs(10)));
        assert_eq!(started(i64::MAX).report.unwrap().state, "Waiting");
        assert!(matches!(started(60).objects, Objects::Untouched));
        assert_eq!(started(60).report.unwrap().conditions[2].reason, "DeadlineExceeded");
    }

    #[test]
    fn a_launcher_that_vanished_is_not_started_again() {
        let plan = plan(&CONTROLLER, &[job(json!({"status": {"launchTime": NOW}})), workers(), worker(0), worker(1)]);
        assert_eq!(plan.report.unwrap().conditions[2].reason, "LauncherDeleted");
    }

    #[test]
    fn a_suspension_that_nobody_saw_still_ends_the_old_run_after_recording_that() {
        let first = plan(&CONTROLLER, &[job(json!({"status": {"revision": "earlier", "launchTime": NOW}})), workers()]);
        assert!(matches!(first.objects, Objects::Untouched));
        assert_eq!(first.report.unwrap().fields.get("launchTime"), Some(&Value::Null));

        let second = plan(&CONTROLLER, &[job(json!({"status": {"revision": "earlier"}})), workers()]);
        assert!(wanted(&second, Kind::STATEFUL_SET).is_null());
        assert_eq!(second.report.unwrap().fields.get("revision"), Some(&Value::Null));
    }

    /// A different hash would restart every running job at an upgrade.
    #[test]
    fn the_revision_of_a_stored_job_never_changes() {
        assert_eq!(
            plan(&CONTROLLER, &[job(json!({}))]).report.unwrap().fields["revision"],
            "e7dc1e6bfa475a91c27f5512d2226f05e8aee0bf"
        );
    }
}
