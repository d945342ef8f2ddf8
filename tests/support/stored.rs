//! What a cluster has stored for Rollcall's jobs: reading it from one control plane, and restoring it into another.

use super::{Api, Output, api::PROGRAMS, eventually, list, name, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{process::Command, sync::LazyLock};

/// The kinds that users write, those that Rollcall creates, and those that Kubernetes creates from them. Owners come first.
const KINDS: [&str; 19] = [
    "ClusterPipeline",
    "Namespace",
    "MPIJob",
    "JobSet",
    "LeaderWorkerSet",
    "SparkHistoryServer",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "Secret",
    "ConfigMap",
    "PersistentVolumeClaim",
    "Service",
    "StatefulSet",
    "ControllerRevision",
    "Deployment",
    "ReplicaSet",
    "Job",
    "Pod",
];

/// The namespace of the pipeline's objects. The ClusterPipeline, which has none, is counted with them.
pub const PIPELINE_NAMESPACE: &str = "rollcall-pipeline";

impl Api {
    /// A namespace and its contents, apart from what Kubernetes puts in every one. As in etcd, the objects have no
    /// `resourceVersion`.
    pub fn stored_in(&self, namespace: &str) -> Vec<Value> {
        let mut objects = Vec::new();
        for kind in KINDS {
            let reply = self.fetch(&self.cluster().path(kind, "")).unwrap();
            for item in list(&reply["items"]) {
                let mut object = item.clone();
                object["apiVersion"] = reply["apiVersion"].clone();
                object["kind"] = kind.into();
                object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
                objects.push(object);
            }
        }
        objects.retain(|object| match (text(&object["kind"]), name(object)) {
            ("ClusterPipeline", _) => namespace == PIPELINE_NAMESPACE,
            ("Namespace", name) => name == namespace,
            ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") => false,
            _ => object["metadata"]["namespace"] == namespace,
        });
        objects
    }
}

/// Writes objects straight into the etcd at `url`, as restoring a backup does.
///
/// Creating them through the API server would give them new UIDs, times and generations, and would put them through
/// the current admission webhooks. An upgrade does none of that. The API server reads JSON from etcd for every kind.
pub(super) fn restore(http: &ureq::Agent, url: &str, objects: &[Value]) {
    for object in objects {
        let key = etcd_key(object);
        let put = json!({"key": BASE64_STANDARD.encode(&key), "value": BASE64_STANDARD.encode(as_this_version_stores(object).to_string())});
        eventually(&format!("etcd to store {key}"), || {
            let reply = http.post(format!("{url}/v3/kv/put")).send(put.to_string());
            let status = reply.map_err(|error| error.to_string())?.status();
            if status.is_success() { Ok(()) } else { Err(status.to_string()) }
        });
    }
}

/// The recordings are from Kubernetes 1.34. An older one writes one more field into a StatefulSet's revisions, and
/// would roll the pods of a revision that lacks it.
fn as_this_version_stores(object: &Value) -> Value {
    static MINOR: LazyLock<u32> = LazyLock::new(|| {
        let version = Output::of(Command::new(PROGRAMS.join("kube-apiserver")).arg("--version"), "").success();
        version.split('.').nth(1).unwrap().parse().unwrap()
    });
    let mut object = object.clone();
    if object["kind"] == "ControllerRevision" && *MINOR < 34 {
        object["data"]["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    }
    object
}

/// Where the API server looks for an object.
fn etcd_key(object: &Value) -> String {
    let plural = format!("{}s", text(&object["kind"]).to_lowercase());
    let folder = match text(&object["apiVersion"]).split_once('/') {
        Some((group @ ("rollcall.dev" | "jobset.x-k8s.io" | "leaderworkerset.x-k8s.io"), _)) => {
            format!("{group}/{plural}")
        }
        _ if plural == "services" => "services/specs".to_owned(),
        _ => plural,
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/registry/{folder}/{namespace}/{}", name(object)),
        None => format!("/registry/{folder}/{}", name(object)),
    }
}
