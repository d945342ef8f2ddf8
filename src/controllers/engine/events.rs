//! Events about a root. For a root without a status, events are the only report of a problem.

use super::writer::Writer;
use crate::{
    base::findings::truncate,
    live::cache::{Key, Kind, Object},
};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The API server's limit for an event's message. Status messages are shortened to the same length.
pub const MESSAGE_LENGTH: usize = 1024;
/// The API server deletes an event after an hour, so a warning that still applies is repeated before then.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);

/// The minimum interval between two events that report progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// The type, reason and message of one event.
#[derive(Clone)]
pub struct Notice {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    /// An event of the type `Warning`.
    pub fn warning(reason: impl ToString, message: impl ToString) -> Self {
        Self { is_warning: true, reason: reason.to_string(), message: truncate(message.to_string(), MESSAGE_LENGTH) }
    }

    /// Creates the event. A failure is only logged.
    ///
    /// kube's recorder is not used, because it merges events with the same reason and would keep only the first
    /// message.
    pub async fn record(self, writer: &Writer<'_>, root: &Object, now: Timestamp) {
        self.record_about(writer, &root.key, Some(root.uid.clone()), now).await;
    }

    /// Like [`record`](Self::record), for an object that is not in the cache.
    pub async fn record_about(self, writer: &Writer<'_>, key: &Key, uid: Option<String>, now: Timestamp) {
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(format!("{}-", key.name)), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some(key.kind.api_version.to_owned()),
                kind: Some(key.kind.name.to_owned()),
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                uid,
                ..ObjectReference::default()
            },
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(self.reason.clone()),
            message: Some(truncate(self.message, MESSAGE_LENGTH)),
            source: Some(EventSource { component: Some("rollcall".to_owned()), host: None }),
            reporting_instance: Some(writer.context.name().to_owned()),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Event::default()
        };
        // Kubernetes keeps the events of cluster-wide objects in `default`.
        let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
        if let Err(error) = writer.create(Kind::EVENT, namespace, &event).await {
            let reason = self.reason;
            tracing::info!(code = error.code(), namespace, object = %key, reason, "cannot record an event");
        }
    }
}

/// The messages of the warnings that have been emitted as events, and when each was emitted.
#[derive(Default)]
pub struct EmittedWarnings(HashMap<String, Instant>);

impl EmittedWarnings {
    /// Forgets the warnings that are not among the current `warnings`, and returns the current ones that need an event.
    pub fn due(&mut self, mut warnings: Vec<Notice>, now: Instant) -> Vec<Notice> {
        let still_applies = |message: &String| warnings.iter().any(|warning| warning.message == *message);
        self.0.retain(|message, emitted| still_applies(message) && now - *emitted < REPEAT_INTERVAL);
        warnings.retain(|warning| !self.0.contains_key(&warning.message));
        self.0.extend(warnings.iter().map(|warning| (warning.message.clone(), now)));
        warnings
    }

    /// The time until the next warning must be repeated.
    pub fn next_reminder(&self, now: Instant) -> Option<Duration> {
        self.0.values().map(|emitted| REPEAT_INTERVAL.saturating_sub(now - *emitted)).min()
    }
}

/// The last message of an ongoing warning that passed the rate limit, and when it passed.
#[derive(Default)]
pub struct Throttle(Option<(String, Instant)>);

impl Throttle {
    /// The message to report now. If the rate limit holds `latest` back, returns the previous message and the time
    /// until `latest` is allowed.
    pub fn pass(&mut self, latest: &str, now: Instant) -> (String, Option<Duration>) {
        match &self.0 {
            Some((earlier, _)) if earlier == latest => (earlier.clone(), None),
            Some((earlier, since)) if now - *since < PROGRESS_INTERVAL => {
                (earlier.clone(), Some(PROGRESS_INTERVAL - (now - *since)))
            }
            _ => (self.0.insert((latest.to_owned(), now)).0.clone(), None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ongoing_warning_changes_at_most_twice_a_minute() {
        let mut throttle = Throttle::default();
        let start = Instant::now();
        let mut at = |second: u64, message: &str| {
            let (message, due) = throttle.pass(message, start + Duration::from_secs(second));
            format!("{message} {:?}", due.map(|due| due.as_secs()))
        };
        assert_eq!([at(0, "a"), at(5, "a"), at(10, "b"), at(30, "c")], ["a None", "a None", "a Some(20)", "c None"]);
    }

    #[test]
    fn a_warning_is_repeated_before_its_event_expires_and_when_it_returns() {
        let mut emitted = EmittedWarnings::default();
        let start = Instant::now();
        let mut at = |minute: u64, message: &str| {
            let now = start + Duration::from_secs(60 * minute);
            let events = emitted.due(vec![Notice::warning("Reason", message)], now).len();
            (events, emitted.next_reminder(now).unwrap().as_secs() / 60)
        };
        assert_eq!(
            [at(0, "a"), at(10, "a"), at(30, "a"), at(31, "b"), at(32, "a")],
            [(1, 30), (0, 20), (1, 30), (1, 30), (1, 30)]
        );
    }
}
