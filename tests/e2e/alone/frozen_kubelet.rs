//! Groups under `restart` whose programs keep running while their node's kubelet is frozen. The test in `restart` freezes
//! the kubelet.

use super::{wait_summary, wait_whole};
use crate::{
    restart::{container_run, supervised},
    support::{batch::job, user::wait_incidents},
    *,
};
use std::path::Path;

/// Records in a file that all members of the Job share when the program starts and stops.
const RECORDING: &str = "log=/shared/${HOSTNAME%-*}; trap 'echo stopped >>$log; exit' TERM
    echo started >>$log; echo started; sleep 3600 & wait";

/// The Job `together` has both members on the node, and is evicted from there. The Job `apart` has one member there, and
/// Kubernetes' default tolerations.
pub struct FrozenKubeletScenario {
    ns: Sandbox,
    viewer: PathBuf,
    apart: [Value; 2],
}

impl FrozenKubeletScenario {
    pub fn start(node: &str) -> Self {
        let ns = Sandbox::privileged("frozen-kubelet");
        let pod = ns.with_shared_volume(supervised(RECORDING, "OnFailure"));
        let pod = merged(pod, json!({"spec": {"schedulerName": "none"}}));
        let toleration = json!({
            "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0,
        });
        ns.create(&job("together", 2, merged(pod.clone(), json!({"spec": {"tolerations": [toleration]}}))));
        ns.create(&job("apart", 2, pod));
        for (host, node) in [("together-0", node), ("together-1", node), ("apart-0", CONTROL_NODE), ("apart-1", node)] {
            ns.bind_pod(name(&ns.pod_at(host)), node);
        }
        ns.wait_all_logged(["together-0", "together-1"], "started");
        let apart = ns.wait_all_logged(["apart-0", "apart-1"], "started");
        Self { viewer: ns.user_with("view"), ns, apart }
    }

    /// Call this once the node is unreachable. Gives the evicted members' replacements a healthy node.
    pub fn assert_blocked(&self) {
        for host in ["together-0", "together-1"] {
            let is_new = |pod: &Value| pod["spec"]["nodeName"].is_null();
            let replacement = until("a replacement", || self.ns.pod_at(host), is_new);
            self.ns.bind_pod(name(&replacement), CONTROL_NODE);
            let is_present = |pod: &Value| container_status(pod, "main")["state"]["running"].is_object();
            self.ns.wait_for("Pod", name(&replacement), is_present);
        }
        wait_blocked(&self.viewer);
    }

    /// Call this as late as possible before the kubelet returns.
    pub fn assert_nothing_has_changed(&self) {
        wait_blocked(&self.viewer);
        for job in ["together", "apart"] {
            assert_eq!(self.ns.shared_lines(job), ["started"; 2], "{job}");
        }
    }

    /// Call this once the kubelet is back.
    pub fn assert_after_recovery(&self) {
        until_eq(
            || self.ns.shared_lines("together"),
            ["started", "started", "stopped", "stopped", "started", "started"],
        );
        wait_whole(&self.viewer, "job/apart", 2);
        for pod in &self.apart {
            assert_eq!(container_run(&self.ns.running(name(pod))), container_run(pod));
        }
        assert_eq!(self.ns.shared_lines("apart"), ["started"; 2]);
        wait_incidents(&self.viewer, "job/apart", &[]);
    }
}

#[track_caller]
fn wait_blocked(viewer: &Path) {
    wait_summary(viewer, "job/together", 1, |summary| {
        summary["state"] == "blocked" && summary["cause"]["reason"] == "Unreachable"
    });
}
