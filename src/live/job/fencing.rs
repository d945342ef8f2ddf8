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
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::rc::Rc;

/// The label that says what is known about the last attempt of a pod that is stuck terminating. The evidence disappears
/// with the other pods of the attempt, while a pod on a lost node can stay for weeks.
pub const ATTEMPT_LABEL: &str = "rollcall.dev/attempt";
/// Another member has vouched that the attempt has ended.
const OVER: &str = "over";
/// No member could vouch. When one pod of such an attempt ends, the others may still be saving a checkpoint.
const UNKNOWN: &str = "unknown";

/// An agent that is cut off from its group stops its program within 80 s, and Kubernetes marks its node unreachable
/// after 40 s at the earliest. The survivors wait for that too, but forget to if their containers restart.
const FENCE_AFTER_MARKING: SignedDuration = SignedDuration::from_secs(40);

/// A terminating pod, of this job or of an earlier job with the same name, that may still be running its program.
pub struct UnconfirmedPod {
    pub pod: Rc<Object>,
    /// What keeps the pod from being removed, unless it is terminating normally.
    obstacle: Option<Obstacle>,
    /// Whether the pod's agent may not yet have noticed that it is cut off.
    is_fenced: bool,
    pub(super) changes_at: Option<Timestamp>,
}

impl UnconfirmedPod {
    pub(super) fn of(object: &Rc<Object>, now: Timestamp) -> Option<Self> {
        let pod = object.pod().filter(|pod| object.is_deleting && may_have_started(pod))?;
        let timed = timed_obstacles::while_terminating(pod);
        let marked = pod.unreachable_since.or(pod.deletion_requested).filter(|_| pod.is_unreachable);
        let fence = marked.and_then(|time| time.checked_add(FENCE_AFTER_MARKING).ok()).filter(|end| now < *end);
        let found = Self {
            pod: object.clone(),
            obstacle: timed.as_ref().and_then(|timed| timed.at(now)).cloned(),
            is_fenced: fence.is_some(),
            changes_at: timed.and_then(|timed| timed.changes_after(now)).into_iter().chain(fence).min(),
        };
        Some(found).filter(|found| found.is_fenced || found.label() != Some(OVER))
    }

    fn label(&self) -> Option<&str> {
        self.pod.pod()?.labels.get(ATTEMPT_LABEL)
    }

    /// Why the pod keeps a new attempt from starting, if it does. `is_group_lost` is [`LiveGroup::is_wholly_lost`].
    fn delay(&self, is_group_lost: bool) -> Option<(Reason, &str)> {
        match &self.obstacle {
            None => Some((Reason::Terminating, "the pod is terminating")),
            Some(Obstacle { kind, detail }) if is_group_lost || self.label() == Some(UNKNOWN) => Some((
                if *kind == ObstacleKind::Unreachable { Reason::Unreachable } else { Reason::NotDeleted },
                detail,
            )),
            Some(_) => self.is_fenced.then_some((
                Reason::Terminating,
                "its node has just become unreachable, and its agent may still be stopping the program",
            )),
        }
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

    /// The member's terminating pods that may still take part in an attempt.
    fn earlier_programs(&self) -> impl Iterator<Item = &UnconfirmedPod> {
        self.unconfirmed.iter().filter(|old| old.label() != Some(OVER) && !self.has_started_program())
    }

    /// Whether no pod of the member can be in an attempt together with a terminating pod. A member that has no owner
    /// yet vouches for nothing, because its earlier pods are found through that owner.
    fn vouches(&self) -> bool {
        let is_live_pod_out = self.pod().is_none_or(|pod| !may_have_started(pod) || self.has_stopped_program());
        self.owner.is_some() && self.earlier_programs().next().is_none() && is_live_pod_out
    }
}

impl LiveGroup {
    /// The members whose indices an earlier attempt has needed. An earlier job may have been smaller than this one.
    fn earlier_members(&self) -> &[LiveMember] {
        let unconfirmed = self.members.iter().flat_map(LiveMember::earlier_programs);
        let size = unconfirmed.filter_map(|old| old.pod.pod()?.supervision?.group_size).min();
        size.and_then(|size| self.members.get(..size)).unwrap_or(&self.members)
    }

    /// Whether every index has a pod that is stuck terminating, and that may still take part in an attempt.
    fn is_wholly_lost(&self) -> bool {
        let is_lost = |member: &LiveMember| member.earlier_programs().any(|old| old.obstacle.is_some());
        self.earlier_members().iter().all(is_lost)
    }

    /// Why no new attempt may start, if a terminating pod may still be running its program.
    pub fn earlier_attempt(&self) -> Option<Cause> {
        self.members.iter().find_map(|member| member.pod()?.supervision)?;
        let is_group_lost = self.is_wholly_lost();
        let members = self.members.iter().filter(|member| !member.has_started_program());
        let (reason, detail, member, old) = members
            .flat_map(|member| member.unconfirmed.iter().map(move |old| (member, old)))
            .filter_map(|(member, old)| old.delay(is_group_lost).map(|(reason, detail)| (reason, detail, member, old)))
            .min_by_key(|(reason, ..)| *reason)?;
        let name = &old.pod.key.name;
        let message = format!("the previous attempt may still be running, so no new one starts; {name}: {detail}");
        Some(Cause::of_member(reason, &member.entry.name, message))
    }

    /// The pods that are stuck terminating and that can now get the [`ATTEMPT_LABEL`], each with its value.
    pub fn attempt_labels(&self) -> Vec<(&Rc<Object>, &'static str)> {
        let is_vouched_for = self.earlier_members().iter().any(LiveMember::vouches);
        let otherwise = self.is_wholly_lost().then_some(UNKNOWN);
        let mut labels = Vec::new();
        for member in &self.members {
            let value = if is_vouched_for || member.has_started_program() { Some(OVER) } else { otherwise };
            let pods = member.unconfirmed.iter().filter(|old| old.obstacle.is_some() && old.label().is_none());
            labels.extend(pods.filter_map(|old| Some((&old.pod, value?))));
        }
        labels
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
