//! A job's last incidents, as the ConfigMap `<job>-incidents` stores them.

use super::{
    attribution::{Basis, GroupFailure, KILL_REPORT_DELAY, NODE_GRACE},
    container_runs::CLOCK_SKEW,
    incident::{Incident, IncidentReason},
};
use crate::base::objects::{self, StringMap};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::mem;

/// The label of a record. No watch selects it: a record is read only when a job has something to add.
pub const RECORD_LABEL: &str = "rollcall.dev/incidents";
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
    pub has_changed: bool,
    /// When the record will have room for an incident that could not be added.
    pub deferred_until: Option<Timestamp>,
}

impl IncidentRecord {
    /// The name of the ConfigMap of the user's object with this name.
    pub fn name(job: &str) -> String {
        format!("{job}-incidents")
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
        Some(record)
    }

    /// The `data` of the record's ConfigMap.
    pub fn into_data(self) -> StringMap {
        objects::map([(KEY, serde_json::to_string_pretty(&Self { version: VERSION, ..self }).unwrap_or_default())])
    }

    /// The incidents, the earliest first.
    pub fn into_incidents(self) -> Vec<Incident> {
        let mut incidents: Vec<_> = self.incidents.into_iter().map(|entry| entry.incident).collect();
        incidents.sort_by_key(|incident| incident.time.0);
        incidents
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
                self.push(found, now);
                recorded.added.push(found.incident.clone());
                recorded.has_changed = true;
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

    fn push(&mut self, found: &GroupFailure, now: Timestamp) {
        if self.incidents.len() >= MAX_INCIDENTS {
            let oldest = self.incidents.remove(0);
            self.forgotten_until = self.forgotten_until.take().max(Some(oldest.incident.time));
        }
        self.incidents.push(Entry::new(found, Some(Time(now))));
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
        if found.run.is_none() && self.incident.member == old.incident.member {
            // The pod's status said why its container had ended.
            (self.incident.reason, self.id) = (old.incident.reason, old.id);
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
