//! The status fields that all of Rollcall's custom resources have. Doc comments on the structs become descriptions in
//! the CRDs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Debug, Display};

/// The status fields that every Rollcall resource has.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// A one-word summary of the object's state.
    #[schemars(with = "String")]
    pub state: State,
    /// What the controller is waiting for, or what went wrong.
    pub message: String,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    // The type is a string because other controllers may add their own conditions.
    pub r#type: String,
    /// True or False.
    #[schemars(with = "String")]
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Time,
    pub observed_generation: Option<i64>,
}

/// The values of `status.state`. Each is also the reason of the event that announces it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum State {
    Waiting,
    Running,
    Suspended,
    Succeeded,
    Failed,
    Ready,
    Removing,
    Off,
    // The remaining states are problems that prevent the object from being reconciled.
    NameTaken,
    Terminating,
    Invalid,
    Refused,
    /// No status has been written yet, or a later release wrote it.
    #[default]
    #[serde(rename = "", other)]
    Unknown,
}

/// The conditions that Rollcall sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionType {
    Created,
    Ready,
    Running,
    Suspended,
    Succeeded,
    Failed,
}

/// The status of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum ConditionStatus {
    True,
    False,
    #[serde(other)]
    Unknown,
}

impl Progress {
    /// The condition of this type, whatever its status.
    pub fn condition(&self, r#type: ConditionType) -> Option<&Condition> {
        let name = r#type.to_string();
        self.conditions.iter().find(|condition| condition.r#type == name)
    }
}

impl Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(self, f)
    }
}

impl Display for ConditionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(self, f)
    }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}
