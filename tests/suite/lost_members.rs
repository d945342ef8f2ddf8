//! Lost nodes, and members that cannot recover. The Nodes here are only API objects: `make e2e` tests real node loss.

use crate::{
    status::wait_cause,
    support::{batch::*, jobs::*, objects::*, user::*, *},
};
use serde_json::{Value, json};
use std::{path::PathBuf, time::Duration};

/// The advice for a lost node names this taint.
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// A namespace with one controller, a viewer's kubeconfig, and a node that has the namespace's name.
fn start(namespace: &str, controller: &str) -> (Namespace, Rollcall, PathBuf) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    ns.api.cluster().create(&json!({"kind": "Node", "metadata": {"name": namespace}}));
    let controller = ns.controller(controller);
    let viewer = ns.user_with("view");
    (ns, controller, viewer)
}

/// Sets the node's Ready condition. Kubernetes sets `Unknown` on a node that has stopped reporting.
fn set_node_ready(ns: &Namespace, status: &str) {
    let conditions = json!([{"type": "Ready", "status": status}]);
    ns.api.cluster().patch("Node", &format!("{}/status", ns.name), json!({"status": {"conditions": conditions}}));
}

/// Puts a pod on the namespace's node.
fn bind(ns: &Namespace, pod: &str) {
    ns.bind_pod(pod, &ns.name);
}

/// Deletes a pod gracefully, as an eviction does. No kubelet confirms the termination, so the pod stays terminating.
fn evict(ns: &Namespace, pod: &str) {
    ns.api.request("DELETE", &ns.path("Pod", pod), "application/json", &json!({"gracePeriodSeconds": 30})).unwrap();
}

fn waiting() -> Value {
    unscheduled(json!({"rollcall.dev/wait-for": "group"}))
}

fn hold(ns: &Namespace, host: &str, ip: &str) -> String {
    let pod = name(&ns.pod_at(host)).to_owned();
    ns.hold_at_barrier(&pod, ip, Duration::ZERO);
    pod
}

/// Whether the endpoints of `service` include the old pod's IP, and the replacement's IP.
fn addresses(ns: &Namespace, service: &str) -> [bool; 2] {
    let slices =
        ns.kubectl(&["get", "endpointslices", "-o=json", &format!("-l=kubernetes.io/service-name={service}")], "");
    ["10.0.0.1", "10.0.0.3"].map(|ip| slices.stdout.contains(&format!("\"{ip}\"")))
}

#[test]
fn the_start_barrier_stays_closed_until_a_members_lost_node_is_back() {
    let (ns, controller, viewer) = start("lost-waiter", "group");
    ns.create(&job("j", 2, merged(waiting(), template(json!({"rollcall.dev/frameworks": "mpi"})))));
    bind(&ns, name(&ns.pod_at("j-1")));
    hold(&ns, "j-1", "10.0.0.2");
    set_node_ready(&ns, "Unknown");
    wait_cause(&viewer, "job/j", "blocked Unreachable j-1", &["lost-waiter", OUT_OF_SERVICE]);
    wait_status(&viewer, &["job/j"], 1, &["blocked, 0 of 2 present"]);

    hold(&ns, "j-0", "10.0.0.1");
    until(
        "the count",
        || ns.file("j-wait", "waiting"),
        |why| ["1 of 2", "j-1", "lost-waiter"].iter().all(|part| why.contains(part)),
    );
    assert_eq!([ns.file("j-wait", "ready"), ns.file("j-config", "ready")], ["", ""]);
    controller.wait_counts(&["Job blocked 1"]);

    set_node_ready(&ns, "True");
    until_eq(|| ns.file("j-wait", "ready").lines().count(), 2);
    assert_eq!(ns.names("Pod", "rollcall.dev/node-lost"), [""; 0]);
}

#[test]
fn a_pod_stays_marked_as_lost_after_its_node_is_deleted() {
    let (ns, _controller, _viewer) = start("lost-deleted", "group");
    let later = "lost-deleted-later";
    ns.api.cluster().create(&json!({"kind": "Node", "metadata": {"name": later}}));
    ns.create(&job("j", 2, waiting()));
    ns.bind_pod(name(&ns.pod_at("j-0")), later);
    bind(&ns, name(&ns.pod_at("j-1")));
    let pods = [hold(&ns, "j-0", "10.0.0.1"), hold(&ns, "j-1", "10.0.0.2")];
    set_node_ready(&ns, "Unknown");
    until_eq(|| ns.names("Pod", "rollcall.dev/node-lost"), [pods[1].clone()]);

    // One watch delivers both changes in order, so the second label proves that the deletion was processed.
    ns.api.cluster().delete("Node", &ns.name);
    let lost = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    ns.api.cluster().patch("Node", &format!("{later}/status"), lost);
    until_eq(|| ns.names("Pod", "rollcall.dev/node-lost"), pods);
}

#[test]
fn the_lost_pod_of_a_deleted_job_set_gives_up_its_dns_name_to_the_new_pod() {
    let (ns, _controller, viewer) = start("lost-again", "group");
    let lingering = merged(waiting(), json!({"spec": {"terminationGracePeriodSeconds": 30}}));
    let set = ns.start_job_set(&job_set("s", &[replicated("a", 1, 1, lingering)]));
    bind(&ns, name(&ns.pod_at("s-a-0-0")));
    let old = hold(&ns, "s-a-0-0", "10.0.0.1");
    ns.kubectl(&["delete", "job", "s-a-0"], "").success();
    ns.wait_for("Pod", &old, |pod| pod["metadata"]["deletionTimestamp"].is_string());

    ns.create(&jobs_of(&set, 0)[0]);
    hold(&ns, "s-a-0-0", "10.0.0.3");
    wait_status(&viewer, &["jobset/s"], 1, &[&format!("{old} - lost-again 10.0.0.1 Terminating, replaced")]);
    until_eq(|| addresses(&ns, "s"), [true, true]);
    set_node_ready(&ns, "Unknown");
    until_eq(|| addresses(&ns, "s"), [false, true]);
}

#[test]
fn a_replaced_pod_on_a_lost_node_leaves_the_service_and_is_shown_until_then() {
    let (ns, controller, viewer) = start("lost-predecessor", "group");
    ns.create(&job("j", 2, waiting()));
    ns.start_job_set(&job_set("s", &[replicated("a", 1, 2, waiting())]));
    let jobs = [("j", "job/j", "j"), ("s", "jobset/s", "s-a-0")];
    let old = jobs.map(|(_, _, prefix)| {
        ns.run_host(&format!("{prefix}-1"), "10.0.0.2");
        let head = name(&ns.pod_at(&format!("{prefix}-0"))).to_owned();
        bind(&ns, &head);
        ns.hold_at_barrier(&head, "10.0.0.1", Duration::ZERO);
        evict(&ns, &head);
        head
    });
    for ((service, target, prefix), old) in jobs.iter().zip(&old) {
        hold(&ns, &format!("{prefix}-0"), "10.0.0.3");
        wait_status(&viewer, &[target], 1, &[&format!("{old} - lost-predecessor 10.0.0.1 Terminating, replaced")]);
        until_eq(|| addresses(&ns, service), [true, true]);
    }

    set_node_ready(&ns, "Unknown");
    for ((service, target, prefix), old) in jobs.iter().zip(&old) {
        until_eq(|| addresses(&ns, service), [false, true]);
        ns.run_host(&format!("{prefix}-0"), "10.0.0.3");
        assert!(!wait_status(&viewer, &[target], 0, &["whole, 2 of 2 present"]).contains(old));
        assert!(ns.get("Pod", old).is_object(), "Rollcall deletes no pod");
    }
    controller.wait_counts(&["Job whole 1", "JobSet whole 1"]);
}

#[test]
fn a_group_whose_lost_pod_is_not_replaced_is_blocked_with_advice() {
    let (ns, controller, viewer) = start("lost-for-good", "group");
    ns.create(&merged(job("j", 2, waiting()), json!({"spec": {"podReplacementPolicy": "Failed"}})));
    ns.start_job_set(&job_set("js", &[replicated("a", 2, 1, waiting())]));
    for set in ["leader", "worker"] {
        ns.create_service(set);
        ns.create_leaders(set, 1, 2, waiting());
        ns.create_workers(&format!("{set}-0"), waiting());
    }
    let lost = [("job/j", "j-1"), ("jobset/js", "js-a-0-0"), ("lws/leader", "leader-0"), ("lws/worker", "worker-0-1")];
    for (_, host) in lost {
        let pod = name(&ns.pod_at(host)).to_owned();
        bind(&ns, &pod);
        evict(&ns, &pod);
    }
    // The JobSet controller restarts a JobSet by deleting its Jobs in the foreground.
    ns.kubectl(&["delete", "job", "js-a-0", "js-a-1", "--cascade=foreground", "--wait=false"], "").success();
    set_node_ready(&ns, "Unknown");

    for (target, host) in lost {
        wait_cause(&viewer, target, &format!("blocked Unreachable {host}"), &["lost-for-good", OUT_OF_SERVICE]);
    }
    controller.wait_counts(&["Job blocked 1", "JobSet blocked 1", "LeaderWorkerSet blocked 2"]);
}

#[test]
fn an_mpi_job_with_a_lost_worker_or_launcher_is_blocked() {
    let (ns, controller, viewer) = start("lost-mpi", "mpijob");
    let templates = json!({"launcherTemplate": unscheduled(json!({})), "workerTemplate": unscheduled(json!({}))});
    for job in ["worker", "launcher"] {
        ns.start_job(&merged(mpijob(job, 1), json!({"spec": templates})));
    }
    for pod in ["worker-worker-0", name(&ns.launcher_pod("launcher"))] {
        bind(&ns, pod);
        // Kubernetes marks the pods of a lost node as not ready.
        ns.patch(
            "Pod",
            &format!("{pod}/status"),
            json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        );
        evict(&ns, pod);
    }
    set_node_ready(&ns, "Unknown");
    for (job, host) in [("worker", "worker-worker-0"), ("launcher", "launcher-launcher")] {
        let details = [host, "lost-mpi", OUT_OF_SERVICE];
        wait_cause(&viewer, &format!("mpijob/{job}"), &format!("blocked Unreachable {host}"), &details);
        ns.wait_for("MPIJob", job, |job| details.iter().all(|part| text(&job["status"]["message"]).contains(part)));
    }
    controller.wait_counts(&["MPIJob blocked 2"]);
}

#[test]
fn a_failed_index_blocks_its_job_even_after_its_pod_is_deleted() {
    let (ns, controller, viewer) = start("lost-index", "group");
    let torch = unscheduled(json!({"rollcall.dev/frameworks": "torch"}));
    ns.create(&merged(job("j", 2, torch), json!({"spec": {"backoffLimitPerIndex": 0}})));
    ns.run_host("j-0", "10.0.0.1");
    let failed = ns.run_host("j-1", "10.0.0.2");
    ns.end_pod(&failed, "Failed");
    ns.wait_for("Job", "j", |job| job["status"]["failedIndexes"] == "1");
    ns.delete("Pod", &failed);
    ns.wait_gone("Pod", &failed);
    wait_cause(&viewer, "job/j", "blocked Failed j-1", &["delete the Job"]);
    controller.wait_counts(&["Job blocked 1"]);
}

#[test]
fn rejected_follower_pods_are_secondary_and_the_idle_nodes_are_counted() {
    let (ns, _controller, viewer) = start("lost-exclusive", "group");
    let exclusive = json!({"alpha.jobset.sigs.k8s.io/exclusive-topology": "pool", "rollcall.dev/wait-for": "group"});
    // The quota rejects the follower pod, as JobSet's webhook would.
    ns.limit_pods(2);
    let set = ns.create(&job_set("s", &[replicated("a", 1, 1, waiting()), replicated("b", 1, 2, template(exclusive))]));
    ns.create(&json!({"kind": "Service", "metadata": {"name": "s"}, "spec": {"clusterIP": "None"}}));
    ns.create(&jobs_of(&set, 0)[0]);
    bind(&ns, name(&ns.pod_at("s-a-0-0")));
    ns.create(&jobs_of(&set, 0)[1]);
    ns.wait_event("s-b-0", &["FailedCreate"]);
    let note = ["1 pod has held its node for under a minute", "rollcall.dev/wait-timeout", "Kueue"];
    assert_has(&wait_status(&viewer, &["jobset/s"], 1, &note), &["blocked", "First cause: s-b-0-0: ", "Unschedulable"]);
}

#[test]
fn a_recreated_job_inherits_nothing_from_its_orphaned_predecessor() {
    let (ns, _controller, viewer) = start("lost-orphans", "group");
    ns.create(&template_map("t", json!({"ips": "{% for member in members %}{{ member.ip }};{% endfor %}"})));
    ns.create(&job_with_files("j", "t"));
    ns.run_host("j-0", "10.0.0.1");
    until_eq(|| ns.file("j-files", "ips"), "10.0.0.1;");
    let metadata = json!({"name": "my-files", "uid": null, "resourceVersion": null, "ownerReferences": null});
    ns.create(&merged(ns.get("ConfigMap", "j-files"), json!({"metadata": metadata})));

    ns.kubectl(&["delete", "job", "j", "--cascade=orphan"], "").success();
    ns.wait_gone("ConfigMap", "j-files");
    let service = ns.get("Service", "j");
    let again = ns.create(&job_with_files("j", "t"));
    until_eq(|| ns.file("j-files", "ips"), ";");
    let taken_over = ns.wait_for("Service", "j", |found| found["spec"]["selector"].to_string().contains(uid(&again)));
    assert_eq!(uid(&taken_over), uid(&service));
    wait_status(&viewer, &["job/j"], 1, &["starting"]);
    assert_eq!(ns.file("my-files", "ips"), "10.0.0.1;", "a user's copy stays");
}

#[test]
fn an_mpi_job_that_has_waited_too_long_fails_and_frees_its_workers() {
    let (ns, _controller, viewer) = start("lost-timeout", "mpijob");
    let impatient = unscheduled(json!({"rollcall.dev/wait-timeout": "2s"}));
    ns.create(&merged(mpijob("j", 2), json!({"spec": {"workerTemplate": impatient}})));
    ns.wait_state("MPIJob", "j", "Failed");
    wait_cause(&viewer, "mpijob/j", "failed Failed", &["WaitTimeout", "2s", "2 of 2 workers"]);
    until_eq(|| ns.names("Pod", ""), [""; 0]);
}
