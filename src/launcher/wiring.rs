//! The changes that make a pod, or a pod template, a launcher.

use super::{AGENT_DIR, CONFIG_DIR, config_name};
use crate::{
    findings::Findings,
    group::Tags,
    pod::{Patch, Spec, Volume, env::Var},
};
use serde_json::{Value, json};

pub const AGENT_CONTAINER: &str = "rollcall-agent";
const AGENT: Volume = Volume { name: "rollcall-agent", path: AGENT_DIR };
const CONFIG: Volume = Volume { name: "rollcall-mpi", path: CONFIG_DIR };

pub struct Wiring<'a> {
    pub job: &'a str,
    /// The ServiceAccount for a launcher that has none of its own.
    pub account: &'a str,
    pub agent_image: &'a str,
    /// The agent's container holds the launcher back until the host files say that this UID is ready:
    /// with a worker missing, `mpirun` would run on the rest and report success. `None` is the pod's own.
    pub uid: Option<&'a str>,
    /// For the agent's container, what admission gives every other.
    pub variables: &'a [Var<'a>],
}

impl Wiring<'_> {
    /// Everything but [`VARIABLES`](super::VARIABLES), which have their place among the container's others.
    pub fn apply(&self, spec: &Spec<'_>, annotations: &Tags<'_>, patch: &mut Patch, findings: &mut Findings) {
        if spec.automount_service_account_token == Some(false) {
            let problem = "leaves the MPI launcher no way to reach its workers: remove it";
            findings.invalid("spec.automountServiceAccountToken", false, problem);
        }
        if spec.own_account().is_none() {
            patch.add("/spec/serviceAccountName", self.account);
            if spec.service_account.is_some() {
                patch.add("/spec/serviceAccount", self.account);
            }
        }

        let launcher = spec.default_container(annotations);
        let scripts = json!({"configMap": {"name": config_name(self.job), "defaultMode": 0o555}});
        AGENT.attach(json!({"emptyDir": {}}), spec, launcher, patch, findings);
        CONFIG.attach(scripts, spec, launcher, patch, findings);
        if !spec.init_containers.iter().flatten().any(|container| container.name.0 == AGENT_CONTAINER) {
            patch.append("/spec/initContainers", spec.init_containers.is_some(), &self.agent_container(spec));
        }
    }

    fn agent_container(&self, spec: &Spec<'_>) -> Value {
        // Requests equal to limits keep a Guaranteed pod Guaranteed.
        let resources = json!({"cpu": "100m", "memory": "64Mi"});
        let runs_as_root = spec.security_context.as_ref().is_some_and(|context| context.run_as_user == Some(0));
        let uid = match self.uid {
            Some(uid) => json!({"name": "ROLLCALL_AWAIT_UID", "value": uid}),
            None => json!({"name": "ROLLCALL_AWAIT_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}),
        };
        json!({
            "name": AGENT_CONTAINER,
            "image": self.agent_image,
            "args": ["agent", "install"],
            "env": self.variables.iter().map(|variable| json!(variable)).chain([uid]).collect::<Value>(),
            "resources": {"requests": resources, "limits": resources},
            "securityContext": {
                "runAsNonRoot": !runs_as_root, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumeMounts": [AGENT.mount(false), CONFIG.mount(true)],
        })
    }
}
