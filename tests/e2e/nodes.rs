//! Helpers for pod placement and for simulating node failures.

use crate::{alone::disturb, *};
use std::collections::BTreeSet;

pub const NODES: [&str; 3] = ["node-0", "node-1", "node-2"];
/// The node of the control plane, the DNS server and Rollcall's replicas. Only the others can be lost.
pub const CONTROL_NODE: &str = NODES[0];

/// The node of a pod that has been scheduled.
#[track_caller]
pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_else(|| panic!("{} has no node", name(pod)))
}

/// Spreads the pods of a template's job evenly over the healthy nodes. [`template`] already applies this.
pub fn spread(template: Value) -> Value {
    // Whichever of these labels a pod has identify its job.
    let job = [
        "leaderworkerset.sigs.k8s.io/name",
        "leaderworkerset.sigs.k8s.io/group-index",
        "rollcall.dev/group",
        "rollcall.dev/job",
    ];
    let constraint = json!({
        "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor", "labelSelector": {}, "matchLabelKeys": job,
    });
    merged(template, json!({"spec": {"topologySpreadConstraints": [constraint]}}))
}

/// A pod template whose pods run on this node and no other.
pub fn on_node(node: &str, template: Value) -> Value {
    merged(template, json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}))
}

/// Asserts that no two of these pods share a node.
#[track_caller]
pub fn assert_apart(pods: &[Value]) {
    let placements: Vec<_> = pods.iter().map(|pod| (name(pod), node_of(pod))).collect();
    let nodes: BTreeSet<_> = placements.iter().map(|(_, node)| node).collect();
    assert!(pods.len() > 1 && nodes.len() == pods.len(), "{placements:?}");
}

/// A failed node, which recovers when this value is dropped. Use only in a test that runs [`alone`].
#[must_use = "the node recovers when this is dropped"]
pub struct LostNode {
    node: String,
    /// The `cluster` subcommand that restores the node.
    restore_command: &'static str,
}

impl LostNode {
    /// Kills all of the node's processes without closing their connections. The node later reboots with its disk
    /// intact.
    pub fn power_off(node: &str) -> Self {
        Self::lose(node, "power-off", "power-on")
    }

    /// Partitions the node from the network. Its containers keep running, and can reach only each other.
    pub fn unplug(node: &str) -> Self {
        Self::lose(node, "unplug", "plug")
    }

    /// Stops the node's kubelet. Its containers keep running, and stay reachable.
    pub fn freeze_kubelet(node: &str) -> Self {
        Self::lose(node, "freeze", "thaw")
    }

    fn lose(node: &str, fail_command: &str, restore_command: &'static str) -> Self {
        assert_ne!(node, CONTROL_NODE, "this node cannot be lost");
        disturb(&[fail_command, node]);
        Self { node: node.to_owned(), restore_command }
    }

    /// Waits until Kubernetes taints the node as unreachable, which takes 20 s. The `tolerationSeconds` of its pods
    /// count from then.
    #[track_caller]
    pub fn wait_unreachable(&self) {
        let evicts = |taint: &Value| taint["key"] == "node.kubernetes.io/unreachable" && taint["effect"] == "NoExecute";
        API.cluster().wait_for("Node", &self.node, |node| list(&node["spec"]["taints"]).iter().any(evicts));
    }
}

impl Drop for LostNode {
    fn drop(&mut self) {
        disturb(&[self.restore_command, &self.node]);
        // A node whose failure was not detected is still Ready, so also wait for a new heartbeat from its kubelet.
        let heartbeat = || API.within("kube-node-lease").get("Lease", &self.node)["spec"]["renewTime"].take();
        let last = heartbeat();
        until("a heartbeat", heartbeat, |now| *now != last);
        API.cluster().wait_for("Node", &self.node, |node| {
            jobs::condition(node, "Ready")["status"] == "True" && list(&node["spec"]["taints"]).is_empty()
        });
    }
}
