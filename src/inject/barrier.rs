//! The init containers that hold a pod at the start barrier. They come after the user's own init containers.
//!
//! `rollcall-agent` does the waiting. With `wait-for` it runs in the main container's image, so a pod that is waiting
//! has pulled that image, and `rollcall-copy` first copies the static binary into a volume. Otherwise `rollcall-agent`
//! runs in Rollcall's image and copies the binary itself: a supervised group also waits in its main containers.
//!
//! Both take their resources, user and seccomp profile from the main container. A LimitRange or policy that admits
//! the main container therefore admits them, and because they run before it, they add nothing to the pod's requests.
//! The one difference is that they never request whole CPUs in a Guaranteed pod.

use crate::{
    base::{findings::Findings, objects, tags::Tags},
    contract::{
        barrier::config_name,
        pod::{AGENT_CONTAINER, AGENT_DIR, AWAITED_UID_VARIABLE, BARRIER_DIR, OWN_IPS_VARIABLE, agent_binary},
    },
    model::pod::{ContainerPath, ContainerRef, Mount, PatchBuilder, Spec, env::Var},
};
use json_patch::jsonptr::Pointer;
use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, EmptyDirVolumeSource, EnvVar, SecurityContext, Volume,
};
use k8s_openapi::jiff::SignedDuration;
use std::num::NonZeroU16;

const COPY_CONTAINER: &str = "rollcall-copy";

pub const MOUNT: Mount = Mount { name: "rollcall-wait", path: BARRIER_DIR };
const BINARY: Mount = Mount { name: "rollcall-agent", path: AGENT_DIR };
const INIT_CONTAINERS: &Pointer = Pointer::from_static("/spec/initContainers");

/// Whether Rollcall has added this container, in an earlier review of the same pod.
pub fn is_own(container: ContainerRef<'_>) -> bool {
    [AGENT_CONTAINER, COPY_CONTAINER].contains(&container.name())
}

/// The init containers of one pod.
pub struct Agent<'a> {
    pub image: &'a str,
    /// The environment variables that admission gives to every container.
    pub identity: &'a [Var<'a>],
    /// The UID that the barrier must list. `None` stands for the pod's own UID.
    pub awaited_uid: Option<&'a str>,
    pub peers: Option<Peers<'a>>,
    /// How long the pod may wait.
    pub timeout: Option<SignedDuration>,
}

/// What the agent checks from inside the pod once the start barrier of the `job` has released the pod. If there is no
/// address to check, the init container does not wait.
pub struct Peers<'a> {
    pub job: &'a str,
    /// The name that must resolve to the head's current pod.
    pub head_address: Option<String>,
    /// The port on which the head must accept a connection.
    pub head_port: Option<NonZeroU16>,
    /// The name that must resolve to this pod.
    pub own_address: Option<String>,
    /// Whether the main container runs under the agent, and so needs the binary and the barrier too.
    pub is_supervised: bool,
}

impl Agent<'_> {
    /// Adds the init containers and volumes that the pod does not have yet. An MPI launcher passes `host_files`: the
    /// launcher also waits at the barrier in that volume, and keeps the binary for its remote shell.
    pub fn attach(
        &self,
        host_files: Option<&Mount>,
        spec: &Spec<'_>,
        annotations: &Tags<'_>,
        patch: &mut PatchBuilder,
        findings: &mut Findings,
    ) {
        let Some(main) = spec.default_container(annotations) else { return };
        let empty = Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() };
        let supervised = self.peers.as_ref().is_some_and(|peers| peers.is_supervised).then_some(main);
        BINARY.attach(empty, spec, host_files.and(Some(main)), patch, findings);
        if let Some(main) = supervised {
            // The supervisor keeps its state there, to find it again after a restart of the container.
            BINARY.mount(main, BINARY.writable(), patch, findings);
        }

        let mut containers = Vec::new();
        if let Some(peers) = &self.peers {
            MOUNT.attach(peers.volume(), spec, supervised, patch, findings);
            if !peers.is_supervised {
                containers.push(self.copy_container(main));
            }
        }
        containers.push(self.agent_container(host_files, main));

        let is_init = |found: &ContainerRef<'_>| matches!(found.path, ContainerPath::Init(_));
        for container in containers {
            if !spec.all_containers().filter(is_init).any(|found| found.name() == container.name) {
                patch.append(INIT_CONTAINERS, spec.init_containers.is_some(), container);
            }
        }
    }

    fn copy_container(&self, main: ContainerRef<'_>) -> Container {
        Container {
            args: Some(objects::strings(&["agent", "copy"])),
            volume_mounts: Some(vec![BINARY.writable()]),
            ..self.beside(main, COPY_CONTAINER)
        }
    }

    fn agent_container(&self, host_files: Option<&Mount>, main: ContainerRef<'_>) -> Container {
        let mut container = self.beside(main, AGENT_CONTAINER);
        let runs_in_main_image = self.peers.as_ref().is_some_and(|peers| !peers.is_supervised);
        if runs_in_main_image {
            container.image = Some(main.image().to_owned());
            container.image_pull_policy = main.image_pull_policy().map(str::to_owned);
            container.command = Some(vec![agent_binary()]);
            container.working_dir = Some("/".to_owned());
        }
        let args = container.args.insert(objects::strings(&["agent", host_files.map_or("wait", |_| "install")]));
        let env = container.env.get_or_insert_default();
        let mounts = container.volume_mounts.get_or_insert_default();

        env.push(self.awaited_uid_variable());
        mounts.push(if runs_in_main_image { BINARY.read_only() } else { BINARY.writable() });
        mounts.extend(host_files.map(Mount::read_only));
        if let Some(peers) = &self.peers {
            args.extend(peers.flags());
            env.push(objects::field_env_var(OWN_IPS_VARIABLE, "status.podIPs"));
            mounts.push(MOUNT.read_only());
        }
        args.extend(self.timeout.map(|timeout| format!("--timeout={}s", timeout.as_secs())));
        // If the wait times out, the pod's status says why. This container's log has only Rollcall's own messages.
        Container { termination_message_policy: Some("FallbackToLogsOnError".to_owned()), ..container }
    }

    fn awaited_uid_variable(&self) -> EnvVar {
        match self.awaited_uid {
            Some(uid) => objects::env_var(AWAITED_UID_VARIABLE, uid),
            None => objects::field_env_var(AWAITED_UID_VARIABLE, "metadata.uid"),
        }
    }

    /// A container in Rollcall's image that is admitted wherever `main` is.
    fn beside(&self, main: ContainerRef<'_>, name: &str) -> Container {
        let env: Vec<EnvVar> = self.identity.iter().map(Var::to_entry).collect();
        Container {
            name: name.to_owned(),
            image: Some(self.image.to_owned()),
            env: (!env.is_empty()).then_some(env),
            resources: main.resources_for_init_container(),
            security_context: Some(confined_like(main)),
            ..Container::default()
        }
    }
}

impl Peers<'_> {
    /// The ConfigMap is optional, so that the user's init containers need not wait for the controller.
    fn volume(&self) -> Volume {
        let source = ConfigMapVolumeSource { name: config_name(self.job), optional: Some(true), ..Default::default() };
        Volume { config_map: Some(source), ..Volume::default() }
    }

    fn flags(&self) -> impl Iterator<Item = String> {
        let flags = [
            self.head_address.as_ref().map(|address| format!("--head-address={address}")),
            self.head_port.map(|port| format!("--head-port={port}")),
            self.own_address.as_ref().map(|address| format!("--own-address={address}")),
            self.is_supervised.then(|| "--copy".to_owned()),
        ];
        flags.into_iter().flatten()
    }
}

/// A security context with no privileges. Settings that `main` inherits from the pod are inherited here too.
fn confined_like(main: ContainerRef<'_>) -> SecurityContext {
    let own = main.security_context();
    SecurityContext {
        run_as_user: own.and_then(|own| own.run_as_user),
        run_as_group: own.and_then(|own| own.run_as_group),
        run_as_non_root: own.and_then(|own| own.run_as_non_root),
        seccomp_profile: own.and_then(|own| own.seccomp_profile.as_deref().cloned()),
        read_only_root_filesystem: Some(true),
        ..objects::unprivileged()
    }
}
