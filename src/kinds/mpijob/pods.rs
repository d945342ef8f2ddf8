//! What follows from an MPIJob's spec for its pods: their names, their slots, and what Rollcall adds to them.

use super::types::MPIJob;
use crate::{
    base::{
        findings::Findings,
        objects::{self, StringMap},
        settings::ControllerName,
    },
    inject::{
        barrier::Agent,
        error_output,
        files::{self, RosterEntry},
        launcher,
    },
    live::cache::managed_labels,
    model::{
        group::{Hosts, MOST_HOSTS, Numbering, Options, keys},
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
/// A StatefulSet adopts any orphan that it selects, so it must select nothing that another job left.
pub const JOB_UID_LABEL: &str = "rollcall.dev/job-uid";

/// Which of the job's two templates a pod comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Launcher,
    Worker,
}

impl Role {
    /// The role as it stands in labels, and in the name of its template's field.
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

    /// `numWorkers`, held to its limits: an object may have been stored without validation.
    pub fn worker_count(&self) -> u32 {
        u32::try_from(self.spec.num_workers).unwrap_or(0).min(MOST_HOSTS)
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

    /// After how long it gives up waiting for its workers, by either template.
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

    /// What is known of the workers before they exist.
    pub fn roster_entries(&self) -> Vec<RosterEntry> {
        let hosts = self.hosts();
        let slots = self.slots();
        (0..self.worker_count()).map(|index| RosterEntry::new(&hosts, index, slots)).collect()
    }

    /// Whether workers may come and go under the launcher.
    pub fn is_elastic(&self) -> bool {
        self.spec.elastic == Some(true)
    }

    /// How many attempts may follow the first. The default is that of a Job.
    pub fn backoff_limit(&self) -> i32 {
        self.spec.backoff_limit.unwrap_or(6)
    }

    /// The labels that select this very job's pods in this role.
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
        // So that it stays the main one, whatever a webhook puts before it.
        let pod = self.view(role);
        if let (false, Some(main)) = (pod.annotations().has(DEFAULT_CONTAINER), pod.default_container()) {
            json_patch::merge(&mut template, &json!({"metadata": {"annotations": {DEFAULT_CONTAINER: main.name()}}}));
        }
        Ok(template)
    }

    /// What Rollcall adds to a template. Faults are named as in a pod.
    pub fn wire(&self, role: Role, agent_image: &str, findings: &mut Findings) -> Patch {
        let job = self.name_any();
        let pod = self.view(role);
        let Some(spec) = &pod.spec else { return Patch::default() };

        let mut patch = PatchBuilder::default();
        if pod.annotations().has(keys::FILES) {
            files::attach(&job, spec, &mut patch, findings);
        }
        if let (Role::Launcher, Some(container)) = (role, pod.default_container()) {
            error_output::keep(container, &mut patch);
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
