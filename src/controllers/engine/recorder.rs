//! Keeping a job's record of incidents, and telling of each new one.
//!
//! The record belongs to the user's object and not to the root, and the groups of a set share it. So it is read live,
//! and written onto the version that was read. A job's objects never wait for it.

use super::{context::problem, events::Notice, writer::Writer};
use crate::{
    base::{names::digest, objects},
    controllers::plan::{GroupFailures, Problem},
    live::{
        cache::{Key, Kind, MANAGED_BY_LABEL},
        job::{GroupFailure, IncidentRecord, RECORD_LABEL},
    },
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

/// The pause after another group was first, or the API server was away.
const RETRY: Duration = Duration::from_secs(2);
/// The pause after a refusal, such as a quota's.
const LONG_RETRY: Duration = Duration::from_secs(60);

/// What one root remembers of its record. Losing it costs a read.
#[derive(Default)]
pub struct Recorder {
    /// A hash of the breaks that the record is known to have taken.
    taken: String,
    /// No request is made before this time.
    resting_until: Option<Timestamp>,
    /// Why the record cannot be kept.
    problem: Option<String>,
}

impl Recorder {
    /// Brings the record up to date with these `breaks`. Returns when to try again, if that is needed.
    pub async fn record(&mut self, writer: &Writer<'_>, breaks: &GroupFailures, now: Timestamp) -> Option<Duration> {
        let known = breaks.found.iter().map(|found| {
            let GroupFailure { id, same_from, incident, .. } = found;
            format!("{id} {same_from} {} {}", incident.exit_code.is_some(), incident.output.is_some())
        });
        let hash = digest(&[&String::from_iter(known)]);
        if self.taken == hash {
            return None;
        }
        if self.resting_until.is_none_or(|until| until <= now) {
            let outcome = update(writer, breaks, now).await;
            self.problem = outcome.as_ref().err().filter(|problem| problem.state().is_some()).map(Problem::to_string);
            self.resting_until = match outcome {
                Ok(deferred_until) => deferred_until,
                Err(Problem::Transient(_)) => now.checked_add(RETRY).ok(),
                Err(_) => now.checked_add(LONG_RETRY).ok(),
            };
        }
        if self.resting_until.is_none() {
            self.taken = hash;
        }
        self.resting_until.map(|until| until.duration_since(now).unsigned_abs())
    }

    /// What users should hear of the record.
    pub fn warning(&self) -> Option<Notice> {
        self.problem.as_ref().map(|problem| Notice::warning("IncidentNotKept", problem))
    }
}

/// Returns when the record has room for a break that had to wait.
async fn update(writer: &Writer<'_>, breaks: &GroupFailures, now: Timestamp) -> Result<Option<Timestamp>, Problem> {
    let GroupFailures { kind, parent, uid, found, announced } = breaks;
    let key = parent.sibling(Kind::CONFIG_MAP, &IncidentRecord::name(&parent.name));
    let stored = writer.context.cluster.get_whole(&key).await.map_err(|error| problem(&key, error))?;
    let mut record = match &stored {
        Some(stored) => own_record(stored, &key, breaks)?,
        None => IncidentRecord::default(),
    };
    let recorded = record.add(found, now);
    if recorded.has_changed {
        let owner = json!({
            "apiVersion": parent.kind.api_version, "kind": parent.kind.name, "name": parent.name, "uid": uid,
            "controller": true,
        });
        let mut config_map = json!(objects::config_map(&key.name, record.into_data()));
        config_map["metadata"]["labels"] = json!({MANAGED_BY_LABEL: "rollcall", RECORD_LABEL: kind.name});
        config_map["metadata"]["ownerReferences"] = json!([owner]);
        let written = match stored {
            Some(mut stored) => {
                config_map["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].take();
                writer.count_write().merge(&key, None, &config_map).await.map(drop)
            }
            None => writer.create(key.kind, &key.namespace, &config_map).await,
        };
        written.map_err(|error| problem(&key, error))?;
    }
    for incident in &recorded.added {
        writer.context.metrics.count_incident(kind.name, incident.reason);
        if Some(&incident.member) != announced.as_ref() {
            Notice::warning("Incident", incident.describe()).record_about(writer, parent, Some(uid.clone()), now).await;
        }
    }
    Ok(recorded.deferred_until)
}

/// What the `stored` ConfigMap holds of this very job. That of an earlier job of its name is taken over empty.
fn own_record(
    stored: &Value,
    key: &Key,
    GroupFailures { kind, uid, .. }: &GroupFailures,
) -> Result<IncidentRecord, Problem> {
    let metadata = &stored["metadata"];
    if metadata["labels"][RECORD_LABEL] != kind.name {
        Err(Problem::NameTaken(key.clone()))
    } else if metadata["ownerReferences"][0]["uid"] != *uid {
        Ok(IncidentRecord::default())
    } else {
        IncidentRecord::read(stored).ok_or_else(|| Problem::Invalid(format!("{key} is from a later Rollcall")))
    }
}
