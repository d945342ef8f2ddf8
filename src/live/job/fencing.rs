//! Decides from a supervised group's pods whether an attempt may still be running on nodes that no longer report.
//!
//! An attempt needs every member: the agents stop their programs as soon as one member is gone. So a single index at
//! which no program can be running vouches for the whole attempt. Without such an index, a second attempt must not
//! start, because both would write the same checkpoints.

use super::{
    cause::{Cause, Reason},
    group::LiveGroup,
    member::{LiveMember, MemberState},
    timed_obstacles,
};
use crate::live::cache::{Object, Obstacle, ObstacleKind, PodSummary};
use k8s_openapi::jiff::Timestamp;
use std::rc::Rc;

/// The label of a terminating pod whose last attempt is known to be over. The evidence for that disappears with the
/// other pods of the attempt, while a pod on a lost node can stay for weeks.
pub const ATTEMPT_OVER_LABEL: &str = "rollcall.dev/attempt-over";

/// A terminating pod, of this job or of an earlier job with the same name, that may still be running its program.
pub struct UnconfirmedPod {
    pub pod: Rc<Object>,
    /// What keeps the pod from being removed, unless it is terminating normally.
    obstacle: Option<Obstacle>,
    pub(super) changes_at: Option<Timestamp>,
}

impl UnconfirmedPod {
    pub(super) fn of(object: &Rc<Object>, now: Timestamp) -> Option<Self> {
        let pod = object.pod().filter(|pod| object.is_deleting && may_have_started(pod))?;
        let timed = timed_obstacles::while_terminating(pod);
        (!pod.labels.has(ATTEMPT_OVER_LABEL)).then(|| Self {
            pod: object.clone(),
            obstacle: timed.as_ref().and_then(|timed| timed.at(now)).cloned(),
            changes_at: timed.and_then(|timed| timed.changes_after(now)),
        })
    }
}

/// Whether the start barrier may have released this supervised `pod`, and the kubelet has not confirmed its end. What
/// else the status says may be out of date, even before the node is marked unreachable.
fn may_have_started(pod: &PodSummary) -> bool {
    pod.supervision.is_some() && !pod.has_ended && pod.has_been_present()
}

impl LiveMember {
    /// Whether the member's live pod has started its program. An attempt of an earlier pod is then over.
    fn has_started_program(&self) -> bool {
        self.pod().and_then(|pod| pod.supervision).is_some_and(|found| found.has_started)
    }

    /// Whether the member's latest pod is on a node that reports, and takes no part in an attempt.
    fn has_stopped_program(&self) -> bool {
        let pod = self.found.as_ref().and_then(|found| found.pod());
        pod.is_some_and(|pod| pod.has_ended || (!pod.is_unreachable && pod.supervision.is_some_and(|it| it.is_idle)))
    }

    /// Whether a terminating pod of the member may still take part in an attempt.
    fn has_earlier_program(&self) -> bool {
        !self.unconfirmed.is_empty() && !self.has_started_program()
    }

    /// Whether no pod of the member can be in an attempt together with a terminating pod. A member that has no owner
    /// yet vouches for nothing, because its earlier pods are found through that owner.
    fn vouches(&self) -> bool {
        let is_live_pod_out = self.pod().is_none_or(|pod| !may_have_started(pod) || self.has_stopped_program());
        self.owner.is_some() && !self.has_earlier_program() && is_live_pod_out
    }
}

impl LiveGroup {
    /// The members whose indices an earlier attempt has needed. An earlier job may have been smaller than this one.
    fn earlier_members(&self) -> &[LiveMember] {
        let unconfirmed = self.members.iter().flat_map(|member| &member.unconfirmed);
        let size = unconfirmed.filter_map(|old| old.pod.pod()?.supervision?.group_size).min();
        size.and_then(|size| self.members.get(..size)).unwrap_or(&self.members)
    }

    /// Why no new attempt may start, if every index has a terminating pod that may still be running its program.
    pub fn earlier_attempt(&self) -> Option<Cause> {
        let is_supervised = self.members.iter().any(|member| member.pod().is_some_and(|pod| pod.supervision.is_some()));
        let members = self.earlier_members();
        if !is_supervised || !members.iter().all(LiveMember::has_earlier_program) {
            return None;
        }
        // One pod that terminates normally is enough to end the wait, so such a pod is the one to name.
        let (member, old) = members
            .iter()
            .filter_map(|member| Some((member, member.unconfirmed.iter().max_by_key(|old| old.obstacle.is_some())?)))
            .min_by_key(|(_, old)| old.obstacle.is_some())?;
        let (reason, detail) = match &old.obstacle {
            Some(Obstacle { kind: ObstacleKind::Unreachable, detail }) => (Reason::Unreachable, detail.as_str()),
            Some(Obstacle { detail, .. }) => (Reason::NotDeleted, detail.as_str()),
            None => (Reason::Terminating, "the pod is terminating"),
        };
        let name = &old.pod.key.name;
        let message = format!("the previous attempt may still be running, so no new one starts; {name}: {detail}");
        Some(Cause::of_member(reason, &member.entry.name, message))
    }

    /// The pods that are stuck terminating and whose attempt is over, which are to get the [`ATTEMPT_OVER_LABEL`].
    pub fn pods_of_ended_attempts(&self) -> impl Iterator<Item = &Rc<Object>> {
        let is_vouched_for = self.earlier_members().iter().any(LiveMember::vouches);
        let members = self.members.iter().filter(move |member| is_vouched_for || member.has_started_program());
        members.flat_map(|member| &member.unconfirmed).filter(|old| old.obstacle.is_some()).map(|old| &old.pod)
    }

    /// Whether the group has members on nodes that report, and all of those have stopped their programs. The group is
    /// then waiting for its unreachable members in vain.
    pub fn have_survivors_stopped(&self) -> bool {
        let is_reachable = |member: &&LiveMember| {
            member.found.as_ref().and_then(|found| found.pod()).is_some_and(|pod| !pod.is_unreachable)
        };
        let mut survivors = self.members.iter().filter(is_reachable);
        // A member succeeds only after all have finished, so the unreachable ones have no work left to hand over.
        let has_finished = self.members.iter().any(|member| member.state == MemberState::Succeeded);
        // A replacement pod is no survivor: its predecessor may still be running.
        !has_finished && survivors.clone().any(LiveMember::vouches) && survivors.all(LiveMember::has_stopped_program)
    }
}
