//! Detects a group whose start has stalled although no single member is stuck.

use super::{
    cause::{Cause, Reason},
    group::LiveGroup,
    member::{LiveMember, MemberState},
    waits::Goal,
};
use crate::model::group::{WaitFor, keys::WAIT_TIMEOUT};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// Once every member is present, kubelets refresh the start barrier's ConfigMap and DNS catches up within this time.
const BARRIER_RELEASE_TIMEOUT: SignedDuration = SignedDuration::from_mins(3);
/// An image pull, an init container or a head that loads a model can be slow, and looks the same as one that hangs.
const NO_PROGRESS_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

impl LiveGroup {
    /// The cause to report if the group makes no further progress, and the time from which it applies.
    pub(super) fn stall(&self) -> Option<(Timestamp, Cause)> {
        if let Some(cause) = self.waits_for_finished_member() {
            return Some((Timestamp::MIN, cause));
        }
        if self.earlier_attempt().is_some() {
            return None;
        }
        let waiters = || self.all_pods().filter(|member| member.state == MemberState::Waiting);
        let waits_for_names = |waiter: &&LiveMember| !matches!(waiter.wait_for, WaitFor::Head(_));
        let waiter = waiters().find(waits_for_names).or_else(|| waiters().next());
        let (timeout, message) = match waiter {
            Some(waiter) if waiter.is_gathering() && self.waiting_for(Goal::Supervised).is_none() => {
                (BARRIER_RELEASE_TIMEOUT, self.why_waiting(waiter))
            }
            Some(waiter)
                if !waiter.is_gathering() && waits_for_names(&waiter) && self.has_nothing_to_wait_for(waiter) =>
            {
                (
                    BARRIER_RELEASE_TIMEOUT,
                    format!(
                        "{}. If that log says that Rollcall has not seen the pod, check the Rollcall controller's log",
                        self.why_waiting(waiter)
                    ),
                )
            }
            Some(waiter) => (NO_PROGRESS_TIMEOUT, no_progress_message(&self.why_waiting(waiter))),
            // An MPIJob's launcher is created only once its workers are ready.
            None if self.launcher().is_some_and(|launcher| launcher.owner.is_none()) && self.leader().is_none() => {
                (NO_PROGRESS_TIMEOUT, no_progress_message(&self.waiting_for(Goal::Ready)?))
            }
            None => (NO_PROGRESS_TIMEOUT, self.waiting_on_kubernetes()?),
        };
        let since = self.all_pods().filter_map(LiveMember::last_progress).max()?.checked_add(timeout).ok()?;
        Some((
            since,
            Cause { member: waiter.map(|waiter| waiter.entry.name.clone()), ..Cause::new(Reason::Stalled, message) },
        ))
    }

    /// Describes a stall in which no pod waits at the start barrier: a pod has not started, a server is not ready, or
    /// one member runs while another has no owner to create its pod.
    fn waiting_on_kubernetes(&self) -> Option<String> {
        let has_no_owner = |member: &&LiveMember| member.state == MemberState::Missing && member.owner.is_none();
        let ownerless =
            || self.members.iter().find(has_no_owner).filter(|_| self.members.iter().any(LiveMember::is_running));
        let is_unready_server = |member: &&LiveMember| self.serves && member.state == MemberState::NotReady;
        let starting = self.members.iter().find(|member| member.state == MemberState::Starting);
        let (late, advice) = match starting.or_else(|| self.members.iter().find(is_unready_server)) {
            Some(late) => (late, "run kubectl describe pod to see what it is waiting for"),
            None => (
                ownerless()?,
                "check that the earlier members are ready, and check the job's events for why the pod was not created",
            ),
        };
        Some(format!(
            "{}, and no pod has made progress for {} minutes: {advice}",
            late.describe(),
            NO_PROGRESS_TIMEOUT.as_mins()
        ))
    }

    /// Detects a wait for a member that has finished. Such a member counts as present, but will never listen or run.
    fn waits_for_finished_member(&self) -> Option<Cause> {
        let has_finished = |member: &&LiveMember| member.state == MemberState::Succeeded;
        let is_waiting = |member: &&LiveMember| member.state == MemberState::Waiting;
        let for_head =
            || self.members.iter().filter(is_waiting).find(|member| matches!(member.wait_for, WaitFor::Head(_)));
        let for_worker = || self.launcher().filter(is_waiting).zip(self.workers().iter().find(has_finished));
        let (waiter, finished) =
            self.head().filter(has_finished).and_then(|head| Some((for_head()?, head))).or_else(for_worker)?;
        let [waiter, finished] = [waiter, finished].map(|member| &member.entry.name);
        let message =
            format!("{waiter} waits for {finished}, which has finished and will not run again: delete the job");
        Some(Cause::of_member(Reason::Stalled, finished, message))
    }

    /// Whether every start barrier is open to `waiter`, and no normally terminating pod still holds a member's DNS
    /// name.
    fn has_nothing_to_wait_for(&self, waiter: &LiveMember) -> bool {
        let mut predecessors = self.members.iter().flat_map(|member| &member.predecessors);
        self.held_by_barrier(waiter).is_none() && !predecessors.any(|old| old.state == MemberState::Terminating)
    }
}

fn no_progress_message(why: &str) -> String {
    format!(
        "{why}. No pod has made progress for {} minutes: set the annotation {WAIT_TIMEOUT} to limit the wait",
        NO_PROGRESS_TIMEOUT.as_mins()
    )
}
