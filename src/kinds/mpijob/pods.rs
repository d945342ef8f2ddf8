//! The pods of an MPIJob: their names, their slots, and what Rollcall adds to their templates.

use super::types::MPIJob;
use crate::{
    base::{
        findings::Findings,
        objects::{self, StringMap},
        settings::ControllerName,
    },
    inject::{
        barrier::Agent,
        files::{self, RosterEntry},
        launcher,
    },
    live::cache::managed_labels,
    model::{
        group::{Hosts, MAX_HOSTS, Numbering, Options, keys},
        pod::{DEFAULT_CONTAINER, Patch, PatchBuilder, Pod, env},
    },
};
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

/// The label with the job's name.
pub const JOB_LABEL: &str = "rollcall.dev/job";
/// The label with a pod's [`Role`].
pub const ROLE_LABEL: &str = "rollcall.dev/role";
/// The label with the job's UID. A StatefulSet adopts any orphaned pod that it selects, so its selector must not match
/// pods that an earlier job left behind.
pub const JOB_UID_LABEL: &str = "rollcall.dev/job-uid";

/// Which of the job's two templates a pod comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Launcher,
    Worker,
}

impl Role {
    /// The role's name, as used in labels and in the name of its template field.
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

    /// `numWorkers`, clamped to its valid range, because an object may have been stored without validation.
    pub fn worker_count(&self) -> u32 {
        u32::try_from(self.spec.num_workers).unwrap_or(0).min(MAX_HOSTS)
    }

    /// A template as the user wrote it, with any fields that Rollcall does not know.
    pub fn template(&self, role: Role) -> &Value {
        match role {
            Role::Launcher => &self.spec.launcher_template,
            Role::Worker => &self.spec.worker_template,
        }
    }

    /// The fields of a template that Rollcall reads.
    pub fn view(&self, role: Role) -> Pod<'_> {
        Pod::deserialize(self.template(role)).unwrap_or_default()
    }

    /// The name of the ConfigMap that holds the templates of the job's files.
    pub fn files(&self) -> Option<String> {
        let named_by = |role: Role| self.view(role).annotations().get(keys::FILES).map(str::to_owned);
        named_by(Role::Launcher).or_else(|| named_by(Role::Worker))
    }

    /// How long the job waits for its workers, as set on either template.
    pub fn wait_timeout(&self) -> Option<SignedDuration> {
        [Role::Launcher, Role::Worker]
            .into_iter()
            .find_map(|role| Options::of(self.view(role).annotations()).wait_timeout)
    }

    /// The slots of each worker.
    pub fn slots(&self) -> u32 {
        self.spec.slots_per_worker.map(i32::unsigned_abs).unwrap_or_else(|| self.view(Role::Worker).slots())
    }

    /// The workers' host names and addresses.
    pub fn hosts(&self) -> Hosts<'_> {
        Hosts {
            prefix: self.workers_name().into(),
            numbering: Numbering::FromZero,
            subdomain: self.metadata.name.as_deref().unwrap_or_default(),
            namespace: self.metadata.namespace.as_deref().unwrap_or_default(),
        }
    }

    /// The roster entries of the workers, with the fields that are known before the pods exist.
    pub fn roster_entries(&self) -> Vec<RosterEntry> {
        let hosts = self.hosts();
        let slots = self.slots();
        (0..self.worker_count()).map(|index| RosterEntry::new(&hosts, index, slots)).collect()
    }

    /// Whether workers may be added and removed while the launcher runs.
    pub fn is_elastic(&self) -> bool {
        self.spec.elastic == Some(true)
    }

    /// How many retries may follow the first attempt. The default is the same as a Job's.
    pub fn backoff_limit(&self) -> i32 {
        self.spec.backoff_limit.unwrap_or(6)
    }

    /// The labels that select the pods in this role of this job, and not those of an earlier job with the same name.
    pub fn pod_labels(&self, role: Role) -> StringMap {
        objects::map([
            (JOB_LABEL, self.name_any()),
            (JOB_UID_LABEL, self.uid().unwrap_or_default()),
            (ROLE_LABEL, role.as_str().to_owned()),
        ])
    }

    /// The user's template, with what Rollcall adds to it.
    pub fn wired_template(&self, role: Role, agent_image: &str) -> serde_json::Result<Value> {
        let mut template = self.template(role).clone();
        self.wire(role, agent_image, &mut Findings::default()).apply(&mut template)?;
        let mut labels = self.pod_labels(role);
        labels.extend(managed_labels(ControllerName::Mpijob));
        json_patch::merge(&mut template, &json!({"metadata": {"labels": labels}}));
        // Pins the main container, in case a webhook inserts another container before it.
        let pod = self.view(role);
        if let (false, Some(main)) = (pod.annotations().has(DEFAULT_CONTAINER), pod.default_container()) {
            json_patch::merge(&mut template, &json!({"metadata": {"annotations": {DEFAULT_CONTAINER: main.name()}}}));
        }
        Ok(template)
    }

    /// The patch that Rollcall applies to a template. Field paths in errors are relative to the pod.
    pub fn wire(&self, role: Role, agent_image: &str, findings: &mut Findings) -> Patch {
        let job = self.name_any();
        let pod = self.view(role);
        let Some(spec) = &pod.spec else { return Patch::default() };

        let mut patch = PatchBuilder::default();
        if pod.annotations().has(keys::FILES) {
            files::attach(&job, spec, &mut patch, findings);
        }
        if let (Role::Launcher, Some(container)) = (role, pod.default_container()) {
            launcher::move_own_prterun(container, &mut patch);
            env::inject(container, &[], launcher::VARIABLES.iter(), &mut patch);
            let awaited_uid = self.metadata.uid.as_deref();
            let agent =
                Agent { image: agent_image, identity: &[], awaited_uid, peers: None, timeout: self.wait_timeout() };
            launcher::attach(&job, &launcher::name(&job), &agent, spec, pod.annotations(), &mut patch, findings);
        }
        patch.build()
    }
}
