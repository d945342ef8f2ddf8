//! Decides which of several failures can have come first, when only the pods' statuses are known.
//!
//! The order of exits is not the order of failures: a victim often exits while the culprit is still shutting down. So a
//! member is named alone only if something has happened to it that no peer can cause.

use super::{KILL_REPORT_DELAY, NODE_GRACE};
use crate::{
    contract::{error_output::ProgramError, termination::ExitReason},
    live::{
        cache::Termination,
        job::{
            incidents::{
                container_runs::{CLOCK_SKEW, End, own_end},
                incident::IncidentReason,
            },
            member::LiveMember,
        },
    },
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::{cmp::Reverse, collections::HashSet};

/// The exit code of a container that was killed with SIGKILL.
const KILLED: i32 = 137;

/// One member's failure.
#[derive(Clone, Copy)]
pub struct Failure<'a> {
    pub member: &'a LiveMember,
    pub reason: IncidentReason,
    pub time: Timestamp,
    pub origin: Origin,
    /// How long after the event `time` can be.
    pub delay: SignedDuration,
}

/// Whether a failure can be the consequence of another member's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// No peer can have caused the failure.
    Own,
    Unknown,
    /// A LeaderWorkerSet's leader was deleted, which is also how the LeaderWorkerSet controller recreates a failed group.
    LeaderDeleted,
    /// The error only says that a peer has failed or has not answered.
    Secondary,
}

impl<'a> Failure<'a> {
    pub fn new(member: &'a LiveMember, reason: IncidentReason, time: Timestamp, exit: Option<&Termination>) -> Self {
        let (origin, delay) = match (reason, exit) {
            (IncidentReason::NodeLost, None) => (Origin::Own, NODE_GRACE),
            (IncidentReason::OOMKilled, _) => (Origin::Own, KILL_REPORT_DELAY),
            (IncidentReason::Exited, Some(exit)) if exit.code == KILLED => (Origin::Own, KILL_REPORT_DELAY),
            (IncidentReason::Exited, exit) => (exit.map_or(Origin::Unknown, origin_of_exit), SignedDuration::ZERO),
            _ => (Origin::Own, SignedDuration::ZERO),
        };
        Self { member, reason, time, origin, delay }
    }

    /// Whether the event behind this failure can have happened by `time`.
    pub fn may_precede(&self, time: Timestamp) -> bool {
        self.time.duration_since(time) <= self.delay
    }

    /// Whether this failure, which is the member's own, explains the `other`.
    fn explains(&self, other: &Self, is_launcher: bool) -> bool {
        let lead = self.time.duration_since(other.time);
        match (other.origin, self.reason) {
            (Origin::Own, _) => !other.may_precede(self.time.checked_add(CLOCK_SKEW).unwrap_or(self.time)),
            (Origin::Secondary | Origin::LeaderDeleted, _) => true,
            // The program on an unreachable node may still be running.
            (Origin::Unknown, IncidentReason::NodeLost) => false,
            // A Job deletes its other pods as soon as one has failed.
            (Origin::Unknown, IncidentReason::Deleted) if !is_launcher => lead <= SignedDuration::ZERO,
            (Origin::Unknown, _) => lead <= if is_launcher { self.delay } else { CLOCK_SKEW },
        }
    }
}

fn origin_of_exit(exit: &Termination) -> Origin {
    match (exit.record.as_ref().map(|record| record.reason), ProgramError::find(&exit.message)) {
        (Some(ExitReason::GroupRestart), _) => Origin::Secondary,
        (_, Some(error)) if error.is_secondary() => Origin::Secondary,
        (_, Some(error)) if error.is_fatal() => Origin::Own,
        _ => Origin::Unknown,
    }
}

/// The result of [`rank`].
pub struct Ranking {
    /// The positions of the failures that may have come first, the most likely one at the front.
    pub candidates: Vec<usize>,
    /// Whether the first candidate's failure explains why the group failed. Otherwise a member that has not exited yet
    /// may be the culprit.
    pub is_explained: bool,
}

/// Ranks the `failures` of one incident. `is_launcher` tells an MPI launcher, which fails whenever a worker does.
pub fn rank(failures: &[Failure<'_>], is_launcher: impl Fn(&LiveMember) -> bool) -> Ranking {
    let began = failures.iter().map(|failure| failure.time).min().unwrap_or(Timestamp::MAX);
    let mut order = Vec::from_iter(failures.iter().enumerate());
    let is_explanation = |failure: &Failure<'_>| failure.origin == Origin::Own && failure.may_precede(began);
    order.sort_by_key(|(_, failure)| {
        let Failure { origin, time, reason, .. } = **failure;
        // Deletions within one second stay in the order in which the watch showed them.
        let is_leader = failure.member.entry.index == 0 && reason != IncidentReason::Deleted;
        (!is_explanation(failure), origin == Origin::Secondary, time, origin, reason, is_leader)
    });
    let Some(&(first, culprit)) = order.first() else { return Ranking { candidates: Vec::new(), is_explained: false } };
    // A leader's deletion is no recreation if nothing else has failed by then.
    let is_clearly_later = |other: &Failure<'_>| other.time.duration_since(culprit.time) > CLOCK_SKEW;
    let is_deleted_first =
        culprit.origin == Origin::LeaderDeleted && order.iter().skip(1).all(|(_, other)| is_clearly_later(other));
    order.retain(|&(position, other)| match culprit.origin {
        _ if position == first => true,
        _ if is_deleted_first => false,
        _ if is_explanation(culprit) => !culprit.explains(other, is_launcher(other.member)),
        Origin::Secondary => true,
        _ => other.origin != Origin::Secondary,
    });
    let mut seen = HashSet::new();
    order.retain(|(_, failure)| seen.insert(&failure.member.entry.name));
    Ranking {
        candidates: order.into_iter().map(|(position, _)| position).collect(),
        is_explained: is_deleted_first || is_explanation(culprit),
    }
}

/// Those of the `crashed` members that may have failed first, judging by the last exit of each.
pub fn first_to_crash<'a>(crashed: impl Iterator<Item = &'a LiveMember>) -> Vec<&'a LiveMember> {
    let failure = |member: &'a LiveMember| {
        let exit = last_exit(member);
        let (reason, time) = match exit.map(|exit| own_end(exit, exit.time, false)) {
            Some(End::Failed(reason, time)) => (reason, time),
            _ => (IncidentReason::Exited, None),
        };
        Failure::new(member, reason, time.unwrap_or(Timestamp::MAX), exit)
    };
    let failures = Vec::from_iter(crashed.map(failure));
    let Ranking { candidates, is_explained } = rank(&failures, |_| false);
    let mut members = Vec::from_iter(candidates.into_iter().map(|position| failures[position].member));
    if !is_explained {
        // In a crash loop the last exits say little. The member that has crashed most often is the likeliest culprit.
        members.sort_by_key(|member| Reverse(last_exit(member).map(|exit| exit.run)));
    }
    members
}

fn last_exit(member: &LiveMember) -> Option<&Termination> {
    member.found.as_ref()?.pod()?.terminations.first()
}
