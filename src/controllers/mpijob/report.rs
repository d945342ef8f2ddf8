//! The states of an MPIJob, and the conditions that go with each.

use crate::{
    controllers::plan::{ConditionUpdate, StatusUpdate},
    kinds::mpijob::{RunStatus, WorkerLoss},
    model::custom_resource::{ConditionStatus, ConditionType, Progress, State},
};

/// The outcome of a finished job.
pub struct Outcome {
    pub has_succeeded: bool,
    pub reason: String,
    pub message: String,
}

impl Outcome {
    /// The outcome of a job whose launcher succeeded.
    pub fn success() -> Self {
        Self {
            has_succeeded: true,
            reason: "LauncherSucceeded".to_owned(),
            message: "the launcher has finished".to_owned(),
        }
    }

    /// A failure with this `reason` code.
    pub fn failure(reason: &str, message: &str) -> Self {
        Self { has_succeeded: false, reason: reason.to_owned(), message: message.to_owned() }
    }

    /// The outcome that a status has recorded. A recorded outcome never changes.
    pub fn recorded_in(progress: &Progress) -> Option<Self> {
        [ConditionType::Succeeded, ConditionType::Failed].into_iter().find_map(|r#type| {
            let condition = progress.condition(r#type).filter(|condition| condition.status == ConditionStatus::True)?;
            Some(Self {
                has_succeeded: r#type == ConditionType::Succeeded,
                reason: condition.reason.clone(),
                message: condition.message.clone(),
            })
        })
    }
}

/// The start of a message about a lost worker.
pub fn loss_message(loss: &WorkerLoss) -> String {
    format!("worker {} was deleted, evicted or restarted, or its node became unreachable", loss.worker)
}

/// The status of a job that has ended.
pub fn finished(outcome: &Outcome, run: &RunStatus) -> StatusUpdate {
    let Outcome { has_succeeded, reason, message } = outcome;
    let (state, condition) = if *has_succeeded {
        (State::Succeeded, ConditionType::Succeeded)
    } else {
        (State::Failed, ConditionType::Failed)
    };
    let mut report = in_state(state, reason, message, run);
    report.conditions.push(ConditionUpdate::new(condition, true, reason, message));
    report
}

/// The status of a job in `state`. `reason` is the reason code of the condition `Running`.
pub fn in_state(state: State, reason: &str, message: &str, run: &RunStatus) -> StatusUpdate {
    let is_suspended = state == State::Suspended;
    let suspension = if is_suspended { "Suspended" } else { "NotSuspended" };
    let conditions = vec![
        ConditionUpdate::new(ConditionType::Running, state == State::Running, reason, message),
        ConditionUpdate::new(ConditionType::Suspended, is_suspended, suspension, ""),
    ];
    StatusUpdate { state, message: message.to_owned(), conditions, ..StatusUpdate::default() }.with_details(run)
}
