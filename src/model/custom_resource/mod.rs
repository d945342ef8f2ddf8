//! What Rollcall's custom resources, in `rollcall.dev/v1alpha1`, have in common.

mod status;

pub use status::{Condition, ConditionStatus, ConditionType, Progress, State};

use crate::base::{findings::Findings, settings::ControllerName};
use kube::{
    ResourceExt,
    core::{
        ObjectMeta,
        object::{HasSpec, HasStatus},
    },
};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;

/// The API group and version of all of Rollcall's custom resources.
pub const API_VERSION: &str = "rollcall.dev/v1alpha1";

/// The validation rules of a custom resource. Its controller applies them too, because a webhook can be bypassed.
pub trait Validate: ResourceExt + HasSpec + HasStatus + DeserializeOwned {
    /// The controller that acts on this kind.
    const CONTROLLER: ControllerName;
    const IS_NAMESPACED: bool = true;

    /// Builds the object from its metadata, spec and status.
    fn from_parts(metadata: ObjectMeta, spec: Self::Spec, status: Option<Self::Status>) -> Self;

    /// Validates an object of this kind.
    fn check(&self, findings: &mut Findings);

    /// Applies the rules that only admission enforces, so that an object that was stored before them keeps working.
    fn check_on_admission(&self, _findings: &mut Findings) {}

    /// Validates an update against the old object.
    fn check_update(&self, _old: &Self, _findings: &mut Findings) {}
}

/// The schema of a field that the API server stores without pruning or validating it. The validating webhook checks its
/// contents.
pub fn preserve_unknown_fields(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
