//! The plan for an MPIJob that is neither suspended nor finished: all its objects, and what it is waiting for.

use super::{launcher::Launcher, loss::WorkerMarks, objects, report, state::ObservedMpiJob};
use crate::{
    controllers::{
        account::launcher_account,
        job_view::creation_grace,
        plan::{Action, NoPlan, Objects, Plan, Problem, StatusUpdate, Wanted},
    },
    inject::launcher,
    kinds::mpijob::{Role, RunStatus},
    live::{
        cache::{Kind, ObstacleKind},
        job::{Cause, Goal, LiveMember, MemberState, WORKER_LOST, first_cause},
    },
    model::{custom_resource::State, pod::Spec},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::time::Duration;

/// How often to check for a foreign pod with a worker's name, which no watch selects.
const FOREIGN_POD_RECHECK: Duration = Duration::from_secs(10);
/// How often to check for the previous launcher's pod. The pod of a deleted Job has no root, so its end triggers no
/// reconcile.
const PREDECESSOR_RECHECK: Duration = Duration::from_secs(1);

/// `launcher` is the launcher to keep. With `None`, any existing launcher is deleted, and a new one is created once the
/// workers are ready.
pub fn plan(state: &ObservedMpiJob<'_>, launcher: Option<&Launcher<'_>>) -> Result<Plan, NoPlan> {
    let ObservedMpiJob { observed, job, group, .. } = state;
    let job_objects = state.job_objects();
    observed.check(*job)?;
    let Some(agent_image) = &observed.settings.agent_image else {
        return Err(NoPlan::Invalid("the launcher needs the agent: start Rollcall with --agent-image".to_owned()));
    };
    let files = job_objects.files_request();
    let mut refresh = job_objects.refresh(files.as_ref());
    refresh.milestone.is_elastic = job.is_elastic();
    let mut rechecks = Vec::from_iter(state.until_deadline().into_iter().chain(state.recheck));

    let mut objects = rbac_objects(state);
    if let Some(launcher) = launcher {
        // A worker's mark is added before the host files let the launcher use it, and removed before the worker is
        // deleted.
        let annotations = marks(state, &launcher.marks).annotations();
        objects.push(Wanted::named(Kind::JOB, &launcher.object.key.name, Action::Annotate(annotations)));
    }
    objects.extend([job_objects.host_files(Some(&observed.root.uid), job.is_elastic()), objects::service(job)]);
    objects.extend(files.map(|request| job_objects.files(request)));
    let stored = observed.cache.get(&observed.root.key.sibling(Kind::STATEFUL_SET, &job.workers_name()));
    objects.push(objects::workers(job, stored.map(AsRef::as_ref))?);

    let report = if let Some((launcher, member)) = launcher.zip(group.launcher()) {
        refresh.pods.extend(launcher.pods.iter().copied().cloned());
        launcher_report(state, launcher, member)
    } else {
        let waiting =
            |reason: &str, message: &str| report::in_state(State::Waiting, reason, message, &run(state, false));
        if let Some(message) = group.waiting_for(Goal::Ready) {
            waiting("WaitingForWorkers", &message)
        } else if has_predecessor(state) {
            rechecks.push(PREDECESSOR_RECHECK);
            let obstacle =
                first_cause(group.launcher()).filter(Cause::is_obstacle).map(|cause| format!("; {}", cause.message));
            let message =
                format!("waiting for the launcher that lost a worker to be deleted{}", obstacle.unwrap_or_default());
            waiting("WaitingForLauncher", &message)
        } else {
            let retries = job.backoff_limit().saturating_sub(state.earlier_attempts()).max(0);
            objects.push(objects::launcher(job, agent_image, retries, &marks(state, &WorkerMarks::default()))?);
            waiting("WaitingForLauncher", &no_pod_yet(state))
        }
    };

    let foreign = check_for_foreign_pod(state)?;
    Ok(Plan {
        refresh: Some(refresh),
        problem: foreign.problem,
        report: Some(report),
        recheck: rechecks.into_iter().chain(foreign.recheck).min(),
        countdown: job_objects.countdown(),
        ..Plan::of(Objects::Exactly(objects))
    })
}

/// The Role, the launcher's account unless it names one of its own, and the binding of the two.
fn rbac_objects(state: &ObservedMpiJob<'_>) -> Vec<Wanted> {
    let job_objects = state.job_objects();
    let template = state.job.view(Role::Launcher);
    if let Some(own) = template.spec.as_ref().and_then(Spec::custom_service_account) {
        return vec![job_objects.role(), job_objects.binding(own)];
    }
    let account = launcher::name(state.name());
    vec![job_objects.role(), launcher_account(state.observed, &account), job_objects.binding(&account)]
}

/// The `recorded` marks, resized to the job's current size. An elastic job has no marks.
fn marks(state: &ObservedMpiJob<'_>, recorded: &WorkerMarks) -> WorkerMarks {
    if state.job.is_elastic() {
        WorkerMarks::default()
    } else {
        recorded.resized(state.group.members.iter().map(|worker| worker.object().map(AsRef::as_ref)))
    }
}

/// Whether the launcher that lost a worker still exists, or has a pod that may still be running. Two launchers at once
/// would each start a rank in every slot.
fn has_predecessor(state: &ObservedMpiJob<'_>) -> bool {
    let Some(loss) = &state.run.worker_loss else { return false };
    let mut pods = state.observed.cache.owned_by_uid(&loss.launcher_uid).filter_map(|object| object.pod());
    state.launcher.is_some() || pods.any(|pod| !pod.has_ended)
}

/// The result of checking for a foreign pod, and when to check again.
struct ForeignPodCheck {
    problem: Option<Problem>,
    recheck: Option<Duration>,
}

/// Checks whether a worker is missing because someone else's pod has its name.
fn check_for_foreign_pod(state: &ObservedMpiJob<'_>) -> Result<ForeignPodCheck, NoPlan> {
    let workers = &state.group.members;
    let Some(missing) = workers.iter().find(|worker| worker.pod().is_none()) else {
        return Ok(ForeignPodCheck { problem: None, recheck: None });
    };
    let creations = workers.iter().filter_map(|worker| worker.object()?.created).map(Time);
    let last_progress = state.run.start_time.clone().and_then(|start| creations.chain([start]).max());
    let grace = state.time_left(last_progress.as_ref(), creation_grace(workers.len()).as_secs());
    if !grace.is_zero() {
        return Ok(ForeignPodCheck { problem: None, recheck: Some(grace) });
    }

    let root = &state.observed.root.key;
    let key = root.sibling(Kind::POD, &missing.entry.name);
    // A pod whose StatefulSet has the right name belongs to this job, or to an earlier job and is about to be deleted.
    let stateful_set = root.sibling(Kind::STATEFUL_SET, &state.job.workers_name());
    let is_taken = state
        .observed
        .get_live_if_possible(key.clone())?
        .is_some_and(|pod| !pod.is_deleting && !pod.owner.as_ref().is_some_and(|owner| owner.has_key(&stateful_set)));
    Ok(ForeignPodCheck { problem: is_taken.then_some(Problem::NameTaken(key)), recheck: Some(FOREIGN_POD_RECHECK) })
}

/// The status fields of a job that has started, with or without a launcher.
fn run(state: &ObservedMpiJob<'_>, has_launcher: bool) -> RunStatus {
    let or_now = |time: &Option<Time>| time.clone().unwrap_or_else(|| state.now());
    RunStatus {
        start_time: Some(or_now(&state.run.start_time)),
        launch_time: has_launcher.then(|| or_now(&state.run.launch_time)),
        revision: Some(state.revision()),
        ..state.run.clone()
    }
}

/// The status of a job that has a launcher. `member` is the `launcher` in the job's view.
fn launcher_report(state: &ObservedMpiJob<'_>, launcher: &Launcher<'_>, member: &LiveMember) -> StatusUpdate {
    let run = run(state, true);
    let cause = first_cause(state.group.members.iter().chain([member])).filter(Cause::is_obstacle);
    let worker_cause = cause.as_ref().filter(|cause| cause.member.as_ref() != Some(&member.entry.name));
    let report = |new_state: State, reason: &str, message: String| {
        let message = worker_cause.map_or(message.clone(), |cause| format!("{}; {message}", cause.message));
        report::in_state(new_state, reason, &message, &run)
    };
    if let Some(loss) = state.current_loss() {
        let message = format!("{}; waiting for the launcher to end", report::loss_message(loss));
        return report(State::Running, WORKER_LOST, message);
    }

    let waiting = |new_state: State, message: String| report(new_state, "WaitingForLauncher", message);
    match (member.object(), member.state) {
        (Some(pod), _) if member.is_running() => {
            report(State::Running, "LauncherRunning", format!("{} is running", pod.key.name))
        }
        (Some(_), _) if worker_cause.is_some() => {
            report(State::Waiting, "WaitingForWorkers", "the launcher cannot start without this worker".to_owned())
        }
        (Some(pod), _) => {
            let obstacle = member.pod().and_then(|pod| pod.obstacle.as_ref());
            let detail = obstacle.map_or("starting", |obstacle| &obstacle.detail);
            waiting(State::Waiting, format!("waiting for the launcher; {}: {detail}", pod.key.name))
        }
        (None, MemberState::Refused | MemberState::Stuck(ObstacleKind::Unreachable | ObstacleKind::NotDeleted)) => {
            waiting(State::Waiting, member.describe())
        }
        (None, _) if launcher.pods.is_empty() => waiting(State::Waiting, no_pod_yet(state)),
        // The job stays in the state Running between the end of the launcher's pod and the Job's terminal condition.
        (None, _) => {
            let job = &launcher.object.key.name;
            waiting(State::Running, format!("the launcher has ended; waiting for Job {job} to finish or retry"))
        }
    }
}

fn no_pod_yet(state: &ObservedMpiJob<'_>) -> String {
    format!("waiting for Job {} to create its pod", launcher::name(state.name()))
}
