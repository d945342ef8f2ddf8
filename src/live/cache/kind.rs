//! Kinds of object, and the key by which one object is found.

use k8s_openapi::{
    Resource,
    api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core, networking::v1 as networking, rbac::v1 as rbac},
};
use std::fmt::{self, Display};

/// A kind of Kubernetes object, in the API version that Rollcall uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
}

impl Kind {
    pub const CLAIM: Self = Self::of::<core::PersistentVolumeClaim>();
    pub const CONFIG_MAP: Self = Self::of::<core::ConfigMap>();
    pub const DEPLOYMENT: Self = Self::of::<apps::Deployment>();
    pub const EVENT: Self = Self::of::<core::Event>();
    pub const JOB: Self = Self::of::<batch::Job>();
    pub const NAMESPACE: Self = Self::of::<core::Namespace>();
    pub const NETWORK_POLICY: Self = Self::of::<networking::NetworkPolicy>();
    pub const NODE: Self = Self::of::<core::Node>();
    pub const POD: Self = Self::of::<core::Pod>();
    pub const REPLICA_SET: Self = Self::of::<apps::ReplicaSet>();
    pub const ROLE: Self = Self::of::<rbac::Role>();
    pub const ROLE_BINDING: Self = Self::of::<rbac::RoleBinding>();
    pub const SECRET: Self = Self::of::<core::Secret>();
    pub const SERVICE: Self = Self::of::<core::Service>();
    pub const SERVICE_ACCOUNT: Self = Self::of::<core::ServiceAccount>();
    pub const STATEFUL_SET: Self = Self::of::<apps::StatefulSet>();

    /// The kind of a built-in Kubernetes type.
    pub const fn of<T: Resource>() -> Self {
        Self { name: T::KIND, api_version: T::API_VERSION }
    }

    /// The API group, which is empty for the core group.
    pub fn group(self) -> &'static str {
        group_of(self.api_version)
    }

    /// The version without its group.
    pub fn version(self) -> &'static str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// An object's kind, namespace and name. A key is displayed as the kind and the name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl Key {
    /// The key of the object `name`.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, kind: Kind, name: &str) -> Self {
        Self::new(kind, &self.namespace, name)
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}
