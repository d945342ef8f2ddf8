//! The validator for each of Rollcall's own kinds, whose rules live with their types.

use crate::{
    api::{API_VERSION, Checked, mpijob::MPIJob, pipeline::ClusterPipeline, spark::SparkHistoryServer},
    findings::Findings,
    review::{Change, Limits, Resource, Route, route},
};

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
    Resource { api_version: API_VERSION, kind, limits: Limits::DECODED }
}

fn validate<T: Checked>(change: &Change<'_, T>, findings: &mut Findings) {
    let object = change.object;
    // No rule may keep a finalizer from being removed.
    if object.meta().deletion_timestamp.is_some() {
        return;
    }
    findings.add_new(object, change.old, T::check);
    if let Some(old) = change.old {
        object.check_update(old, findings);
    }
    let namespace = if T::IS_NAMESPACED { object.meta().namespace.as_deref().unwrap_or(change.namespace) } else { "" };
    if let Some(reason) = change.settings.why_unserved(T::CONTROLLER, namespace) {
        findings.warn(format_args!("nothing will happen, as {reason}"));
    }
}
