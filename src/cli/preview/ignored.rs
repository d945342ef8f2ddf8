//! Warns of objects that have Rollcall's annotations but never reach the webhook, so that only preview can report them.

use super::{report::Assessment, siblings::items};
use crate::{
    base::findings::Findings,
    inject::rules,
    kinds::WORKLOADS,
    model::{group::keys, pod::Pod},
};
use serde::Deserialize;
use serde_json::Value;

/// Kubeflow Trainer's kinds, from which it creates a JobSet.
const TRAINER_KINDS: [&str; 3] = ["TrainJob", "TrainingRuntime", "ClusterTrainingRuntime"];

/// Adds a warning to `assessment` for the ineffective annotations of `object`, which no route handles. `is_parent` says
/// whether the object is of a kind that Rollcall would handle if its pod template opted in.
pub fn explain(object: &Value, is_parent: bool, assessment: &mut Assessment) {
    // An object that a controller created, such as for a LeaderWorkerSet or an MPIJob, inherits its annotations from
    // its owner.
    let labels = &object["spec"]["template"]["metadata"]["labels"];
    let is_member_template = WORKLOADS.iter().any(|workload| labels[workload.pod_label()].is_string());
    if object["metadata"]["ownerReferences"].is_array() || (is_member_template && !is_parent) {
        return;
    }
    let findings = &mut assessment.findings;
    let kind = object["kind"].as_str().unwrap_or_default();
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    if kind == "MPIJob" && api_version.starts_with("kubeflow.org/") {
        return findings.warn("this is Kubeflow's MPIJob, which Rollcall does not run: see docs/mpi.md");
    }
    if is_parent {
        check_parent(object, kind, findings);
    }
    let Some((path, key)) = find_annotation(object).filter(|_| findings.warnings.is_empty()) else { return };
    if is_parent {
        findings
            .warn(format_args!("{key} has no effect in {path}: move it to the pod template's metadata.annotations"));
    } else if !TRAINER_KINDS.contains(&kind) {
        findings.warn(format_args!(
            "{key} has no effect in a {kind} ({api_version}), whose pods Rollcall does not configure: {}",
            alternative(kind)
        ));
    } else if path.contains("replicatedJobs") || path.contains("podTemplateOverrides") {
        findings.warn(format_args!(
            "preview cannot check a {kind}, whose annotations take effect in the JobSet that Kubeflow Trainer creates: \
             run kubectl get jobset NAME -o yaml | rollcall preview -"
        ));
    } else {
        findings.warn(format_args!(
            "{key} has no effect in a {kind}'s {path}: move it to the pod template of a replicated job, which Kubeflow \
             Trainer copies into its JobSet"
        ));
    }
}

/// Warns of a `pod` that has Rollcall's annotations, but that no job has created.
pub fn check_pod(pod: &Value, findings: &mut Findings) {
    let metadata = &pod["metadata"];
    let is_in_job = metadata["ownerReferences"].is_array()
        || WORKLOADS.iter().any(|workload| metadata["labels"][workload.pod_label()].is_string());
    if let Some((_, key)) = find_annotation(metadata).filter(|_| !is_in_job) {
        findings.warn(format_args!("{key} has no effect on a Pod that belongs to no job: {}", alternative("Pod")));
    }
}

fn alternative(kind: &str) -> &'static str {
    match kind {
        "PyTorchJob" => "use an Indexed Job with rollcall.dev/frameworks: torch, or Kubeflow Trainer's TrainJob",
        "RayJob" | "RayCluster" | "RayService" => {
            "use an Indexed Job or a LeaderWorkerSet with rollcall.dev/frameworks: ray"
        }
        _ => "use a LeaderWorkerSet, an Indexed Job (batch/v1) or a JobSet",
    }
}

fn check_parent(object: &Value, kind: &str, findings: &mut Findings) {
    let replicated = items(&object["spec"]["replicatedJobs"]).map(|job| &job["template"]);
    for job in [object, &object["spec"]["jobTemplate"]].into_iter().chain(replicated) {
        for pod in [&job["spec"]["template"], job].into_iter().filter_map(|part| Pod::deserialize(part).ok()) {
            for warning in rules::misplaced_tags(pod.labels(), pod.annotations()) {
                findings.warn(warning);
            }
        }
        for key in keys::OPTIONS.into_iter().filter(|key| !job["metadata"]["annotations"][key].is_null()) {
            findings.warn(format_args!("{key} has no effect on a {kind} itself: move it to the pod template"));
        }
    }
}

/// The path of the first map of annotations, at any depth, that has one of Rollcall's, and that annotation's key.
fn find_annotation(value: &Value) -> Option<(String, &str)> {
    let in_field = |(name, field)| find_in_field(name, field);
    match value {
        Value::Array(list) => list.iter().find_map(find_annotation),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.as_str(), field)).find_map(in_field),
        _ => None,
    }
}

fn find_in_field<'a>(name: &str, field: &'a Value) -> Option<(String, &'a str)> {
    match field.as_object().filter(|_| name.to_ascii_lowercase().ends_with("annotations")) {
        Some(annotations) => Some((name.to_owned(), annotations.keys().find(|key| keys::opts_in(key))?)),
        None => find_annotation(field).map(|(path, key)| (format!("{name}.{path}"), key)),
    }
}
