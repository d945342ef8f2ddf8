//! Finds incidents from the pods' statuses alone: wherever all members took part and then one failed, the group failed.

use super::{
    AFTERMATH, Basis, GroupFailure, GroupHistory, KILL_REPORT_DELAY, MAX_FAILURES, NODE_GRACE, Participant, ProvenLoss,
    REPORT_DELAY,
    ranking::{self, Failure, Origin},
};
use crate::{
    base::names::digest,
    contract::error_output::ProgramError,
    live::job::{
        incidents::{
            container_runs::{CLOCK_SKEW, ContainerRun, End},
            incident::IncidentReason,
        },
        member::{LiveMember, MemberState},
    },
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use std::collections::HashSet;

/// A failing program can take this long to exit. torchrun gives its ranks 30 s.
const SHUTDOWN: SignedDuration = SignedDuration::from_secs(30);
/// A LeaderWorkerSet's group is recreated once a kubelet has reported a restart. On a busy cluster its containers can be
/// running again for this long before that.
const RECREATION_DELAY: SignedDuration = SignedDuration::from_mins(1);
const TICK: SignedDuration = SignedDuration::from_nanos(1);

/// A failure, and the run that has ended in it. No pod shows the run of a [`ProvenLoss`].
#[derive(Clone, Copy)]
struct FailedRun<'a> {
    failure: Failure<'a>,
    run: Option<&'a ContainerRun<'a>>,
}

/// The times at which the members' runs began and ended, each list in order. One member's runs do not overlap.
#[derive(Default)]
struct Attendance {
    size: usize,
    starts: Vec<Timestamp>,
    ends: Vec<Timestamp>,
}

/// The group's failures, other than those that the agents have `recorded`.
pub fn failures(history: &GroupHistory<'_>, recorded: &[GroupFailure]) -> Vec<GroupFailure> {
    let (failed, attendance) = failed_runs(history);
    let is_same_incident = |earlier: &FailedRun<'_>, next: &FailedRun<'_>| {
        let Some(whole_since) = attendance.whole_since(next.failure.time) else { return true };
        let is_recreation = next.has_ended_with_leader() && !next.failure.member.is_supervised();
        let is_clean_up = if is_recreation || next.failure.origin == Origin::LeaderDeleted {
            earlier.run.map(|run| run.leader) == next.run.map(|run| run.leader)
        } else {
            next.failure.reason == IncidentReason::Deleted && history.is_out_of_restarts
        };
        let clean_up_delay = if is_recreation { next.clean_up_delay() } else { AFTERMATH };
        let is_reported_late = !next.failure.member.is_supervised() && next.failure.may_precede(earlier.failure.time);
        earlier.failure.time == next.failure.time
            || is_reported_late
            || (is_clean_up && next.failure.time.duration_since(whole_since) < clean_up_delay)
    };
    let recorded: HashSet<&String> = recorded.iter().flat_map(|failure| &failure.runs).collect();
    let is_recorded = |run: &ContainerRun<'_>| run.final_attempt().is_some() || recorded.contains(&run.id());
    let of_incident = |failed: &[FailedRun<'_>]| {
        let whole_since = attendance.whole_since(failed.first()?.failure.time)?;
        let is_new = !failed.iter().filter_map(|failed| failed.run).any(is_recorded);
        is_new.then(|| attribute(history, failed, whole_since))?
    };
    failed.chunk_by(is_same_incident).rev().filter_map(of_incident).take(MAX_FAILURES).collect()
}

/// All failed runs in the order of their times, and when the group was whole.
fn failed_runs<'a>(history: &'a GroupHistory<'a>) -> (Vec<FailedRun<'a>>, Attendance) {
    let spans_of = |Participant { member, runs }: &Participant<'_>| {
        Vec::from_iter(runs.iter().map(|run| (run.from, history.end_of(member, run))))
    };
    let launches = history.launcher().map(spans_of).unwrap_or_default();
    // Workers are deleted once the last launch has ended, and that can be seen before their owner's end.
    let last_launch_end = launches.iter().map(|(_, end)| *end).max();
    let is_clean_up = |FailedRun { failure, .. }: &FailedRun<'_>| {
        failure.reason == IncidentReason::Deleted && last_launch_end.is_some_and(|end| end < failure.time)
    };
    let have_programs_stopped = have_reachable_programs_stopped(history);

    let (mut failed, mut attendance) = (Vec::new(), Attendance::default());
    for participant @ Participant { member, runs } in &history.participants {
        let known = failed.len();
        failed.extend(runs.iter().filter_map(|run| match run.end {
            End::Failed(reason, time) => Some(FailedRun::of(history, member, run, reason, time)),
            _ => FailedRun::of_unreachable(history, member, run).filter(|_| have_programs_stopped),
        }));
        let is_shown = !failed[known..].iter().all(is_clean_up);
        let loss = history.evidence.loss.as_ref().filter(|loss| loss.member == member.entry.name && !is_shown);
        let unseen = loss.map(|loss| FailedRun::of_proven_loss(member, loss, &launches));
        let mut spans = spans_of(participant);
        spans.extend(unseen.map(|unseen| (Timestamp::MIN, unseen.failure.time)));
        // The pod of a member that has succeeded may have been garbage-collected.
        if runs.is_empty() && member.state == MemberState::Succeeded && !history.group.is_launcher(member) {
            spans.push((Timestamp::MIN, Timestamp::MAX));
        }
        attendance.add(spans);
        failed.extend(unseen);
    }
    // Within one second, the watch still shows the order of deletions.
    let seen_deleted = |run: &ContainerRun<'_>| Some(history.evidence.cache.recently_deleted.leaving(run.pod)?.seen);
    failed.sort_by_key(|failed| (failed.failure.time, failed.run.and_then(seen_deleted)));
    attendance.starts.sort();
    attendance.ends.sort();
    (failed, attendance)
}

/// Whether the agents on all reachable nodes have stopped their programs, as they do when a peer no longer answers. No
/// container exits then, so only their readiness tells a lost node from one that has merely missed its heartbeats.
fn have_reachable_programs_stopped(history: &GroupHistory<'_>) -> bool {
    let pods = history.participants.iter().filter_map(|found| Some((found.member, found.member.pod()?)));
    let mut reachable = pods.filter(|(_, pod)| !pod.is_unreachable).peekable();
    reachable.peek().is_some() && reachable.all(|(member, pod)| member.is_supervised() && !pod.is_ready)
}

/// The incident in which these runs have `failed`.
fn attribute(history: &GroupHistory<'_>, failed: &[FailedRun<'_>], whole_since: Timestamp) -> Option<GroupFailure> {
    let time = failed.first()?.failure.time;
    let all_runs = history.participants.iter().flat_map(|found| found.runs.iter().map(|run| (found.member, run)));
    let active = Vec::from_iter(all_runs.filter(|(member, run)| history.covers(member, run, time)));
    let is_marked_in_time = |lost: &FailedRun<'_>| {
        let has_time = lost.run.and_then(ContainerRun::unreachable).is_some_and(|pod| pod.unreachable_since.is_some());
        lost.failure.time.duration_since(time) <= if has_time { NODE_GRACE } else { NODE_GRACE * 2 }
    };
    let unreachable = active.iter().filter_map(|(member, run)| FailedRun::of_unreachable(history, member, run));
    // A node that had stopped reporting earlier can only have been lost by the time at which the group failed.
    let unreachable = unreachable.filter(is_marked_in_time).map(|mut lost| {
        lost.failure.time = time;
        lost
    });
    let failed = Vec::from_iter(unreachable.chain(failed.iter().copied()));
    let failures = Vec::from_iter(failed.iter().map(|failed| failed.failure));
    let ranking = ranking::rank(&failures, |member| history.group.is_launcher(member));
    let culprit @ FailedRun { failure, run } = *failed.get(*ranking.candidates.first()?)?;

    let mut candidates = Vec::from_iter(ranking.candidates.iter().map(|position| failures[*position].member));
    let mut runs = Vec::from_iter(failed.iter().map(FailedRun::id));
    // An MPI worker's container does not exit with its ranks, and an agent stops every program before any container exits.
    if !ranking.is_explained && history.launcher().is_none() && !failure.member.is_supervised() {
        let has_failed: HashSet<_> = failures.iter().map(|failure| &failure.member.entry.name).collect();
        let has_finished = |run: &ContainerRun<'_>| matches!(run.end, End::Finished(_));
        let others =
            active.iter().filter(|(member, run)| !has_failed.contains(&member.entry.name) && !has_finished(run));
        let mut others = Vec::from_iter(others.map(|(member, run)| (history.end_of(member, run), *member, run)));
        others.dedup_by_key(|(_, member, _)| member.entry.index);
        others.sort_by_key(|(end, ..)| *end);
        candidates.extend(others.iter().map(|(_, member, _)| *member));
        runs.extend(others.iter().filter(|(end, ..)| end.duration_since(time) <= SHUTDOWN).map(|(.., run)| run.id()));
    }

    // The group may be being recreated for a failure that no pod shows now.
    let has_just_restarted = |run: &ContainerRun<'_>| run.number() > 0 && time.duration_since(run.from) < AFTERMATH;
    if failure.origin == Origin::LeaderDeleted
        && !failure.member.is_supervised()
        && active.iter().any(|(_, run)| run.is_recreated || has_just_restarted(run))
    {
        let named: HashSet<_> = candidates.iter().map(|member| &member.entry.name).collect();
        let members = history.participants.iter().map(|found| found.member);
        candidates.extend(Vec::from_iter(members.filter(|member| !named.contains(&member.entry.name))));
    }

    let mut incident = history.incident(&candidates, run, failure.reason, time)?;
    let published = run.and_then(|run| run.termination).filter(|_| failure.reason == IncidentReason::Exited);
    incident.error = published.and_then(|exit| ProgramError::find(&exit.message)).map(|error| error.summary());
    incident.own_failure = failure.origin == Origin::Own && !history.group.is_launcher(failure.member);
    Some(GroupFailure {
        incident: incident.sanitized(),
        settled: time.checked_add(REPORT_DELAY).ok()?,
        basis: Basis::PodStatus,
        run: Some(culprit.id()),
        runs,
        began: run.map_or(time, |run| run.from),
        secondary_since: culprit.secondary_since(time.duration_since(whole_since) < AFTERMATH),
    })
}

impl<'a> FailedRun<'a> {
    fn of(
        history: &GroupHistory<'_>,
        member: &'a LiveMember,
        run: &'a ContainerRun<'a>,
        reason: IncidentReason,
        time: Option<Timestamp>,
    ) -> Self {
        let mut failure = Failure::new(member, reason, time.unwrap_or_else(|| history.lately()), run.termination);
        if reason == IncidentReason::Deleted && run.leader == Some(&run.pod.uid) {
            failure.origin = Origin::LeaderDeleted;
        } else if history.launcher().is_some() && !history.group.is_launcher(member) {
            // No peer's failure ends an MPI worker's container.
            (failure.origin, failure.delay) = (Origin::Own, failure.delay.max(KILL_REPORT_DELAY));
        }
        Self { failure, run: Some(run) }
    }

    fn of_unreachable(history: &GroupHistory<'_>, member: &'a LiveMember, run: &'a ContainerRun<'a>) -> Option<Self> {
        Some(Self::of(history, member, run, IncidentReason::NodeLost, run.unreachable()?.unreachable_since))
    }

    /// All that is known of the `loss` is when the worker came back, and when the last of the `launches` before that ended.
    fn of_proven_loss(member: &'a LiveMember, loss: &ProvenLoss<'_>, launches: &[(Timestamp, Timestamp)]) -> Self {
        let found = member.found.as_ref();
        let pod = found.and_then(|found| found.pod());
        let (reason, back) = match pod.and_then(|pod| pod.runs.first()).filter(|run| run.number > 0) {
            _ if pod.is_some_and(|pod| pod.is_unreachable) => (IncidentReason::NodeLost, None),
            Some(restart) => (IncidentReason::Exited, restart.started),
            None => (IncidentReason::Deleted, found.and_then(|found| found.created)),
        };
        let back = back.map_or(loss.seen, |back| back.min(loss.seen));
        let launch = launches.iter().filter(|(start, _)| *start <= back).max();
        let time = launch.map_or(back, |(_, end)| back.min(*end));
        Self { failure: Failure { member, reason, time, origin: Origin::Own, delay: KILL_REPORT_DELAY }, run: None }
    }

    /// Whether the leader of a LeaderWorkerSet's group had been deleted when this run ended. The kubelets restart failed
    /// containers until they hear of the group's recreation, and those runs then fail too.
    fn has_ended_with_leader(&self) -> bool {
        let deleted = self.run.and_then(|run| run.leader_deleted);
        deleted.is_some_and(|deleted| deleted.duration_since(self.failure.time) <= CLOCK_SKEW)
    }

    /// For how long after a restart in the group the leader's deletion belongs to that restart's incident.
    fn clean_up_delay(&self) -> SignedDuration {
        if self.run.is_some_and(|run| run.is_recreated) { RECREATION_DELAY } else { AFTERMATH }
    }

    fn id(&self) -> String {
        let Failure { member, time, .. } = self.failure;
        self.run.map_or_else(|| digest(&[&member.entry.name, &time.to_string()]), ContainerRun::id)
    }

    /// See [`GroupFailure::secondary_since`]. The group `is_just_whole` if a member has only now come back.
    fn secondary_since(&self, is_just_whole: bool) -> Option<Timestamp> {
        let Failure { member, reason, time, origin, .. } = self.failure;
        let Some(run) = self.run else { return time.checked_sub(KILL_REPORT_DELAY).ok() };
        // The kubelet stops showing a terminating pod's earlier run, whose failure has caused the group's recreation.
        if self.has_ended_with_leader() && !member.is_supervised() {
            let created = run.pod.created.unwrap_or(run.from).checked_add(TICK).ok()?;
            return Some(created.max(time.checked_sub(self.clean_up_delay()).ok()?));
        }
        // A supervised victim keeps its container, or records why it exits.
        if reason != IncidentReason::Exited || origin == Origin::Own || member.is_supervised() {
            return None;
        }
        // A container that was restarted within the second of an incident has already failed in that incident.
        let started = run.run?.started?.checked_add(if run.number() > 0 { TICK } else { SignedDuration::ZERO }).ok()?;
        Some(if is_just_whole { started } else { started.max(time.checked_sub(SHUTDOWN).ok()?) })
    }
}

impl Attendance {
    /// Adds a member that took part from the first to the second time of each of these `spans`.
    fn add(&mut self, mut spans: Vec<(Timestamp, Timestamp)>) {
        self.size += 1;
        spans.sort();
        let mut free_from = Some(Timestamp::MIN);
        for (start, end) in spans {
            let Some(start) = free_from.map(|free| free.max(start)).filter(|start| *start <= end) else { continue };
            self.starts.push(start);
            self.ends.push(end);
            free_from = end.checked_add(TICK).ok();
        }
    }

    /// Since when every member had been taking part at this `time`, if every one was.
    fn whole_since(&self, time: Timestamp) -> Option<Timestamp> {
        let started = &self.starts[..self.starts.partition_point(|start| *start <= time)];
        let ended = self.ends.partition_point(|end| *end < time);
        started.last().copied().filter(|_| started.len() == ended + self.size)
    }
}
