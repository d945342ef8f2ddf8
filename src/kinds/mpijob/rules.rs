//! What an MPIJob must satisfy, and which of its fields can change.

use super::{pods::Role, types::MPIJob};
use crate::{
    base::{
        findings::{Findings, ValidationError},
        names,
        settings::ControllerName,
        tags,
    },
    inject::{
        files, launcher,
        rules::{self, OwnerKind},
    },
    kinds::labels,
    model::{
        custom_resource::Validate,
        group::{MAX_HOSTS, Options, keys},
        pod::{Pod, Spec},
        review::describe_decode_error,
    },
};
use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec};
use kube::{ResourceExt, core::ObjectMeta};
use serde_json::{Value, json, value::RawValue};
use std::collections::{BTreeMap, HashSet};

/// The longest job name that still gives a valid StatefulSet name once `-worker` is appended.
const MAX_NAME_LENGTH: usize = names::MAX_STATEFUL_SET_NAME_LENGTH - "-worker".len();
/// The rest of the spec can change only while the job is suspended.
const ALWAYS_MUTABLE: [&str; 5] = ["numWorkers", "suspend", "elastic", "ttlSecondsAfterFinished", "cleanPodPolicy"];
const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";

impl Validate for MPIJob {
    const CONTROLLER: ControllerName = ControllerName::Mpijob;

    fn from_parts(metadata: ObjectMeta, spec: Self::Spec, status: Option<Self::Status>) -> Self {
        Self { metadata, spec, status }
    }

    fn check(&self, findings: &mut Findings) {
        names::check_dns_1035("metadata.name", &self.name_any(), MAX_NAME_LENGTH, findings);
        self.check_numbers(findings);
        if self.labels().contains_key(KUEUE_QUEUE) {
            findings.warn(format_args!(
                "{}: Kueue does not support this kind, so the job will not be queued: remove the label, or use a \
                 JobSet with mpi, which Kueue can queue",
                tags::label(KUEUE_QUEUE)
            ));
        }
        for role in [Role::Launcher, Role::Worker] {
            let mut template_findings = Findings::default();
            self.check_template(role, &mut template_findings);

            let template = format!("spec.{}Template", role.as_str());
            for fault in template_findings.errors {
                findings.add(ValidationError { field: format!("{template}.{}", fault.field), ..fault });
            }
            for warning in template_findings.warnings {
                findings.warn(format_args!("{template}.{warning}"));
            }
        }
        self.apply_common_rules(findings);
    }

    fn check_update(&self, old: &Self, findings: &mut Findings) {
        if old.spec.suspend {
            return;
        }
        let before = old.fixed_fields();
        let after = self.fixed_fields();
        let differs =
            |field: &&String| before.get(*field).map(|value| value.get()) != after.get(*field).map(|value| value.get());
        for field in before.keys().chain(after.keys()).filter(differs) {
            let problem = "can change only while the job is suspended: set spec.suspend first";
            findings.error(format_args!("spec.{field}"), problem);
        }
    }
}

impl MPIJob {
    /// The fields of the spec that can change only while the job is suspended. They are returned as JSON text, which
    /// takes far less memory than a copy of the templates.
    pub fn fixed_fields(&self) -> BTreeMap<String, Box<RawValue>> {
        let fields = serde_json::to_string(&self.spec).and_then(|spec| serde_json::from_str(&spec));
        let mut fields: BTreeMap<String, Box<RawValue>> = fields.unwrap_or_default();
        fields.retain(|field, value| value.get() != "null" && !ALWAYS_MUTABLE.contains(&field.as_str()));
        fields
    }

    fn check_numbers(&self, findings: &mut Findings) {
        let spec = &self.spec;
        if !(1..=i64::from(MAX_HOSTS)).contains(&spec.num_workers.into()) {
            let problem = format_args!("must be from 1 to {MAX_HOSTS}, so that the host files fit a ConfigMap");
            findings.invalid("spec.numWorkers", spec.num_workers, problem);
        }
        let mut at_least = |least: i64, field: &str, value: Option<i64>| {
            if let Some(value) = value.filter(|value| *value < least) {
                findings.invalid(field, value, format_args!("must be {least} or more"));
            }
        };
        at_least(1, "spec.slotsPerWorker", spec.slots_per_worker.map(i64::from));
        at_least(0, "spec.backoffLimit", spec.backoff_limit.map(i64::from));
        at_least(1, "spec.activeDeadlineSeconds", spec.active_deadline_seconds);
        at_least(0, "spec.ttlSecondsAfterFinished", spec.ttl_seconds_after_finished.map(i64::from));
    }

    fn apply_common_rules(&self, findings: &mut Findings) {
        let roles = [(Role::Launcher, OwnerKind::Job), (Role::Worker, OwnerKind::StatefulSet)];
        let views = roles.map(|(role, owner)| (role, owner, self.view(role)));
        let templates = views.iter().map(|(role, owner, pod)| rules::Template {
            field: format!("spec.{}Template", role.as_str()),
            name: format!("spec.{}Template", role.as_str()),
            pod,
            owner: *owner,
            claims: Vec::new(),
            variables: Vec::new(),
            member: None,
            is_launcher: *role == Role::Launcher,
            has_rank: *role == Role::Worker,
        });
        let job = rules::Job {
            templates: templates.collect(),
            size: self.worker_count() + 1,
            own_slots: self.spec.slots_per_worker.map(i32::unsigned_abs),
            // The MPIJob controller also applies these rules, to jobs that are already running.
            is_new: false,
            may_be_running: self.status.is_some(),
        };
        rules::check(&job, findings);
    }

    /// Validates one pod template. Field paths in errors and warnings are relative to the pod.
    fn check_template(&self, role: Role, findings: &mut Findings) {
        let template = self.template(role);
        let typed: PodTemplateSpec = match serde_path_to_error::deserialize(template) {
            Ok(typed) => typed,
            Err(error) => return findings.error(error.path(), describe_decode_error(error.inner())),
        };
        let view: Pod<'_> = match serde_path_to_error::deserialize(template) {
            Ok(view) => view,
            Err(error) => return findings.error(error.path(), describe_decode_error(error.inner())),
        };
        warn_of_unknown_fields(template, &json!(typed), "", findings);

        let spec = typed.spec.unwrap_or_default();
        check_containers(&spec, findings);
        check_labels(&view, findings);
        if let Some(spec) = &view.spec {
            check_variables(spec, findings);
        }
        self.check_annotations(&view, findings);
        self.wire(role, "", findings);
    }

    fn check_annotations(&self, pod: &Pod<'_>, findings: &mut Findings) {
        let options = Options::parse(pod.annotations(), findings);
        for key in [
            keys::FRAMEWORKS,
            keys::RANKS,
            keys::COLOCATE_TOPOLOGY,
            keys::WAIT_FOR,
            keys::SILENCE_TIMEOUT,
            keys::HANG_TIMEOUT,
            keys::PROCESSES,
            keys::TRUST_EXIT_CODE,
            keys::NODE_FAILURE_LIMIT,
        ] {
            if pod.annotations().has(key) {
                findings.warn(format_args!("{} has no effect in an MPIJob", tags::annotation(key)));
            }
        }
        if options.is_supervised() {
            let problem = "is not supported in an MPIJob, whose launcher is retried up to spec.backoffLimit: remove it";
            findings.invalid(tags::annotation(keys::RESTART), options.restart, problem);
        }

        let Some(templates) = options.files else { return };
        let job = self.name_any();
        if templates == files::config_name(&job) || templates == launcher::config_name(&job) {
            let problem = "is a ConfigMap that Rollcall creates for this job: rename yours";
            findings.invalid(tags::annotation(keys::FILES), templates, problem);
        }
        if self.files().as_deref() != Some(templates) {
            let problem = "differs from the launcher's value: both templates must name the same ConfigMap";
            findings.invalid(tags::annotation(keys::FILES), templates, problem);
        }
    }
}

/// Checks required container fields. The API server would reject such a launcher only after the workers had taken their
/// GPUs.
fn check_containers(spec: &PodSpec, findings: &mut Findings) {
    if spec.containers.is_empty() {
        findings.error("spec.containers", "is empty: add a container");
    }
    let init_containers = spec.init_containers.as_deref().unwrap_or_default();
    for (list, containers) in [("containers", spec.containers.as_slice()), ("initContainers", init_containers)] {
        for (position, container) in containers.iter().enumerate() {
            let image = container.image.as_deref().unwrap_or_default();
            for (field, value) in [("name", container.name.as_str()), ("image", image)] {
                if value.is_empty() {
                    let field = format_args!("spec.{list}[{position}].{field}");
                    findings.error(field, "is missing: every container needs one");
                }
            }
        }
    }
}

/// Rejects labels that another kind reserves, because admission would treat the pods as that kind's.
fn check_labels(pod: &Pod<'_>, findings: &mut Findings) {
    for (key, value) in pod.labels().iter() {
        if let Some(kind) = labels::claimed_by(key) {
            let problem = format_args!("belongs to the pods of a {kind}: remove it");
            findings.invalid(tags::label(key), value, problem);
        }
    }
}

fn check_variables(spec: &Spec<'_>, findings: &mut Findings) {
    for container in spec.all_containers() {
        let mut seen = HashSet::new();
        for name in container.variables().iter().map(|variable| &*variable.name) {
            if !seen.insert(name) {
                let problem = "is set twice, which server-side apply rejects: remove one";
                findings.invalid(format_args!("{}.env", container.path), name, problem);
            }
        }
    }
}

/// Compares the template that the user has `given` with `known`, the fields that survive decoding. A difference is only
/// a warning, because the cluster may be newer than Rollcall.
fn warn_of_unknown_fields(given: &Value, known: &Value, path: &str, findings: &mut Findings) {
    match (given, known) {
        (Value::Object(fields), _) => {
            for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                match known.get(key) {
                    Some(known) => warn_of_unknown_fields(value, known, &path, findings),
                    None => {
                        findings
                            .warn(format_args!("{path} is not a field of a pod: check its spelling and indentation"));
                    }
                }
            }
        }
        (Value::Array(given), Value::Array(known)) => {
            for (position, (item, known)) in given.iter().zip(known).enumerate() {
                warn_of_unknown_fields(item, known, &format!("{path}[{position}]"), findings);
            }
        }
        _ => {}
    }
}
