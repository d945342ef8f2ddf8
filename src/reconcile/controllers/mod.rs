//! The controllers: each a list of watches, and a pure function to the objects that it wants.

mod group;
mod members;
mod mpijob;
mod pipeline;
mod spark;

use super::plan::Controller;
use crate::settings::ControllerName;
use serde_json::{Value, json};

pub fn named(name: ControllerName) -> &'static Controller {
    match name {
        ControllerName::Mpijob => &mpijob::CONTROLLER,
        ControllerName::Group => &group::CONTROLLER,
        ControllerName::SparkHistory => &spark::CONTROLLER,
        ControllerName::Pipeline => &pipeline::CONTROLLER,
    }
}

/// The security contexts of a pod and of its container that pass the `restricted` Pod Security level.
fn restricted(uid: u32) -> (Value, Value) {
    let pod = json!({
        "runAsNonRoot": true, "runAsUser": uid, "runAsGroup": uid, "fsGroup": uid,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    (pod, json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}))
}

fn from_secret(variable: &str, secret: &str, key: &str) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}})
}

/// A binding of one of the ClusterRoles that come with an add-on.
fn cluster_role_binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

/// How many replicas of a StatefulSet or Deployment are ready, or 0 while it is still rolling.
fn ready_replicas(workload: &Value) -> i64 {
    let status = &workload["status"];
    let is_current = status["observedGeneration"] == workload["metadata"]["generation"]
        && status["updatedReplicas"] == status["replicas"];
    status["readyReplicas"].as_i64().filter(|_| is_current).unwrap_or(0)
}

/// Plans made from a handful of objects, with no cluster.
#[cfg(test)]
mod scene {
    use crate::{
        reconcile::{
            cache::Cache,
            object::{Kind, Object},
            plan::{Controller, Objects, Observed, Plan, Policy},
        },
        settings::Settings,
    };
    use serde_json::{Value, json};
    use std::rc::Rc;

    pub const NOW: &str = "2026-01-01T12:00:00Z";

    /// An object in the namespace `ml` whose UID is its kind and name, as is its owner's.
    pub fn object(kind: Kind, name: &str, owner: Option<&str>, mut rest: Value) -> (Kind, Value) {
        let owners = owner.map(|uid| json!([{"kind": "", "name": "", "uid": uid, "controller": true}]));
        let metadata =
            json!({"name": name, "namespace": "ml", "uid": format!("{} {name}", kind.name), "ownerReferences": owners});
        json_patch::merge(&mut rest, &json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}));
        (kind, rest)
    }

    pub fn ready_pod(name: &str, owner: &str) -> (Kind, Value) {
        let status =
            json!({"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
        object(Kind::POD, name, Some(owner), json!({"status": status}))
    }

    /// The first object is the root.
    pub fn plan(controller: &Controller, objects: &[(Kind, Value)]) -> Plan {
        let objects: Vec<_> = objects.iter().map(|(kind, json)| Rc::new(Object::new(*kind, json.clone()))).collect();
        let mut cache = Cache::default();
        objects.iter().for_each(|object| drop(cache.insert(object.clone(), 0)));
        let settings = Settings { agent_image: Some("agent".to_owned()), ..Settings::default() };
        (controller.plan)(&Observed {
            root: &objects[0],
            cache: &cache,
            now: NOW.parse().unwrap(),
            settings: &settings,
            user: "me",
        })
    }

    /// What the plan would create or maintain of this kind, or null.
    pub fn wanted(plan: &Plan, kind: Kind) -> Value {
        let Objects::Exactly(objects) = &plan.objects else { panic!("the plan lists no objects") };
        let found = objects.iter().find(|wanted| wanted.policy != Policy::Keep && wanted.json["kind"] == kind.name);
        found.map(|wanted| wanted.json.clone()).unwrap_or_default()
    }
}
