//! Builds the view of each job from a snapshot of its namespace.

use super::{
    error_logs, finishing, kueue, objects,
    snapshot::{self, Error, Scope, Snapshot},
    stall,
    summary::Summary,
    target::Target,
};
use crate::{
    kinds::{JOB_KINDS, JobKind},
    live::{
        cache::{Key, Kind, Object},
        job::{Cause, JobOutline, LiveJob, NoOutline, Phase, Reason},
    },
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeMap, rc::Rc};

/// The maximum total number of members in a list of jobs. A manifest of a few lines can declare a job of any size.
const MAX_ROWS: usize = 50_000;
/// An incident uses about as much memory as this many rows.
const ROWS_PER_INCIDENT: usize = 20;
/// JobSet creates the Jobs that depend on another Job within this time after that Job finishes.
const DEPENDENT_JOBS_DELAY: SignedDuration = SignedDuration::from_secs(10);
/// A controller that works creates the objects of a new job within this time.
const CONTROLLER_DELAY: SignedDuration = SignedDuration::from_secs(10);

/// The view of the `target`, based only on its pods and their owners.
pub async fn find(scope: Scope<'_>, target: &Target) -> Result<LiveJob, Error> {
    let mut snapshot = Snapshot::read(scope, Some(target)).await?;
    let absent = not_found_error(target, &mut snapshot);
    view_from_pods(target, &owners_by_job(target.kind, &snapshot).remove(&target.name).ok_or(absent)?, &snapshot)
}

/// The summary of the `target`.
pub async fn one(scope: Scope<'_>, target: &Target) -> Result<Summary, Error> {
    let mut snapshot = Snapshot::read(scope, Some(target)).await?;
    let absent = not_found_error(target, &mut snapshot);
    let owners = owners_by_job(target.kind, &snapshot).remove(&target.name).ok_or(absent)?;
    let mut job = view(target, &owners, &snapshot).await?;
    let are_logs_forbidden = error_logs::add_output(scope.cluster, &mut job).await;
    let (stall, finishing) = futures::join!(stall::read(scope.cluster, &job), finishing::read(scope.cluster, &job));
    Ok(Summary { are_logs_forbidden, stall, finishing, ..Summary::of(target, scope.namespace, &job).with_details(job) })
}

/// The error to return if the `snapshot` has no objects of the `target`.
fn not_found_error(target: &Target, snapshot: &mut Snapshot<'_>) -> Error {
    let absent = Error::NotFound { target: target.to_string(), namespace: snapshot.namespace.to_owned() };
    snapshot.forbidden.take().unwrap_or(absent)
}

/// The summary of each job in the namespace, or `everywhere`. Members and incidents are left out unless `with_details`.
pub async fn all(scope: Scope<'_>, everywhere: bool, with_details: bool) -> Result<Vec<Summary>, Error> {
    let mut rows_left = if with_details { MAX_ROWS } else { 0 };
    if !everywhere {
        return in_namespace(scope, &mut rows_left).await;
    }
    let mut summaries = Vec::new();
    for namespace in &snapshot::namespaces_with_jobs(scope.cluster).await? {
        match in_namespace(Scope { namespace, ..scope }, &mut rows_left).await {
            Ok(found) => summaries.extend(found),
            Err(error) => summaries.push(Summary::of_unreadable_namespace(namespace, &error)),
        }
    }
    Ok(summaries)
}

/// Summarizes the jobs of one namespace, skipping ordinary Jobs. A summary has details if they fit in `rows_left`.
async fn in_namespace(scope: Scope<'_>, rows_left: &mut usize) -> Result<Vec<Summary>, Error> {
    let namespace = scope.namespace;
    let snapshot = Snapshot::read(scope, None).await?;
    let mut summaries = Vec::new();
    for kind in JOB_KINDS {
        for (name, owners) in owners_by_job(kind, &snapshot) {
            let target = Target { kind, name };
            let summary = match view(&target, &owners, &snapshot).await {
                Ok(job) => {
                    let summary = Summary::of(&target, namespace, &job);
                    let Some(left) = rows_left.checked_sub(summary.size + ROWS_PER_INCIDENT * job.incidents.len())
                    else {
                        summaries.push(summary);
                        continue;
                    };
                    *rows_left = left;
                    summary.with_details(job)
                }
                Err(Error::NoOutline { reason: NoOutline::NoGroup | NoOutline::PartOf(_), .. }) => continue,
                Err(error) => Summary::unknown(&target, namespace, &error),
            };
            summaries.push(summary);
        }
    }
    summaries.sort_by(|first, second| (first.kind, &first.name).cmp(&(second.kind, &second.name)));
    Ok(summaries)
}

/// Maps the name of each job of this `kind` to the objects that create its pods. There may be none yet.
fn owners_by_job<'a>(kind: &JobKind, snapshot: &'a Snapshot<'_>) -> BTreeMap<String, Vec<&'a Rc<Object>>> {
    let mut jobs: BTreeMap<String, Vec<&Rc<Object>>> = BTreeMap::new();
    for object in snapshot.cache.objects() {
        if let Some(name) = (kind.job_of)(object) {
            jobs.entry(name).or_default().push(object);
        } else if object.key.kind == kind.kind {
            jobs.entry(object.key.name.clone()).or_default();
        }
    }
    jobs
}

async fn view(target: &Target, owners: &[&Rc<Object>], snapshot: &Snapshot<'_>) -> Result<LiveJob, Error> {
    let mut job = view_from_pods(target, owners, snapshot)?;
    if job.is_active() {
        job.add_causes(objects::causes(&job.groups, snapshot).await?);
    }
    if let Some(parent) = snapshot.get(target.kind.kind, &target.name).filter(|_| kueue::may_be_pending(&job)) {
        snapshot.pending_workloads().await.explain(parent, &mut job);
    }
    job.add_record(&snapshot.incident_record(target, owners).await?);
    Ok(job)
}

fn view_from_pods(target: &Target, owners: &[&Rc<Object>], snapshot: &Snapshot<'_>) -> Result<LiveJob, Error> {
    snapshot.check_readable(&Key::new(target.kind.kind, snapshot.namespace, &target.name), owners)?;
    let parent = snapshot.get(target.kind.kind, &target.name);
    let outline = match parent {
        Some(parent) if owners.is_empty() => without_owners(parent),
        _ => (target.kind.outline)(&target.name, owners, &snapshot.cache),
    };
    let mut outline = outline.map_err(|reason| Error::NoOutline { target: target.to_string(), reason })?;
    // The parent's phase takes precedence, because one of its Jobs may fail and then be restarted.
    outline.phase = parent.map_or(outline.phase, |parent| Phase::of(parent));
    let now = Timestamp::now();
    // JobSet deletes the remaining Jobs once its success policy is met, which looks like a failure to create them.
    if parent.is_none() && outline.gap.is_some() && owners.iter().all(|job| succeeded_a_while_ago(job, now)) {
        let message = "the remaining Jobs have succeeded, but others are missing, and only the JobSet shows whether \
            it has finished: ask for RBAC permission to list jobsets";
        outline.gap = Some(Cause::new(Reason::Unreadable, message));
    }
    Ok(LiveJob::of(outline, &snapshot.events, now))
}

fn succeeded_a_while_ago(job: &Object, now: Timestamp) -> bool {
    let success = Phase::of(job).into_final().filter(|finish| finish.has_succeeded);
    success.and_then(|finish| finish.time).is_some_and(|time| now.duration_since(time.0) > DEPENDENT_JOBS_DELAY)
}

/// The outline of a `parent` that has no workload objects to create its pods.
fn without_owners(parent: &Object) -> Result<JobOutline, NoOutline> {
    if parent.key.kind == Kind::JOB {
        let whole = parent.owner.as_ref().map(|owner| format!("{}/{}", owner.kind.to_lowercase(), owner.name));
        return Err(whole.map_or(NoOutline::NoGroup, NoOutline::PartOf));
    }
    let message = "the job's controller has not created any pods or workloads for it";
    let cause = match parent.created.is_some_and(|time| Timestamp::now().duration_since(time) < CONTROLLER_DELAY) {
        true => Cause::new(Reason::Starting, format!("{message} yet")),
        false => Cause::new(Reason::Objects, format!("{message}: check that controller's log")),
    };
    // A LeaderWorkerSet may have been scaled to zero.
    let gap = (parent.json()["spec"]["replicas"] != 0).then_some(cause);
    Ok(JobOutline { kind: parent.key.kind, phase: Phase::Active, groups: Vec::new(), gap })
}
