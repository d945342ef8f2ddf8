//! Supervised groups on lost nodes: when a member is evicted, and when a new attempt may start. The Nodes here are only
//! API objects.

use crate::{
    status::wait_cause,
    support::{batch::*, jobs::*, objects::*, *},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{path::PathBuf, time::Duration};

/// A namespace with the group controller and a viewer. Its nodes are named after it, with a suffix.
struct Scene {
    ns: Namespace,
    controller: Rollcall,
    viewer: PathBuf,
}

/// A pod template with `restart: group`, and with these additions to its container.
pub fn supervised(container: Value) -> Value {
    let mut template = unscheduled(json!({"rollcall.dev/restart": "group"}));
    let main = &mut template["spec"]["containers"][0];
    *main = merged(merged(main.take(), json!({"command": ["train"]})), container);
    merged(template, json!({"spec": {"terminationGracePeriodSeconds": 600}}))
}

fn supervised_job(name: &str, size: u32) -> Value {
    job(name, size, supervised(json!({})))
}

impl Scene {
    fn start(namespace: &str) -> Self {
        let ns = ControlPlane::shared().api.namespace(namespace);
        for node in ["a", "b", "c"] {
            ns.api.cluster().create(&json!({"kind": "Node", "metadata": {"name": format!("{namespace}-{node}")}}));
        }
        Self { controller: ns.controller("group"), viewer: ns.user_with("view"), ns }
    }

    /// Puts the live pod of `host` on a `node`, reports its `program`, and returns the pod's name.
    fn place(&self, host: &str, node: &str, program: Program) -> String {
        let pod = name(&self.ns.pod_at(host)).to_owned();
        self.ns.bind_pod(&pod, &format!("{}-{node}", self.ns.name));
        self.report(&pod, program);
        pod
    }

    fn report(&self, pod: &str, program: Program) {
        self.ns.supervise_pod(pod, "10.0.0.1", program, Duration::ZERO);
    }

    /// Loses a `node` so long ago that the agents there have noticed.
    fn lose(&self, node: &str, pods: &[&str]) {
        self.lose_at(node, pods, Timestamp::now() - Duration::from_mins(1));
    }

    /// Marks a `node` unreachable and its `pods` not ready, as Kubernetes does, and waits until Rollcall has seen that.
    fn lose_at(&self, node: &str, pods: &[&str], time: Timestamp) {
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": format!("{time:.0}")});
        let conditions = json!([unready, {"type": "ContainersReady", "status": "True"}]);
        let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        self.ns.api.cluster().patch("Node", &format!("{}-{node}/status", self.ns.name), unknown);
        for pod in pods {
            self.ns.patch("Pod", &format!("{pod}/status"), json!({"status": {"conditions": conditions}}));
            self.wait_label(pod, "rollcall.dev/node-lost");
        }
    }

    fn wait_label(&self, pod: &str, label: &str) {
        self.ns.wait_for("Pod", pod, |pod| pod["metadata"]["labels"][label].is_string());
    }

    /// Deletes a pod with this `grace` period. No kubelet confirms the termination.
    fn delete(&self, pod: &str, grace: u32) {
        let options = json!({"gracePeriodSeconds": grace});
        self.ns.api.request("DELETE", &self.ns.path("Pod", pod), "application/json", &options).unwrap();
    }

    fn wait_terminating(&self, pod: &str) -> Value {
        self.ns.wait_for("Pod", pod, |pod| pod["metadata"]["deletionTimestamp"].is_string())
    }

    /// Checks that reconciles of the Job leave its `pod` alone.
    #[track_caller]
    fn assert_kept(&self, job: &str, pod: &str) {
        self.controller.assert_no_more_writes(&self.ns, "Job", job);
        assert!(self.ns.get("Pod", pod)["metadata"]["deletionTimestamp"].is_null(), "{pod} was evicted");
    }

    /// Waits until the start barrier of `job` lists the live pods of all its `size` members, and returns how many of
    /// them it releases.
    fn released(&self, job: &str, size: usize) -> usize {
        let uids = Vec::from_iter((0..size).map(|index| uid(&self.ns.pod_at(&format!("{job}-{index}"))).to_owned()));
        until_eq(|| self.ns.file(&format!("{job}-wait"), "members"), uids.join("\n"));
        self.controller.assert_no_more_writes(&self.ns, "Job", job);
        self.ns.file(&format!("{job}-wait"), "ready").lines().count()
    }
}

#[test]
fn a_member_on_a_lost_node_is_evicted_only_after_every_survivor_has_stopped() {
    let scene = Scene::start("lost-evicted");
    scene.ns.create(&supervised_job("j", 3));
    let pods = [("j-0", "a"), ("j-1", "a"), ("j-2", "b")].map(|(host, node)| scene.place(host, node, Program::Running));
    scene.lose("b", &[&pods[2]]);
    scene.assert_kept("j", &pods[2]);
    scene.report(&pods[0], Program::Stopped);
    scene.assert_kept("j", &pods[2]);

    scene.report(&pods[1], Program::NotStarted);
    let evicted = scene.wait_terminating(&pods[2]);
    assert_eq!(condition(&evicted, "DisruptionTarget")["reason"], "EvictionByEvictionAPI");
    scene.ns.wait_event("j", &["EvictedLostMember", &pods[2], "lost-evicted-b"]);
    scene.place("j-2", "c", Program::NotStarted);
    assert_eq!(scene.released("j", 3), 3);
}

#[test]
fn a_replacement_waits_until_a_cut_off_predecessor_has_had_time_to_stop() {
    let scene = Scene::start("lost-fence");
    scene.ns.create(&supervised_job("j", 2));
    scene.place("j-0", "a", Program::Stopped);
    let lost = scene.place("j-1", "b", Program::Running);
    let marked = Timestamp::now() - Duration::from_secs(20);
    scene.lose_at("b", &[&lost], marked);
    scene.wait_terminating(&lost);
    scene.place("j-1", "c", Program::NotStarted);
    until_eq(|| scene.released("j", 2), 2);
    assert!(Timestamp::now().duration_since(marked).as_secs() >= 39);
}

#[test]
fn a_member_is_not_evicted_against_its_toleration_or_without_evidence() {
    let scene = Scene::start("lost-kept");
    let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"});
    let templates = [
        ("tolerant", merged(supervised(json!({})), json!({"spec": {"tolerations": [toleration]}}))),
        ("probed", supervised(json!({"readinessProbe": {"tcpSocket": {"port": 80}}}))),
        ("unsupervised", unscheduled(json!({"rollcall.dev/wait-for": "group"}))),
    ];
    for (name, template) in templates {
        scene.ns.create(&job(name, 2, template));
        scene.place(&format!("{name}-0"), "a", Program::Stopped);
        let lost = scene.place(&format!("{name}-1"), "b", Program::Running);
        scene.lose("b", &[&lost]);
        scene.assert_kept(name, &lost);
    }
}

#[test]
fn a_disruption_budget_delays_the_eviction_and_is_not_asked_on_every_reconcile() {
    let scene = Scene::start("lost-budget");
    let spec = json!({"minAvailable": 2, "selector": {}});
    let budget =
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec});
    scene.ns.kubectl(&["create", "-f", "-"], &budget.to_string()).success();
    scene.ns.create(&supervised_job("j", 2));
    scene.place("j-0", "a", Program::Stopped);
    let lost = scene.place("j-1", "b", Program::Running);
    scene.lose("b", &[&lost]);
    scene.ns.wait_event("j", &["EvictionRefused", &lost, "disruption budget"]);
    scene.assert_kept("j", &lost);

    scene.ns.kubectl(&["delete", "poddisruptionbudget", "b"], "").success();
    scene.wait_terminating(&lost);
}

#[test]
fn a_leader_worker_sets_lost_worker_is_evicted() {
    let scene = Scene::start("lost-server");
    scene.ns.create_service("s");
    scene.ns.create_leaders("s", 1, 2, supervised(json!({})));
    scene.ns.create_workers("s-0", supervised(json!({})));
    scene.place("s-0", "a", Program::NotStarted);
    let lost = scene.place("s-0-1", "b", Program::Running);
    scene.lose("b", &[&lost]);
    scene.wait_terminating(&lost);
    wait_cause(&scene.viewer, "lws/s", "blocked Unreachable s-0-1", &["out-of-service"]);
}

#[test]
fn no_attempt_starts_while_every_member_of_the_previous_one_is_unreachable() {
    for size in [1, 2] {
        let scene = Scene::start(&format!("lost-all-{size}"));
        scene.ns.create(&supervised_job("j", size as u32));
        let hosts = Vec::from_iter((0..size).map(|index| format!("j-{index}")));
        let old = Vec::from_iter(hosts.iter().map(|host| scene.place(host, "a", Program::Running)));
        scene.lose("a", &Vec::from_iter(old.iter().map(String::as_str)));
        // Kubernetes evicts the pods one at a time. A replacement is no survivor.
        for (host, pod) in hosts.iter().zip(&old) {
            scene.assert_kept("j", pod);
            scene.delete(pod, 600);
            scene.place(host, "b", Program::NotStarted);
        }
        wait_cause(&scene.viewer, "job/j", "blocked Unreachable j-0", &["previous attempt", &old[0], "out-of-service"]);
        scene.controller.wait_counts(&["Job blocked 1"]);

        // Giving a node up removes its pods. While one remains, it may be saving a checkpoint.
        for pod in &old {
            assert_eq!(scene.released("j", size), 0);
            scene.delete(pod, 0);
        }
        until_eq(|| scene.released("j", size), size);
    }
}

#[test]
fn nodes_that_were_lost_in_different_attempts_do_not_block_the_job() {
    let scene = Scene::start("lost-in-turn");
    scene.ns.create(&supervised_job("j", 2));
    let first = scene.place("j-0", "a", Program::Running);
    let second = scene.place("j-1", "b", Program::Stopped);
    scene.lose("a", &[&first]);
    scene.wait_label(&first, "rollcall.dev/attempt");

    scene.place("j-0", "c", Program::NotStarted);
    scene.lose("b", &[&second]);
    scene.wait_terminating(&second);
    scene.place("j-1", "c", Program::NotStarted);
    until_eq(|| scene.released("j", 2), 2);
}

#[test]
fn a_recreated_job_waits_for_its_predecessors_attempt_even_if_it_is_larger() {
    let scene = Scene::start("lost-recreated");
    scene.ns.create(&supervised_job("j", 2));
    let old = ["j-0", "j-1"].map(|host| scene.place(host, "a", Program::Running));
    scene.ns.kubectl(&["delete", "job", "j"], "").success();
    old.iter().for_each(|pod| _ = scene.wait_terminating(pod));
    scene.ns.create(&supervised_job("j", 3));
    for host in ["j-0", "j-1", "j-2"] {
        scene.place(host, "b", Program::NotStarted);
    }
    // A node that has stopped reporting looks healthy for most of a minute.
    wait_cause(&scene.viewer, "job/j", "starting Terminating j-0", &["previous attempt"]);
    assert_eq!(scene.released("j", 3), 0);

    scene.lose("a", &[&old[0], &old[1]]);
    wait_cause(&scene.viewer, "job/j", "blocked Unreachable j-0", &["previous attempt", "out-of-service"]);
    assert_eq!(scene.released("j", 3), 0);
    old.iter().for_each(|pod| scene.ns.end_pod(pod, "Failed"));
    until_eq(|| scene.ns.file("j-wait", "ready").lines().count(), 3);
}

#[test]
fn a_recreated_job_set_waits_for_its_predecessors_attempt() {
    let scene = Scene::start("lost-set-again");
    let set = scene.ns.start_job_set(&job_set("s", &[replicated("w", 2, 1, supervised(json!({})))]));
    let hosts = ["s-w-0-0", "s-w-1-0"];
    let old = hosts.map(|host| scene.place(host, "a", Program::Running));
    scene.lose("a", &[&old[0], &old[1]]);
    scene.ns.kubectl(&["delete", "job", "s-w-0", "s-w-1"], "").success();
    old.iter().for_each(|pod| _ = scene.wait_terminating(pod));
    for (job, host) in jobs_of(&set, 1).iter().zip(hosts) {
        scene.ns.create(job);
        scene.place(host, "b", Program::NotStarted);
        scene.controller.assert_no_more_writes(&scene.ns, "Job", "s-w-0");
    }
    wait_cause(&scene.viewer, "jobset/s", "blocked Unreachable s-w-0-0", &["previous attempt"]);
    until("the reason", || scene.ns.file("s-wait", "waiting"), |why| why.contains("previous attempt"));
    assert_eq!(scene.ns.file("s-wait", "ready"), "");
}

#[test]
fn the_succeeded_pods_of_an_orphaning_job_do_not_finish_its_successor() {
    let scene = Scene::start("lost-finished");
    // With a manual selector, the new Job also adopts the old pods.
    let labels = json!({"app": "j"});
    let spec = json!({"manualSelector": true, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    let manifest = merged(supervised_job("j", 2), json!({"spec": spec}));
    scene.ns.create(&manifest);
    let old = ["j-0", "j-1"].map(|host| scene.place(host, "a", Program::Running));
    scene.ns.end_pod(&old[1], "Succeeded");
    until_eq(|| scene.ns.file("j-wait", "head"), "finished");
    scene.ns.kubectl(&["delete", "job", "j", "--cascade=orphan"], "").success();
    scene.delete(&old[0], 0);
    scene.ns.wait_gone("Pod", &old[0]);

    let created: Timestamp = text(&scene.ns.get("Pod", &old[1])["metadata"]["creationTimestamp"]).parse().unwrap();
    until("a later second", Timestamp::now, |now| now.as_second() > created.as_second());
    let again = scene.ns.create(&manifest);
    scene.ns.wait_for("Pod", &old[1], |pod| pod["metadata"]["ownerReferences"][0]["uid"] == uid(&again));
    let new = scene.ns.pod_at("j-0");
    until("the new pod", || scene.ns.file("j-wait", "members"), |members| members.contains(uid(&new)));
    assert_ne!(scene.ns.file("j-wait", "head"), "finished");
}
