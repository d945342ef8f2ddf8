//! Builders for unit tests: objects written as JSON, and a small cache that holds them.

use super::{Cache, Kind, Object, limits};
use crate::live::splitter::{Framing, JsonSplitter, Piece};
use serde_json::{Value, json};
use std::rc::Rc;

pub const NAMESPACE: &str = "ml";
pub const NOW: &str = "2026-01-01T12:00:00Z";

/// A test object, written as JSON.
#[derive(Clone)]
pub struct TestObject {
    kind: Kind,
    json: Value,
    earlier: Option<Box<Self>>,
}

/// An empty object whose UID is its kind and name.
pub fn object(kind: Kind, name: &str) -> TestObject {
    let metadata = json!({"name": name, "namespace": NAMESPACE, "uid": format!("{} {name}", kind.name)});
    TestObject {
        kind,
        earlier: None,
        json: json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}),
    }
}

pub fn pod(name: &str) -> TestObject {
    object(Kind::POD, name)
}

pub fn ready_pod(name: &str) -> TestObject {
    let status = json!({"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
    pod(name).with(json!({"status": status}))
}

impl TestObject {
    /// The object with a merge patch applied.
    pub fn with(&self, patch: Value) -> Self {
        let mut changed = self.clone();
        json_patch::merge(&mut changed.json, &patch);
        changed
    }

    pub fn owned_by(&self, owner: &Self) -> Self {
        let json = &owner.json;
        let reference = json!({
            "apiVersion": json["apiVersion"], "kind": json["kind"], "name": json["metadata"]["name"],
            "uid": json["metadata"]["uid"], "controller": true,
        });
        self.with(json!({"metadata": {"ownerReferences": [reference]}}))
    }

    /// The object as the version that comes after the `earlier` one.
    pub fn after(&self, earlier: &Self) -> Self {
        Self { earlier: Some(earlier.clone().into()), ..self.clone() }
    }

    pub fn cached(&self) -> Rc<Object> {
        let mut splitter = JsonSplitter::new(Framing::Single, limits::max_bytes(self.kind));
        let Some(Piece::Object(found)) = splitter.next(&mut self.json.to_string().as_bytes()) else {
            panic!("no object")
        };
        let same_uid = json!({"metadata": {"uid": self.json["metadata"]["uid"]}});
        let earlier = self.earlier.as_ref().map(|earlier| earlier.with(same_uid).cached());
        Rc::new(Object::new(self.kind, &found).unwrap().following(earlier.as_deref()))
    }
}

pub fn cache(objects: &[TestObject]) -> Cache {
    let mut cache = Cache::default();
    for object in objects {
        cache.insert(object.cached(), 0);
    }
    cache
}
