//! Separates the first cause of a problem from the secondary failures that follow it.
//!
//! When one member's image cannot be pulled, the others wait, time out or crash. A cause therefore takes precedence
//! over everything that it could have caused.

use super::{
    cause::{Cause, Reason},
    incidents::first_to_crash,
    member::{LiveMember, MemberState},
};
use crate::{base::text::count, live::cache::ObstacleKind};

/// The first cause among these `members`. `None` when all of them run.
pub fn first_cause<'a>(members: impl IntoIterator<Item = &'a LiveMember>) -> Option<Cause> {
    let with_reasons = Vec::from_iter(members.into_iter().filter_map(|member| Some((reason_of(member)?, member))));
    let &(reason, first) = with_reasons.iter().min_by_key(|(reason, _)| *reason)?;
    let has_crashed = |reason: Reason| matches!(reason, Reason::Crashing | Reason::Failed);
    let crashed = with_reasons.iter().filter(|(other, _)| has_crashed(reason) && *other == reason);
    let candidates = first_to_crash(crashed.map(|(_, member)| *member));
    let member = candidates.first().unwrap_or(&first);
    let mut message = member.describe();
    if let others @ 1.. = candidates.len().saturating_sub(1) {
        let others = count(i64::try_from(others).unwrap_or(i64::MAX), "other member");
        message.push_str(&format!("; {others} also crashed, and may have failed first"));
    }
    Some(Cause::of_member(reason, &member.entry.name, message))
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
