//! The init containers that hold a pod back. They come after the user's own.
//!
//! `rollcall-agent` does the waiting. With `wait-for` it has two before it: `rollcall-copy` puts the static binary in a
//! volume, and `rollcall-pull` runs that in the main container's image. So a pod whose agent runs has pulled that
//! image. The waiting itself stays in Rollcall's image, where no foreign C library has a say in how names resolve.
//! A supervised pod needs neither, since its group waits in the main containers. Its `rollcall-agent` copies the binary.
//!
//! Each takes its resources, its user and its seccomp profile from the main container. So whatever LimitRange or
//! policy admits that one admits these, and since they run before it, the pod needs no more of its node.

use super::{AGENT_DIR, MOUNT, OWN_IPS_VARIABLE, config_name};
use crate::{
    base::{findings::Findings, objects, tags::Tags},
    model::pod::{ContainerPath, ContainerRef, Mount, PatchBuilder, Spec, env::Var},
};
use json_patch::jsonptr::Pointer;
use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, EmptyDirVolumeSource, EnvVar, SecurityContext, Volume,
};
use k8s_openapi::jiff::SignedDuration;
use std::num::NonZeroU16;

/// The init container that waits, and whose log says what for.
pub const AGENT_CONTAINER: &str = "rollcall-agent";
const COPY_CONTAINER: &str = "rollcall-copy";
const PULL_CONTAINER: &str = "rollcall-pull";

const BINARY: Mount = Mount { name: "rollcall-agent", path: AGENT_DIR };
const INIT_CONTAINERS: &Pointer = Pointer::from_static("/spec/initContainers");

/// Whether this is one of those containers, as it can be when a pod is admitted again.
pub fn is_own(container: ContainerRef<'_>) -> bool {
    [AGENT_CONTAINER, COPY_CONTAINER, PULL_CONTAINER].contains(&container.name())
}

/// The agent of one pod.
pub struct Agent<'a> {
    pub image: &'a str,
    /// The variables that admission gives every container, and so these too.
    pub identity: &'a [Var<'a>],
    /// The UID that a barrier must let through. `None` is the pod's own.
    pub awaited_uid: Option<&'a str>,
    pub peers: Option<Peers<'a>>,
    /// After how long it gives up.
    pub timeout: Option<SignedDuration>,
}

/// What `wait-for` has the agent check from inside the pod, once the barrier of the `job` has let it through. With
/// no address to check, it does not wait at all.
pub struct Peers<'a> {
    pub job: &'a str,
    /// It must resolve to the head's current pod.
    pub head_address: Option<String>,
    /// The head must accept a connection there.
    pub head_port: Option<NonZeroU16>,
    /// It must resolve to this pod.
    pub own_address: Option<String>,
    /// Whether the main container runs under the agent, and so needs the binary and the barrier too.
    pub is_supervised: bool,
}

impl Agent<'_> {
    /// Adds whatever is missing of the containers and their volumes. A launcher has `host_files`, whose barrier it waits at
    /// too, and keeps the binary for its remote shell.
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
        BINARY.attach(empty, spec, host_files.and(Some(main)).or(supervised), patch, findings);

        let mut containers = Vec::new();
        if let Some(peers) = &self.peers {
            MOUNT.attach(peers.volume(), spec, supervised, patch, findings);
            if !peers.is_supervised {
                containers.extend([self.copy_container(main), self.pull_container(main)]);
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

    fn pull_container(&self, main: ContainerRef<'_>) -> Container {
        Container {
            image: Some(main.image().to_owned()),
            image_pull_policy: main.image_pull_policy().map(str::to_owned),
            command: Some(vec![format!("{AGENT_DIR}/rollcall"), "--version".to_owned()]),
            working_dir: Some("/".to_owned()),
            volume_mounts: Some(vec![BINARY.read_only()]),
            ..self.beside(main, PULL_CONTAINER)
        }
    }

    fn agent_container(&self, host_files: Option<&Mount>, main: ContainerRef<'_>) -> Container {
        let mut container = self.beside(main, AGENT_CONTAINER);
        let args = container.args.insert(objects::strings(&["agent", host_files.map_or("wait", |_| "install")]));
        let env = container.env.get_or_insert_default();
        let mounts = container.volume_mounts.get_or_insert_default();

        env.push(self.awaited_uid_variable());
        if let Some(host_files) = host_files {
            mounts.extend([BINARY.writable(), host_files.read_only()]);
        }
        if let Some(peers) = &self.peers {
            args.extend(peers.flags());
            env.push(objects::field_variable(OWN_IPS_VARIABLE, "status.podIPs"));
            mounts.push(MOUNT.read_only());
            mounts.extend(peers.is_supervised.then(|| BINARY.writable()));
        }
        args.extend(self.timeout.map(|timeout| format!("--timeout={}s", timeout.as_secs())));
        // So that the pod's status says why, if it gives up.
        Container { termination_message_policy: Some("FallbackToLogsOnError".to_owned()), ..container }
    }

    fn awaited_uid_variable(&self) -> EnvVar {
        const NAME: &str = "ROLLCALL_AWAIT_UID";
        match self.awaited_uid {
            Some(uid) => objects::variable(NAME, uid),
            None => objects::field_variable(NAME, "metadata.uid"),
        }
    }

    /// A container in Rollcall's image that is admitted wherever `main` is.
    fn beside(&self, main: ContainerRef<'_>, name: &str) -> Container {
        let env: Vec<EnvVar> = self.identity.iter().map(Var::to_entry).collect();
        Container {
            name: name.to_owned(),
            image: Some(self.image.to_owned()),
            env: (!env.is_empty()).then_some(env),
            resources: main.resources_without_devices(),
            security_context: Some(confined_like(main)),
            ..Container::default()
        }
    }
}

impl Peers<'_> {
    /// Optional, so that the user's init containers need not wait for the controller.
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

/// No privileges. What `main` leaves to the pod is left to the pod here too.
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
