//! An MPIJob's `Succeeded` means that no worker was lost. The launcher in these tests ignores a loss, and exits with 0.

use crate::support::{jobs::*, *};
use serde_json::{Value, json};

fn start(namespace: &str, spec: Value) -> (Namespace, Rollcall) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let controller = ns.controller("mpijob");
    ns.start_job(&merged(mpijob("j", 2), json!({"spec": spec})));
    (ns, controller)
}

/// Deletes a worker, and runs its replacement.
fn replace(ns: &Namespace, worker: &str) {
    let old = ns.get("Pod", worker);
    ns.delete("Pod", worker);
    ns.wait_for("Pod", worker, |new| uid(new) != uid(&old));
    ns.run_pod(worker, "10.0.0.9");
}

/// Reports one more restart of a pod's container, which is running again.
fn restart(ns: &Namespace, pod: &str, container: usize) {
    let mut statuses = ns.get("Pod", pod)["status"]["containerStatuses"].take();
    let count = &mut statuses[container]["restartCount"];
    *count = (count.as_u64().unwrap() + 1).into();
    statuses[container]["state"] =
        json!({"running": {"startedAt": format!("{:.0}", k8s_openapi::jiff::Timestamp::now())}});
    ns.patch("Pod", &format!("{pod}/status"), json!({"status": {"containerStatuses": statuses}}));
}

/// Waits for the launcher that replaces the Job `old`, runs its pod, and returns its Job.
fn run_next_launcher(ns: &Namespace, old: &Value) -> Value {
    let new = ns.wait_for("Job", "j-launcher", |job| uid(job) != uid(old));
    let owners = || -> Vec<Value> {
        let pods = ns.list("Pod", "rollcall.dev/role%3Dlauncher");
        pods.iter().map(|pod| pod["metadata"]["ownerReferences"][0]["uid"].clone()).collect()
    };
    until_eq(owners, [uid(&new)]);
    ns.run_pod(name(&ns.launcher_pod("j")), "10.0.1.1");
    ns.wait_for("MPIJob", "j", |job| condition(job, "Running")["reason"] == "LauncherRunning");
    new
}

fn wait_complete(ns: &Namespace) {
    ns.wait_for("Job", "j-launcher", |job| condition(job, "Complete")["status"] == "True");
}

#[track_caller]
fn wait_failed_with_lost_worker(ns: &Namespace, worker: &str) {
    let job = ns.wait_for("MPIJob", "j", |job| job["status"]["completionTime"].is_string());
    assert!(condition(&job, "Succeeded").is_null(), "{job}");
    assert_eq!(condition(&job, "Failed")["reason"], "WorkerLost");
    assert_has(text(&condition(&job, "Failed")["message"]), &[worker, "backoffLimit"]);
    ns.wait_exec_allowed("j-launcher", &[]);
}

#[test]
fn an_attempt_that_lost_a_worker_is_retried_once_all_workers_are_ready() {
    let (ns, _controller) = start("loss-retry", json!({"backoffLimit": 1}));
    let first = ns.get("Job", "j-launcher");
    ns.delete("Pod", "j-worker-1");
    ns.wait_event("j", &["Warning WorkerLost", "j-worker-1"]);
    ns.end_launcher("j", "Succeeded");

    ns.wait_gone("Job", "j-launcher");
    ns.wait_for("MPIJob", "j", |job| text(&job["status"]["message"]).contains("waiting for 1 of 2 workers"));
    assert_eq!(ns.file("j-config", "hostfile.hydra"), "j-worker-0:1\nj-worker-1:1\n");
    assert_eq!(ns.file("j-config", "discover_hosts.sh"), "#!/bin/sh\necho j-worker-0:1\n");

    ns.run_workers("j", 2);
    assert_eq!(run_next_launcher(&ns, &first)["spec"]["backoffLimit"], 0);
    ns.end_launcher("j", "Succeeded");
    assert_eq!(ns.wait_state("MPIJob", "j", "Succeeded")["status"]["workerLoss"]["attempts"], 1);
}

#[test]
fn losses_use_up_the_backoff_limit_and_the_last_launcher_keeps_its_log() {
    let (ns, _controller) = start("loss-limit", json!({"backoffLimit": 1}));
    let first = ns.get("Job", "j-launcher");
    restart(&ns, "j-worker-0", 0);
    ns.end_launcher("j", "Failed");
    let second = run_next_launcher(&ns, &first);

    replace(&ns, "j-worker-1");
    ns.end_launcher("j", "Succeeded");
    wait_failed_with_lost_worker(&ns, "j-worker-1");
    ns.wait_gone("StatefulSet", "j-worker");
    assert_eq!(uid(&ns.get("Job", "j-launcher")), uid(&second));
}

#[test]
fn a_loss_while_rollcall_was_down_is_found() {
    for namespace in ["loss-replaced", "loss-restarted"] {
        let (ns, controller) = start(namespace, json!({"backoffLimit": 0}));
        drop(controller);
        if namespace == "loss-replaced" {
            replace(&ns, "j-worker-1");
        } else {
            restart(&ns, "j-worker-1", 0);
        }
        ns.end_launcher("j", "Succeeded");
        wait_complete(&ns);
        let _controller = ns.controller("mpijob");
        wait_failed_with_lost_worker(&ns, "j-worker-1");
        until("the incident", || ns.file("j-incidents", "incidents.json"), |record| record.contains("j-worker-1"));
    }
}

#[test]
fn a_worker_that_was_added_while_the_launcher_ran_can_be_lost_too() {
    let (ns, _controller) = start("loss-added", json!({"backoffLimit": 0}));
    ns.kubectl(&["scale", "mpijob", "j", "--replicas=3"], "").success();
    ns.run_workers("j", 3);
    let marks =
        || text(&ns.get("Job", "j-launcher")["metadata"]["annotations"]["rollcall.dev/workers"]).split(',').count();
    until_eq(marks, 3);
    replace(&ns, "j-worker-2");
    ns.end_launcher("j", "Succeeded");
    wait_failed_with_lost_worker(&ns, "j-worker-2");
}

#[test]
fn a_worker_replaced_before_the_launcher_starts_costs_no_attempt() {
    let ns = ControlPlane::shared().api.namespace("loss-early");
    let _controller = ns.controller("mpijob");
    ns.create(&merged(mpijob("j", 2), json!({"spec": {"backoffLimit": 0}})));
    ns.run_workers("j", 2);
    let first = ns.wait("Job", "j-launcher");
    replace(&ns, "j-worker-1");
    run_next_launcher(&ns, &first);
    ns.end_launcher("j", "Succeeded");
    ns.wait_state("MPIJob", "j", "Succeeded");
}

#[test]
fn an_outage_a_sidecar_restart_and_scaling_down_are_not_losses() {
    let containers = ["main", "sidecar"].map(|name| json!({"name": name, "image": objects::IMAGE}));
    let (ns, controller) =
        start("loss-none", json!({"backoffLimit": 0, "workerTemplate": {"spec": {"containers": containers}}}));
    let launcher = ns.get("Job", "j-launcher");
    restart(&ns, "j-worker-0", 1);
    // Only the launcher knows whether it was using the removed worker, and this launcher is about to succeed.
    ns.patch("MPIJob", "j", json!({"spec": {"numWorkers": 1}}));
    ns.wait_gone("Pod", "j-worker-1");

    drop(controller);
    ns.end_launcher("j", "Succeeded");
    wait_complete(&ns);
    let _controller = ns.controller("mpijob");
    assert!(ns.wait_state("MPIJob", "j", "Succeeded")["status"]["workerLoss"].is_null());
    assert_eq!(uid(&ns.get("Job", "j-launcher")), uid(&launcher));
}

#[test]
fn an_elastic_job_may_lose_workers_and_a_running_job_may_become_one() {
    let (ns, _controller) = start("loss-elastic", json!({"backoffLimit": 0}));
    let launcher = ns.get("Job", "j-launcher");
    ns.patch("MPIJob", "j", json!({"spec": {"elastic": true}}));
    ns.wait_state("MPIJob", "j", "Running");
    until_eq(|| ns.file("j-config", "elastic"), "true");
    replace(&ns, "j-worker-1");
    ns.end_launcher("j", "Succeeded");
    ns.wait_state("MPIJob", "j", "Succeeded");
    assert_eq!(uid(&ns.get("Job", "j-launcher")), uid(&launcher));
}

#[test]
fn resuming_forgets_the_attempts_that_were_lost() {
    let (ns, _controller) = start("loss-resume", json!({"backoffLimit": 1}));
    let first = ns.get("Job", "j-launcher");
    ns.delete("Pod", "j-worker-1");
    ns.wait_event("j", &["Warning WorkerLost"]);
    ns.patch("MPIJob", "j", json!({"spec": {"suspend": true}}));
    until_eq(|| ns.managed_objects(), [""; 0]);
    ns.patch("MPIJob", "j", json!({"spec": {"suspend": false}}));
    ns.run_workers("j", 2);
    assert_eq!(run_next_launcher(&ns, &first)["spec"]["backoffLimit"], 1);
}
