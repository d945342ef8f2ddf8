//! Finding where a whole group broke, and who broke it.

use super::{
    container_runs::{self, ContainerRun, Deletion, End},
    dismissal::{Dismisses, leaving},
    incident::{Incident, IncidentReason},
};
use crate::{
    base::names::digest,
    live::{
        cache::{Cache, Kind, Object},
        job::{group::LiveGroup, member::LiveMember, member::MemberState},
    },
};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use std::{cmp::Reverse, collections::HashMap, rc::Rc};

/// Kubelets report, and owners explain a deletion, within this long of the second in which something happened.
const SETTLE: SignedDuration = SignedDuration::from_secs(3);
/// A culprit can be back before its victims have ended. They get this long.
const ECHO: SignedDuration = SignedDuration::from_secs(10);
/// Kubernetes marks a node as lost after this long, by default.
const NODE_GRACE: SignedDuration = SignedDuration::from_secs(50);
/// A container that is killed has its end recorded only once its processes have given back their memory.
const TEARDOWN: SignedDuration = SignedDuration::from_secs(5);
/// A run on a lost node is marked, ends and is evicted within this long. If the node returns, its pod shows each in turn.
const ONE_FAILURE: SignedDuration = SignedDuration::from_mins(10);
const TICK: SignedDuration = SignedDuration::from_nanos(1);

/// A moment at which every member took part, and one failed.
pub struct GroupFailure {
    /// Stands for the run that has failed.
    pub id: String,
    /// An incident of that run at this time or later is this very one.
    pub same_from: Timestamp,
    pub incident: Incident,
    /// From when no report that is still on its way could name another culprit.
    pub settled: Timestamp,
    /// It is no more than an echo, if the group has had an incident at this time or later.
    pub echoes_from: Option<Timestamp>,
    /// When that run began.
    pub began: Timestamp,
}

/// The loss of an MPIJob's worker, as the marks on its launcher prove it. They do so even when no pod shows it.
pub struct ProvenLoss<'a> {
    pub member: &'a str,
    pub seen: Timestamp,
}

/// What the breaks of a group are found from, beside its view.
pub struct Evidence<'a> {
    pub cache: &'a Cache,
    pub namespace: &'a str,
    /// The UID of the user's object. Only the pods below that count.
    pub parent: &'a str,
    pub loss: Option<ProvenLoss<'a>>,
    pub now: Timestamp,
}

/// A life that has ended in a failure.
struct Failure<'a> {
    member: &'a LiveMember,
    /// `None` for a loss that no pod shows.
    life: Option<&'a ContainerRun<'a>>,
    reason: IncidentReason,
    time: Timestamp,
}

/// The times at which the members' lives began and ended, each in order. Those of one member do not overlap.
#[derive(Default)]
struct Attendance {
    size: usize,
    starts: Vec<Timestamp>,
    ends: Vec<Timestamp>,
}

impl LiveGroup {
    /// The breaks that its pods show, and those that have lately gone, the earliest first.
    pub(in crate::live::job) fn breaks(&self, evidence: &Evidence<'_>) -> Vec<GroupFailure> {
        let mut owners = HashMap::new();
        let lives: Vec<_> =
            self.participants().map(|member| (member, evidence.lives_of(member, &mut owners))).collect();
        // A failure that has no time is as recent as it can be, but waits for nothing.
        let lately = evidence.now - SETTLE;
        let launchers = lives.iter().find(|(member, _)| self.is_launcher(member));
        let launches = launchers
            .iter()
            .flat_map(|(launcher, lives)| lives.iter().map(|life| (life.from, self.end_of(launcher, life, lately))));
        let launches: Vec<_> = launches.collect();
        let mut failures = Vec::new();
        let mut attendance = Attendance::default();
        for (member, lives) in &lives {
            let known = failures.len();
            failures.extend(lives.iter().filter_map(|life| Failure::of(member, life, lately)));
            let is_shown = failures[known..].iter().any(|failure| !failure.is_clean_up(&launches));
            let unseen = evidence.loss.as_ref().filter(|loss| loss.member == member.entry.name && !is_shown);
            let unseen = unseen.map(|loss| Failure::unseen(member, loss, &launches));
            let mut spans: Vec<_> = lives.iter().map(|life| (life.from, self.end_of(member, life, lately))).collect();
            spans.extend(unseen.as_ref().map(|failure| (Timestamp::MIN, failure.time)));
            // Its pod may have been collected since.
            if lives.is_empty() && member.state == MemberState::Succeeded && !self.is_launcher(member) {
                spans.push((Timestamp::MIN, Timestamp::MAX));
            }
            attendance.add(spans);
            failures.extend(unseen);
        }
        if failures.is_empty() {
            return Vec::new();
        }
        failures.sort_by_key(|failure| failure.time);
        attendance.starts.sort();
        attendance.ends.sort();

        let has_restarts =
            lives.iter().flat_map(|(_, lives)| lives).any(|life| life.run.is_some_and(|run| run.number > 0));
        let is_cleared_away = has_restarts && owners.values().any(|owner| *owner == Dismisses::Survivors);
        let same_break = |first: &Failure<'_>, next: &Failure<'_>| {
            first.time == next.time || attendance.whole_since(next.time).is_none()
        };
        let to_break = |failures: &[Failure<'_>]| {
            let time = failures.first()?.time;
            let is_just_whole = time.duration_since(attendance.whole_since(time)?) < ECHO;
            let culprit = failures.iter().min_by_key(|failure| self.suspicion(failure, time, evidence.cache))?;
            let mut incident = culprit.incident(self, time);
            if let (None, Some((launcher, lives))) = (&incident.output, launchers) {
                let saw_it =
                    |life: &&ContainerRun<'_>| life.from <= time && time <= self.end_of(launcher, life, lately);
                incident.output = lives.iter().find(saw_it).and_then(error_output);
                incident.output_of = incident.output.as_ref().map(|_| launcher.entry.name.clone());
            }
            Some(GroupFailure {
                id: culprit.id(),
                same_from: culprit.same_from(),
                began: culprit.began(),
                incident: incident.sanitized(),
                settled: time.checked_add(SETTLE).ok()?,
                echoes_from: culprit.echoes_from(is_just_whole, is_cleared_away),
            })
        };
        failures.chunk_by(same_break).filter_map(to_break).collect()
    }

    /// Until when a `life` keeps the group whole. With its launcher, the group's work ends.
    fn end_of(&self, member: &LiveMember, life: &ContainerRun<'_>, lately: Timestamp) -> Timestamp {
        match life.end {
            End::Finished(time) if self.is_launcher(member) => time,
            End::NotYet | End::Finished(_) => Timestamp::MAX,
            End::Dismissed(time) => time,
            End::Failed(_, time) => time.unwrap_or(lately),
        }
    }

    /// Of the failures of a break that began at this time, the culprit's is the least by this.
    fn suspicion(&self, failure: &Failure<'_>, began: Timestamp, cache: &Cache) -> impl Ord + use<> {
        let reported_late_by = match failure.reason {
            IncidentReason::NodeLost => NODE_GRACE,
            IncidentReason::OOMKilled => TEARDOWN,
            _ if self.launcher().is_some() && !self.is_launcher(failure.member) => TEARDOWN,
            _ => SignedDuration::ZERO,
        };
        let termination = failure.life.and_then(|life| life.termination);
        let was_killed = termination.is_some_and(|found| found.code > 128);
        let seen_leaving =
            failure.life.and_then(|life| cache.recently_deleted.leaving(life.pod)).map(|leaving| leaving.seen);
        (
            failure.time.duration_since(began) - reported_late_by,
            failure.may_be_a_recreation(),
            failure.reason,
            seen_leaving.filter(|_| failure.reason <= IncidentReason::Deleted),
            // Of those on one node, a run that has outlived an earlier loss could be taken for a part of that.
            (failure.reason == IncidentReason::NodeLost).then(|| Reverse(failure.began())),
            !was_killed,
            failure.member.entry.index == 0,
        )
    }
}

impl<'a> Evidence<'a> {
    /// Those of all its pods. `owners` remembers what the owners of deleted pods want, by their UIDs.
    fn lives_of(&self, member: &'a LiveMember, owners: &mut HashMap<&'a str, Dismisses>) -> Vec<ContainerRun<'a>> {
        let cache = self.cache;
        let departed =
            cache.recently_deleted.of_member(self.namespace, &member.entry.name).filter(|pod| !cache.has_uid(&pod.uid));
        let pods = member.pods.iter().map(|pod| (pod, pod.is_deleting)).chain(departed.map(|pod| (pod, true)));
        let mut lives = Vec::new();
        for (pod, is_going) in pods.filter(|(pod, is_going)| !is_going || self.is_parents(pod)) {
            let deletion = is_going.then(|| {
                let leaving = cache.recently_deleted.leaving(pod).unwrap_or_else(|| leaving(pod, pod, cache, self.now));
                // A change of the owner's spec can be seen after the deletion that it has brought about.
                let owner = cache
                    .owner_including_deleted(pod)
                    .filter(|owner| owner.is_deleting || owner.generation == leaving.owners_generation);
                let owner = owner.map(|owner| *owners.entry(&owner.uid).or_insert_with(|| Dismisses::of(owner)));
                Deletion { leaving, owner: owner.unwrap_or(Dismisses::Any) }
            });
            lives.extend(container_runs::of(pod, deletion));
        }
        lives
    }

    /// A pod that has gone, or is going, may be that of an earlier job of the same name.
    fn is_parents(&self, pod: &Rc<Object>) -> bool {
        self.cache
            .chain_including_deleted(pod)
            .any(|link| link.owner.as_ref().is_some_and(|owner| owner.uid == self.parent))
    }
}

impl<'a> Failure<'a> {
    fn of(member: &'a LiveMember, life: &'a ContainerRun<'a>, lately: Timestamp) -> Option<Self> {
        let End::Failed(reason, time) = life.end else { return None };
        Some(Self { member, life: Some(life), reason, time: time.unwrap_or(lately) })
    }

    /// All that is left of it is when the worker came back, and when the last of the `launches` before that ended.
    fn unseen(member: &'a LiveMember, loss: &ProvenLoss<'_>, launches: &[(Timestamp, Timestamp)]) -> Self {
        let found = member.found.as_ref();
        let (reason, back) = match found.and_then(|found| found.pod()?.runs.first()).filter(|run| run.number > 0) {
            Some(restart) => (IncidentReason::Exited, restart.started),
            None => (IncidentReason::Deleted, found.and_then(|found| found.created)),
        };
        let back = back.map_or(loss.seen, |back| back.min(loss.seen));
        let launch = launches.iter().filter(|(start, _)| *start <= back).max();
        Self { member, life: None, reason, time: launch.map_or(back, |(_, end)| back.min(*end)) }
    }

    /// Workers are deleted once the last of the `launches` has ended, and that can be seen before their owner's end.
    fn is_clean_up(&self, launches: &[(Timestamp, Timestamp)]) -> bool {
        let last_end = launches.iter().map(|(_, end)| *end).max();
        self.reason == IncidentReason::Deleted && last_end.is_some_and(|end| end < self.time)
    }

    fn id(&self) -> String {
        let run = self.life.and_then(|life| life.run).map_or(0, |run| run.number);
        self.life.map_or_else(
            || digest(&[&self.member.entry.name, &self.time.to_string()]),
            |life| digest(&[&life.pod.uid, &run.to_string()]),
        )
    }

    fn began(&self) -> Timestamp {
        self.life.map_or(self.time, |life| life.from)
    }

    /// See [`GroupFailure::same_from`].
    fn same_from(&self) -> Timestamp {
        self.life.and_then(|life| life.end.time()?.checked_sub(ONE_FAILURE).ok()).unwrap_or(Timestamp::MIN)
    }

    fn incident(&self, group: &LiveGroup, time: Timestamp) -> Incident {
        Incident {
            time: Time(Timestamp::from_second(time.as_second()).unwrap_or(time)),
            group: group.name.clone(),
            member: self.member.entry.name.clone(),
            node: self.life.and_then(|life| life.pod.pod()?.node.clone()),
            reason: self.reason,
            exit_code: self.life.and_then(|life| life.termination).map(|found| found.code),
            output: self.life.and_then(error_output),
            output_of: None,
        }
    }

    /// A set recreates a group by deleting its leader.
    fn may_be_a_recreation(&self) -> bool {
        let is_of_set = |life: &ContainerRun<'_>| {
            !life.pod.is_managed && life.pod.owner.as_ref().is_some_and(|owner| !owner.has_kind(Kind::JOB))
        };
        self.reason == IncidentReason::Deleted && self.member.entry.index == 0 && self.life.is_some_and(is_of_set)
    }

    /// See [`GroupFailure::echoes_from`]. A Job whose containers have been restarted too often `is_cleared_away`.
    fn echoes_from(&self, is_just_whole: bool, is_cleared_away: bool) -> Option<Timestamp> {
        let Some(life) = self.life else { return self.time.checked_sub(TEARDOWN).ok() };
        match (self.reason, life.run?) {
            _ if !is_just_whole => None,
            (IncidentReason::Deleted, _) if is_cleared_away || self.may_be_a_recreation() => life.pod.created,
            // Under the supervisor, no victim ends.
            (IncidentReason::Exited, _) if self.member.is_supervised() => None,
            (IncidentReason::Exited, run) if run.number == 0 => run.started,
            // One that was restarted within the second of an incident is its culprit.
            (IncidentReason::Exited, run) => run.started?.checked_add(TICK).ok(),
            _ => None,
        }
    }
}

fn error_output(life: &ContainerRun<'_>) -> Option<String> {
    Some(life.termination?.message.clone()).filter(|message| !message.is_empty())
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

    /// Since when every member had been taking part at this `time`, if every one did.
    fn whole_since(&self, time: Timestamp) -> Option<Timestamp> {
        let started = &self.starts[..self.starts.partition_point(|start| *start <= time)];
        let ended = self.ends.partition_point(|end| *end < time);
        started.last().copied().filter(|_| started.len() == ended + self.size)
    }
}
