//! Admission under a real API server, StatefulSet controller and scheduler.

use crate::support::{objects::*, *};
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[test]
fn stateful_sets_produce_mutated_pods_whose_identity_is_fixed() {
    let ns = ControlPlane::shared().api.namespace("mutated");
    let tpu = with_limits(
        template(json!({"subgroup-size": "2", "leader-requests-tpus": "true"})),
        json!({"google.com/tpu": "4"}),
    );
    ns.create_leaders("chat", 2, 4, tpu.clone());
    let leader = ns.create_workers("chat-1", tpu);
    assert_eq!(label(&leader, "group-index"), "1");

    let worker = ns.wait("Pod", "chat-1-3");
    assert_eq!(label(&worker, "worker-index"), "3");
    assert_eq!(label(&worker, "subgroup-index"), "1");
    let container = &worker["spec"]["containers"][0];
    assert_eq!(env(container, "LWS_LEADER_ADDRESS"), Some("chat-1.chat.mutated"));
    assert_eq!(env(container, "TPU_WORKER_HOSTNAMES"), Some("chat-1-2.chat,chat-1-3.chat"));
    assert_eq!(env(container, "TPU_WORKER_ID"), Some("1"));

    let relabel = json!({"metadata": {"labels": prefixed(json!({"worker-index": "2"}))}});
    assert_has(&ns.try_patch("Pod", "chat-1-3", relabel).unwrap_err(), &["worker-index", "cannot replace"]);
}

/// Two racks of two nodes, each node with room for `max_pods` pods. Returns a template that can use only these.
fn racks(ns: &Namespace, max_pods: u32, annotations: Value) -> Value {
    for node in ["a-1", "a-2", "b-1", "b-2"] {
        let labels = json!({"rack": format!("{}-{}", ns.name, &node[..1]), "pool": ns.name});
        let metadata = json!({"name": format!("{}-{node}", ns.name), "labels": labels});
        let status = json!({"capacity": {"pods": max_pods}});
        ns.api.cluster().create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}));
    }
    // No kubelet runs on these nodes, so their initial not-ready taint stays and keeps other tests' pods off them.
    merged(
        template(annotations),
        json!({"spec": {"nodeSelector": {"pool": ns.name}, "tolerations": [{"operator": "Exists"}]}}),
    )
}

/// Waits for the scheduler's decision: a rack, or none.
fn rack_of(ns: &Namespace, pod: &str) -> Option<String> {
    let pod = ns.wait_for("Pod", pod, |pod| pod["status"]["conditions"][0]["type"] == "PodScheduled");
    pod["spec"]["nodeName"].as_str().map(|node| node.rsplit_once('-').unwrap().0.to_owned())
}

/// Waits until the pod has a node, and returns its rack.
fn bound_rack(ns: &Namespace, pod: &str) -> String {
    eventually(&format!("a node for {pod}"), || rack_of(ns, pod).ok_or("none"))
}

#[test]
fn two_exclusive_groups_get_a_rack_each_and_a_third_waits() {
    let ns = ControlPlane::shared().api.namespace("exclusive");
    let template = racks(&ns, 10, json!({"exclusive-topology": "rack"}));
    ns.create_leaders("chat", 2, 2, template.clone());
    let taken = ["chat-0", "chat-1"].map(|leader| bound_rack(&ns, leader));
    assert_ne!(taken[0], taken[1]);

    ns.patch("StatefulSet", "chat", json!({"spec": {"replicas": 3}}));
    assert_eq!(rack_of(&ns, "chat-2"), None);
    let third = ns.get("Pod", "chat-2");
    assert_eq!(third["status"]["phase"], "Pending");
    assert_has(text(&third["status"]["conditions"][0]["message"]), &["anti-affinity"]);
}

#[test]
fn two_colocated_groups_can_share_a_rack_and_neither_is_split() {
    let ns = ControlPlane::shared().api.namespace("colocated");
    let template = racks(&ns, 10, json!({"rollcall.dev/colocate-topology": "rack"}));
    // Only the leaders have a node selector for one rack. Without colocation, the workers would spread to the empty
    // rack.
    ns.create_leaders(
        "chat",
        2,
        4,
        merged(template.clone(), json!({"spec": {"nodeSelector": {"rack": "colocated-b"}}})),
    );
    let mut used = BTreeSet::new();
    for leader in ["chat-0", "chat-1"] {
        used.insert(bound_rack(&ns, leader));
        ns.create_workers(leader, template.clone());
        used.extend((1..4).map(|index| bound_rack(&ns, &format!("{leader}-{index}"))));
    }
    assert_eq!(Vec::from_iter(used), ["colocated-b"]);
}

#[test]
fn kubectl_apply_shows_defaults_denials_and_warnings() {
    let ns = ControlPlane::shared().api.namespace("apply");
    let apply = |object: &Value| ns.kubectl(&["apply", "-f", "-"], &object.to_string());

    let denied = apply(&merged(
        leader_worker_set(&"n".repeat(51), 2),
        json!({"spec": {"leaderWorkerTemplate": {"subGroupPolicy": {}}}}),
    ));
    assert_eq!(denied.code, Some(1));
    assert_has(
        &denied.stderr,
        &["denied the request", "metadata.name", "Shorten the name", "subGroupSize: is missing"],
    );

    let typo = template(json!({"rollcall.dev/framework": "torch"}));
    let warned = apply(&merged(
        leader_worker_set("chat", 2),
        json!({"spec": {"leaderWorkerTemplate": {"workerTemplate": typo}}}),
    ));
    assert_has(&warned.stderr, &["Warning: workerTemplate: metadata.annotations[rollcall.dev/framework] is unknown"]);
    assert_has(&warned.stderr, &["the most similar one is rollcall.dev/frameworks"]);
    assert_eq!(ns.get("LeaderWorkerSet", "chat")["spec"]["networkConfig"]["subdomainPolicy"], "Shared");

    let roles = json!({"apiVersion": "disaggregatedset.x-k8s.io/v1", "kind": "DisaggregatedSet",
        "metadata": {"name": "n".repeat(35)},
        "spec": {"roles": [{"name": "prefill", "spec": leader_worker_set("", 2)["spec"]}]}});
    assert_has(&apply(&roles).stderr, &["spec.roles[0].name", "too long"]);
}
