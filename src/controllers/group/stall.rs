//! Emits an event on a group's leader when the group has been waiting or blocked for a while, with the cause.

use crate::{
    controllers::{
        job_view::time_until,
        plan::{NoPlan, Observed, Plan, Query, StatusUpdate, Warning},
    },
    live::{
        cache::Kind,
        job::{Cause, LiveGroup, LiveJob, LiveMember, MemberState, service_cause},
    },
    model::group::WaitFor,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// How long a pod waits or is stuck before its leader gets an event.
const STALL_EVENT_DELAY: SignedDuration = SignedDuration::from_secs(30);

/// Adds the event to `plan` if it is due, and otherwise schedules a recheck. Returns any problem that it has found with
/// the group's Service, which no watch selects.
pub fn report(observed: &Observed<'_>, job: &LiveJob, plan: &mut Plan) -> Result<Option<Cause>, NoPlan> {
    let Some(group) = job.groups.first() else { return Ok(None) };
    let waiters = group.members.iter().filter_map(|member| Some((member.waiting_since()?, member)));
    let longest_waiter = waiters.min_by_key(|(since, _)| *since);
    let began = longest_waiter.map(|(since, _)| since).or_else(|| group.members.iter().filter_map(stuck_since).min());
    let Some(due) = began.and_then(|began| began.checked_add(STALL_EVENT_DELAY).ok()) else { return Ok(None) };
    if let Some(left) = time_until(due, observed.now) {
        plan.recheck_in(left);
        return Ok(None);
    }

    let mut service_problem = None;
    let (reason, message) = match (longest_waiter, &job.cause) {
        (Some((_, waiter)), _) => {
            if waiter.wait_for != WaitFor::None && group.barrier_closed_to(waiter.wait_for).is_none() {
                service_problem = check_service(observed, group)?;
            }
            (
                "Waiting",
                service_problem.as_ref().map_or_else(|| group.why_waiting(waiter), |cause| cause.message.clone()),
            )
        }
        (None, Some(cause)) => ("Blocked", cause.message.clone()),
        (None, None) => return Ok(None),
    };
    let leader = group.leader().and_then(LiveMember::object).cloned();
    let warning = Warning { reason, message, ongoing: true, also_about: leader };
    plan.report = Some(StatusUpdate { warning: Some(warning), ..StatusUpdate::default() });
    Ok(service_problem)
}

fn check_service(observed: &Observed<'_>, group: &LiveGroup) -> Result<Option<Cause>, NoPlan> {
    let Some(name) = &group.subdomain else { return Ok(None) };
    let key = observed.root.key.sibling(Kind::SERVICE, name);
    let service = observed.get_live_if_possible(key.clone())?.map(AsRef::as_ref);
    Ok(service_cause(name, service, &group.members).filter(|_| !observed.has_failed(&Query::Get(key))))
}

/// The earliest time at which a stuck or refused member can have entered that state.
fn stuck_since(member: &LiveMember) -> Option<Timestamp> {
    match member.state {
        MemberState::Stuck(_) => member.found.as_ref().or(member.owner.as_ref())?.created,
        MemberState::Refused => member.owner.as_ref()?.created,
        _ => None,
    }
}
