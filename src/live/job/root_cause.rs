//! Separates the first cause of a problem from the secondary failures that follow it.
//!
//! When one member's image cannot be pulled, the others wait, time out or crash. A cause therefore takes precedence
//! over everything that it could have caused.

use super::{
    cause::{Cause, Reason},
    member::{LiveMember, MemberState},
};
use crate::live::cache::ObstacleKind;
use k8s_openapi::jiff::Timestamp;
use std::cmp::Reverse;

/// The first cause among these `members`. `None` when all of them run.
pub fn first_cause<'a>(members: impl IntoIterator<Item = &'a LiveMember>) -> Option<Cause> {
    let with_reasons = members.into_iter().filter_map(|member| Some((reason_of(member)?, member)));
    let (reason, member) = with_reasons.min_by_key(|(reason, member)| (*reason, crash_order(member)))?;
    Some(Cause::of_member(reason, &member.entry.name, member.describe()))
}

fn reason_of(member: &LiveMember) -> Option<Reason> {
    Some(match member.state {
        MemberState::Refused => Reason::Refused,
        MemberState::Stuck(ObstacleKind::Gated) => Reason::Gated,
        MemberState::Stuck(ObstacleKind::Unschedulable) => Reason::Unschedulable,
        MemberState::Stuck(ObstacleKind::NoImage) => Reason::NoImage,
        MemberState::Stuck(ObstacleKind::CannotStart) => Reason::CannotStart,
        MemberState::Stuck(ObstacleKind::Unreachable) => Reason::Unreachable,
        MemberState::Stuck(ObstacleKind::NotDeleted) => Reason::NotDeleted,
        MemberState::Stuck(ObstacleKind::Crashing) => Reason::Crashing,
        MemberState::Stuck(ObstacleKind::Failed) => Reason::Failed,
        MemberState::Missing if member.owner.as_ref().is_some_and(|owner| !owner.is_deleting) => Reason::Missing,
        MemberState::Missing => Reason::NotYetDue,
        MemberState::Terminating => Reason::Terminating,
        MemberState::Starting => Reason::Starting,
        MemberState::NotReady => Reason::NotReady,
        MemberState::Waiting => Reason::Waiting,
        MemberState::Running | MemberState::Succeeded => return None,
    })
}

/// Orders crashed members by how likely each is to have caused the other crashes: the most restarts first, then the
/// earliest exit. Within the same second, a worker comes before its leader.
fn crash_order(member: &LiveMember) -> Option<(Reverse<i32>, Timestamp, bool)> {
    if !matches!(member.state, MemberState::Stuck(ObstacleKind::Crashing | ObstacleKind::Failed)) {
        return None;
    }
    let last = member.found.as_ref()?.pod()?.runs.iter().find(|run| run.exit.is_some())?;
    Some((Reverse(last.number), last.exit?.time.unwrap_or(Timestamp::MIN), member.entry.index == 0))
}
