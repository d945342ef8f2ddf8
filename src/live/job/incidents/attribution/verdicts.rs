//! Turns the failed attempts that a supervised group's agents have recorded into incidents.
//!
//! The agents know who failed first, but only Kubernetes knows why a container was stopped or killed. So each verdict is
//! refined with the status of its culprit's pod. The records are tenant input.

use super::{
    AFTERMATH, Basis, GroupFailure, GroupHistory, KILL_REPORT_DELAY, MAX_FAILURES, NODE_GRACE, Participant,
    REPORT_DELAY,
};
use crate::{
    contract::termination::{FailedAttempt, FailureCause, MAX_CANDIDATES},
    live::job::incidents::{
        container_runs::{CLOCK_SKEW, ContainerRun, End},
        incident::IncidentReason,
    },
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, HashSet};

/// A container that is told to stop does so because of a deletion if the deletion is dated no later than this after.
const DELETION_MARGIN: SignedDuration = SignedDuration::from_secs(30);

/// One agent's account of a failed attempt, and the run whose termination message holds it.
#[derive(Clone, Copy)]
struct Account<'a> {
    attempt: &'a FailedAttempt,
    witness: &'a ContainerRun<'a>,
}

/// A member that may have failed first, and its run in the attempt if a pod still shows that run.
struct Candidate<'a> {
    participant: &'a Participant<'a>,
    run: Option<&'a ContainerRun<'a>>,
}

/// The incidents of all recorded attempts, the earliest first.
pub fn failures(history: &GroupHistory<'_>) -> Vec<GroupFailure> {
    let mut attempts: BTreeMap<_, Vec<Account<'_>>> = BTreeMap::new();
    for witness in history.participants.iter().flat_map(|found| &found.runs) {
        for attempt in witness.failed_attempts() {
            attempts.entry(key(attempt)).or_default().push(Account { attempt, witness });
        }
    }
    let mut failures = Vec::new();
    for accounts in attempts.values().skip(attempts.len().saturating_sub(MAX_FAILURES)) {
        failures.extend(failure(history, accounts, &failures));
    }
    failures
}

fn key(attempt: &FailedAttempt) -> (i64, u32) {
    (attempt.started, attempt.attempt)
}

/// The incident that these `accounts` of one attempt describe. `None` if the job's own controllers ended the attempt.
fn failure(history: &GroupHistory<'_>, accounts: &[Account<'_>], earlier: &[GroupFailure]) -> Option<GroupFailure> {
    let Account { attempt, witness } = *accounts.iter().min_by_key(|Account { attempt, .. }| {
        (attempt.provisional, attempt.cause == FailureCause::Exited, attempt.failed)
    })?;
    let started = Timestamp::from_millisecond(attempt.started).ok()?;
    let written = witness.termination.and_then(|exit| exit.time).unwrap_or(history.evidence.now);
    let failed = Timestamp::from_millisecond(attempt.failed).ok()?;
    // The head's clock may be ahead.
    let time = failed.min(written);

    let views = accounts.iter().map(|account| account.attempt).filter(|_| attempt.provisional);
    let indices = [attempt].into_iter().chain(views).flat_map(|view| view.candidates.iter().take(MAX_CANDIDATES));
    let members = history.participants.get(history.participants.len().checked_sub(history.group.members.len())?..)?;
    let mut seen = HashSet::new();
    let candidate = |index: &usize| {
        let participant = members.get(*index)?;
        let uid = attempt.pod.as_ref().filter(|_| attempt.candidates.first() == Some(index));
        let runs = participant.runs.iter().filter(|run| uid.is_none_or(|uid| run.pod.uid == *uid));
        Some(Candidate { participant, run: run_in(attempt, (started, failed), runs, earlier) })
    };
    let mut candidates = Vec::from_iter(indices.filter(|index| seen.insert(**index)).filter_map(candidate));
    let mut unlisted = attempt.unlisted;
    if attempt.cause == FailureCause::Unreachable && candidates.iter().any(|found| found.has_lost_node(failed)) {
        candidates.retain(|found| found.has_lost_node(failed));
        unlisted = 0;
    }

    let first = candidates.first()?;
    let reason = match first.run {
        Some(run) => refined_reason(attempt.cause, run, failed)?,
        None => reason_without_pod(attempt, first, accounts)?,
    };
    if reason == IncidentReason::Deleted && history.is_out_of_restarts && failed.duration_since(started) < AFTERMATH {
        return None;
    }
    let names = Vec::from_iter(candidates.iter().map(|found| found.participant.member));
    let mut incident = history.incident(&names, first.run, reason, time)?;
    if first.run.is_none() {
        // The kubelet shows only a pod's last two runs, but the pod is still on the same node.
        let is_same_pod = |run: &&ContainerRun<'_>| match &attempt.pod {
            Some(uid) => run.pod.uid == *uid,
            None => run.pod.created.is_some_and(|created| created <= started),
        };
        history.set_node(&mut incident, first.participant.runs.iter().find(is_same_pod).and_then(ContainerRun::node));
    }
    incident.attempt = Some(attempt.attempt);
    incident.unlisted_candidates = Some(unlisted).filter(|count| *count > 0 && !incident.is_certain());
    incident.exit_code = attempt.program.exit_code.map(i32::from).or(incident.exit_code);
    incident.error.clone_from(&attempt.program.error);
    incident.rank = attempt.program.rank;
    incident.early_in_reused_container = attempt.program.early_in_reused_container;
    incident.own_failure = match attempt.cause {
        FailureCause::Exited => !attempt.program.secondary && !attempt.provisional,
        FailureCause::Disconnected | FailureCause::Unreachable => true,
        FailureCause::Left | FailureCause::Replaced | FailureCause::Silent | FailureCause::Hung => false,
    };
    if let Some(suspect) = &attempt.suspect {
        incident.rank = suspect.ranks.first().and_then(|found| found.rank);
        incident.stack.clone_from(&suspect.stack.frames);
    }
    // Any other candidate's container may have gone on to later attempts.
    let has_ended =
        |run: &&ContainerRun<'_>| run.end.time().is_some_and(|end| end.duration_since(failed) <= KILL_REPORT_DELAY);
    let others = candidates.iter().skip(1).filter_map(|found| found.run).filter(has_ended);
    Some(GroupFailure {
        incident: incident.sanitized(),
        // Another member's record may still bring the verdict.
        settled: if attempt.provisional { written } else { time }.checked_add(REPORT_DELAY).ok()?,
        basis: if attempt.provisional { Basis::MemberViews } else { Basis::Verdict },
        run: first.run.map(ContainerRun::id),
        runs: first.run.into_iter().chain(others).map(ContainerRun::id).collect(),
        began: started,
        secondary_since: None,
    })
}

/// The one of a member's `runs` that took part in the `attempt`. A run that was killed cannot say so itself.
fn run_in<'a>(
    attempt: &FailedAttempt,
    (started, failed): (Timestamp, Timestamp),
    runs: impl Iterator<Item = &'a ContainerRun<'a>>,
    earlier: &[GroupFailure],
) -> Option<&'a ContainerRun<'a>> {
    let has_ended_in = |run: &ContainerRun<'_>| run.final_attempt().map(key) == Some(key(attempt));
    let may_have_ended_in = |run: &ContainerRun<'_>| {
        let has_begun = run.from.duration_since(started) <= CLOCK_SKEW || failed.duration_since(run.from) > CLOCK_SKEW;
        let had_ended = run.end.time().is_some_and(|end| started.duration_since(end) > CLOCK_SKEW)
            || (run.termination.is_some() && earlier.iter().any(|failure| failure.run == Some(run.id())));
        has_begun && !had_ended && run.final_attempt().is_none()
    };
    let distance = |run: &ContainerRun<'_>| run.end.time().unwrap_or(Timestamp::MAX).duration_since(failed).abs();
    runs.filter(|run| has_ended_in(run) || may_have_ended_in(run)).min_by_key(|run| (!has_ended_in(run), distance(run)))
}

/// The reason for this `cause`, given how Kubernetes says that the culprit's `run` ended. `None` for a suspension, a
/// rollout, a scale-down or the job's deletion.
fn refined_reason(cause: FailureCause, run: &ContainerRun<'_>, failed: Timestamp) -> Option<IncidentReason> {
    let is_in_time = |end: &End| end.time().is_none_or(|time| time.duration_since(failed) <= DELETION_MARGIN);
    let end = run.interruption.filter(|end| cause == FailureCause::Left && is_in_time(end)).unwrap_or(run.end);
    Some(match (cause, end) {
        (FailureCause::Left | FailureCause::Disconnected | FailureCause::Replaced, End::Cancelled(_)) => return None,
        (_, End::Cancelled(time)) if time.as_second() < failed.as_second() => return None,
        (FailureCause::Silent, _) => IncidentReason::Silent,
        (FailureCause::Hung, _) => IncidentReason::Hung,
        (FailureCause::Unreachable, _) => IncidentReason::NodeLost,
        (FailureCause::Exited, End::Failed(IncidentReason::OOMKilled, _)) => IncidentReason::OOMKilled,
        (FailureCause::Exited, _) => IncidentReason::Exited,
        (_, End::Failed(reason, _)) => reason,
        (FailureCause::Replaced, _) => IncidentReason::Deleted,
        (FailureCause::Left | FailureCause::Disconnected, _) => IncidentReason::Exited,
    })
}

/// The reason when no pod shows the culprit's run any more, as after Rollcall has been down.
fn reason_without_pod(
    attempt: &FailedAttempt,
    first: &Candidate<'_>,
    accounts: &[Account<'_>],
) -> Option<IncidentReason> {
    let has_same_pod = first.participant.runs.iter().any(|run| Some(&run.pod.uid) == attempt.pod.as_ref());
    // The job's own controllers never delete only a part of a group.
    let has_survived = |Account { witness, .. }: &Account<'_>| {
        !witness.is_deleted || witness.failed_attempts().last().map(key) != Some(key(attempt))
    };
    Some(match attempt.cause {
        FailureCause::Exited => IncidentReason::Exited,
        FailureCause::Silent => IncidentReason::Silent,
        FailureCause::Hung => IncidentReason::Hung,
        FailureCause::Unreachable => IncidentReason::NodeLost,
        _ if !accounts.iter().any(has_survived) => return None,
        FailureCause::Left | FailureCause::Replaced if !has_same_pod => IncidentReason::Deleted,
        FailureCause::Left | FailureCause::Replaced | FailureCause::Disconnected => IncidentReason::Exited,
    })
}

impl Candidate<'_> {
    /// Whether Kubernetes too has lost the candidate's node, at about the time at which the attempt `failed`.
    fn has_lost_node(&self, failed: Timestamp) -> bool {
        let Some(run) = self.run else { return false };
        let since = match (run.interruption, run.unreachable()) {
            (Some(End::Failed(IncidentReason::NodeLost, since)), _) => since,
            (_, Some(pod)) => pod.unreachable_since,
            _ => return false,
        };
        since.is_none_or(|since| since.duration_since(failed) <= NODE_GRACE)
    }
}
