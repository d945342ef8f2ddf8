//! A job's last incidents, as the ConfigMap `<job>-incidents` stores them.

use super::{
    failures::GroupFailure,
    incident::{Incident, IncidentReason},
};
use crate::base::objects::{self, StringMap};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The label of a record. No watch selects it: a record is read only when a job has something to add.
pub const RECORD_LABEL: &str = "rollcall.dev/incidents";
const KEY: &str = "incidents.json";
/// Fields may be added within a version.
const VERSION: u32 = 1;
const KEPT: usize = 10;
/// An incident stays at least this long. So a job costs at most [`KEPT`] in that time, however many groups it has.
const LEAST_STAY: SignedDuration = SignedDuration::from_mins(1);

/// The incidents of one user's object, of all its groups.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IncidentRecord {
    version: u32,
    /// In the order in which they were added.
    incidents: Vec<Entry>,
    /// The time of the latest that has made way. Its pod may still show it, and it must not be added again.
    #[serde(skip_serializing_if = "Option::is_none")]
    forgotten_until: Option<Time>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    #[serde(flatten)]
    incident: Incident,
    #[serde(default)]
    id: String,
    added: Option<Time>,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

/// What a group's breaks have done to a record.
#[derive(Default)]
pub struct Recorded {
    pub added: Vec<Incident>,
    pub has_changed: bool,
    /// When there is room for one that had to wait.
    pub deferred_until: Option<Timestamp>,
}

impl IncidentRecord {
    /// The name of the ConfigMap of the user's object with this name.
    pub fn name(job: &str) -> String {
        format!("{job}-incidents")
    }

    /// What a `config_map` holds. One that someone has spoilt is empty. `None` for one of a later version.
    pub fn read(config_map: &Value) -> Option<Self> {
        let text = config_map["data"][KEY].as_str().unwrap_or_default();
        if serde_json::from_str(text).is_ok_and(|Version { version }| version > VERSION) {
            return None;
        }
        let mut record: Self = serde_json::from_str(text).unwrap_or_default();
        let last = record.incidents.split_off(record.incidents.len().saturating_sub(KEPT));
        record.incidents =
            last.into_iter().map(|entry| Entry { incident: entry.incident.sanitized(), ..entry }).collect();
        Some(record)
    }

    /// The `data` of its ConfigMap.
    pub fn into_data(self) -> StringMap {
        objects::map([(KEY, serde_json::to_string_pretty(&Self { version: VERSION, ..self }).unwrap_or_default())])
    }

    /// Its incidents, the earliest first.
    pub fn into_incidents(self) -> Vec<Incident> {
        let mut incidents: Vec<_> = self.incidents.into_iter().map(|entry| entry.incident).collect();
        incidents.sort_by_key(|incident| incident.time.0);
        incidents
    }

    /// Adds those of one group's `breaks` that are new, and completes those that it has.
    pub fn add(&mut self, breaks: &[GroupFailure], now: Timestamp) -> Recorded {
        let mut recorded = Recorded::default();
        for found in breaks {
            let is_same = |entry: &&mut Entry| entry.id == found.id && entry.incident.time.0 >= found.same_from;
            if let Some(entry) = self.incidents.iter_mut().find(is_same) {
                recorded.has_changed |= complete(&mut entry.incident, &found.incident);
            } else if let Some(entry) =
                self.incidents.iter_mut().find(|entry| explains(&found.incident, &entry.incident))
            {
                (entry.incident, entry.id) = (found.incident.clone(), found.id.clone());
                recorded.added.push(found.incident.clone());
                recorded.has_changed = true;
            } else if self.is_new(found) {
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

    fn is_new(&self, found: &GroupFailure) -> bool {
        let incident = &found.incident;
        let of_group = self.incidents.iter().map(|entry| &entry.incident).filter(|other| other.group == incident.group);
        let last = of_group.max_by_key(|other| other.time.0);
        let last_time = last.map(|last| last.time.0);
        let is_echo = found.echoes_from.is_some_and(|from| Some(from) <= last_time);
        !is_echo
            && !last.is_some_and(|last| is_same_loss(last, found))
            && Some(incident.time.0) > last_time.max(self.forgotten_until.as_ref().map(|time| time.0))
    }

    fn full_until(&self, now: Timestamp) -> Option<Timestamp> {
        let added = self.incidents.first().filter(|_| self.incidents.len() >= KEPT)?.added.as_ref()?.0;
        added.checked_add(LEAST_STAY).ok().filter(|until| (added..*until).contains(&now))
    }

    fn push(&mut self, found: &GroupFailure, now: Timestamp) {
        if self.incidents.len() >= KEPT {
            let oldest = self.incidents.remove(0);
            self.forgotten_until = self.forgotten_until.take().max(Some(oldest.incident.time));
        }
        self.incidents.push(Entry { incident: found.incident.clone(), id: found.id.clone(), added: Some(Time(now)) });
    }
}

/// Kubernetes tells late of a lost node and of a lack of memory, so the exit of a victim may be `known` already.
fn explains(found: &Incident, known: &Incident) -> bool {
    matches!(
        (found.reason, known.reason),
        (IncidentReason::NodeLost | IncidentReason::OOMKilled, IncidentReason::Exited)
    ) && (&found.group, &found.time) == (&known.group, &known.time)
}

/// A node takes all its members along. If it returns, each of their pods tells of that again, and with another time.
fn is_same_loss(known: &Incident, found: &GroupFailure) -> bool {
    [known.reason, found.incident.reason] == [IncidentReason::NodeLost; 2]
        && known.node == found.incident.node
        && known.time.0 >= found.same_from.max(found.began)
}

/// A pod that is deleted ends later, and so does a launcher that has lost a worker. Returns whether that was news.
fn complete(incident: &mut Incident, now_known: &Incident) -> bool {
    let gains_code = incident.exit_code.is_none() && now_known.exit_code.is_some();
    let gains_output = incident.output.is_none() && now_known.output.is_some();
    if gains_code {
        incident.exit_code = now_known.exit_code;
    }
    if gains_output {
        incident.output.clone_from(&now_known.output);
        incident.output_of.clone_from(&now_known.output_of);
    }
    gains_code || gains_output
}
