//! Objects shaped like those that the LeaderWorkerSet controller and its users create.

use super::{Namespace, merged, name, text};
use serde_json::{Value, json};

/// The image of the tests' pods. Only the end-to-end tests run it.
pub const IMAGE: &str = "localhost/busybox:local";

/// `tags` with the LeaderWorkerSet prefix on each key that has none.
pub fn prefixed(tags: Value) -> Value {
    let full_key =
        |key: &str| if key.contains('/') { key.to_owned() } else { format!("leaderworkerset.sigs.k8s.io/{key}") };
    tags.as_object().unwrap().iter().map(|(key, value)| (full_key(key), value.clone())).collect()
}

/// The value of a LeaderWorkerSet label, named without its prefix.
pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][format!("leaderworkerset.sigs.k8s.io/{key}")])
}

/// A pod template with one container, and with `annotations` [`prefixed`].
pub fn template(annotations: Value) -> Value {
    json!({
        "metadata": {"annotations": prefixed(annotations)}, "spec": {"containers": [{"name": "main", "image": IMAGE}]},
    })
}

/// A [`template`] that the scheduler leaves alone. With no node, the scheduler would emit events and retry forever.
pub fn unscheduled(annotations: Value) -> Value {
    merged(template(annotations), json!({"spec": {"schedulerName": "none"}}))
}

/// A template or a pod, with these limits on its first container.
pub fn with_limits(mut template: Value, limits: Value) -> Value {
    template["spec"]["containers"][0]["resources"] = json!({"limits": limits});
    template
}

/// Pod `index` of the group `chat-0`, before admission.
pub fn pod(index: u32, size: u32, annotations: Value) -> Value {
    let (name, labels) = match index {
        0 => ("chat-0".to_owned(), json!({"name": "chat", "worker-index": "0"})),
        _ => (format!("chat-0-{index}"), json!({"name": "chat", "group-index": "0"})),
    };
    let template = template(merged(json!({"size": size.to_string()}), annotations));
    merged(
        template,
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": prefixed(labels)},
            "spec": {"subdomain": "chat"},
        }),
    )
}

/// A LeaderWorkerSet whose groups have `size` pods.
pub fn leader_worker_set(name: &str, size: u32) -> Value {
    json!({"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": {"name": name},
        "spec": {"leaderWorkerTemplate": {"size": size, "workerTemplate": template(json!({}))}}})
}

/// A StatefulSet like those of the LeaderWorkerSet controller. The termination grace period is 0 by default.
fn stateful_set(name: &str, service: &str, replicas: u32, labels: Value, template: Value) -> Value {
    let labels = prefixed(labels);
    let template = merged(json!({"spec": {"terminationGracePeriodSeconds": 0}}), template);
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name, "labels": labels}, "spec": {
        "replicas": replicas, "serviceName": service, "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": merged(template, json!({"metadata": {"labels": labels}})),
    }})
}

/// Stands in for the LeaderWorkerSet controller.
impl Namespace {
    /// Creates the headless Service that gives a LeaderWorkerSet's pods their addresses.
    pub fn create_service(&self, set: &str) {
        let spec =
            json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": prefixed(json!({"name": set}))});
        self.create(&json!({"kind": "Service", "metadata": {"name": set}, "spec": spec}));
    }

    /// Creates the StatefulSet of a LeaderWorkerSet's leaders, for `groups` groups of `size` pods.
    pub fn create_leaders(&self, set: &str, groups: u32, size: u32, template: Value) {
        let template =
            merged(template, json!({"metadata": {"annotations": prefixed(json!({"size": size.to_string()}))}}));
        self.create(&stateful_set(set, set, groups, json!({"name": set, "worker-index": "0"}), template));
    }

    /// Waits for a leader's pod, creates the StatefulSet of its workers, and returns the leader.
    pub fn create_workers(&self, leader: &str, template: Value) -> Value {
        let leader = self.wait_for("Pod", leader, |pod| pod["metadata"]["deletionTimestamp"].is_null());
        let size = text(&leader["metadata"]["annotations"]["leaderworkerset.sigs.k8s.io/size"]);
        let annotations = prefixed(json!({"size": size, "leader-name": name(&leader)}));
        let labels = ["name", "group-index", "group-key"].map(|key| (key, label(&leader, key))).into_iter().collect();
        let template = merged(template, json!({"metadata": {"annotations": annotations}}));
        let host = text(&leader["spec"]["hostname"]);
        let workers = stateful_set(host, label(&leader, "name"), size.parse::<u32>().unwrap() - 1, labels, template);
        let owner = json!({
            "apiVersion": "v1", "kind": "Pod", "name": name(&leader), "uid": leader["metadata"]["uid"],
            "controller": true,
        });
        // The StatefulSet of an earlier leader may not have been garbage-collected yet.
        self.wait_gone("StatefulSet", host);
        self.create(&merged(
            workers,
            json!({"metadata": {"ownerReferences": [owner]}, "spec": {"ordinals": {"start": 1}}}),
        ));
        leader
    }
}
