//! Maintains a job's incident record, and emits an event for each new or corrected incident.
//!
//! The record belongs to the user's object and not to the root, and all groups of a LeaderWorkerSet share it. So the
//! record is read from the API server, and written with the resource version that was read. Applying a job's objects
//! never waits for the record.

use super::{context::problem, events::Notice, writer::Writer};
use crate::{
    base::{names::digest, objects, text::count},
    controllers::plan::{Eviction, GroupFailures, Problem},
    live::{
        cache::{Key, Kind, MANAGED_BY_LABEL},
        job::{AVOIDED_NODES, GroupFailure, IncidentRecord, Movable, Move, RECORD_LABEL},
    },
    model::group::keys::NODE_FAILURE_LIMIT,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

/// The delay after a conflict with another group, or when the API server is unavailable.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// The delay after the API server rejected the write, for example because of a quota.
const LONG_RETRY: Duration = Duration::from_secs(60);

/// One root's state for its incident record. Losing this state costs one read.
#[derive(Default)]
pub struct Recorder {
    /// A hash of the failures that are known to be in the record.
    recorded_hash: String,
    /// No request is made before this time.
    retry_at: Option<Timestamp>,
    /// Why the record cannot be written.
    problem: Option<String>,
    /// The moves that are known to be in the record.
    moves: Vec<Move>,
}

impl Recorder {
    /// Adds these `failures` to the record. Returns the delay before the next attempt, if one is needed.
    pub async fn record(&mut self, writer: &Writer<'_>, failures: &GroupFailures, now: Timestamp) -> Option<Duration> {
        let found = String::from_iter(failures.found.iter().map(GroupFailure::fingerprint));
        let movable = String::from_iter(failures.movable.iter().map(|movable| movable.member.as_str()));
        let hash = digest(&[&found, &movable, &format!("{:?}", failures.starts)]);
        if self.recorded_hash == hash {
            return None;
        }
        if self.retry_at.is_none_or(|until| until <= now) {
            let outcome = update(writer, failures, now).await;
            self.problem = outcome.as_ref().err().filter(|problem| problem.state().is_some()).map(Problem::to_string);
            self.retry_at = match outcome {
                Ok((deferred_until, moves)) => {
                    self.moves = moves;
                    deferred_until
                }
                Err(Problem::Transient(_)) => now.checked_add(RETRY_DELAY).ok(),
                Err(_) => now.checked_add(LONG_RETRY).ok(),
            };
        }
        if self.retry_at.is_none() {
            self.recorded_hash = hash;
        }
        self.retry_at.map(|until| until.duration_since(now).unsigned_abs())
    }

    /// The evictions of those of the group's movable members for which the record has a move.
    pub fn evictions(&self, failures: &GroupFailures) -> Vec<Eviction> {
        let eviction = |Movable { pod, node, .. }: &Movable| {
            let pod = pod.clone()?;
            let moved = self.moves.iter().find(|moved| moved.pod_uid.as_ref() == Some(&pod.uid))?;
            let (name, failures) = (&pod.key.name, count(moved.failures, "failure"));
            let message =
                format!("evicted {name}, which has reached its {NODE_FAILURE_LIMIT} with {failures} on {node}");
            Some(Eviction { pod, reason: "EvictedFailingMember", message })
        };
        failures.movable.iter().filter_map(eviction).collect()
    }

    /// The warning event to emit if the record cannot be written.
    pub fn warning(&self) -> Option<Notice> {
        self.problem.as_ref().map(|problem| Notice::warning("IncidentNotKept", problem))
    }
}

/// Returns the time at which the record can accept a failure that had to be deferred, if there is one, and the
/// record's moves.
async fn update(
    writer: &Writer<'_>,
    failures: &GroupFailures,
    now: Timestamp,
) -> Result<(Option<Timestamp>, Vec<Move>), Problem> {
    let GroupFailures { kind, parent, uid, found, starts, movable, announced } = failures;
    let key = parent.sibling(Kind::CONFIG_MAP, &IncidentRecord::name(&parent.name));
    let stored = writer.context.cluster.get_json(&key).await.map_err(|error| problem(&key, error))?;
    let mut record = match &stored {
        // A job with no failure to add has no use for the record's name.
        Some(stored) if found.is_empty() => own_record(stored, &key, failures).unwrap_or_default(),
        Some(stored) => own_record(stored, &key, failures)?,
        None => IncidentRecord::default(),
    };
    let mut recorded = record.add(found, now);
    record.add_starts(starts, &mut recorded);
    record.add_moves(movable, now, &mut recorded);
    let moves = record.node_history().moves.clone();
    if recorded.has_changed {
        let owner = json!({
            "apiVersion": parent.kind.api_version, "kind": parent.kind.name, "name": parent.name, "uid": uid,
            "controller": true,
        });
        let avoided = Some(Vec::from_iter(record.avoided_nodes()).join(",")).filter(|nodes| !nodes.is_empty());
        let mut config_map = json!(objects::config_map(&key.name, record.into_data()));
        config_map["metadata"]["labels"] = json!({MANAGED_BY_LABEL: "rollcall", RECORD_LABEL: kind.name});
        config_map["metadata"]["ownerReferences"] = json!([owner]);
        // In a merge patch, null removes the annotation.
        if avoided.is_some() || stored.is_some() {
            config_map["metadata"]["annotations"] = json!({AVOIDED_NODES: avoided});
        }
        let written = match stored {
            Some(mut stored) => {
                config_map["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].take();
                writer.count_write().merge(&key, None, &config_map).await.map(drop)
            }
            None => writer.create(key.kind, &key.namespace, &config_map).await,
        };
        written.map_err(|error| problem(&key, error))?;
    }
    let metrics = writer.context.metrics;
    let reasons = recorded.added.iter().map(|incident| incident.reason);
    metrics.count_incidents(kind.name, &parent.namespace, reasons, recorded.downtime_seconds);
    recorded.failed_nodes.iter().for_each(|node| _ = metrics.node_failures(node).inc());
    let news = recorded.added.iter().chain(&recorded.corrected);
    for incident in news.filter(|incident| Some(&incident.member) != announced.as_ref()) {
        let message = Vec::from_iter([incident.describe()].into_iter().chain(incident.warning())).join(". ");
        Notice::warning("Incident", message).record_about(writer, parent, Some(uid.clone()), now).await;
    }
    Ok((recorded.deferred_until, moves))
}

/// The job's record in the `stored` ConfigMap. The ConfigMap of an earlier job with the same name is reused with an
/// empty record.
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
        IncidentRecord::read(stored).ok_or_else(|| {
            Problem::Invalid(format!(
                "{key} is in a format that this version of Rollcall cannot read; a newer version may have written it"
            ))
        })
    }
}
