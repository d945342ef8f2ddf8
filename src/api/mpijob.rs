//! MPIJob: a launcher that runs `mpirun` once, over a set of workers.

use super::{Checked, Progress, free_form};
use crate::{
    files::{self, Entry},
    findings::{Fault, Findings},
    group::{MOST_HOSTS, Options, keys},
    launcher::{self, Wiring},
    names,
    pod::{Patch, Pod, env},
    settings::ControllerName,
};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashSet;

/// What `-worker` leaves of a StatefulSet's name.
const NAME_LENGTH: usize = names::STATEFUL_SET_LENGTH - "-worker".len();
/// The rest of the spec can change only while the job is suspended.
const ALWAYS_MUTABLE: [&str; 4] = ["numWorkers", "suspend", "ttlSecondsAfterFinished", "cleanPodPolicy"];

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "rollcall.dev", version = "v1alpha1", kind = "MPIJob", namespaced, status = "MPIJobStatus")]
#[kube(doc = "Runs mpirun once in a launcher pod, over a set of worker pods.")]
#[kube(validation = Rule::new("size(self.metadata.name) <= 45").message("the name must have at most 45 characters"))]
#[kube(scale(
    spec_replicas_path = ".spec.numWorkers",
    status_replicas_path = ".status.workers",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Workers", "type": "integer", "jsonPath": ".spec.numWorkers"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyWorkers"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct MPIJobSpec {
    /// How many worker pods there are. It can change while the job runs.
    #[schemars(range(min = 1, max = 4096))]
    pub num_workers: i32,
    /// The pod that runs mpirun. Its restartPolicy is Never unless it says OnFailure.
    #[schemars(schema_with = "free_form")]
    pub launcher_template: Value,
    /// The pods in which the ranks run. Their command must keep running: sleep will do.
    #[schemars(schema_with = "free_form")]
    pub worker_template: Value,
    /// Ranks for each worker. By default its GPUs, or else 1.
    #[schemars(range(min = 1))]
    pub slots_per_worker: Option<i32>,
    /// Removes the pods and the launcher's permissions. Resuming starts the job anew.
    #[serde(default)]
    pub suspend: bool,
    /// How often a failed launcher is tried again. By default 6, as for a Job.
    #[schemars(range(min = 0))]
    pub backoff_limit: Option<i32>,
    /// Fails the job this long after status.startTime, the wait for workers included.
    #[schemars(range(min = 1))]
    pub active_deadline_seconds: Option<i64>,
    /// Deletes the MPIJob this long after it has finished.
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
    /// Whether the workers are removed at the end (All) or kept (None).
    #[serde(default)]
    pub clean_pod_policy: CleanPodPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum CleanPodPolicy {
    #[default]
    All,
    None,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MPIJobStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// When the job was created or last resumed.
    #[schemars(extend("format" = "date-time"))]
    pub start_time: Option<String>,
    /// When the launcher was started. It is started once.
    #[schemars(extend("format" = "date-time"))]
    pub launch_time: Option<String>,
    #[schemars(extend("format" = "date-time"))]
    pub completion_time: Option<String>,
    /// A hash of the parts of the spec that were fixed at startTime.
    pub revision: Option<String>,
    /// How many worker pods exist.
    pub workers: i32,
    pub ready_workers: i32,
    /// Selects the worker pods.
    pub selector: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Launcher,
    Worker,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Launcher => "launcher",
            Self::Worker => "worker",
        }
    }
}

impl MPIJob {
    /// The name of the workers' StatefulSet.
    pub fn workers_name(&self) -> String {
        format!("{}-worker", self.name_any())
    }

    pub fn worker_count(&self) -> u32 {
        u32::try_from(self.spec.num_workers).unwrap_or(0).min(MOST_HOSTS)
    }

    pub fn template(&self, role: Role) -> &Value {
        if role == Role::Launcher { &self.spec.launcher_template } else { &self.spec.worker_template }
    }

    pub fn view(&self, role: Role) -> Pod<'_> {
        Pod::deserialize(self.template(role)).unwrap_or_default()
    }

    /// The ConfigMap that holds the templates of the job's files.
    pub fn files(&self) -> Option<&str> {
        [Role::Launcher, Role::Worker]
            .into_iter()
            .find_map(|role| self.template(role)["metadata"]["annotations"][keys::FILES].as_str())
    }

    pub fn slots(&self) -> u32 {
        self.spec.slots_per_worker.map(i32::unsigned_abs).unwrap_or_else(|| self.view(Role::Worker).slots())
    }

    /// What is known of the workers before they exist.
    pub fn entries(&self) -> Vec<Entry> {
        let (job, workers, namespace, slots) =
            (self.name_any(), self.workers_name(), self.namespace().unwrap_or_default(), self.slots());
        let entry = |index: u32| {
            let name = format!("{workers}-{index}");
            Entry { address: format!("{name}.{job}.{namespace}"), name, index, slots, ..Entry::default() }
        };
        (0..self.worker_count()).map(entry).collect()
    }

    /// The fields of the spec that can change only while the job is suspended.
    pub fn fixed_fields(&self) -> serde_json::Map<String, Value> {
        let Value::Object(mut fields) = json!(self.spec) else { return serde_json::Map::new() };
        fields.retain(|field, value| !value.is_null() && !ALWAYS_MUTABLE.contains(&field.as_str()));
        fields
    }

    /// What Rollcall adds to a template. Faults are named as in a pod.
    pub fn wire(&self, role: Role, agent_image: &str, findings: &mut Findings) -> Patch {
        let (mut patch, job, pod) = (Patch::default(), self.name_any(), self.view(role));
        let Some(spec) = &pod.spec else { return patch };
        if pod.annotations().get(keys::FILES).is_some() {
            files::attach(&job, spec, &mut patch, findings);
        }
        if let Some(container) = spec.default_container(pod.annotations()).filter(|_| role == Role::Launcher) {
            env::inject(&mut patch, container, &[], launcher::VARIABLES.iter());
            let wiring = Wiring {
                job: &job,
                account: &launcher::name(&job),
                agent_image,
                uid: self.metadata.uid.as_deref(),
                variables: &[],
            };
            wiring.apply(spec, pod.annotations(), &mut patch, findings);
        }
        patch
    }

    fn check_template(&self, role: Role, findings: &mut Findings) {
        let template = self.template(role);
        let typed: PodTemplateSpec = match serde_path_to_error::deserialize(template) {
            Ok(typed) => typed,
            Err(error) => return findings.fault(error.path(), error.inner()),
        };
        if let Err(error) = serde_path_to_error::deserialize::<_, Pod<'_>>(template) {
            return findings.fault(error.path(), error.inner());
        }
        warn_of_unknown_fields(template, &json!(typed), "", findings);

        let spec = typed.spec.unwrap_or_default();
        if spec.containers.is_empty() {
            findings.fault("spec.containers", "is empty: add a container");
        }
        // The API server would say so of the launcher only once the workers hold their GPUs.
        let lists = [("containers", &spec.containers), ("initContainers", &spec.init_containers.unwrap_or_default())];
        for (list, containers) in lists {
            for (at, container) in containers.iter().enumerate() {
                let required = [("name", &*container.name), ("image", container.image.as_deref().unwrap_or_default())];
                for (field, _) in required.into_iter().filter(|(_, value)| value.is_empty()) {
                    findings.fault(format_args!("spec.{list}[{at}].{field}"), "is missing: every container needs one");
                }
            }
        }
        let policies = if role == Role::Launcher { &["Never", "OnFailure"][..] } else { &["Always"] };
        if let Some(policy) = spec.restart_policy.filter(|policy| !policies.contains(&policy.as_str())) {
            findings.invalid(
                "spec.restartPolicy",
                policy,
                format_args!("is not supported: use {}", policies.join(" or ")),
            );
        }

        let pod = self.view(role);
        for (key, value) in pod.labels().iter().filter(|(key, _)| key.starts_with(keys::UPSTREAM)) {
            findings.invalid(keys::label(key), value, "belongs to the pods of a LeaderWorkerSet: remove it");
        }
        for (slot, container) in pod.spec.iter().flat_map(|spec| spec.all_containers()) {
            let mut seen = HashSet::new();
            for twice in container.env.iter().flatten().filter(|variable| !seen.insert(&variable.name.0)) {
                findings.invalid(
                    format_args!("{slot}.env"),
                    &twice.name.0,
                    "is set twice, which server-side apply refuses: remove one",
                );
            }
        }
        let outputs = [files::config_name, launcher::config_name].map(|name| name(&self.name_any()));
        if let Some(own) =
            Options::parse(pod.annotations(), findings).files.filter(|own| outputs.iter().any(|name| name == own))
        {
            findings.invalid(
                keys::annotation(keys::FILES),
                own,
                "is a ConfigMap that Rollcall makes for this job: rename yours",
            );
        }
        for key in [keys::FRAMEWORKS, keys::RANKS, keys::COLOCATE_TOPOLOGY]
            .into_iter()
            .filter(|key| pod.annotations().get(key).is_some())
        {
            findings.warn(format_args!("{} has no effect in an MPIJob", keys::annotation(key)));
        }
        if let Some(own) = pod.annotations().get(keys::FILES).filter(|own| Some(*own) != self.files()) {
            findings.invalid(
                keys::annotation(keys::FILES),
                own,
                "differs from the launcher's: a job has one set of files",
            );
        }
        self.wire(role, "", findings);
    }
}

/// Only a warning, because the cluster may be newer than Rollcall.
fn warn_of_unknown_fields(given: &Value, known: &Value, path: &str, findings: &mut Findings) {
    for (key, value) in given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match known.get(key) {
            Some(known) => warn_of_unknown_fields(value, known, &format!("{path}.{key}"), findings),
            None => findings.warn(format_args!(
                "{}.{key} is not a field of a pod: check its spelling and indentation",
                path.trim_start_matches('.')
            )),
        }
    }
    for (at, (value, known)) in
        given.as_array().into_iter().flatten().zip(known.as_array().into_iter().flatten()).enumerate()
    {
        warn_of_unknown_fields(value, known, &format!("{path}[{at}]"), findings);
    }
}

impl Checked for MPIJob {
    const CONTROLLER: ControllerName = ControllerName::Mpijob;

    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        names::check_dns_1035("metadata.name", &self.name_any(), NAME_LENGTH, findings);
        if self.worker_count() == 0 || i64::from(spec.num_workers) > MOST_HOSTS.into() {
            let problem = format_args!("must be from 1 to {MOST_HOSTS}, so that the host files fit a ConfigMap");
            findings.invalid("spec.numWorkers", spec.num_workers, problem);
        }
        let bounded = [
            ("slotsPerWorker", spec.slots_per_worker.map(i64::from), 1),
            ("backoffLimit", spec.backoff_limit.map(i64::from), 0),
            ("activeDeadlineSeconds", spec.active_deadline_seconds, 1),
            ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished.map(i64::from), 0),
        ];
        for (field, value, least) in bounded {
            if let Some(value) = value.filter(|value| *value < least) {
                findings.invalid(format_args!("spec.{field}"), value, format_args!("must be {least} or more"));
            }
        }
        for role in [Role::Launcher, Role::Worker] {
            let (mut found, template) = (Findings::default(), format!("spec.{}Template", role.as_str()));
            self.check_template(role, &mut found);
            found
                .faults
                .into_iter()
                .for_each(|fault| findings.add(Fault { field: format!("{template}.{}", fault.field), ..fault }));
            found
                .warnings
                .iter()
                .for_each(|warning| findings.warn(format_args!("{template}.{}", warning.trim_start_matches('.'))));
        }
    }

    fn check_update(&self, old: &Self, findings: &mut Findings) {
        let (before, after) = (old.fixed_fields(), self.fixed_fields());
        for field in before
            .keys()
            .chain(after.keys())
            .filter(|field| !old.spec.suspend && before.get(*field) != after.get(*field))
        {
            findings.fault(
                format_args!("spec.{field}"),
                "can change only while the job is suspended: set spec.suspend first",
            );
        }
    }
}
