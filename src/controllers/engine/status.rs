//! Writes the status of a root that is one of Rollcall's own custom resources.

use super::{
    events::{MESSAGE_LENGTH, Notice},
    writer::Writer,
};
use crate::{
    base::findings::truncate,
    controllers::plan::{ConditionUpdate, Problem, StatusUpdate},
    live::cache::Object,
    model::custom_resource::{Condition, ConditionStatus, ConditionType, Progress, State},
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

/// The reason of the event and of the condition that report a template that cannot be rendered.
pub const TEMPLATE_FAILED: &str = "TemplateFailed";

#[derive(Deserialize)]
struct RootView {
    status: Option<Progress>,
}

/// Writes the controller's `report` unless the status is already up to date, and emits an event if the state has
/// changed. A `problem` replaces the report's state and message. A `template_problem` is only added to the message.
pub async fn write(
    writer: &Writer<'_>,
    root: &Object,
    report: StatusUpdate,
    problem: Option<&Problem>,
    template_problem: Option<&str>,
    now: Timestamp,
) -> Result<(), Problem> {
    let report = with_outcome(report, problem, template_problem);
    let old = stored_progress(root);
    let new = progress(&report, &old, root.generation, now);

    let mut patch = json!(new);
    if let Value::Object(fields) = &mut patch {
        fields.extend(report.details);
    }
    let stored = root.json()["status"].take();
    let mut patched = stored.clone();
    json_patch::merge(&mut patched, &patch);
    if patched == stored {
        return Ok(());
    }

    // Require the version that the plan was made from, so that a stale reconcile cannot undo a terminal condition.
    writer.merge_status(&root.key, &json!({"metadata": {"resourceVersion": root.version}, "status": patch})).await?;
    if problem.is_none() && new.state != old.state {
        let notice =
            Notice { is_warning: new.state == State::Failed, reason: new.state.to_string(), message: new.message };
        notice.record(writer, root, now).await;
    }
    Ok(())
}

/// Whether the only change is to the status of a root that has a problem. Such a change must not trigger a reconcile:
/// an error whose message differs each time would otherwise be retried without back-off.
pub fn only_reports_problem(old: &Object, new: &Object) -> bool {
    let is_retried =
        |created: &Condition| created.status == ConditionStatus::False && created.reason != TEMPLATE_FAILED;
    let without_status = |object: &Object| {
        let mut json = object.json();
        json["status"] = Value::Null;
        json
    };
    stored_progress(new).condition(ConditionType::Created).is_some_and(is_retried)
        && without_status(old) == without_status(new)
}

fn stored_progress(root: &Object) -> Progress {
    root.view::<RootView>().and_then(|root| root.status).unwrap_or_default()
}

/// Adds the condition `Created` to the report. The condition says whether the plan has been executed.
fn with_outcome(mut report: StatusUpdate, problem: Option<&Problem>, template_problem: Option<&str>) -> StatusUpdate {
    let created = match (problem, template_problem) {
        (None, None) => {
            ConditionUpdate::new(ConditionType::Created, true, "Applied", "its objects are as they should be")
        }
        (None, Some(template_problem)) => {
            report.message = format!("{template_problem}; {}", report.message);
            ConditionUpdate::new(ConditionType::Created, false, TEMPLATE_FAILED, template_problem)
        }
        (Some(problem), _) => {
            report.state = problem.state().unwrap_or_default();
            report.message = problem.to_string();
            // A field that is to be removed may record work that has not been done.
            report.details.retain(|_, value| !value.is_null());
            ConditionUpdate::new(ConditionType::Created, false, report.state, &report.message)
        }
    };
    report.conditions.insert(0, created);
    report
}

fn progress(report: &StatusUpdate, old: &Progress, generation: Option<i64>, now: Timestamp) -> Progress {
    let mut conditions: Vec<Condition> = Vec::new();
    for new in &report.conditions {
        let status = ConditionStatus::from(new.holds);
        let unchanged = old.condition(new.r#type).filter(|old| old.status == status);
        conditions.push(Condition {
            r#type: new.r#type.to_string(),
            status,
            reason: new.reason.clone(),
            message: truncate(new.message.clone(), MESSAGE_LENGTH),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
            observed_generation: generation,
        });
    }
    // Conditions that the report does not mention stay as they are.
    for old in &old.conditions {
        if conditions.iter().all(|new| new.r#type != old.r#type) {
            conditions.push(old.clone());
        }
    }
    Progress {
        observed_generation: generation.unwrap_or_default(),
        state: report.state,
        message: truncate(report.message.clone(), MESSAGE_LENGTH),
        conditions,
    }
}
