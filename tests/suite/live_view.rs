//! The start barrier, the metric and `rollcall status` agree about a job's state.

use crate::{
    lost_groups::supervised,
    status::wait_cause,
    support::{batch::*, jobs::*, objects::*, user::*, *},
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::{path::PathBuf, time::Duration};

fn start(namespace: &str) -> (Namespace, Rollcall, PathBuf) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let controller = ns.controller("group");
    let viewer = ns.user_with("view");
    (ns, controller, viewer)
}

fn waiting() -> Value {
    unscheduled(json!({"rollcall.dev/wait-for": "group"}))
}

fn torch() -> Value {
    unscheduled(json!({"rollcall.dev/frameworks": "torch"}))
}

#[test]
fn a_succeeded_member_blocks_nobody_after_its_pod_is_deleted() {
    let (ns, controller, viewer) = start("view-collected");
    ns.create(&job("j", 3, waiting()));
    let pods = [0, 1, 2].map(|index| ns.run_host(&format!("j-{index}"), &format!("10.0.0.{}", index + 1)));
    ns.end_pod(&pods[0], "Succeeded");
    ns.wait_for("Job", "j", |job| job["status"]["completedIndexes"] == "0");
    ns.delete("Pod", &pods[0]);
    ns.wait_gone("Pod", &pods[0]);

    ns.delete("Pod", &pods[2]);
    let replacement = ns.pod_at("j-2");
    ns.hold_at_barrier(name(&replacement), "10.0.0.4", Duration::ZERO);
    until("its release", || ns.file("j-wait", "ready"), |ready| ready.contains(uid(&replacement)));
    assert_eq!(ns.file("j-wait", "head"), "finished");
    ns.run_pod(name(&replacement), "10.0.0.4");
    wait_status(&viewer, &["job/j"], 0, &["whole, 3 of 3 present"]);
    controller.wait_counts(&["Job whole 1"]);
}

#[test]
fn a_leader_learns_the_head_address_from_the_start_barrier() {
    let (ns, _controller, viewer) = start("view-two-heads");
    ns.create_service("s");
    ns.create_leaders("s", 1, 2, waiting());
    let ranked = json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/ranks": "workers"});
    ns.create_workers("s-0", merged(waiting(), unscheduled(ranked)));
    ns.hold_at_barrier("s-0", "10.0.0.1", Duration::ZERO);
    ns.hold_at_barrier("s-0-1", "10.0.0.2", Duration::ZERO);
    until_eq(|| ns.file("s-0-wait", "ready").lines().count(), 2);
    assert_eq!(["head-address", "head"].map(|key| ns.file("s-0-wait", key)), ["s-0-1.s.view-two-heads", "10.0.0.2"]);
    wait_status(&viewer, &["lws/s"], 1, &["s-0 - - 10.0.0.1", "s-0-1 0 - 10.0.0.2"]);
}

#[test]
fn a_name_conflict_clears_even_if_it_was_resolved_while_the_controller_was_down() {
    let (ns, controller, viewer) = start("view-mended");
    for job_name in ["seen", "unseen"] {
        ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": format!("{job_name}-wait")}}));
        ns.create(&job(job_name, 2, waiting()));
        wait_cause(&viewer, &format!("job/{job_name}"), "blocked Objects", &[&format!("{job_name}-wait")]);
    }
    controller.wait_counts(&["Job blocked 2"]);
    ns.delete("ConfigMap", "seen-wait");
    wait_cause(&viewer, "job/seen", "starting Starting seen-0", &[]);
    controller.wait_counts(&["Job blocked 1", "Job starting 1"]);

    drop(controller);
    ns.delete("ConfigMap", "unseen-wait");
    ns.create(&job("sound", 2, waiting()));
    let successor = ns.controller("group");
    wait_cause(&viewer, "job/unseen", "starting Starting unseen-0", &[]);
    successor.wait_counts(&["Job starting 3"]);
    let mended = ns.list("Event", "").into_iter().filter(|event| event["reason"] == "Mended");
    assert_eq!(Vec::from_iter(mended.map(|event| event["involvedObject"]["name"].clone())), ["seen", "unseen"]);
}

/// Reports that a pod's container has restarted five times, and that its last run ended with this termination
/// `message` after nine minutes. The container is waiting to restart, or has been running for some seconds.
fn restart(ns: &Namespace, pod: &str, message: &str, running_for: Option<i64>, is_ready: bool) {
    let ago = |seconds: i64| format!("{:.0}", Timestamp::now() - SignedDuration::from_secs(seconds));
    let mut main = ns.get("Pod", pod)["status"]["containerStatuses"][0].take();
    let waiting = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    main["restartCount"] = 5.into();
    main["state"] = running_for.map_or(waiting, |seconds| json!({"running": {"startedAt": ago(seconds)}}));
    (main["started"], main["ready"]) = (is_ready.into(), is_ready.into());
    main["lastState"] =
        json!({"terminated": {"exitCode": 1, "startedAt": ago(1440), "finishedAt": ago(900), "message": message}});
    let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    ns.patch(
        "Pod",
        &format!("{pod}/status"),
        json!({"status": {"conditions": conditions, "containerStatuses": [main]}}),
    );
}

#[test]
fn a_crash_looping_server_is_blocked_until_it_is_ready_or_has_run_long_enough() {
    let (ns, controller, viewer) = start("view-crashes");
    ns.create_leaders("s", 1, 1, torch());
    ns.run_pod("s-0", "10.0.0.1");
    controller.wait_counts(&["LeaderWorkerSet whole 1"]);
    restart(&ns, "s-0", "", Some(0), false);
    wait_cause(&viewer, "lws/s", "blocked Crashing s-0", &["restarted 5 times"]);
    controller.wait_counts(&["LeaderWorkerSet blocked 1"]);
    // The ten-minute recovery time ends in three seconds, without any change to the pod.
    restart(&ns, "s-0", "", Some(597), false);
    controller.wait_counts(&["LeaderWorkerSet starting 1"]);
    wait_cause(&viewer, "lws/s", "starting NotReady s-0", &[]);
    restart(&ns, "s-0", "", Some(0), true);
    wait_status(&viewer, &["lws/s"], 0, &["whole"]);
}

#[test]
fn a_job_is_whole_once_all_its_ranks_run_again_even_if_their_own_readiness_probes_fail() {
    let (ns, controller, viewer) = start("view-resumed");
    let restarting = merged(torch(), json!({"spec": {"restartPolicy": "OnFailure"}}));
    ns.create(&merged(job("j", 2, restarting), json!({"spec": {"backoffLimit": 100}})));
    let pods = [ns.run_host("j-0", "10.0.0.1"), ns.run_host("j-1", "10.0.0.2")];
    restart(&ns, &pods[0], "", Some(0), false);
    restart(&ns, &pods[1], "", None, false);
    controller.wait_counts(&["Job blocked 1"]);
    restart(&ns, &pods[1], "", Some(0), false);
    controller.wait_counts(&["Job whole 1"]);
    wait_status(&viewer, &["job/j"], 0, &["whole"]);
}

#[test]
fn a_container_that_restarts_with_its_group_is_not_crashing() {
    let (ns, _controller, viewer) = start("view-followers");
    ns.create_service("s");
    ns.create_leaders("s", 1, 2, supervised(json!({})));
    ns.create_workers("s-0", supervised(json!({})));
    let record = |reason: &str| format!("{}\n", json!({"rollcall": 1, "reason": reason}));
    for pod in ["s-0", "s-0-1"] {
        ns.supervise_pod(pod, "10.0.0.1", Program::Running, Duration::ZERO);
    }
    restart(&ns, "s-0", &record("GroupRestart"), None, false);
    restart(&ns, "s-0-1", &record("GroupRestart"), Some(0), false);
    wait_cause(&viewer, "lws/s", "starting Starting s-0", &[]);
    restart(&ns, "s-0-1", &record("ProgramFailed"), Some(0), false);
    wait_cause(&viewer, "lws/s", "blocked Crashing s-0-1", &[]);
}

#[test]
fn a_group_whose_programs_have_stopped_is_waiting() {
    let (ns, controller, viewer) = start("view-partitioned");
    ns.create(&job("j", 2, supervised(json!({}))));
    let pods = ["j-0", "j-1"].map(|host| name(&ns.pod_at(host)).to_owned());
    let report = |program| pods.iter().for_each(|pod| ns.supervise_pod(pod, "10.0.0.1", program, Duration::ZERO));
    report(Program::Running);
    controller.wait_counts(&["Job whole 1"]);
    report(Program::Stopped);
    wait_cause(&viewer, "job/j", "starting Waiting j-0", &[&format!("kubectl logs {}", pods[0])]);
    controller.wait_counts(&["Job starting 1"]);
}

#[test]
fn an_annotated_job_whose_pods_have_missed_admission_is_blocked() {
    let plane = ControlPlane::start();
    let ns = plane.api.namespace("unwired");
    let viewer = ns.user_with("view");
    let set = ns.create(&job_set("admitted", &[replicated("a", 1, 2, torch())]));
    for kind in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
        ns.kubectl(&["delete", kind, "--all"], "").success();
    }
    let probe = job("probe", 1, torch()).to_string();
    let admitted = || ns.kubectl(&["create", "--dry-run=server", "-o=json", "-f", "-"], &probe).stdout;
    until("admission to end", admitted, |job| job.contains("probe") && !job.contains("rollcall.dev/kind"));

    ns.create(&job("j", 2, torch()));
    ns.create(&job("plain", 1, unscheduled(json!({}))));
    ns.start_job_set(&job_set("js", &[replicated("a", 1, 2, waiting())]));
    ns.create(&jobs_of(&set, 0)[0]);
    ns.create_leaders("s", 1, 1, torch());
    let unwired =
        [("job/j", "j-0"), ("jobset/js", "js-a-0-0"), ("jobset/admitted", "admitted-a-0-0"), ("lws/s", "s-0")];
    for (target, host) in unwired {
        ns.run_host(host, "10.0.0.1");
        wait_cause(&viewer, target, &format!("blocked NotWired {host}"), &["create it again"]);
    }
    ns.run_host("plain-0", "10.0.0.2");
    wait_status(&viewer, &["job/plain"], 0, &["whole"]);
}

#[test]
fn a_job_set_keeps_its_size_while_it_restarts() {
    let (ns, _controller, viewer) = start("view-restart");
    let set = ns.start_job_set(&job_set("s", &[replicated("a", 1, 1, torch()), replicated("b", 1, 2, torch())]));
    for old in ["s-a-0", "s-b-0"] {
        ns.patch("Job", old, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        ns.delete("Job", old);
    }
    wait_status(&viewer, &["jobset/s"], 1, &["starting, 0 of 3 present"]);
    ns.patch("Job", "s-a-0", json!({"metadata": {"finalizers": null}}));
    ns.wait_gone("Job", "s-a-0");
    wait_status(&viewer, &["jobset/s"], 1, &["starting, 0 of 3 present"]);
    let new = ns.create(&jobs_of(&set, 1)[0]);
    let pod = eventually("its pod", || ns.names("Pod", &format!("controller-uid%3D{}", uid(&new))).pop().ok_or(()));
    ns.run_pod(&pod, "10.0.0.1");
    wait_status(&viewer, &["jobset/s"], 1, &["starting, 1 of 3 present"]);
}

#[test]
fn a_job_set_has_succeeded_only_with_all_its_jobs() {
    let (ns, controller, viewer) = start("view-success");
    ns.start_job_set(&job_set("s", &[replicated("a", 1, 1, torch()), replicated("b", 1, 1, torch())]));
    let leader = ns.run_host("s-a-0-0", "10.0.0.1");
    let worker = ns.run_host("s-b-0-0", "10.0.0.2");
    ns.end_pod(&leader, "Succeeded");
    ns.wait_for("Job", "s-a-0", |job| condition(job, "Complete")["status"] == "True");
    ns.crash_pod(&worker);
    controller.wait_counts(&["JobSet blocked 1"]);
    wait_cause(&viewer, "jobset/s", "blocked Crashing s-b-0-0", &[]);
    ns.end_pod(&worker, "Succeeded");
    controller.wait_counts(&["JobSet succeeded 1"]);
    wait_status(&viewer, &["jobset/s"], 0, &["succeeded"]);
}

#[test]
fn an_unreadable_job_is_listed_as_unknown_beside_the_others() {
    let (ns, _controller, viewer) = start("view-unknown");
    let suspended = |job: Value| merged(job, json!({"spec": {"suspend": true}}));
    ns.create(&suspended(job("small", 2, template(json!({})))));
    let set = ns.create(&job_set("huge", &[replicated("a", 2, 60_000, template(json!({})))]));
    for job in jobs_of(&set, 0) {
        ns.create(&suspended(job));
    }
    wait_status(&viewer, &[], 1, &["job/small suspended", "jobset/huge unknown", "100000 pods"]);
    let listed: Value = serde_json::from_str(&status(&viewer, &["-o", "json"]).stdout).unwrap();
    assert_eq!([&listed["items"][0]["state"], &listed["items"][1]["state"]], ["suspended", "unknown"]);
    assert_eq!(status(&viewer, &["jobset/huge"]).code, Some(2));
}
