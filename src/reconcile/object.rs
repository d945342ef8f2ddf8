//! An object of any kind, in the form in which it is cached.
//!
//! Decoded Kubernetes objects are many times the size of their JSON. So a pod is reduced to the few
//! facts that matter, and anything else is kept as text.

use crate::{
    api::API_VERSION,
    group::{Naming, Tags},
    pod::Pod,
};
use serde::Deserialize;
use serde_json::Value;
use std::fmt::{self, Display};

/// On everything that Rollcall makes. The second holds the controller's name.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const CONTROLLER: &str = "rollcall.dev/controller";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
}

macro_rules! kinds {
    ($($api_version:expr => $($constant:ident $name:literal),*;)*) => {
        impl Kind {
            $($(pub const $constant: Self = Self { name: $name, api_version: $api_version };)*)*
        }
    };
}

kinds! {
    "v1" => POD "Pod", CONFIG_MAP "ConfigMap", SECRET "Secret", SERVICE "Service", SERVICE_ACCOUNT "ServiceAccount",
        NAMESPACE "Namespace", CLAIM "PersistentVolumeClaim", EVENT "Event";
    "apps/v1" => STATEFUL_SET "StatefulSet", DEPLOYMENT "Deployment";
    "batch/v1" => JOB "Job";
    "rbac.authorization.k8s.io/v1" => ROLE "Role", ROLE_BINDING "RoleBinding";
    API_VERSION => MPI_JOB "MPIJob", SPARK "SparkHistoryServer", PIPELINE "ClusterPipeline";
}

impl Kind {
    pub fn is_grant(self) -> bool {
        self == Self::ROLE || self == Self::ROLE_BINDING
    }
}

/// The namespace is empty for an object outside any.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}

#[derive(Debug)]
pub struct Object {
    pub key: Key,
    pub version: String,
    pub uid: String,
    /// The controller among its owners.
    pub owner: Option<Owner>,
    pub is_deleting: bool,
    /// Whether it has the label of what Rollcall makes.
    pub is_managed: bool,
    body: Body,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// By kind and name, whatever its UID.
    pub fn is(&self, key: &Key) -> bool {
        self.kind == key.kind.name && self.name == key.name
    }
}

#[derive(Debug, PartialEq)]
enum Body {
    Pod(Box<PodFacts>),
    Json(Box<str>),
}

#[derive(Debug, PartialEq)]
pub struct PodFacts {
    pub labels: Tags<'static>,
    pub annotations: Tags<'static>,
    subdomain: String,
    pub account: String,
    pub slots: u32,
    /// The ConfigMaps that it mounts.
    pub config_maps: Vec<String>,
    pub node: Option<String>,
    pub ip: Option<String>,
    pub has_ended: bool,
    /// Whether the container in which ranks would run is running.
    pub is_running: bool,
    pub is_ready: bool,
    /// What keeps it from being scheduled or started.
    pub obstacle: Option<String>,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, wanted: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == wanted).unwrap_or(&Value::Null)
}

impl Object {
    pub fn new(kind: Kind, mut json: Value) -> Self {
        let mut take =
            |parent: &str, field: &str| json.pointer_mut(parent).and_then(Value::as_object_mut)?.remove(field);
        let version = take("/metadata", "resourceVersion").as_ref().and_then(text).unwrap_or_default();
        take("/metadata", "managedFields");
        take("/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration");
        if kind == Kind::SECRET {
            take("", "data");
        }

        let metadata = &json["metadata"];
        let field = |name: &str| text(&metadata[name]).unwrap_or_default();
        let owner = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true);
        Self {
            key: Key { kind, namespace: field("namespace"), name: field("name") },
            version,
            uid: field("uid"),
            owner: owner.and_then(|owner| Owner::deserialize(owner).ok()),
            is_deleting: metadata["deletionTimestamp"].is_string(),
            is_managed: metadata["labels"][MANAGED_BY] == "rollcall",
            body: if kind == Kind::POD {
                Body::Pod(PodFacts::of(&json).into())
            } else {
                Body::Json(json.to_string().as_str().into())
            },
        }
    }

    /// The object, unless it is a pod.
    pub fn json(&self) -> Value {
        match &self.body {
            Body::Json(json) => serde_json::from_str(json).unwrap_or_default(),
            Body::Pod(_) => Value::Null,
        }
    }

    pub fn pod(&self) -> Option<&PodFacts> {
        match &self.body {
            Body::Pod(facts) => Some(facts),
            Body::Json(_) => None,
        }
    }

    /// A pod that has neither ended nor been told to.
    pub fn live_pod(&self) -> Option<&PodFacts> {
        self.pod().filter(|pod| !self.is_deleting && !pod.has_ended)
    }

    pub fn naming(&self) -> Option<Naming<'_>> {
        let PodFacts { labels, annotations, subdomain, .. } = self.pod()?;
        Some(Naming { name: &self.key.name, namespace: &self.key.namespace, subdomain, labels, annotations })
    }

    pub fn is_owned_by(&self, owner: &Self) -> bool {
        // An owner reference can name any UID, but Kubernetes honours none across namespaces.
        let in_reach = owner.key.namespace.is_empty() || owner.key.namespace == self.key.namespace;
        in_reach && self.owner.as_ref().is_some_and(|reference| reference.uid == owner.uid)
    }

    /// Whether a controller could tell the two apart.
    pub fn looks_like(&self, other: &Self) -> bool {
        (&self.uid, &self.owner, self.is_deleting, &self.body)
            == (&other.uid, &other.owner, other.is_deleting, &other.body)
    }
}

impl PodFacts {
    fn of(json: &Value) -> Self {
        let (view, spec, status) = (Pod::deserialize(json).unwrap_or_default(), &json["spec"], &json["status"]);
        let main = view
            .spec
            .as_ref()
            .and_then(|spec| spec.default_container(view.annotations()))
            .map(|(_, main)| &*main.name.0);
        let containers = || items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
        let sources = items(&spec["volumes"]).flat_map(|volume| items(&volume["projected"]["sources"]).chain([volume]));

        let scheduled = condition(json, "PodScheduled");
        let unschedulable = text(&scheduled["message"]).filter(|_| scheduled["status"] == "False");
        let mut waiting = containers().filter_map(|container| text(&container["state"]["waiting"]["reason"]));
        Self {
            labels: view.labels().to_static(),
            annotations: view.annotations().to_static(),
            subdomain: text(&spec["subdomain"]).unwrap_or_default(),
            account: text(&spec["serviceAccountName"]).unwrap_or_default(),
            slots: view.slots(),
            config_maps: sources.filter_map(|source| text(&source["configMap"]["name"])).collect(),
            node: text(&spec["nodeName"]),
            ip: text(&status["podIP"]),
            has_ended: status["phase"] == "Succeeded" || status["phase"] == "Failed",
            is_running: status["phase"] == "Running"
                && containers()
                    .filter(|container| container["name"].as_str() == main)
                    .all(|main| main["state"]["running"].is_object()),
            is_ready: condition(json, "Ready")["status"] == "True",
            obstacle: unschedulable
                .or_else(|| waiting.find(|reason| reason != "ContainerCreating" && reason != "PodInitializing")),
        }
    }
}
