//! Builds the view of a live job for a controller. Events are not watched, so they are read only when a pod is overdue.

use super::plan::{JobSummary, NoPlan, Observed, progress_delay};
use crate::{
    contract::barrier,
    live::{
        cache::{Kind, Object},
        job::{Events, GroupOutline, JobOutline, LiveGroup, LiveJob, LiveMember, MemberOutline, Phase},
    },
    model::group::WaitFor,
};
use k8s_openapi::{
    api::core::v1::ConfigMap,
    jiff::{SignedDuration, Timestamp},
};
use std::{rc::Rc, time::Duration};

/// The minimum of [`creation_grace`].
const CREATION_GRACE: SignedDuration = SignedDuration::from_secs(3);
const EVENTS_RECHECK: Duration = Duration::from_secs(10);
/// How often to look for a Service that waiting pods lack.
const SERVICE_RECHECK: Duration = Duration::from_secs(15);
/// The annotation in which a start barrier keeps [`LiveGroup::names_need_readiness`]. The cache has no ConfigMap's data.
pub const NAMES_NEED_READINESS: &str = "rollcall.dev/names-need-readiness";

/// A job's view, and the time after which it could change without a watch event.
pub struct JobViewResult {
    pub job: LiveJob,
    pub recheck: Option<Duration>,
}

/// The view of the job with this `outline`.
pub fn of(observed: &Observed<'_>, outline: JobOutline) -> Result<JobViewResult, NoPlan> {
    let mut events: Vec<&Object> = Vec::new();
    let mut rechecks = Vec::new();
    let event_sources = outline
        .groups
        .iter()
        .filter(|_| outline.phase == Phase::Active)
        .flat_map(|group| event_sources(observed, group));
    for (object, due) in event_sources {
        match due.and_then(|due| time_until(due, observed.now)) {
            Some(left) => rechecks.push(left),
            None => {
                events.extend(observed.events_if_possible(object)?.iter().map(Rc::as_ref));
                rechecks.push(EVENTS_RECHECK);
            }
        }
    }
    let mut job = LiveJob::of(outline, &Events::of(events, observed.cache), observed.now);
    for group in &mut job.groups {
        group.names_need_readiness = names_need_readiness(observed, group, &mut rechecks)?;
    }
    rechecks.extend(job.changes_at.and_then(|time| time_until(time, observed.now)));
    Ok(JobViewResult { job, recheck: rechecks.into_iter().min() })
}

/// No watch selects a Service that Rollcall has not created. It is therefore read only while pods wait for their names
/// at an open barrier, and otherwise the last answer stands.
fn names_need_readiness(
    observed: &Observed<'_>,
    group: &LiveGroup,
    rechecks: &mut Vec<Duration>,
) -> Result<bool, NoPlan> {
    let sibling = |kind: Kind, name: &str| observed.root.key.sibling(kind, name);
    let service = group.subdomain.as_ref().map(|name| sibling(Kind::SERVICE, name));
    let Some(service) = service.filter(|key| observed.cache.get(key).is_none()) else { return Ok(false) };
    let is_waiting = |member: &LiveMember| member.wait_for == WaitFor::Group && member.waiting_since().is_some();
    if group.members.iter().any(is_waiting) && group.barrier_closed_to(WaitFor::Group).is_none() {
        match observed.get_live_if_possible(service)? {
            Some(found) => return Ok(found.names_only_ready_pods()),
            None => rechecks.push(SERVICE_RECHECK),
        }
    }
    let current = observed.cache.get(&sibling(Kind::CONFIG_MAP, &barrier::config_name(&group.name)));
    let annotations = current.and_then(|current| current.view::<ConfigMap>()?.metadata.annotations);
    Ok(annotations.is_some_and(|annotations| annotations.contains_key(NAMES_NEED_READINESS)))
}

/// The few objects of `group` whose events could explain a delay, each with the time from which to read those events.
fn event_sources<'a>(observed: &Observed<'_>, group: &'a GroupOutline) -> Vec<(&'a Object, Option<Timestamp>)> {
    let with_due_time = |owner: &'a Rc<Object>| {
        let last_progress = observed.cache.children(owner).filter_map(|pod| pod.created).chain(owner.created).max();
        (owner.as_ref(), last_progress.and_then(|time| time.checked_add(creation_grace(group.members.len())).ok()))
    };
    let lists = [&group.members, &group.others];
    let owners = lists.into_iter().filter_map(|all| all.iter().find_map(MemberOutline::owner_creating_pod));
    let in_setup = lists.into_iter().flatten().filter_map(MemberOutline::in_setup).min_by_key(|(_, due)| *due);
    owners.map(with_due_time).chain(in_setup.map(|(pod, due)| (pod.as_ref(), Some(due)))).collect()
}

/// The labels of `job` in the jobs metric.
pub fn summary(job: &LiveJob) -> Option<JobSummary> {
    Some(JobSummary { kind: job.kind.name, state: job.state() })
}

/// How long an owner may go without creating a pod before a missing pod is investigated. Investigating takes a
/// reconcile, and a job with many `members` is reconciled less often.
pub fn creation_grace(members: usize) -> SignedDuration {
    CREATION_GRACE.max(progress_delay(members).try_into().unwrap_or_default())
}

/// The time from `now` until `time`, or `None` once `time` has been reached.
pub fn time_until(time: Timestamp, now: Timestamp) -> Option<Duration> {
    Some(time.duration_since(now)).filter(SignedDuration::is_positive).map(SignedDuration::unsigned_abs)
}
