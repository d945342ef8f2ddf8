//! An MPIJob's Service, StatefulSet and Job.

use crate::{
    api::mpijob::{MPIJob, Role},
    findings::Findings,
    launcher,
    reconcile::object::{CONTROLLER, MANAGED_BY},
};
use kube::ResourceExt;
use serde_json::{Value, json};

const JOB: &str = "rollcall.dev/job";
const ROLE: &str = "rollcall.dev/role";
/// A StatefulSet adopts any orphan that it selects, so it must select nothing that another job left.
const JOB_UID: &str = "rollcall.dev/job-uid";

fn labels(job: &MPIJob, role: Role) -> Value {
    json!({JOB: job.name_any(), JOB_UID: job.uid(), ROLE: role.as_str()})
}

pub fn selector(job: &MPIJob) -> String {
    format!("{JOB}={},{ROLE}={}", job.name_any(), Role::Worker.as_str())
}

fn template(job: &MPIJob, role: Role, agent_image: &str) -> Result<Value, String> {
    let mut template = job.template(role).clone();
    job.wire(role, agent_image, &mut Findings::default()).apply(&mut template).map_err(|error| error.to_string())?;
    for labels in [labels(job, role), json!({MANAGED_BY: "rollcall", CONTROLLER: super::CONTROLLER.name.as_str()})] {
        json_patch::merge(&mut template, &json!({"metadata": {"labels": labels}}));
    }
    Ok(template)
}

pub fn service(job: &MPIJob) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": job.name_any()}, "spec": {
        "clusterIP": "None", "publishNotReadyAddresses": true, "selector": labels(job, Role::Worker),
    }})
}

pub fn workers(job: &MPIJob) -> Result<Value, String> {
    Ok(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": job.workers_name()}, "spec": {
        "replicas": job.worker_count(),
        "serviceName": job.name_any(),
        "podManagementPolicy": "Parallel",
        // Neither a repair of the template nor an upgrade of Rollcall may restart a worker under its ranks.
        "updateStrategy": {"type": "OnDelete"},
        "selector": {"matchLabels": labels(job, Role::Worker)},
        "template": template(job, Role::Worker, "")?,
    }}))
}

pub fn launcher(job: &MPIJob, agent_image: &str) -> Result<Value, String> {
    let mut template = template(job, Role::Launcher, agent_image)?;
    if template["spec"]["restartPolicy"].is_null() {
        json_patch::merge(&mut template, &json!({"spec": {"restartPolicy": "Never"}}));
    }
    Ok(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": launcher::name(&job.name_any())}, "spec": {
        "backoffLimit": job.spec.backoff_limit.unwrap_or(6),
        // Two launchers at once would each start a rank in every slot.
        "podReplacementPolicy": "Failed",
        "template": template,
    }}))
}
