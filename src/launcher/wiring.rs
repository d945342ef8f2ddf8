//! The changes that make a pod, or a pod template, a launcher.

use super::{AGENT_DIR, CONFIG_DIR, config_name};
use crate::{
    findings::Findings,
    objects,
    pod::{ContainerPath, Mount, PatchBuilder, Spec, env::Var},
    tags::Tags,
};
use json_patch::jsonptr::Pointer;
use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, EmptyDirVolumeSource, EnvVar, EnvVarSource, ObjectFieldSelector,
    ResourceRequirements, SecurityContext, Volume,
};

/// The init container that delivers the agent, and holds the launcher back until its workers run.
pub const AGENT_CONTAINER: &str = "rollcall-agent";
const AGENT: Mount = Mount { name: "rollcall-agent", path: AGENT_DIR };
const CONFIG: Mount = Mount { name: "rollcall-mpi", path: CONFIG_DIR };
const AWAITED_UID: &str = "ROLLCALL_AWAIT_UID";

const SPEC: &Pointer = Pointer::from_static("/spec");
const INIT_CONTAINERS: &Pointer = Pointer::from_static("/spec/initContainers");

/// What differs from one launcher to another.
pub struct Wiring<'a> {
    pub job: &'a str,
    /// The ServiceAccount for a launcher that has none of its own.
    pub account: &'a str,
    pub agent_image: &'a str,
    /// The agent holds the launcher back until the host files say that this UID is ready. `None` is the pod's own.
    pub awaited_uid: Option<&'a str>,
    /// The variables that admission gives every container, and so the agent's too.
    pub identity: &'a [Var<'a>],
}

impl Wiring<'_> {
    /// Adds everything but [`VARIABLES`](super::VARIABLES), which have their place among the container's others.
    pub fn apply(&self, spec: &Spec<'_>, annotations: &Tags<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
        self.set_account(spec, patch, findings);

        let launcher = spec.default_container(annotations);
        let empty = Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() };
        AGENT.attach(empty, spec, launcher, patch, findings);
        CONFIG.attach(self.host_files(), spec, launcher, patch, findings);

        let mut init_containers = spec.all_containers().filter(|found| matches!(found.path, ContainerPath::Init(_)));
        if !init_containers.any(|container| container.name() == AGENT_CONTAINER) {
            patch.append(INIT_CONTAINERS, spec.init_containers.is_some(), self.agent_container(spec));
        }
    }

    fn set_account(&self, spec: &Spec<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
        if spec.automount_service_account_token == Some(false) {
            let problem = "leaves the MPI launcher no way to reach its workers: remove it";
            findings.invalid("spec.automountServiceAccountToken", false, problem);
        }
        if spec.own_account().is_none() {
            patch.set(SPEC, "serviceAccountName", self.account);
            if spec.service_account.is_some() {
                patch.set(SPEC, "serviceAccount", self.account);
            }
        }
    }

    fn host_files(&self) -> Volume {
        let executable = ConfigMapVolumeSource {
            name: config_name(self.job),
            default_mode: Some(0o555),
            ..ConfigMapVolumeSource::default()
        };
        Volume { config_map: Some(executable), ..Volume::default() }
    }

    fn agent_container(&self, spec: &Spec<'_>) -> Container {
        let identity = self.identity.iter().map(|variable| objects::variable(variable.name, &variable.value));
        // Requests equal to limits keep a Guaranteed pod Guaranteed.
        let amounts = Some(objects::quantities([("cpu", "100m"), ("memory", "64Mi")]));
        let runs_as_root = spec.security_context.as_ref().is_some_and(|context| context.run_as_user == Some(0));
        Container {
            name: AGENT_CONTAINER.to_owned(),
            image: Some(self.agent_image.to_owned()),
            args: Some(objects::strings(&["agent", "install"])),
            env: Some(identity.chain([self.awaited_uid_variable()]).collect()),
            resources: Some(ResourceRequirements { requests: amounts.clone(), limits: amounts, claims: None }),
            security_context: Some(SecurityContext {
                run_as_non_root: Some(!runs_as_root),
                read_only_root_filesystem: Some(true),
                seccomp_profile: Some(objects::default_seccomp()),
                ..objects::unprivileged()
            }),
            volume_mounts: Some(vec![AGENT.writable(), CONFIG.read_only()]),
            ..Container::default()
        }
    }

    fn awaited_uid_variable(&self) -> EnvVar {
        if let Some(uid) = self.awaited_uid {
            return objects::variable(AWAITED_UID, uid);
        }
        let own_uid = ObjectFieldSelector { field_path: "metadata.uid".to_owned(), api_version: None };
        objects::variable_from(AWAITED_UID, EnvVarSource { field_ref: Some(own_uid), ..EnvVarSource::default() })
    }
}
