//! Jobs of every kind with members on two failed nodes: one is partitioned from the network, and the other is powered
//! off.

use super::{following_files::FilesScenario, wait_summary, wait_whole};
use crate::{
    support::{batch::*, jobs::*, objects::IMAGE},
    *,
};
use std::path::Path;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// A pod that the test binds to a node itself, and that is evicted as soon as its node is marked unreachable.
fn member(annotations: Value) -> Value {
    let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0});
    let spec = json!({"schedulerName": "none", "terminationGracePeriodSeconds": 2, "tolerations": [toleration]});
    merged(template(IMAGE, SLEEP, annotations), json!({"spec": spec}))
}

fn member_with_start_barrier() -> Value {
    member(json!({"rollcall.dev/wait-for": "group"}))
}

/// The jobs that have a member on one node.
struct Scenario<'a> {
    ns: Sandbox,
    node: &'a str,
    /// The index of the JobSet's and the LeaderWorkerSet's member on that node: 0 for the head, or 1 for a worker.
    lost_index: usize,
}

impl<'a> Scenario<'a> {
    fn create(node: &'a str, lost_index: usize) -> Self {
        let scenario = Self { ns: Sandbox::restricted(&format!("lost-on-{node}")), node, lost_index };
        let ns = &scenario.ns;
        ns.create(&job("head", 2, member_with_start_barrier()));
        ns.create(&job("worker", 2, member_with_start_barrier()));
        ns.start_job_set(&job_set("js", &[replicated("a", 2, 1, member_with_start_barrier())]));
        ns.create(&merged(
            mpijob("mpi", 1),
            json!({"spec": {"launcherTemplate": member(json!({})), "workerTemplate": member(json!({}))}}),
        ));
        let launching = member(json!({"rollcall.dev/wait-for": "group", "rollcall.dev/frameworks": "mpi"}));
        ns.create(&job("early", 2, merged(launching, json!({"spec": {"tolerations": null}}))));
        ns.create_service("s");
        ns.create_leaders("s", 1, 2, member_with_start_barrier());
        ns.create_workers("s-0", member_with_start_barrier());

        let pairs = [
            (["head-0", "head-1"], 0),
            (["worker-0", "worker-1"], 1),
            (["js-a-0-0", "js-a-1-0"], lost_index),
            (["s-0", "s-0-1"], lost_index),
        ];
        for (hosts, lost) in pairs {
            scenario.place(hosts[lost], node);
            scenario.place(hosts[1 - lost], CONTROL_NODE);
        }
        scenario.place("early-1", node);
        scenario.place("mpi-worker-0", node);
        scenario
    }

    /// Binds the current pod of `host` to `node`, and returns the pod's name.
    fn place(&self, host: &str, node: &str) -> String {
        let pod = name(&self.ns.pod_at(host)).to_owned();
        self.ns.bind_pod(&pod, node);
        pod
    }

    fn wait_until_started(&self, viewer: &Path) {
        self.ns.bind_pod(name(&self.ns.launcher_pod("mpi")), CONTROL_NODE);
        for target in ["job/head", "job/worker", "jobset/js", "lws/s", "mpijob/mpi"] {
            wait_whole(viewer, target, 2);
        }
        wait_summary(viewer, "job/early", 1, |summary| summary["present"] == 1 && summary["size"] == 2);
    }

    #[track_caller]
    fn wait_blocked(&self, viewer: &Path, target: &str, host: &str) {
        wait_summary(viewer, target, 1, |summary| {
            let cause = &summary["cause"];
            summary["state"] == "blocked"
                && cause["reason"] == "Unreachable"
                && cause["member"] == host
                && [self.node, "delete the Node", OUT_OF_SERVICE]
                    .iter()
                    .all(|part| text(&cause["message"]).contains(part))
        });
    }

    /// Asserts that the Job's replacement pod starts although the old pod is stuck terminating, and that the member's
    /// DNS name resolves only to the new pod.
    fn assert_replaced(&self, viewer: &Path, job: &str, lost: u32) {
        let host = format!("{job}-{lost}");
        let of_host = |pod: &Value| pod["spec"]["hostname"] == host && pod["spec"]["nodeName"] == self.node;
        let evicted = || {
            self.ns
                .list("Pod", "")
                .into_iter()
                .find(|pod| of_host(pod) && pod["metadata"]["deletionTimestamp"].is_string())
        };
        let old = eventually("the eviction", || evicted().ok_or(()));
        let new = self.ns.running(&self.place(&host, CONTROL_NODE));
        wait_whole(viewer, &format!("job/{job}"), 2);

        let peer = self.ns.pod_at(&format!("{job}-{}", 1 - lost));
        let look_up = || {
            self.ns
                .exec(
                    name(&peer),
                    &["nslookup", "-type=a", &format!("{host}.{job}.{}.svc.cluster.local", self.ns.name)],
                    "",
                )
                .stdout
        };
        let has = |answer: &str, pod: &Value| answer.split_whitespace().any(|word| pod["status"]["podIP"] == word);
        until("the name to resolve only to the new pod", look_up, |answer| has(answer, &new) && !has(answer, &old));
        assert_eq!(uid(&self.ns.get("Pod", name(&old))), uid(&old), "Rollcall must not delete pods");
    }

    fn assert_after_node_loss(&self, viewer: &Path) {
        let ns = &self.ns;
        // The last member, which is the launcher, is scheduled only after the node has failed.
        self.wait_blocked(viewer, "job/early", "early-1");
        let launcher = self.place("early-0", CONTROL_NODE);
        ns.wait_log_line(&launcher, "rollcall-agent", &["1 of 2", "early-1", &format!("node {}", self.node)]);
        assert_eq!([ns.file("early-wait", "ready"), ns.file("early-config", "ready")], ["", ""]);

        self.assert_replaced(viewer, "head", 0);
        self.assert_replaced(viewer, "worker", 1);

        // Delete the Jobs, as the JobSet controller does to restart a JobSet.
        ns.kubectl(&["delete", "job", "js-a-0", "js-a-1", "--cascade=foreground", "--wait=false"], "").success();
        ns.wait_gone("Job", &format!("js-a-{}", 1 - self.lost_index));
        self.wait_blocked(viewer, "jobset/js", &format!("js-a-{}-0", self.lost_index));
        self.wait_blocked(viewer, "lws/s", self.lost_lws_pod());
        self.wait_blocked(viewer, "mpijob/mpi", "mpi-worker-0");
    }

    fn lost_lws_pod(&self) -> &str {
        ["s-0", "s-0-1"][self.lost_index]
    }
}

/// Keeps the out-of-service taint, which Rollcall suggests as a remedy, on a node until dropped.
struct OutOfService<'a>(&'a str);

impl<'a> OutOfService<'a> {
    fn taint(node: &'a str) -> Self {
        API.kubectl(&["taint", "node", node, &format!("{OUT_OF_SERVICE}=nodeshutdown:NoExecute")], "").success();
        Self(node)
    }
}

impl Drop for OutOfService<'_> {
    fn drop(&mut self) {
        API.kubectl(&["taint", "node", self.0, &format!("{OUT_OF_SERVICE}-")], "").success();
    }
}

#[test]
fn after_a_node_loss_a_job_recovers_or_is_reported_as_blocked_with_a_remedy() {
    install_jobset_and_lws_crds();
    let scenarios = [Scenario::create(NODES[1], 0), Scenario::create(NODES[2], 1)];
    let viewers = scenarios.each_ref().map(|scenario| scenario.ns.user_with("view"));
    let for_both = |step: fn(&Scenario<'_>, &Path)| {
        std::thread::scope(|threads| {
            for (scenario, viewer) in scenarios.iter().zip(&viewers) {
                threads.spawn(move || step(scenario, viewer));
            }
        });
    };
    let files = FilesScenario::start();
    for_both(|scenario, viewer| scenario.wait_until_started(viewer));

    let lost = [LostNode::unplug(NODES[1]), LostNode::power_off(NODES[2])];
    lost.iter().for_each(LostNode::wait_unreachable);
    for_both(|scenario, viewer| scenario.assert_after_node_loss(viewer));
    files.assert_after_node_loss();

    let [_, powered_off] = &scenarios;
    let taint = OutOfService::taint(powered_off.node);
    powered_off.ns.running(&powered_off.place(powered_off.lost_lws_pod(), CONTROL_NODE));
    wait_whole(&viewers[1], "lws/s", 2);

    drop((taint, lost));
    files.assert_after_node_recovery();
}
