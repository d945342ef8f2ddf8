//! Constructors for the parts of Kubernetes objects that several controllers create.

use k8s_openapi::{
    api::{
        core::v1::{
            Capabilities, ConfigMap, ConfigMapVolumeSource, EnvVar, EnvVarSource, ObjectFieldSelector, SeccompProfile,
            SecurityContext, Service, ServiceSpec, Volume,
        },
        rbac::v1::{RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
    },
};
use std::collections::BTreeMap;

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// Labels, annotations or a ConfigMap's data.
pub type StringMap = BTreeMap<String, String>;

/// What a RoleBinding can refer to.
pub enum RoleKind {
    Role,
    ClusterRole,
}

/// Owned copies of `texts`.
pub fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| (*text).to_owned()).collect()
}

/// A map of these keys and values.
pub fn map<const N: usize>(entries: [(&str, impl Into<String>); N]) -> StringMap {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect()
}

/// Requests or limits, by resource.
pub fn quantities<const N: usize>(amounts: [(&str, &str); N]) -> BTreeMap<String, Quantity> {
    map(amounts).into_iter().map(|(resource, amount)| (resource, Quantity(amount))).collect()
}

/// Metadata with nothing but a name.
pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

/// A selector for the pods that have all these labels.
pub fn selector(labels: StringMap) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

/// A headless Service that gives each selected pod a DNS record, whether or not the pod is ready.
pub fn headless_service(name: &str, selector: StringMap) -> Service {
    let spec = ServiceSpec {
        cluster_ip: Some("None".to_owned()),
        publish_not_ready_addresses: Some(true),
        selector: Some(selector),
        ..ServiceSpec::default()
    };
    Service { metadata: named(name), spec: Some(spec), status: None }
}

/// The size limit of a ConfigMap, counting keys and values.
pub const CONFIG_MAP_BYTES: usize = 1 << 20;

/// A ConfigMap that holds `data`.
pub fn config_map(name: &str, data: StringMap) -> ConfigMap {
    ConfigMap { metadata: named(name), data: Some(data), ..ConfigMap::default() }
}

/// A ConfigMap volume. The caller must set its name.
pub fn config_map_volume(config_map: &str) -> Volume {
    let source = ConfigMapVolumeSource { name: config_map.to_owned(), ..ConfigMapVolumeSource::default() };
    Volume { config_map: Some(source), ..Volume::default() }
}

/// An environment variable with a literal value.
pub fn env_var(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.to_owned(), value: Some(value.to_owned()), value_from: None }
}

/// An environment variable whose value the kubelet resolves from `source`.
pub fn env_var_from(name: &str, source: EnvVarSource) -> EnvVar {
    EnvVar { name: name.to_owned(), value: None, value_from: Some(source) }
}

/// An environment variable set from the pod's field at `path`, through the downward API.
pub fn field_env_var(name: &str, path: &str) -> EnvVar {
    let field = ObjectFieldSelector { field_path: path.to_owned(), api_version: None };
    env_var_from(name, EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() })
}

/// The container security context that the `restricted` Pod Security Standard requires.
pub fn unprivileged() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(strings(&["ALL"])), add: None }),
        ..SecurityContext::default()
    }
}

/// The seccomp profile that the `restricted` Pod Security Standard requires on a pod, or on each of its containers.
pub fn default_seccomp() -> SeccompProfile {
    SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }
}

/// A RoleBinding called `name` that binds `role` to `subject`.
pub fn role_binding(name: &str, kind: RoleKind, role: &str, subject: Subject) -> RoleBinding {
    let kind = match kind {
        RoleKind::Role => "Role",
        RoleKind::ClusterRole => "ClusterRole",
    };
    RoleBinding {
        metadata: named(name),
        role_ref: RoleRef { api_group: Some(RBAC_GROUP.to_owned()), kind: kind.to_owned(), name: role.to_owned() },
        subjects: Some(vec![subject]),
    }
}

/// The RBAC subject for a ServiceAccount.
pub fn account_subject(namespace: &str, account: &str) -> Subject {
    Subject {
        kind: "ServiceAccount".to_owned(),
        name: account.to_owned(),
        namespace: Some(namespace.to_owned()),
        api_group: None,
    }
}

/// The RBAC subject for a user.
pub fn user_subject(user: &str) -> Subject {
    Subject { kind: "User".to_owned(), name: user.to_owned(), namespace: None, api_group: Some(RBAC_GROUP.to_owned()) }
}
