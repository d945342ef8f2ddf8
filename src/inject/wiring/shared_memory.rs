//! Mounts a larger `/dev/shm`. The default of 64 MiB is too small for NCCL, MPI, Ray's object store or a data loader.

use super::NewPod;
use crate::{
    inject::barrier,
    model::{
        group::Framework,
        pod::{ContainerRef, Mount, PatchBuilder},
    },
};
use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, Volume};

const MOUNT: Mount = Mount { name: "rollcall-shm", path: "/dev/shm" };

/// Whether the pod gets Rollcall's volume: a framework needs shared memory, and the pod does not provide any.
pub(super) fn is_added(pod: &NewPod<'_>) -> bool {
    let is_wanted = pod.member.options.frameworks.iter().any(|framework| *framework != Framework::Env);
    let has_own = |container: ContainerRef<'_>| {
        container.volume_at(MOUNT.path).is_some_and(|name| name != MOUNT.name) || container.volume_at("/dev").is_some()
    };
    is_wanted && pod.spec.host_ipc != Some(true) && !pod.spec.all_containers().any(has_own)
}

/// Mounts one memory-backed volume in all the user's containers.
pub(super) fn attach(pod: &NewPod<'_>, patch: &mut PatchBuilder) {
    if !is_added(pod) {
        return;
    }
    let memory = EmptyDirVolumeSource { medium: Some("Memory".to_owned()), ..EmptyDirVolumeSource::default() };
    MOUNT.add_volume(Volume { empty_dir: Some(memory), ..Volume::default() }, pod.spec, patch);
    for container in pod.spec.all_containers() {
        if !barrier::is_own(container) && container.volume_at(MOUNT.path).is_none() {
            container.add_mount(MOUNT.writable(), patch);
        }
    }
}
