//! Warns of objects that have Rollcall's annotations where they have no effect. The webhook never sees these objects,
//! so only preview can report them.

use super::report::Assessment;
use crate::{
    inject::rules,
    kinds::WORKLOADS,
    model::{group::keys, pod::Pod},
};
use serde::Deserialize;
use serde_json::Value;

/// The kinds that have a pod template but do not form a group.
const UNSUPPORTED_KINDS: [&str; 4] = ["StatefulSet", "Deployment", "DaemonSet", "ReplicaSet"];

/// Adds a warning to `assessment` for each ineffective annotation of `object`, which no route handles.
pub fn explain(object: &Value, is_parent: bool, assessment: &mut Assessment) {
    // An object that a controller created, such as for a LeaderWorkerSet or an MPIJob, inherits its annotations from
    // its owner.
    if object["metadata"]["ownerReferences"].is_array() {
        return;
    }
    let kind = object["kind"].as_str().unwrap_or_default();
    let template = &object["spec"]["template"];
    let is_member_template =
        WORKLOADS.iter().any(|workload| template["metadata"]["labels"][workload.pod_label()].is_string());

    if kind == "MPIJob" && object["apiVersion"].as_str().is_some_and(|version| version.starts_with("kubeflow.org/")) {
        assessment.findings.warn("this is Kubeflow's MPIJob, which Rollcall does not run: see docs/mpi.md");
    } else if is_parent {
        let replicated = object["spec"]["replicatedJobs"].as_array().into_iter().flatten();
        let replicated: Vec<&Value> =
            replicated.map(|job| &job["template"]).chain([&object["spec"]["jobTemplate"]]).collect();
        for job in [object].iter().chain(&replicated) {
            for pod in [&job["spec"]["template"], job].into_iter().filter_map(|part| Pod::deserialize(part).ok()) {
                for warning in rules::misplaced_tags(pod.labels(), pod.annotations()) {
                    assessment.findings.warn(warning);
                }
            }
        }
        for key in [object].into_iter().chain(replicated).flat_map(options) {
            assessment
                .findings
                .warn(format_args!("{key} has no effect on a {kind} itself: move it to the pod template"));
        }
    } else if UNSUPPORTED_KINDS.contains(&kind) && !is_member_template {
        for key in options(object).chain(options(template)) {
            assessment.findings.warn(format_args!(
                "{key} has no effect in a {kind}, whose pods Rollcall does not configure: use a LeaderWorkerSet, an \
                 Indexed Job or a JobSet"
            ));
        }
    }
}

/// The user-facing Rollcall annotations that `object` has.
fn options(object: &Value) -> impl Iterator<Item = &'static str> {
    keys::OPTIONS.into_iter().filter(|key| !object["metadata"]["annotations"][key].is_null())
}
