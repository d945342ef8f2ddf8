//! An object of any kind, in the form in which it is cached.
//!
//! Decoded Kubernetes objects are many times the size of their JSON. A pod is therefore reduced to a summary, and any
//! other object is kept as text and read through a typed view on demand. A ConfigMap's data is kept only as a hash. An
//! object that exceeds the [`limits`] keeps only its identity and its owner.

use super::{
    kind::{Key, Kind, group_of},
    limits::{self, MAX_DECODED_VALUES},
    pod::PodSummary,
};
use crate::{
    base::{
        names::digest,
        objects::{self, StringMap},
        settings::ControllerName,
        text::Text,
    },
    live::splitter::RawObject,
    model::pod::PodMeta,
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

/// Every object that Rollcall creates has this label, with the value `rollcall`.
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// Every object that Rollcall creates has this label, with the name of the controller that created it.
pub const CONTROLLER_LABEL: &str = "rollcall.dev/controller";
/// The memory that an object uses in addition to its text: its fields, its cache entries, and its root's state.
const OVERHEAD_BYTES: usize = 1400;
/// About how many bytes a field or an item takes in a view.
const BYTES_PER_VIEWED_VALUE: usize = 48;

/// The labels that a controller's watches use to select the objects that the controller created.
pub fn managed_labels(controller: ControllerName) -> StringMap {
    objects::map([(MANAGED_BY_LABEL, "rollcall"), (CONTROLLER_LABEL, controller.as_str())])
}

/// The hash of a ConfigMap's `data`. No data and empty data are the same.
pub fn hash_of_data(data: &Value) -> String {
    let entries = data.as_object().into_iter().flatten();
    let parts: Vec<String> = entries.map(|(key, text)| digest(&[key, text.as_str().unwrap_or_default()])).collect();
    digest(&[&parts.concat()])
}

/// One version of one object.
#[derive(Debug)]
pub struct Object {
    pub key: Key,
    pub uid: String,
    /// The object's `resourceVersion`.
    pub version: String,
    pub generation: Option<i64>,
    pub created: Option<Timestamp>,
    /// The owner reference that has `controller: true`.
    pub owner: Option<Owner>,
    pub is_deleting: bool,
    /// Whether the object is labelled as managed by Rollcall.
    pub is_managed: bool,
    /// For a ConfigMap: [`hash_of_data`].
    pub data_hash: Option<String>,
    body: Body,
}

/// A reference to an object's controller.
#[derive(Debug, PartialEq)]
pub struct Owner {
    group: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Debug, PartialEq)]
enum Body {
    Pod(Box<PodSummary>),
    Json {
        text: Box<str>,
        values: usize,
    },
    /// Only the object's metadata was fetched.
    Unread,
    TooLarge,
}

/// The fields that are decoded for every kind. Decoding must succeed for anything that a user can store, because an
/// error would end the watch.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Header<'a> {
    metadata: Metadata<'a>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase")]
struct Metadata<'a> {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: Option<Labels>,
    owner_references: Option<Vec<Reference<'a>>>,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(rename = "app.kubernetes.io/managed-by")]
    managed_by: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase")]
struct Reference<'a> {
    api_version: Text<'a>,
    kind: Text<'a>,
    name: Text<'a>,
    uid: Text<'a>,
    controller: Option<bool>,
}

/// A ConfigMap or a Secret.
#[derive(Deserialize)]
struct WithData<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
    #[serde(default)]
    data: Value,
}

impl Owner {
    /// Whether the reference points to an object of this kind.
    pub fn has_kind(&self, kind: Kind) -> bool {
        self.kind == kind.name && self.group == kind.group()
    }

    /// Whether the reference points to the object at `key`, or to an earlier object with the same name.
    pub fn has_key(&self, key: &Key) -> bool {
        self.has_kind(key.kind) && self.name == key.name
    }
}

impl Object {
    /// Converts an object from the API server to its compact cached form.
    pub(in crate::live) fn new(kind: Kind, found: &RawObject) -> serde_json::Result<Self> {
        let mut object = Self::unread(kind, found)?;
        let json = std::str::from_utf8(&found.json).map_err(serde::de::Error::custom)?;
        object.body = match kind {
            _ if found.is_truncated || found.values > limits::max_values(kind, object.is_managed) => Body::TooLarge,
            Kind::POD => Body::Pod(PodSummary::of(json).into()),
            Kind::CONFIG_MAP | Kind::SECRET => {
                let WithData { metadata, data } = serde_json::from_str(json)?;
                object.data_hash = (kind == Kind::CONFIG_MAP).then(|| hash_of_data(&data));
                object.body_of(&format!(r#"{{"metadata":{metadata}}}"#), found.values)
            }
            _ => object.body_of(json, found.values),
        };
        Ok(object)
    }

    /// Keeps only the object's identity, owner and version.
    pub(in crate::live) fn unread(kind: Kind, found: &RawObject) -> serde_json::Result<Self> {
        let Header { metadata } = serde_json::from_slice(&found.json)?;
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        Ok(Self {
            key: Key { kind, namespace: metadata.namespace, name: metadata.name },
            uid: metadata.uid,
            version: metadata.resource_version,
            generation: metadata.generation,
            created: metadata.creation_timestamp.map(|time| time.0),
            owner: controller.map(|owner| Owner {
                group: group_of(&owner.api_version).to_owned(),
                kind: owner.kind.to_string(),
                name: owner.name.to_string(),
                uid: owner.uid.to_string(),
            }),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_managed: metadata.labels.and_then(|labels| labels.managed_by).is_some_and(|name| name == "rollcall"),
            data_hash: None,
            body: Body::Unread,
        })
    }

    /// Adds the kind to `json` and blanks its `resourceVersion`, so that otherwise identical versions compare equal.
    fn body_of(&self, json: &str, values: usize) -> Body {
        let Kind { api_version, name: kind } = self.key.kind;
        let fields = json.strip_prefix('{').unwrap_or(json);
        let start = format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","#);
        let parts = match fields.split_once(&format!(r#""resourceVersion":"{}""#, self.version)) {
            Some((before, after)) => [&start, before, r#""resourceVersion":"""#, after],
            None => [&start, fields, "", ""],
        };
        Body::Json { text: parts.concat().into(), values }
    }

    /// Reads the fields that `T` has. `None` for a pod, or for an object that does not fit `T`.
    pub fn view<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        if let Body::Json { text, .. } = &self.body { serde_json::from_str(text).ok() } else { None }
    }

    /// The whole object, for code that serves every kind. Null for a pod, and for a workload that is too large to be
    /// one of Rollcall's.
    pub fn json(&self) -> Value {
        match self.body {
            Body::Json { values: ..=MAX_DECODED_VALUES, .. } => self.view().unwrap_or_default(),
            _ => Value::Null,
        }
    }

    /// The summary of a pod.
    pub fn pod(&self) -> Option<&PodSummary> {
        if let Body::Pod(summary) = &self.body { Some(summary) } else { None }
    }

    /// This version, with the run that an `earlier` version of the same pod showed and that the kubelet has dropped.
    pub fn following(mut self, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.uid == self.uid).and_then(Self::pod);
        if let (Body::Pod(summary), Some(earlier)) = (&mut self.body, earlier) {
            summary.keep_dropped_run(earlier);
        }
        self
    }

    /// Whether the object exceeds the [`limits`], so that its contents are unknown.
    pub fn is_too_large(&self) -> bool {
        matches!(self.body, Body::TooLarge)
    }

    /// The user-facing message for an object that [`is_too_large`](Self::is_too_large).
    pub fn too_large(&self) -> String {
        format!("{} {}", self.key, limits::too_large(self.key.kind, self.is_managed))
    }

    /// The approximate size of the object in the cache, in bytes. This counts towards its namespace's budget.
    pub fn cost(&self) -> usize {
        let owner = |owner: &Owner| owner.group.len() + owner.kind.len() + owner.name.len() + 2 * owner.uid.len();
        let body = match &self.body {
            Body::Pod(summary) => summary.cost(),
            // The Jobs of a JobSet are viewed all at once.
            Body::Json { text, values } if self.key.kind == Kind::JOB && self.owner.is_some() => {
                text.len().max(values.saturating_mul(BYTES_PER_VIEWED_VALUE))
            }
            Body::Json { text, .. } => text.len(),
            Body::Unread | Body::TooLarge => 0,
        };
        OVERHEAD_BYTES + 2 * self.key.name.len() + self.owner.as_ref().map_or(0, owner) + body
    }

    /// The summary of a pod that has not finished and is not terminating.
    pub fn live_pod(&self) -> Option<&PodSummary> {
        self.pod().filter(|pod| !self.is_deleting && !pod.has_ended)
    }

    /// The metadata from which a pod's position in its group is derived.
    pub fn pod_meta(&self) -> Option<PodMeta<'_>> {
        let PodSummary { labels, annotations, hostname, subdomain, .. } = self.pod()?;
        let Key { name, namespace, .. } = &self.key;
        Some(PodMeta { name, namespace, hostname, subdomain, labels, annotations })
    }

    /// Whether `owner` is this object's controller, by API group, kind and UID.
    pub fn is_owned_by(&self, owner: &Self) -> bool {
        // An owner reference can name any UID, but Kubernetes honours none across namespaces.
        let is_in_scope = owner.key.namespace.is_empty() || owner.key.namespace == self.key.namespace;
        let refers_to_it = |reference: &Owner| reference.uid == owner.uid && reference.has_kind(owner.key.kind);
        is_in_scope && self.owner.as_ref().is_some_and(refers_to_it)
    }

    /// Whether the two versions differ in nothing that a controller can see.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.owner == other.owner
            && self.is_deleting == other.is_deleting
            && self.data_hash == other.data_hash
            && self.body == other.body
            && (self.body != Body::Unread || self.version == other.version)
    }
}
