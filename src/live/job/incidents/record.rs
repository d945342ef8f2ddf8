//! A job's last incidents, as the ConfigMap `<job>-incidents` stores them.

use super::{
    attribution::{Basis, GroupFailure, KILL_REPORT_DELAY, NODE_GRACE},
    container_runs::CLOCK_SKEW,
    downtime::{Starts, Totals},
    incident::{Incident, IncidentReason},
    node_history::{MAX_MOVES, Movable, Move, NodeHistory},
    suspects::{counts_against_node, suspect_nodes},
};
use crate::{
    base::{
        names,
        objects::{self, StringMap},
    },
    live::cache::{Disruptor, Object},
    model::pod::Pod,
};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::BTreeSet, mem, ops::Not};

/// The label of a record. Its data is not cached, and is read only when a job may have something to add.
pub const RECORD_LABEL: &str = "rollcall.dev/incidents";
/// The annotation of a record with the nodes that the job's new pods avoid, separated by commas.
pub const AVOIDED_NODES: &str = "rollcall.dev/avoided-nodes";
const NAME_SUFFIX: &str = "-incidents";
const KEY: &str = "incidents.json";
/// Fields may be added within a version.
const VERSION: u32 = 1;
const MAX_INCIDENTS: usize = 10;
/// An incident is kept at least this long. So a job adds at most [`MAX_INCIDENTS`] in that time, whatever its size.
const MIN_RETENTION: SignedDuration = SignedDuration::from_mins(1);
/// A run on a lost node is marked, ends and is evicted within this long. If the node returns, its pod shows each in turn.
const NODE_LOSS_DURATION: SignedDuration = SignedDuration::from_mins(10);

/// The incidents of one user's object, of all its groups.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IncidentRecord {
    version: u32,
    /// In the order in which they were added.
    incidents: Vec<Entry>,
    /// The time of the latest incident that has been dropped. Its pod may still show it, and it must not be added again.
    #[serde(skip_serializing_if = "Option::is_none")]
    forgotten_until: Option<Time>,
    /// The sums over the incidents that have been dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    forgotten: Option<Totals>,
    #[serde(default, skip_serializing_if = "NodeHistory::is_empty")]
    nodes: NodeHistory,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(flatten)]
    incident: Incident,
    /// The ID of the culprit's container run.
    #[serde(default)]
    id: String,
    /// `None` in an entry of release 0.2, whose culprit is never changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    basis: Option<Basis>,
    /// With the incident's `attempt`, this identifies the attempt in the agents' records.
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt_started: Option<i64>,
    added: Option<Time>,
    /// Whether the incident has been counted in the metric of its node.
    #[serde(default, skip_serializing_if = "Not::not")]
    counted_for_node: bool,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

/// How a group's failures have changed a record.
#[derive(Default)]
pub struct Recorded {
    pub added: Vec<Incident>,
    /// Known incidents whose culprit or reason has changed.
    pub corrected: Vec<Incident>,
    /// The node of each incident that is now known to count against its node.
    pub failed_nodes: Vec<String>,
    /// The downtime of the incidents that are now known to have ended.
    pub downtime_seconds: u64,
    pub has_changed: bool,
    /// When the record will have room for an incident that could not be added.
    pub deferred_until: Option<Timestamp>,
}

impl IncidentRecord {
    /// The name of the ConfigMap of the user's object with this name.
    pub fn name(job: &str) -> String {
        format!("{job}{NAME_SUFFIX}")
    }

    /// The name of the user's object whose record has this `name`.
    pub fn job_of(name: &str) -> Option<&str> {
        name.strip_suffix(NAME_SUFFIX)
    }

    /// The nodes in the annotation of a record's `config_map`. An invalid name would make the job's pods invalid.
    pub fn avoided_nodes_of(config_map: &Object) -> Vec<String> {
        // Only the metadata is read, which is the same for every kind.
        let view: Pod<'_> = config_map.view().unwrap_or_default();
        let nodes = view.annotations().get(AVOIDED_NODES).unwrap_or_default().split(',');
        nodes.filter(|node| names::is_dns_subdomain(node)).take(MAX_MOVES + MAX_INCIDENTS).map(str::to_owned).collect()
    }

    /// The record in a `config_map`. A corrupt record is empty. `None` for a record of a later version.
    pub fn read(config_map: &Value) -> Option<Self> {
        let text = config_map["data"][KEY].as_str().unwrap_or_default();
        if serde_json::from_str(text).is_ok_and(|Version { version }| version > VERSION) {
            return None;
        }
        let mut record: Self = serde_json::from_str(text).unwrap_or_default();
        let last = record.incidents.split_off(record.incidents.len().saturating_sub(MAX_INCIDENTS));
        record.incidents =
            last.into_iter().map(|entry| Entry { incident: entry.incident.sanitized(), ..entry }).collect();
        record.nodes = mem::take(&mut record.nodes).sanitized();
        Some(record)
    }

    /// The `data` of the record's ConfigMap.
    pub fn into_data(self) -> StringMap {
        objects::map([(KEY, serde_json::to_string_pretty(&Self { version: VERSION, ..self }).unwrap_or_default())])
    }

    /// The incidents, the earliest first.
    pub fn incidents(&self) -> Vec<Incident> {
        let mut incidents: Vec<_> = self.incidents.iter().map(|entry| entry.incident.clone()).collect();
        incidents.sort_by_key(|incident| incident.time.0);
        incidents
    }

    /// The sums over all incidents that the record has ever had.
    pub fn totals(&self) -> Totals {
        self.incidents.iter().fold(self.forgotten_totals(), |totals, entry| totals.with(&entry.incident))
    }

    fn forgotten_totals(&self) -> Totals {
        self.forgotten.unwrap_or(Totals { incomplete: self.forgotten_until.is_some(), ..Totals::default() })
    }

    pub fn node_history(&self) -> &NodeHistory {
        &self.nodes
    }

    /// The nodes that the job's new pods should avoid: the suspect ones, and those that members have been moved from.
    pub fn avoided_nodes(&self) -> BTreeSet<String> {
        let incidents = self.incidents();
        let following = self.nodes.following_failures(&incidents);
        let has_helped = |moved: &&Move| following.iter().all(|found| found.member != moved.member);
        let left = self.nodes.moves.iter().filter(has_helped).map(|moved| moved.node.clone());
        suspect_nodes(&incidents, &self.nodes).into_iter().map(|suspect| suspect.node).chain(left).collect()
    }

    /// Adds a move for each of the `candidates` that has reached its limit.
    pub fn add_moves(&mut self, candidates: &[Movable], now: Timestamp, recorded: &mut Recorded) {
        let incidents = self.incidents();
        for candidate in candidates {
            recorded.has_changed |= self.nodes.add_move(candidate, &incidents, now);
        }
    }

    /// Notes in the incidents of one group when its programs ran again.
    pub fn add_starts(&mut self, starts: &Starts, recorded: &mut Recorded) {
        let mut of_group =
            Vec::from_iter(self.incidents.iter_mut().filter(|entry| entry.incident.group == starts.group));
        of_group.sort_by_key(|entry| (entry.incident.time.0, entry.attempt_started));
        // An incident for which the record has no room yet is later than all of these.
        let mut next = recorded.deferred_until.and(of_group.last().map(|last| last.incident.time.0));
        // What has happened since an incident of release 0.2 is not known.
        for Entry { incident, attempt_started, basis, .. } in of_group.into_iter().rev() {
            let resumed = starts.after(incident, *attempt_started, next.replace(incident.time.0)).map(Time);
            if basis.is_some() && resumed.is_some() && resumed != incident.resumed {
                let is_first = mem::replace(&mut incident.resumed, resumed).is_none();
                recorded.downtime_seconds += incident.downtime_seconds().filter(|_| is_first).unwrap_or(0);
                recorded.has_changed = true;
            }
        }
    }

    /// Adds those of one group's `failures` that are new, and updates the others with what is now known.
    pub fn add(&mut self, failures: &[GroupFailure], now: Timestamp) -> Recorded {
        let mut recorded = Recorded::default();
        for found in failures {
            // A late exit in one incident is not the beginning of the next, even if that one follows within seconds.
            let is_secondary = self.is_secondary(found);
            let entries =
                self.incidents.iter_mut().filter(|entry| !is_secondary || entry.incident.time <= found.incident.time);
            let matches = entries.filter_map(|entry| Some((entry.distance(found)?, entry)));
            if let Some((_, entry)) = matches.min_by_key(|(distance, _)| *distance) {
                let before = entry.clone();
                entry.update(found);
                recorded.has_changed |= *entry != before;
                if conclusion(&entry.incident) != conclusion(&before.incident) {
                    recorded.corrected.push(entry.incident.clone());
                }
            } else if !is_secondary && !self.is_forgotten(found) {
                recorded.deferred_until = self.full_until(now);
                if recorded.deferred_until.is_some() {
                    break;
                }
                recorded.added.push(self.push(found, now));
                recorded.has_changed = true;
            }
        }
        let all = self.incidents();
        for Entry { incident, counted_for_node, .. } in &mut self.incidents {
            // The node becomes a label of a metric, so it must come from a pod and not only from the stored record.
            let is_shown = incident.node.is_some() && failures.iter().any(|found| found.incident.node == incident.node);
            if !*counted_for_node && is_shown && counts_against_node(incident, &all, &self.nodes) {
                (*counted_for_node, recorded.has_changed) = (true, true);
                recorded.failed_nodes.extend(incident.node.clone());
            }
        }
        recorded
    }

    /// Whether the failure that has been `found` follows from a recorded incident, or is that incident.
    fn is_secondary(&self, found: &GroupFailure) -> bool {
        let Incident { time: Time(time), group, .. } = &found.incident;
        let mut of_group = self.incidents.iter().map(|entry| &entry.incident).filter(|other| other.group == *group);
        found.secondary_since.is_some_and(|since| of_group.any(|other| (since..=*time).contains(&other.time.0)))
    }

    fn is_forgotten(&self, found: &GroupFailure) -> bool {
        // An incident that was dropped with its pod's time may be repeated by a survivor with the head's time.
        let margin = if found.incident.exit_code.is_some() { SignedDuration::ZERO } else { KILL_REPORT_DELAY };
        self.forgotten_until.as_ref().is_some_and(|until| found.incident.time.0.duration_since(until.0) <= margin)
    }

    fn full_until(&self, now: Timestamp) -> Option<Timestamp> {
        let added = self.incidents.first().filter(|_| self.incidents.len() >= MAX_INCIDENTS)?.added.as_ref()?.0;
        added.checked_add(MIN_RETENTION).ok().filter(|until| (added..*until).contains(&now))
    }

    /// Adds the incident that has been `found`, and returns it as it is stored.
    fn push(&mut self, found: &GroupFailure, now: Timestamp) -> Incident {
        if self.incidents.len() >= MAX_INCIDENTS {
            let oldest = self.incidents.remove(0);
            self.forgotten = Some(self.forgotten_totals().with(&oldest.incident));
            self.nodes.forget(&oldest.incident);
            self.forgotten_until = self.forgotten_until.take().max(Some(oldest.incident.time));
        }
        let mut entry = Entry::new(found, Some(Time(now)));
        let Incident { member, log, evicted_by, .. } = &mut entry.incident;
        let moved_pod = self.nodes.move_of(member).and_then(|moved| moved.pod_uid.as_ref());
        if *evicted_by == Some(Disruptor::EvictionApi)
            && log.as_ref().is_some_and(|log| Some(&log.pod_uid) == moved_pod)
        {
            *evicted_by = Some(Disruptor::NodeFailureLimit);
        }
        let incident = entry.incident.clone();
        self.incidents.push(entry);
        incident
    }
}

impl Entry {
    fn new(found: &GroupFailure, added: Option<Time>) -> Self {
        Self {
            incident: found.incident.clone(),
            id: found.run.clone().unwrap_or_default(),
            basis: Some(found.basis),
            attempt_started: attempt_started(found),
            added,
            counted_for_node: false,
        }
    }

    /// `None` unless this entry can be the incident that has been `found`. The closest entry has the least value.
    fn distance(&self, found: &GroupFailure) -> Option<(bool, SignedDuration)> {
        let (known, new) = (&self.incident, &found.incident);
        let lag = new.time.0.duration_since(known.time.0);
        let is_node_loss = known.reason == IncidentReason::NodeLost;
        // A run on a node that has come back can fail again.
        let has_same_run = found.runs.contains(&self.id) && (!is_node_loss || lag <= NODE_LOSS_DURATION);
        let is_same = match (self.attempt_started, attempt_started(found)) {
            _ if known.group != new.group => false,
            (Some(started), Some(other)) if (started, known.attempt) == (other, new.attempt) => {
                return Some((false, SignedDuration::ZERO));
            }
            (Some(_), Some(_)) => false,
            // A survivor's record can repeat an incident long after the culprit's pod has been deleted.
            (None, Some(_)) if found.run.is_none() => {
                let delay = if is_node_loss { NODE_GRACE } else { KILL_REPORT_DELAY };
                new.names(&known.member) && found.began.duration_since(known.time.0) <= CLOCK_SKEW && -lag <= delay
            }
            (None, Some(_)) => has_same_run,
            (Some(_), None) => has_same_run || (lag.is_zero() && known.names(&new.member)),
            (None, None) => {
                // If a lost node returns, each of its pods reports the loss again, with another time.
                let is_same_loss = is_node_loss && (known.reason, &known.node) == (new.reason, &new.node);
                has_same_run
                    || lag.is_zero()
                    || (is_same_loss && known.time.0 >= found.began && lag <= NODE_LOSS_DURATION)
            }
        };
        is_same.then_some((true, lag.abs()))
    }

    fn update(&mut self, found: &GroupFailure) {
        if !self.is_superseded_by(found) {
            return self.incident.complete_from(&found.incident);
        }
        let old = mem::replace(self, Self::new(found, self.added.clone()));
        self.incident.complete_from(&old.incident);
        self.counted_for_node = old.counted_for_node;
        self.incident.resumed = old.incident.resumed.map(|resumed| resumed.max(self.incident.time.clone()));
        if old.incident.evicted_by == Some(Disruptor::NodeFailureLimit) && self.incident.evicted_by.is_some() {
            self.incident.evicted_by = old.incident.evicted_by;
        }
        if found.run.is_none() && self.incident.member == old.incident.member {
            // The pod's status said why its container had ended.
            (self.incident.reason, self.id) = (old.incident.reason, old.id);
            self.incident.evicted_by = old.incident.evicted_by;
        }
    }

    /// Whether the failure that has been `found` rests on more evidence. Evidence also disappears, as pods are deleted.
    fn is_superseded_by(&self, found: &GroupFailure) -> bool {
        let (known, new) = (&self.incident, &found.incident);
        let Some(basis) = self.basis else { return false };
        let adds_doubt = known.is_certain() && !new.is_certain() && new.names(&known.member);
        match found.basis {
            other if other != basis => other > basis,
            Basis::PodStatus => new.time <= known.time && (new.reason <= known.reason || adds_doubt),
            // Kubernetes has named the lost node.
            _ if new.reason == IncidentReason::NodeLost => new.is_certain() && !known.is_certain(),
            _ => adds_doubt || (found.run.is_some() && new.member == known.member && new.reason < known.reason),
        }
    }
}

fn attempt_started(found: &GroupFailure) -> Option<i64> {
    found.incident.attempt.map(|_| found.began.as_millisecond())
}

/// The part of an `incident` whose change is worth another event.
fn conclusion(incident: &Incident) -> Option<(&String, IncidentReason, bool)> {
    let Incident { member, reason, early_in_reused_container, .. } = incident;
    (incident.is_certain() || *reason != IncidentReason::Exited).then_some((
        member,
        *reason,
        *early_in_reused_container,
    ))
}
