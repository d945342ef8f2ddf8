//! Adds one of Rollcall's volumes to a pod.

use super::{ContainerRef, PatchBuilder, Spec};
use crate::base::findings::Findings;
use json_patch::jsonptr::Pointer;
use k8s_openapi::api::core::v1::{Volume, VolumeMount};

const VOLUMES: &Pointer = Pointer::from_static("/spec/volumes");

/// The name and mount path of one of Rollcall's volumes.
pub struct Mount {
    pub name: &'static str,
    pub path: &'static str,
}

impl Mount {
    /// The entry for a container's `volumeMounts`.
    pub fn read_only(&self) -> VolumeMount {
        VolumeMount { read_only: Some(true), ..self.writable() }
    }

    /// The `volumeMounts` entry for a container that writes to the volume.
    pub fn writable(&self) -> VolumeMount {
        VolumeMount {
            name: self.name.to_owned(),
            mount_path: self.path.to_owned(),
            read_only: Some(false),
            ..VolumeMount::default()
        }
    }

    /// Adds the volume and its read-only mounts, where they are missing. `source` is a volume without its name.
    pub fn attach<'a>(
        &self,
        source: Volume,
        spec: &Spec<'_>,
        containers: impl IntoIterator<Item = ContainerRef<'a>>,
        patch: &mut PatchBuilder,
        findings: &mut Findings,
    ) {
        self.add_volume(source, spec, patch);
        for container in containers {
            self.mount(container, self.read_only(), patch, findings);
        }
    }

    /// Adds the `entry` to the container's `volumeMounts`, unless the container mounts the volume already.
    pub fn mount(
        &self,
        container: ContainerRef<'_>,
        entry: VolumeMount,
        patch: &mut PatchBuilder,
        findings: &mut Findings,
    ) {
        match container.volume_at(self.path) {
            None => container.add_mount(entry, patch),
            Some(name) if name == self.name => {}
            Some(name) => findings.invalid(
                format_args!("{}.volumeMounts", container.path),
                name,
                format_args!(
                    "is mounted at {}, where Rollcall mounts its own files: use a different mountPath",
                    self.path
                ),
            ),
        }
    }

    /// Adds the volume, unless the pod has it. `source` is a volume without its name.
    pub fn add_volume(&self, source: Volume, spec: &Spec<'_>, patch: &mut PatchBuilder) {
        if !spec.has_volume(self.name) {
            patch.append(VOLUMES, spec.volumes.is_some(), Volume { name: self.name.to_owned(), ..source });
        }
    }
}

impl ContainerRef<'_> {
    /// Appends an entry to the container's `volumeMounts`.
    pub fn add_mount(self, mount: VolumeMount, patch: &mut PatchBuilder) {
        patch.append(&self.path.pointer("volumeMounts"), self.volume_mounts().is_some(), mount);
    }
}
