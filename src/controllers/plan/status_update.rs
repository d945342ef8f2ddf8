//! The status that a controller wants its root to have.

use crate::{
    live::cache::Object,
    model::custom_resource::{ConditionType, State},
};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::rc::Rc;

/// A status without what the engine adds: the generation, the condition `Created`, and the conditions' times.
#[derive(Default)]
pub struct StatusUpdate {
    pub state: State,
    pub message: String,
    pub conditions: Vec<ConditionUpdate>,
    /// The kind's own status fields. A null removes a field, but only after the plan has been executed.
    pub details: Map<String, Value>,
    pub warning: Option<Warning>,
}

/// A warning event for something that does not prevent the plan from being executed.
pub struct Warning {
    pub reason: &'static str,
    pub message: String,
    /// Whether the message describes progress, and may change too often to emit an event for each change.
    pub ongoing: bool,
    /// An object that gets the event as well as the root.
    pub also_about: Option<Rc<Object>>,
}

/// A condition without its times.
pub struct ConditionUpdate {
    pub r#type: ConditionType,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl ConditionUpdate {
    /// The condition `type`, which is true if it `holds`, with this `reason`.
    pub fn new(r#type: ConditionType, holds: bool, reason: impl ToString, message: &str) -> Self {
        Self { r#type, holds, reason: reason.to_string(), message: message.to_owned() }
    }
}

impl StatusUpdate {
    /// The status of a kind whose only condition of its own is `Ready`.
    pub fn readiness(state: State, message: String) -> Self {
        let ready = ConditionUpdate::new(ConditionType::Ready, state == State::Ready, state, &message);
        Self { state, message, conditions: vec![ready], ..Self::default() }
    }

    /// Adds the kind's own status fields, from their struct.
    pub fn with_details(self, details: &impl Serialize) -> Self {
        match json!(details) {
            Value::Object(details) => Self { details, ..self },
            _ => self,
        }
    }
}
