//! Stand-ins for what the LeaderWorkerSet project does with `groupIdentity: Hash`: its pod webhook, and its
//! controller's Deployment.

use super::{Namespace, eventually, merged, objects::*, text};
use serde_json::{Value, json};
use std::hash::{BuildHasher, RandomState};

/// What the LeaderWorkerSet webhook does to a pod with `Hash`, apart from placement and TPUs.
fn mutate(pod: &Value) -> Value {
    let mut containers = pod["spec"]["containers"].clone();
    let mut env = vec![json!({"name": "LWS_GROUP_SIZE", "value": "from the LeaderWorkerSet webhook"})];
    env.extend(super::list(&containers[0]["env"]).iter().cloned());
    containers[0]["env"] = env.into();

    let (labels, hostname) = if label(pod, "worker-index") == "0" {
        let key = format!("{:016x}", RandomState::new().hash_one(0));
        (json!({"group-key": key, "group-index": key}), json!(format!("{}-{}", label(pod, "name"), &key[..8])))
    } else {
        (json!({"worker-index": super::name(pod).rsplit('-').next()}), pod["spec"]["hostname"].clone())
    };
    let changes =
        json!({"metadata": {"labels": prefixed(labels)}, "spec": {"hostname": hostname, "containers": containers}});
    merged(pod.clone(), changes)
}

/// A leader with `Hash` as its ReplicaSet sends it.
pub fn hash_leader(size: u32, annotations: Value) -> Value {
    let leader = pod(0, size, merged(annotations, json!({"group-identity": "Hash"})));
    merged(leader, json!({"metadata": {"name": null, "generateName": "chat-5d9c7-"}}))
}

impl Namespace {
    /// Has the stand-in webhook run after Rollcall's in this namespace, and waits until it does.
    pub fn add_lws_webhook(&self) {
        self.add_later_webhook("Never", mutate);
        let dry_run = self.path("Pod", "?dryRun=All");
        eventually("the stand-in", || {
            self.api.request("POST", &dry_run, "application/json", &hash_leader(1, json!({})))
        });
    }

    /// Creates the Deployment of a LeaderWorkerSet's leaders, for `groups` groups of `size` pods.
    pub fn create_hash_leaders(&self, set: &str, groups: u32, size: u32, template: Value) {
        let labels = prefixed(json!({"name": set, "worker-index": "0"}));
        let annotations = prefixed(json!({"size": size.to_string(), "group-identity": "Hash"}));
        let added = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"subdomain": set, "terminationGracePeriodSeconds": 0},
        });
        self.create(&json!({
            "kind": "Deployment", "metadata": {"name": set, "labels": prefixed(json!({"name": set}))},
            "spec": {"replicas": groups, "selector": {"matchLabels": labels}, "template": merged(template, added)},
        }));
    }

    /// Creates the StatefulSet of this leader's workers, and returns the leader's host name.
    pub fn create_hash_workers(&self, leader: &Value, template: Value) -> String {
        let host = text(&leader["spec"]["hostname"]);
        let address = format!("{host}.{}.{}", text(&leader["spec"]["subdomain"]), self.name);
        let annotations = prefixed(json!({"group-identity": "Hash", "leader-address": address}));
        self.create_workers(super::name(leader), merged(template, json!({"metadata": {"annotations": annotations}})));
        host.to_owned()
    }
}
