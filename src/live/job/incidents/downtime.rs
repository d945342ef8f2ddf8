//! When a group's programs ran again after an incident, and how much time its incidents have cost.

use super::incident::Incident;
use crate::live::{
    cache::PodSummary,
    job::{
        group::LiveGroup,
        member::{LiveMember, MemberState},
    },
};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, ops::Not};

/// The kubelet takes up to this long to notice a restarted container and to probe it.
const FIRST_PROBE_DELAY: SignedDuration = SignedDuration::from_secs(3);
/// A start that is estimated from the pods' statuses is no further than this from the one that the agents record.
const ESTIMATE_MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// Without a supervisor, the other members can fail and restart for this long after the first has restarted.
const LATE_RESTARTS: SignedDuration = SignedDuration::from_mins(1);

/// The sums over a job's incidents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Totals {
    pub incidents: u32,
    /// The downtime of the incidents that have a `resumed` time.
    pub downtime_seconds: u64,
    /// How many incidents have none.
    pub without_downtime: u32,
    /// Whether an earlier release has dropped incidents without counting them.
    #[serde(skip_serializing_if = "Not::not")]
    pub incomplete: bool,
}

/// What a group's pods show of the times at which all of its programs were started.
#[derive(Debug)]
pub struct Starts {
    pub(super) group: String,
    /// The attempts in the agents' records: the start of each in milliseconds since the Unix epoch, and its number.
    recorded: BTreeSet<(i64, u32)>,
    /// See [`LiveGroup::running_since`].
    pub running_since: Option<Timestamp>,
    is_supervised: bool,
}

/// The run of a group's programs that is in progress.
#[derive(Serialize)]
pub struct CurrentAttempt {
    pub group: String,
    /// The value of `ROLLCALL_ATTEMPT`, if the group is supervised and the number is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
    pub started: Time,
}

impl Totals {
    pub(super) fn with(mut self, incident: &Incident) -> Self {
        self.incidents = self.incidents.saturating_add(1);
        match incident.downtime_seconds() {
            Some(seconds) => self.downtime_seconds = self.downtime_seconds.saturating_add(seconds),
            None => self.without_downtime = self.without_downtime.saturating_add(1),
        }
        self
    }
}

impl Starts {
    /// When the programs ran again after the `incident`, whose attempt began at `attempt_started` if that is known.
    /// `next` is the time of the group's next incident. `None` if these starts add nothing to what the incident says.
    pub(super) fn after(
        &self,
        incident: &Incident,
        attempt_started: Option<i64>,
        next: Option<Timestamp>,
    ) -> Option<Timestamp> {
        let (failed, known) = (incident.time.0, incident.resumed.as_ref().map(|time| time.0));
        // An incident's time is rounded down, so the failed attempt may have started later in the same second.
        let earliest = attempt_started.unwrap_or_else(|| failed.as_millisecond().saturating_add(999));
        // Each pod notes the start of the failed attempt a little later than the head does.
        let is_failed_attempt = |started: i64, number: u32| {
            incident.attempt == Some(number) && started / 1000 <= failed.as_second().saturating_add(1)
        };
        let mut later = self.recorded.iter().filter(|(started, _)| *started > earliest);
        let recorded =
            later.find(|(started, number)| !is_failed_attempt(*started, *number)).and_then(|(started, number)| {
                let started = Timestamp::from_second(started / 1000).ok()?.max(failed);
                let is_successor = incident.attempt.and_then(|attempt| attempt.checked_add(1)) == Some(*number);
                // A much later attempt has followed a suspension, and not the incident.
                let is_plausible = known.is_none_or(|known| started.duration_since(known) <= ESTIMATE_MARGIN);
                (next.is_none_or(|next| started <= next) && (is_successor || is_plausible)).then_some(started)
            });
        let is_news = |since: &Timestamp| match known {
            None => *since >= failed,
            Some(known) => !self.is_supervised && *since > known && since.duration_since(known) <= LATE_RESTARTS,
        };
        recorded.or(self.running_since.filter(|since| next.is_none() && is_news(since)))
    }
}

impl LiveGroup {
    /// What the group's pods show of its starts.
    pub fn starts(&self) -> Starts {
        let pods = self.members.iter().flat_map(|member| &member.pods).filter_map(|object| object.pod());
        let records = pods.flat_map(PodSummary::known_terminations).filter_map(|exit| exit.record.as_ref());
        let recorded = records.flat_map(|record| {
            let failed = record.incidents.iter().map(|failed| (failed.started, failed.attempt));
            failed.chain(record.last_attempt.map(|last| (last.started, last.number)))
        });
        Starts {
            group: self.name.clone(),
            recorded: recorded.collect(),
            running_since: self.running_since(),
            is_supervised: self.members.iter().any(LiveMember::is_supervised),
        }
    }

    /// Since when every program of the group has been running or has finished, in whole seconds. An attempt starts once
    /// its last container has, and Rollcall's readiness probe shows how much later.
    pub fn running_since(&self) -> Option<Timestamp> {
        if !self.participants().all(|member| member.is_running() || member.state == MemberState::Succeeded) {
            return None;
        }
        let pods = || self.participants().filter_map(|member| member.found.as_ref()?.pod());
        let last_run = pods().filter_map(|pod| pod.runs.first()).max_by_key(|run| run.started)?;
        let started = last_run.started?;
        let probed = pods().filter(|pod| pod.is_ready && pod.supervision.is_some_and(|found| found.has_ready_probe));
        let ready = probed.filter_map(|pod| pod.readiness_changed).filter(|ready| *ready >= started).min();
        // A restarted container does not wait at the start barrier, so its program can run before the first probe.
        let has_waited = |ready: &Timestamp| last_run.number == 0 || ready.duration_since(started) > FIRST_PROBE_DELAY;
        Some(ready.filter(has_waited).unwrap_or(started))
    }

    /// The group's attempt, if its programs are running. `incidents` are the job's, and `are_complete` unless the record
    /// has dropped some.
    pub fn current_attempt(&self, incidents: &[Incident], are_complete: bool) -> Option<CurrentAttempt> {
        // A supervised container succeeds only when the whole group has finished.
        let has_ended = |member: &LiveMember| member.state == MemberState::Succeeded;
        let is_over = self.participants().all(has_ended)
            || self.participants().any(|member| member.is_supervised() && has_ended(member));
        let since = self.running_since().filter(|_| !is_over)?;
        let own = || incidents.iter().filter(|incident| incident.group == self.name);
        let resumed = own().next_back().and_then(|last| last.resumed.clone());
        let started = resumed.filter(|time| time.0.duration_since(since).abs() <= ESTIMATE_MARGIN);

        // The pods remember the number, so it starts from 0 again once all of them have been replaced.
        let oldest = self.members.iter().filter_map(|member| member.object()?.created).min();
        let count = |number: Option<u32>, incident: &Incident| incident.attempt.or(number)?.checked_add(1);
        let has_seen_all = are_complete || incidents.first().is_some_and(|first| Some(first.time.0) <= oldest);
        // If they were replaced one by one, the oldest pod has taken over a number from the pods before it.
        let newest = self.members.iter().filter_map(|member| member.object()?.created).max();
        let (earlier, later): (Vec<_>, Vec<_>) = own().partition(|found| Some(found.time.0) <= oldest);
        let has_taken_over = !earlier.is_empty() && later.iter().any(|found| Some(found.time.0) <= newest);
        let counted = later.into_iter().fold((has_seen_all && !has_taken_over).then_some(0), count);
        let exits = self.members.iter().filter_map(LiveMember::pod).flat_map(PodSummary::known_terminations);
        let recorded = exits.filter_map(|exit| exit.record.as_ref()?.last_attempt?.number.checked_add(1)).max();
        Some(CurrentAttempt {
            group: self.name.clone(),
            number: counted.and(counted.max(recorded)).filter(|_| self.members.iter().all(LiveMember::is_supervised)),
            started: started.unwrap_or(Time(since)),
        })
    }
}
