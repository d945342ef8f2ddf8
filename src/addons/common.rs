//! Helpers shared by the Spark history server and Jenkins, which both run a server from a third-party image.

use crate::{
    base::objects::{self, StringMap},
    live::cache::{Object, StatefulSetView},
    model::group::keys::CONFIG_HASH,
};
use k8s_openapi::{
    api::core::v1::{
        ContainerPort, EnvVar, EnvVarSource, PersistentVolumeClaimVolumeSource, PodSecurityContext, PodSpec,
        PodTemplateSpec, SecretKeySelector, Volume, VolumeMount,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

/// A template whose pods are replaced when `config_hash` changes.
pub fn pod_template(labels: StringMap, config_hash: &str, spec: PodSpec) -> PodTemplateSpec {
    let metadata = ObjectMeta {
        labels: Some(labels),
        annotations: Some(objects::map([(CONFIG_HASH, config_hash)])),
        ..ObjectMeta::default()
    };
    PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) }
}

/// A pod security context that, with [`objects::unprivileged`] containers, meets the `restricted` Pod Security
/// Standard.
pub fn run_as(user: i64) -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: Some(user),
        run_as_group: Some(user),
        fs_group: Some(user),
        fs_group_change_policy: Some("OnRootMismatch".to_owned()),
        seccomp_profile: Some(objects::default_seccomp()),
        ..PodSecurityContext::default()
    }
}

/// An environment variable set from `key` of a Secret.
pub fn from_secret(variable: &str, secret: &str, key: &str) -> EnvVar {
    let selector = SecretKeySelector { name: secret.to_owned(), key: key.to_owned(), optional: None };
    objects::env_var_from(variable, EnvVarSource { secret_key_ref: Some(selector), ..EnvVarSource::default() })
}

/// A named TCP port of a container.
pub fn port(name: &str, number: i32) -> ContainerPort {
    ContainerPort { name: Some(name.to_owned()), container_port: number, ..ContainerPort::default() }
}

/// A volume called `name` that is backed by the PersistentVolumeClaim `claim`.
pub fn claim_volume(name: &str, claim: &str) -> Volume {
    let source = PersistentVolumeClaimVolumeSource { claim_name: claim.to_owned(), read_only: None };
    Volume { name: name.to_owned(), persistent_volume_claim: Some(source), ..Volume::default() }
}

/// A mount of the whole `volume` at `path`.
pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.to_owned(), mount_path: path.to_owned(), ..VolumeMount::default() }
}

/// How many replicas of a StatefulSet or Deployment are ready, or 0 while a rollout is in progress.
pub fn ready_replicas(workload: &Object) -> i32 {
    let StatefulSetView { status, .. } = workload.view().unwrap_or_default();
    let is_current = status.observed_generation == workload.generation && status.updated_replicas == status.replicas;
    if is_current { status.ready_replicas } else { 0 }
}
