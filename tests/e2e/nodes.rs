//! Where pods run, and losing a node.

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

/// A pod template whose job is spread evenly over the nodes that are not lost. [`template`] is so already.
pub fn spread(template: Value) -> Value {
    // Those of these labels that a pod has name its job.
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

/// No two of these pods share a node.
#[track_caller]
pub fn assert_apart(pods: &[Value]) {
    let placements: Vec<_> = pods.iter().map(|pod| (name(pod), node_of(pod))).collect();
    let nodes: BTreeSet<_> = placements.iter().map(|(_, node)| node).collect();
    assert!(pods.len() > 1 && nodes.len() == pods.len(), "{placements:?}");
}

/// A node that is lost for as long as this lives. Only for a test that runs [`alone`].
#[must_use = "the node returns when this is dropped"]
pub struct LostNode {
    node: String,
    /// The command of `cluster` that brings it back.
    restore_command: &'static str,
}

impl LostNode {
    /// Ends all its processes, with no word to their peers. It boots again with its disk.
    pub fn power_off(node: &str) -> Self {
        Self::lose(node, "power-off", "power-on")
    }

    /// Pulls its cable. Its containers run on, and reach only each other.
    pub fn unplug(node: &str) -> Self {
        Self::lose(node, "unplug", "plug")
    }

    fn lose(node: &str, fail_command: &str, restore_command: &'static str) -> Self {
        assert_ne!(node, CONTROL_NODE, "this node cannot be lost");
        disturb(&[fail_command, node]);
        Self { node: node.to_owned(), restore_command }
    }

    /// Waits until Kubernetes has noticed, which takes 20 s. Its pods' tolerations count from then.
    #[track_caller]
    pub fn wait_unreachable(&self) {
        let evicts = |taint: &Value| taint["key"] == "node.kubernetes.io/unreachable" && taint["effect"] == "NoExecute";
        API.cluster().wait_for("Node", &self.node, |node| list(&node["spec"]["taints"]).iter().any(evicts));
    }
}

impl Drop for LostNode {
    fn drop(&mut self) {
        disturb(&[self.restore_command, &self.node]);
        // A node whose loss has gone unnoticed is still Ready, so its kubelet must be heard from too.
        let heartbeat = || API.within("kube-node-lease").get("Lease", &self.node)["spec"]["renewTime"].take();
        let last = heartbeat();
        until("a heartbeat", heartbeat, |now| *now != last);
        API.cluster().wait_for("Node", &self.node, |node| {
            jobs::condition(node, "Ready")["status"] == "True" && list(&node["spec"]["taints"]).is_empty()
        });
    }
}
