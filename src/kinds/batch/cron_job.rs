//! A CronJob is validated as the Jobs that it would create. Otherwise an invalid Job would only be rejected at its
//! scheduled time, when nobody is watching.

use super::{job, view::Job};
use crate::{
    base::{findings::Findings, settings::Settings},
    model::{pod::Metadata, review::Change},
};
use serde::Deserialize;
use serde_json::{Value, json};

/// A placeholder for the scheduled time in minutes since 1970, which Kubernetes appends to each Job's name.
const SUFFIX: &str = "00000000";

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a CronJob")]
pub struct CronJob<'a> {
    metadata: Option<Metadata<'a>>,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a CronJob's spec")]
struct Spec {
    job_template: Option<Value>,
}

pub fn validate(change: &Change<'_, CronJob<'_>>, findings: &mut Findings) {
    let mut job_findings = Findings::default();
    if let Err(error) = admit(change.object, change.namespace, change.settings, &mut job_findings) {
        findings.error("spec.jobTemplate", error);
    }
    let source_of = |field: &str| match field {
        "metadata.name" => field.to_owned(),
        _ => format!("spec.jobTemplate.{field}"),
    };
    findings.merge_from_pod(job_findings, "spec.jobTemplate", source_of);
}

/// One of the Jobs of `cron_job` as it would be stored after admission. Used by `rollcall preview`.
pub fn job_of(cron_job: &Value, namespace: &str, settings: &Settings) -> serde_json::Result<Value> {
    admit(&CronJob::deserialize(cron_job)?, namespace, settings, &mut Findings::default())
}

fn admit(
    cron_job: &CronJob<'_>,
    namespace: &str,
    settings: &Settings,
    findings: &mut Findings,
) -> serde_json::Result<Value> {
    let name = cron_job.metadata.as_ref().map_or("", Metadata::name);
    let mut json = cron_job.spec.as_ref().and_then(|spec| spec.job_template.clone()).unwrap_or_default();
    json_patch::merge(&mut json, &json!({"metadata": {"name": format!("{name}-{SUFFIX}")}}));

    let patch = job::mutate(&Change::creation(&Job::deserialize(&json)?, namespace, settings), findings);
    patch.apply(&mut json)?;
    job::validate(&Change::creation(&Job::deserialize(&json)?, namespace, settings), findings);
    Ok(json)
}
