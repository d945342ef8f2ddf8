//! The validating webhooks for Rollcall's custom resources. The rules are defined next to each resource's type.

use crate::{
    addons::{jenkins::types::ClusterPipeline, spark::types::SparkHistoryServer},
    base::findings::Findings,
    kinds::mpijob::MPIJob,
    model::{
        custom_resource::{API_VERSION, Validate},
        review::{Change, Limits, Resource, Route, route},
    },
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

pub static ROUTES: &[Route] = &[
    route!("/validate-rollcall-dev-v1alpha1-mpijob", resource("MPIJob"), validator = validate::<MPIJob>),
    route!(
        "/validate-rollcall-dev-v1alpha1-sparkhistoryserver",
        resource("SparkHistoryServer"),
        validator = validate::<SparkHistoryServer>
    ),
    route!(
        "/validate-rollcall-dev-v1alpha1-clusterpipeline",
        resource("ClusterPipeline"),
        validator = validate::<ClusterPipeline>
    ),
];

const fn resource(kind: &'static str) -> Resource {
    Resource { api_version: API_VERSION, kind, limits: Limits::FULLY_DECODED }
}

/// An object decoded without its `managedFields`, which no rule reads and which can take more memory than the rest of
/// the object.
struct WithoutManagedFields<T>(T);

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Parts<Spec, Status> {
    #[serde(default)]
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object's metadata")]
struct Metadata {
    #[serde(rename = "managedFields")]
    _managed_fields: Option<IgnoredAny>,
    #[serde(flatten)]
    rest: ObjectMeta,
}

impl<'de, T> Deserialize<'de> for WithoutManagedFields<T>
where
    T: Validate<Spec: Deserialize<'de>, Status: Deserialize<'de>>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Parts { metadata, spec, status } = Parts::deserialize(deserializer)?;
        Ok(Self(T::from_parts(metadata.rest, spec, status)))
    }
}

fn validate<T: Validate>(change: &Change<'_, WithoutManagedFields<T>>, findings: &mut Findings) {
    let object = &change.object.0;
    let old = change.old.map(|old| &old.0);
    // Validation must never block the removal of a finalizer from a terminating object.
    if object.meta().deletion_timestamp.is_some() {
        return;
    }
    findings.validate_ratcheting(object, old, T::check);
    findings.validate_ratcheting(object, old, T::check_on_admission);
    if let Some(old) = old {
        object.check_update(old, findings);
    }
    let namespace = if T::IS_NAMESPACED { object.meta().namespace.as_deref().unwrap_or(change.namespace) } else { "" };
    if let Some(reason) = change.settings.unreconciled_reason(T::CONTROLLER, namespace) {
        findings.warn(format_args!("this object will not be reconciled, because {reason}"));
    }
}
