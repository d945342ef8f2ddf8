//! An MPIJob's lifecycle: waiting for workers, running, retrying after losing a worker, and then finished or suspended.
//!
//! The process may be killed between any two writes. So a step that deletes something is first recorded in the status,
//! in a write of its own, and only the next plan acts on it.

use super::{
    active,
    launcher::{Launcher, LauncherState},
    report::{self, Outcome},
    state::ObservedMpiJob,
};
use crate::{
    controllers::{
        incidents, job_view, lost_nodes,
        plan::{JobSummary, NoPlan, Objects, Observed, Plan, Problem, StatusUpdate, Wanted, Warning},
    },
    inject::{files, launcher},
    kinds::mpijob::{CleanPodPolicy, KIND, MPIJob, RunStatus, WorkerLoss},
    live::{
        cache::Kind,
        job::{Goal, GroupFailure, JobState, ProvenLoss, WORKER_LOST},
    },
    model::custom_resource::State,
};

/// How long a launcher that has lost a worker gets to exit by itself and log its error, before it is stopped.
const LOSS_GRACE_SECONDS: i64 = 60;

pub fn plan(observed: &Observed<'_>) -> Result<Plan, NoPlan> {
    match next_step(observed) {
        Err(NoPlan::Invalid(reason)) => {
            let job = Some(JobSummary { kind: KIND.name, state: JobState::Blocked });
            Ok(Plan { job, ..Plan::of(Objects::Halted(Problem::Invalid(reason))) })
        }
        other => other,
    }
}

fn next_step(observed: &Observed<'_>) -> Result<Plan, NoPlan> {
    let job: MPIJob = observed.read()?;
    let status = job.status.clone().unwrap_or_default();
    let outcome = Outcome::recorded_in(&status.progress);
    let launcher = Launcher::find(observed, outcome.is_none() && status.run.launch_time.is_some())?;
    let view = job_view::of(observed, job.outline(observed.root, observed.cache))?;
    let Some(group) = view.job.groups.first() else { return Ok(Plan::of(Objects::Untouched)) };
    let state = ObservedMpiJob::new(observed, &job, status.run, group, view.recheck, launcher);
    let mut plan = match outcome {
        Some(outcome) => clean_up(&state, &outcome),
        None => advance(&state)?,
    };
    incidents::report(observed, &view.job, fresh_loss(&state), &mut plan);
    // The cache may still have records of the pods that a suspension deleted.
    let is_of_this_run = |found: &GroupFailure| Some(&found.incident.time) >= state.run.start_time.as_ref();
    plan.failures.iter_mut().for_each(|failures| failures.found.retain(is_of_this_run));
    Ok(Plan { job: job_view::summary(&view.job), relabel: lost_nodes::marks(observed, group), ..plan })
}

/// The worker loss in the status, while it is recent enough to assume that the worker's current pod is the one that
/// followed the loss.
fn fresh_loss<'a>(state: &'a ObservedMpiJob<'_>) -> Option<ProvenLoss<'a>> {
    let loss = state.run.worker_loss.as_ref()?;
    let is_fresh = !state.time_left(Some(&loss.time), LOSS_GRACE_SECONDS).is_zero();
    is_fresh.then_some(ProvenLoss { member: &loss.worker, seen: loss.time.0 })
}

/// The next step of a job that has not finished.
fn advance(state: &ObservedMpiJob<'_>) -> Result<Plan, NoPlan> {
    if let Some(plan) = check_launcher(state)? {
        return Ok(plan);
    }
    if state.is_stopped() {
        return Ok(suspend(state));
    }
    if state.until_deadline().is_some_and(|left| left.is_zero()) {
        let message = "the job did not finish within activeDeadlineSeconds";
        return Ok(finish(state, &Outcome::failure("DeadlineExceeded", message)));
    }
    let Some(launcher) = &state.launcher else {
        if state.expects_launcher() {
            // The launcher may have finished before it was deleted, and a finished job never runs again.
            let message = "the launcher's Job was deleted before Rollcall could read its result";
            return Ok(finish(state, &Outcome::failure("LauncherDeleted", message)));
        }
        return await_workers(state);
    };
    match state.current_loss() {
        Some(loss) => after_loss(state, launcher, loss),
        None => active::plan(state, Some(launcher)),
    }
}

/// The plan for a job with no launcher to keep. No container is waiting for the workers, so the controller enforces the
/// wait timeout.
fn await_workers(state: &ObservedMpiJob<'_>) -> Result<Plan, NoPlan> {
    let Some((timeout, waiting)) = state.job.wait_timeout().zip(state.group.waiting_for(Goal::Ready)) else {
        return active::plan(state, None);
    };
    let since = state.run.worker_loss.as_ref().map(|loss| &loss.time).or(state.run.start_time.as_ref());
    let left = state.time_left(since, timeout.as_secs());
    if left.is_zero() {
        return Ok(finish(state, &Outcome::failure("WaitTimeout", &format!("gave up after {timeout:#}, {waiting}"))));
    }
    let mut plan = active::plan(state, None)?;
    plan.recheck_in(left);
    Ok(plan)
}

/// The plan for a launcher that has just finished or lost a worker, or `None` if neither has happened.
fn check_launcher(state: &ObservedMpiJob<'_>) -> Result<Option<Plan>, NoPlan> {
    let Some(launcher) = &state.launcher else { return Ok(None) };
    if state.current_loss().is_some() {
        return Ok(None);
    }
    Ok(match launcher.state(state.observed, state.job)? {
        LauncherState::Ended(outcome) => Some(finish(state, &outcome)),
        LauncherState::Settling(wait) => Some(Plan { recheck: Some(wait), ..settle(state) }),
        // Suspending a job deletes its workers, which does not count as a loss.
        LauncherState::Lost(worker) if !state.is_stopped() => Some(record_loss(state, launcher, worker)),
        LauncherState::Lost(_) | LauncherState::Active => None,
    })
}

/// Records the outcome. The next plan does the clean-up.
fn finish(state: &ObservedMpiJob<'_>, outcome: &Outcome) -> Plan {
    let run = RunStatus { completion_time: Some(state.now()), ..state.run.clone() };
    Plan::status_only(report::finished(outcome, &run))
}

/// Changes nothing while the workers' kubelets may still report a terminated container.
fn settle(state: &ObservedMpiJob<'_>) -> Plan {
    let message = "the launcher has ended; verifying that no worker was lost";
    Plan::status_only(report::in_state(State::Running, "WaitingForLauncher", message, &launched(state)))
}

/// Records a lost worker. After that, the current launcher cannot succeed.
fn record_loss(state: &ObservedMpiJob<'_>, launcher: &Launcher<'_>, worker: String) -> Plan {
    let loss = WorkerLoss {
        worker,
        time: state.now(),
        launcher_uid: launcher.object.uid.clone(),
        attempts: state.earlier_attempts().saturating_add(launcher.attempts()),
    };
    let message = report::loss_message(&loss);
    let run = RunStatus { worker_loss: Some(loss), ..launched(state) };
    let new_state = if launcher.attempts() > 0 { State::Running } else { State::Waiting };
    let report = report::in_state(new_state, WORKER_LOST, &message, &run);
    let warning = Warning { reason: WORKER_LOST, message, ongoing: false, also_about: None };
    Plan::status_only(StatusUpdate { warning: Some(warning), ..report })
}

/// Waits for the attempt to end. Then the job fails, or the launcher is replaced.
fn after_loss(state: &ObservedMpiJob<'_>, launcher: &Launcher<'_>, loss: &WorkerLoss) -> Result<Plan, NoPlan> {
    let may_retry = loss.attempts <= state.job.backoff_limit();
    if may_retry && !state.expects_launcher() {
        // The retry at the end of this function has been recorded, so the launcher can be deleted.
        return await_workers(state);
    }

    // After the last attempt, wait for the Job itself to finish, because only a finished Job is kept for its logs.
    let has_ended = launcher.outcome().is_some() || (may_retry && !launcher.is_running_since(&loss.time));
    let grace = state.time_left(Some(&loss.time), LOSS_GRACE_SECONDS);
    if !has_ended && !grace.is_zero() {
        let mut plan = active::plan(state, Some(launcher))?;
        plan.recheck_in(grace);
        return Ok(plan);
    }

    let message = report::loss_message(loss);
    if !may_retry {
        let message = format!("{message}, and backoffLimit allows no further attempt");
        return Ok(finish(state, &Outcome::failure(WORKER_LOST, &message)));
    }
    let run = RunStatus { launch_time: None, ..state.run.clone() };
    Ok(Plan::status_only(report::in_state(
        State::Waiting,
        WORKER_LOST,
        &format!("{message}; retrying with a new launcher"),
        &run,
    )))
}

/// The job's status with a launch time, in case the process was killed before it could record one.
fn launched(state: &ObservedMpiJob<'_>) -> RunStatus {
    let launch_time = state.run.launch_time.clone().unwrap_or_else(|| state.now());
    RunStatus { launch_time: Some(launch_time), ..state.run.clone() }
}

fn suspend(state: &ObservedMpiJob<'_>) -> Plan {
    let report = |run: RunStatus| {
        report::in_state(
            State::Suspended,
            "Suspended",
            "the job is suspended, so its pods and the launcher's Role and RoleBinding are deleted",
            &run,
        )
    };
    let stored = state.run.clone();
    if stored.start_time.is_some() || stored.launch_time.is_some() {
        // Clear the times first. Otherwise a job that is resumed during the deletion would keep its old deadline, and
        // appear to have lost its launcher.
        return Plan::status_only(report(RunStatus {
            start_time: None,
            launch_time: None,
            worker_loss: None,
            ..stored
        }));
    }
    Plan { report: Some(report(RunStatus { revision: None, ..stored })), ..Plan::default() }
}

/// The plan for a job whose outcome has been recorded.
fn clean_up(state: &ObservedMpiJob<'_>, outcome: &Outcome) -> Plan {
    let spec = &state.job.spec;
    let completed = state.run.completion_time.as_ref();
    let until_expiry = spec.ttl_seconds_after_finished.map(|ttl| state.time_left(completed, ttl.into()));
    if until_expiry.is_some_and(|left| left.is_zero()) {
        return Plan::of(Objects::DeleteRoot);
    }

    let name = state.name();
    let mut kept = vec![
        Wanted::kept(Kind::SERVICE_ACCOUNT, &launcher::name(name)),
        Wanted::kept(Kind::CONFIG_MAP, &launcher::config_name(name)),
        Wanted::kept(Kind::CONFIG_MAP, &files::config_name(name)),
    ];
    // A finished launcher is kept for its logs. An unfinished launcher is deleted.
    if state.launcher.as_ref().is_some_and(|launcher| launcher.outcome().is_some()) {
        kept.push(Wanted::kept(Kind::JOB, &launcher::name(name)));
    }
    if spec.clean_pod_policy == CleanPodPolicy::None {
        kept.push(Wanted::kept(Kind::SERVICE, name));
        kept.push(Wanted::kept(Kind::STATEFUL_SET, &state.job.workers_name()));
    }
    Plan {
        report: Some(report::finished(outcome, &state.run)),
        recheck: until_expiry,
        ..Plan::of(Objects::Exactly(kept))
    }
}
