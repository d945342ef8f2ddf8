//! An MPIJob's Service, StatefulSet and Job.

use super::loss::WorkerMarks;
use crate::{
    base::objects,
    controllers::plan::{NoPlan, Wanted},
    inject::launcher,
    kinds::mpijob::{JOB_LABEL, JOB_UID_LABEL, MPIJob, ROLE_LABEL, Role},
    live::cache::Object,
    model::pod::DEFAULT_CONTAINER,
};
use k8s_openapi::api::{
    apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy},
    batch::v1::{Job, JobSpec},
};
use kube::ResourceExt;
use serde_json::{Value, json};

/// The label selector for the job's workers, as text.
pub fn worker_selector(job: &MPIJob) -> String {
    format!("{JOB_LABEL}={},{ROLE_LABEL}={}", job.name_any(), Role::Worker.as_str())
}

/// The label selector for all pods of this job and not of an earlier job with its name, as text.
pub fn pod_selector(job: &MPIJob) -> String {
    format!("{JOB_UID_LABEL}={}", job.uid().unwrap_or_default())
}

/// The headless Service that gives the workers their addresses.
pub fn service(job: &MPIJob) -> Wanted {
    Wanted::new(objects::headless_service(&job.name_any(), job.pod_labels(Role::Worker)))
}

/// The workers' StatefulSet, which may be `stored` already.
pub fn workers(job: &MPIJob, stored: Option<&Object>) -> Result<Wanted, NoPlan> {
    let spec = StatefulSetSpec {
        replicas: job.worker_count().try_into().ok(),
        service_name: Some(job.name_any()),
        pod_management_policy: Some("Parallel".to_owned()),
        // Neither a fix of the template nor an upgrade of Rollcall may restart a worker while ranks run on it.
        update_strategy: Some(StatefulSetUpdateStrategy { type_: Some("OnDelete".to_owned()), rolling_update: None }),
        selector: objects::selector(job.pod_labels(Role::Worker)),
        ..StatefulSetSpec::default()
    };
    let workers = StatefulSet { metadata: objects::named(&job.workers_name()), spec, status: None };
    let mut template = template(job, Role::Worker, "")?;
    // An upgrade must not change a template, so one that was stored without the default-container annotation stays
    // without it.
    let names_main = |template: &Value| template["metadata"]["annotations"][DEFAULT_CONTAINER].is_string();
    if stored.is_some_and(|stored| !names_main(&stored.json()["spec"]["template"])) {
        template["metadata"]["annotations"] = job.template(Role::Worker)["metadata"]["annotations"].clone();
    }
    // For the same reason, the workers keep the main container that an earlier release has chosen.
    if let Some(stored) = stored.map(Object::json)
        && let Some(main) = stored["spec"]["template"]["metadata"]["annotations"][DEFAULT_CONTAINER].as_str()
        && !names_main(job.template(Role::Worker))
        && stored["spec"]["template"]["spec"]["containers"][0]["name"] == main
        && template["spec"]["containers"][0]["name"] == main
    {
        template["metadata"]["annotations"][DEFAULT_CONTAINER] = main.into();
    }
    Ok(Wanted::new(workers).with_pod_template(template))
}

/// The launcher's Job, with `retries` as its backoff limit.
pub fn launcher(job: &MPIJob, agent_image: &str, retries: i32, marks: &WorkerMarks) -> Result<Wanted, NoPlan> {
    let mut template = template(job, Role::Launcher, agent_image)?;
    if template["spec"]["restartPolicy"].is_null() {
        json_patch::merge(&mut template, &json!({"spec": {"restartPolicy": "Never"}}));
    }
    let spec = JobSpec {
        backoff_limit: Some(retries),
        // Two launchers at once would each start a rank in every slot.
        pod_replacement_policy: Some("Failed".to_owned()),
        ..JobSpec::default()
    };
    let mut launcher =
        Job { metadata: objects::named(&launcher::name(&job.name_any())), spec: Some(spec), status: None };
    launcher.metadata.annotations = Some(marks.annotations());
    Ok(Wanted::once(launcher).with_pod_template(template))
}

fn template(job: &MPIJob, role: Role, agent_image: &str) -> Result<Value, NoPlan> {
    job.wired_template(role, agent_image)
        .map_err(|error| NoPlan::Invalid(format!("cannot apply Rollcall's patch to the pod template: {error}")))
}
