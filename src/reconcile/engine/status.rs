//! Telling users where things stand: the root's status, and events.

use super::pass::{Pass, Trouble};
use crate::{
    api::{API_VERSION, Condition},
    findings::shorten,
    reconcile::{
        object::{Kind, Object, condition, items},
        plan::{Fact, Report},
    },
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// What the API server takes in an event, and more than anyone reads in a status.
const MESSAGE_LENGTH: usize = 1024;
/// The API server drops an event after an hour, and for a group or a template it is the only word of trouble.
const REMIND: Duration = Duration::from_secs(30 * 60);
const CREATED: &str = "Created";

/// A reason and a message.
pub type Warning = (&'static str, String);

pub fn rfc3339(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// Whether all that has changed is the status of a root that is in trouble. That is no reason for a pass: a
/// refusal that is worded differently each time would otherwise be retried with no back-off.
pub fn only_reports_trouble(old: &Object, new: &Object) -> bool {
    if new.key.kind.api_version != API_VERSION {
        return false;
    }
    let new = new.json();
    if condition(&new, CREATED)["status"] != "False" {
        return false;
    }
    let mut old = old.json();
    old["status"] = new["status"].clone();
    old == new
}

/// The warnings that have had their events, and when.
#[derive(Default)]
pub struct Announced(HashMap<String, Instant>);

impl Announced {
    /// Forgets all but `warnings`, and returns those of them that need an event.
    fn due(&mut self, mut warnings: Vec<Warning>, now: Instant) -> Vec<Warning> {
        self.0.retain(|known, at| now - *at < REMIND && warnings.iter().any(|(_, message)| message == known));
        warnings.retain(|(_, message)| !self.0.contains_key(message));
        self.0.extend(warnings.iter().map(|(_, message)| (message.clone(), now)));
        warnings
    }

    fn next_reminder(&self, now: Instant) -> Option<Duration> {
        self.0.values().map(|at| REMIND.saturating_sub(now - *at)).min()
    }
}

impl Pass<'_> {
    pub async fn report(&mut self, report: Option<Report>, trouble: Option<&Trouble>) -> Result<(), Trouble> {
        match trouble {
            Some(Trouble::Passing(_)) => return Ok(()),
            Some(Trouble::Terminating(_)) | None => {}
            Some(trouble) => self.warnings.push((trouble.reason(), trouble.to_string())),
        }
        for (reason, message) in self.memory.announced.due(std::mem::take(&mut self.warnings), Instant::now()) {
            self.event("Warning", reason, &message).await;
        }
        self.memory.announced.next_reminder(Instant::now()).into_iter().for_each(|wait| self.again_in(wait));

        if self.root.key.kind.api_version == API_VERSION {
            self.write_status(report.unwrap_or_default(), trouble).await
        } else {
            Ok(())
        }
    }

    async fn write_status(&mut self, report: Report, trouble: Option<&Trouble>) -> Result<(), Trouble> {
        let root = self.root.json();
        let Report { state, message, mut conditions, fields } = report;
        let (state, message) = trouble.map_or((state, message), |trouble| (trouble.reason(), trouble.to_string()));
        let message = shorten(message, MESSAGE_LENGTH);
        conditions.insert(
            0,
            match trouble {
                None => Fact::new(CREATED, true, "Applied", "its objects are as they should be"),
                Some(trouble) => Fact::new(CREATED, false, trouble.reason(), &message),
            },
        );

        let mut merged: Vec<_> = conditions.iter().map(|fact| json!(self.condition(&root, fact))).collect();
        let is_new = |old: &&Value| conditions.iter().all(|fact| old["type"] != fact.r#type);
        merged.extend(items(&root["status"]["conditions"]).filter(is_new).cloned());
        let mut patch = json!({
            "observedGeneration": root["metadata"]["generation"], "state": state, "message": message,
            "conditions": merged,
        });
        for (field, value) in
            fields.as_object().into_iter().flatten().filter(|(_, value)| trouble.is_none() || !value.is_null())
        {
            patch[field] = value.clone();
        }
        let mut status = root["status"].clone();
        json_patch::merge(&mut status, &patch);
        if status == root["status"] {
            return Ok(());
        }

        // Only onto the version that the plan was made from: a stale pass must not undo a final condition.
        let patch = json!({"metadata": {"resourceVersion": self.root.version}, "status": patch});
        let written = self.engine.write().merge(&self.root.key, Some("status"), &patch).await;
        self.wrote(written.map_err(|error| Trouble::of(&self.root.key, error))?);
        if trouble.is_none() && root["status"]["state"] != state {
            self.event(if state == "Failed" { "Warning" } else { "Normal" }, state, &message).await;
        }
        Ok(())
    }

    fn condition(&self, root: &Value, fact: &Fact) -> Condition {
        let (old, status) = (condition(root, fact.r#type), if fact.holds { "True" } else { "False" });
        let unchanged_since = old["lastTransitionTime"].as_str().filter(|_| old["status"] == status);
        Condition {
            r#type: fact.r#type.to_owned(),
            status: status.to_owned(),
            reason: fact.reason.clone(),
            message: shorten(fact.message.clone(), MESSAGE_LENGTH),
            last_transition_time: unchanged_since.map_or_else(|| rfc3339(self.now), str::to_owned),
            observed_generation: root["metadata"]["generation"].as_i64(),
        }
    }

    /// kube's recorder is not used: it folds events with one reason together, and would keep the first message.
    async fn event(&self, r#type: &str, reason: &str, message: &str) {
        let (root, now) = (&self.root.key, rfc3339(self.now));
        let event = json!({
            "metadata": {"generateName": format!("{}-", root.name)},
            "involvedObject": {
                "apiVersion": root.kind.api_version, "kind": root.kind.name, "namespace": root.namespace,
                "name": root.name, "uid": self.root.uid,
            },
            "type": r#type, "reason": reason, "message": shorten(message.to_owned(), MESSAGE_LENGTH),
            "source": {"component": "rollcall"}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let namespace = if root.namespace.is_empty() { "default" } else { &root.namespace };
        if let Err(error) = self.engine.write().create(Kind::EVENT, namespace, event).await {
            tracing::info!(code = error.code(), namespace, object = %root, reason, "cannot record an event");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_repeated_before_its_event_expires_and_when_it_returns() {
        let (mut announced, start) = (Announced::default(), Instant::now());
        let mut at = |minute: u64, message: &str| {
            let now = start + Duration::from_secs(60 * minute);
            let events = announced.due(vec![("Reason", message.to_owned())], now).len();
            (events, announced.next_reminder(now).unwrap().as_secs() / 60)
        };
        assert_eq!(
            [at(0, "a"), at(10, "a"), at(30, "a"), at(31, "b"), at(32, "a")],
            [(1, 30), (0, 20), (1, 30), (1, 30), (1, 30)]
        );
    }
}
