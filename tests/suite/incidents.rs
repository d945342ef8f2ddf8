//! The member that failed first is recorded as an incident, and `rollcall status` shows it.

mod bad_nodes;

use crate::{
    status::wait_cause,
    support::{batch::*, jobs::*, objects::*, user::*, *},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::path::PathBuf;

/// Output that a container has published in its termination message.
const TRACEBACK: &str =
    "[rank1]: Traceback (most recent call last):\n[rank1]:     step()\n[rank1]: ValueError: \u{1b}[31mbad batch\nbye\n";

fn start(namespace: &str, controller: &str) -> (Namespace, Rollcall, PathBuf) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let (server, viewer) = (ns.controller(controller), ns.user_with("view"));
    (ns, server, viewer)
}

fn wired() -> Value {
    unscheduled(json!({"rollcall.dev/frameworks": "torch"}))
}

/// Reports the pods with these host names as running, and returns their own names.
fn run_hosts(ns: &Namespace, hosts: &[&str]) -> Vec<String> {
    hosts.iter().map(|host| ns.run_host(host, "10.0.0.1")).collect()
}

#[test]
fn an_incident_and_its_error_output_survive_pod_deletion_and_a_controller_restart() {
    let (ns, server, viewer) = start("incident-job", "group");
    ns.create(&merged(job("j", 3, wired()), json!({"spec": {"backoffLimit": 0}})));
    let pods = run_hosts(&ns, &["j-0", "j-1", "j-2"]);
    wait_status(&viewer, &["job/j"], 0, &["whole"]);
    assert_eq!(ns.get("ConfigMap", "j-incidents"), Value::Null);

    // The Job fails and deletes its other pods.
    ns.fail_pod(&pods[1], 7, TRACEBACK);
    wait_incidents(&viewer, "job/j", &["j-1 Exited"]);
    ns.wait_event("j", &["Warning Incident", "j-1 exited with 7"]);
    assert_eq!(server.metric(&["rollcall_incidents_total", "\"Job\"", "\"incident-job\"", "\"Exited\""]), 1.0);

    drop(server);
    let server = ns.controller("group");
    server.assert_no_more_writes(&ns, "Job", "j");
    assert_eq!(server.metric(&["rollcall_incidents_total"]), 0.0);
    ns.delete("Pod", &pods[1]);
    wait_cause(&viewer, "job/j", "failed Failed j-1", &["7"]);
    let expected = ["failed", "j-1 - Exited 7 | ValueError: bad batch"];
    assert!(!wait_status(&viewer, &["job/j"], 1, &expected).contains(['\u{1b}', '[']));
    wait_status(&viewer, &["job/j", "--all"], 1, &["| [rank1]: step()", "| bye"]);
    let events = ns.list("Event", "");
    assert_eq!(events.iter().filter(|event| event["reason"] == "Incident").count(), 1);
    assert!(!json!(events).to_string().contains("bad batch"));

    ns.kubectl(&["delete", "job", "j"], "").success();
    ns.wait_gone("ConfigMap", "j-incidents");
}

#[test]
fn a_deleted_or_evicted_pod_is_an_incident_but_a_suspended_or_deleted_job_is_not() {
    let (ns, _server, viewer) = start("incident-gone", "group");
    let start = |job_name: &str| {
        ns.create(&merged(job(job_name, 2, wired()), json!({"spec": {"backoffLimit": 0}})));
        run_hosts(&ns, &[&format!("{job_name}-0"), &format!("{job_name}-1")])
    };
    let [_, _, deleted, evicted] = ["paused", "again", "deleted", "evicted"].map(start);
    ns.patch("Job", "paused", json!({"spec": {"suspend": true}}));
    ns.kubectl(&["delete", "job", "again"], "").success();
    for job in ["paused", "again"] {
        until_eq(|| ns.names("Pod", &format!("job-name%3D{job}")), [""; 0]);
    }
    ns.delete("Pod", &deleted[0]);
    wait_incidents(&viewer, "job/deleted", &["deleted-0 Deleted"]);

    ns.patch("Job", "paused", json!({"spec": {"suspend": false}}));
    run_hosts(&ns, &["paused-0", "paused-1"]);
    start("again");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted[1]}});
    ns.api
        .request("POST", &ns.path("Pod", &format!("{}/eviction", evicted[1])), "application/json", &eviction)
        .unwrap();
    wait_incidents(&viewer, "job/evicted", &["evicted-1 Evicted"]);
    wait_status(&viewer, &[], 1, &["deleted-0 was deleted", "evicted-1 was evicted"]);
    assert_eq!(ns.names("ConfigMap", "rollcall.dev/incidents"), ["deleted-incidents", "evicted-incidents"]);
}

#[test]
fn an_incident_survives_an_immediate_job_set_restart() {
    let (ns, _server, viewer) = start("incident-jobset", "group");
    let set = ns.start_job_set(&job_set("s", &[replicated("w", 2, 1, wired())]));
    let pods = run_hosts(&ns, &["s-w-0-0", "s-w-1-0"]);
    ns.fail_pod(&pods[1], 1, TRACEBACK);
    ns.kubectl(&["delete", "jobs", "--all"], "").success();
    until_eq(|| ns.names("Pod", ""), [""; 0]);
    jobs_of(&set, 1).iter().for_each(|job| drop(ns.create(job)));
    run_hosts(&ns, &["s-w-0-0", "s-w-1-0"]);

    wait_status(&viewer, &["jobset/s"], 0, &["whole", "s-w-1-0 - Exited 1 | ValueError: bad batch"]);
    assert_eq!(ns.get("ConfigMap", "s-incidents")["metadata"]["ownerReferences"][0]["uid"], uid(&set));
}

#[test]
fn leader_worker_set_groups_share_one_record_that_ignores_scaling_and_rollouts() {
    let (ns, _server, viewer) = start("incident-set", "group");
    let run_group = |leader: &str| {
        ns.create_workers(leader, unscheduled(json!({})));
        run_hosts(&ns, &[leader, &format!("{leader}-1")]);
    };
    let replace = |leader: &str, how: &dyn Fn()| {
        let old = [leader, &format!("{leader}-1")].map(|pod| ns.get("Pod", pod));
        how();
        ns.wait_for("Pod", leader, |new| uid(new) != uid(&old[0]));
        until("the old worker to go", || ns.list("Pod", ""), |pods| pods.iter().all(|pod| uid(pod) != uid(&old[1])));
        run_group(leader);
    };
    ns.create_service("s");
    ns.create_leaders("s", 3, 2, unscheduled(json!({})));
    ["s-0", "s-1", "s-2"].into_iter().for_each(run_group);
    ns.patch("StatefulSet", "s", json!({"spec": {"replicas": 2}}));
    ns.wait_gone("Pod", "s-2");
    let rollout = json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}, "template": {"metadata": {"labels": {"v": "2"}}}});
    let roll_out = || drop(ns.patch("StatefulSet", "s", json!({"spec": rollout})));
    // The LeaderWorkerSet controller deletes the leader when a worker has crashed.
    replace("s-0", &|| {
        ns.crash_pod("s-0-1");
        ns.kubectl(&["delete", "pod", "s-0", "--cascade=foreground", "--wait=false"], "").success();
    });
    wait_incidents(&viewer, "lws/s", &["s-0-1 Exited"]);
    ns.patch("StatefulSet", "s", json!({"spec": {"replicas": 3}}));
    run_group("s-2");
    replace("s-2", &roll_out);
    replace("s-1", &|| ns.delete("Pod", "s-1"));
    wait_incidents(&viewer, "lws/s", &["s-0-1 Exited", "s-1 Deleted"]);
}

/// Reports that the container of a supervised `pod` has exited for this `reason`, with a record of these `attempts`.
fn fail_with_record(ns: &Namespace, pod: &str, reason: &str, attempts: &[Value]) {
    ns.fail_pod(pod, 1, &json!({"rollcall": 1, "reason": reason, "incidents": attempts}).to_string());
}

/// The verdict on an attempt that the member `index` has just ended for this `cause`.
fn verdict(attempt: i64, cause: &str, index: usize) -> Value {
    let now = Timestamp::now().as_millisecond();
    json!({"attempt": attempt, "started": now - 9 + attempt, "failed": now, "cause": cause, "candidates": [index]})
}

fn supervised() -> Value {
    let template = unscheduled(json!({"rollcall.dev/restart": "group"}));
    let main = merged(template["spec"]["containers"][0].clone(), json!({"command": ["train"]}));
    merged(template, json!({"spec": {"containers": [main]}}))
}

#[test]
fn a_suspect_node_and_the_advice_on_reused_containers_outlive_the_failed_job_and_its_pods() {
    let (ns, _server, viewer) = start("incident-verdict", "group");
    ns.create(&merged(job("j", 3, supervised()), json!({"spec": {"backoffLimit": 0}})));
    let pods = ["j-0", "j-1", "j-2"].map(|host| name(&ns.pod_at(host)).to_owned());
    ns.bind_pod(&pods[1], "bad-node");
    run_hosts(&ns, &["j-0", "j-1", "j-2"]);
    wait_status(&viewer, &["job/j"], 0, &["whole"]);
    let own = |attempt| merged(verdict(attempt, "exited", 1), json!({"error": "OSError at load.py:7"}));
    let early = json!({"candidates": [1, 2], "earlyInReusedContainer": true});
    fail_with_record(&ns, &pods[1], "ProgramFailed", &[own(0), own(1), merged(verdict(2, "exited", 1), early)]);
    wait_incidents(&viewer, "job/j", &["j-1 Exited"; 3]);
    ns.wait_event("j", &["Warning Incident", "one of j-1 or j-2", "restart: containers"]);

    ns.kubectl(&["delete", "pods", "--all", "--force"], "").success();
    let expected =
        ["failed", "| OSError at load.py:7", "one of j-1 or j-2", "Check node bad-node", "restart: containers"];
    wait_status(&viewer, &["job/j"], 1, &expected);
    assert_eq!(status_json(&viewer, "job/j")["suspectNodes"], json!([{"node": "bad-node", "failures": 2}]));
}

#[test]
fn deleting_the_head_of_a_supervised_leader_worker_set_is_an_incident() {
    let (ns, _server, viewer) = start("incident-head", "group");
    ns.create_service("s");
    ns.create_leaders("s", 1, 2, supervised());
    for expected in [&["s-0 Deleted"][..], &["s-0 Deleted"; 2]] {
        ns.create_workers("s-0", supervised());
        run_hosts(&ns, &["s-0", "s-0-1"]);
        wait_status(&viewer, &["lws/s"], 0, &["whole"]);
        ns.delete("Pod", "s-0");
        wait_incidents(&viewer, "lws/s", expected);
        ns.wait_gone("StatefulSet", "s-0");
        ns.wait_gone("Pod", "s-0-1");
    }
}

#[test]
fn status_says_when_the_caller_may_not_read_the_culprits_log() {
    let (ns, _server, viewer) = start("incident-no-logs", "group");
    let resources = ["pods", "services", "configmaps", "events", "jobs", "statefulsets", "replicasets", "deployments"];
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]);
    ns.create(&json!({"kind": "Role", "metadata": {"name": "no-logs"}, "rules": rules}));
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "no-logs"}}));
    ns.bind("no-logs", "Role", "no-logs");
    ns.create(&merged(job("j", 2, wired()), json!({"spec": {"backoffLimit": 0}})));
    ns.fail_pod(&run_hosts(&ns, &["j-0", "j-1"])[1], 1, "");
    let incidents = wait_incidents(&viewer, "job/j", &["j-1 Exited"]);
    assert_eq!([&incidents[0]["candidates"], &incidents[0]["output"]], [&json!(["j-1", "j-0"]), &Value::Null]);
    wait_status(&ns.kubeconfig_of("no-logs", &ns.api.url), &["job/j"], 1, &["one of j-1 or j-0", "pods/log"]);
    assert!(!status(&viewer, &["job/j"]).stdout.contains("pods/log"));
}

/// Fails a `pod` whose log ends with `line`. Like a kubelet, this publishes the line only under `FallbackToLogsOnError`.
fn fail_with_log(ns: &Namespace, pod: &str, line: &str) {
    let policy = ns.get("Pod", pod)["spec"]["containers"][0]["terminationMessagePolicy"].take();
    ns.fail_pod(pod, 1, if policy == "FallbackToLogsOnError" { line } else { "" });
}

#[test]
fn no_object_of_any_kind_of_job_holds_log_text_unless_the_container_has_chosen_that() {
    let (ns, _server, viewer) = start("incident-canary", "group");
    let (mpi, _mpi_server, mpi_viewer) = start("incident-canary-mpi", "mpijob");
    let main =
        merged(wired()["spec"]["containers"][0].clone(), json!({"terminationMessagePolicy": "FallbackToLogsOnError"}));
    ns.create(&job("public", 1, merged(wired(), json!({"spec": {"containers": [main]}}))));
    ns.create(&job("plain", 1, wired()));
    ns.create(&job("supervised", 1, supervised()));
    ns.start_job_set(&job_set("set", &[replicated("w", 1, 1, wired())]));
    ns.create_service("lws");
    ns.create_leaders("lws", 1, 1, wired());
    mpi.start_job(&mpijob("mpi", 1));
    fail_with_log(&mpi, name(&mpi.launcher_pod("mpi")), "the canary");
    for pod in run_hosts(&ns, &["plain-0", "supervised-0", "set-w-0-0", "lws-0"]) {
        fail_with_log(&ns, &pod, "the canary");
    }
    fail_with_log(&ns, &ns.run_host("public-0", "10.0.0.1"), "published");

    assert_eq!(wait_incidents(&viewer, "job/public", &["public-0 Exited"])[0]["output"], "published");
    for (job, incident) in [
        ("job/plain", "plain-0 Exited"),
        ("job/supervised", "supervised-0 Exited"),
        ("jobset/set", "set-w-0-0 Exited"),
        ("lws/lws", "lws-0 Exited"),
    ] {
        wait_incidents(&viewer, job, &[incident]);
    }
    wait_incidents(&mpi_viewer, "mpijob/mpi", &["mpi-launcher Exited"]);
    for kind in ["Pod", "ConfigMap", "Event", "Job", "MPIJob"] {
        assert!(!json!([ns.list(kind, ""), mpi.list(kind, "")]).to_string().contains("the canary"), "{kind}");
    }
}

#[test]
fn an_mpi_job_records_the_launcher_output_for_a_lost_worker() {
    let (ns, _server, viewer) = start("incident-mpi", "mpijob");
    ns.start_job(&mpijob("j", 2));
    let (first, launcher) = (ns.get("Job", "j-launcher"), ns.launcher_pod("j"));
    ns.delete("Pod", "j-worker-1");
    wait_incidents(&viewer, "mpijob/j", &["j-worker-1 Deleted"]);
    ns.fail_pod(name(&launcher), 1, "lost contact with a daemon\n");
    ns.run_workers("j", 2);
    ns.wait_for("Job", "j-launcher", |job| uid(job) != uid(&first));
    wait_status(&viewer, &["mpijob/j"], 1, &["j-worker-1 - Deleted - | j-launcher: lost contact with a daemon"]);
}

#[test]
fn an_unrelated_config_map_is_not_overwritten_and_the_job_gets_an_event() {
    let (ns, _server, viewer) = start("incident-taken", "group");
    let unrelated = ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": "j-incidents"}, "data": {"a": "b"}}));
    ns.create(&job("j", 1, wired()));
    ns.fail_pod(&ns.run_host("j-0", "10.0.0.1"), 1, "");
    ns.wait_event("j", &["Warning IncidentNotKept", "j-incidents"]);
    assert_eq!(ns.get("ConfigMap", "j-incidents"), unrelated);
    wait_incidents(&viewer, "job/j", &[]);
}

#[test]
fn the_jobs_of_all_namespaces_are_listed_for_whoever_may_see_them() {
    let api = &ControlPlane::shared().api;
    let [first, second] = ["everywhere-a", "everywhere-b"].map(|name| api.namespace(name));
    first.create(&job("j", 2, unscheduled(json!({}))));
    second.create_leaders("s", 1, 1, unscheduled(json!({})));
    wait_status(
        &api.admin_kubeconfig(),
        &["-A"],
        1,
        &["NAMESPACE JOB", "everywhere-a job/j starting 0/2", "everywhere-b lws/s"],
    );
    let refused = status(&first.user_with("view"), &["-A"]);
    assert_eq!(refused.code, Some(2));
    assert_has(&refused.stderr, &["of all namespaces", "forbidden"]);
}

#[test]
fn following_ends_with_a_job_set_that_the_caller_may_not_read() {
    let ns = ControlPlane::shared().api.namespace("logs-gone");
    let viewer = ns.user_with("view");
    ns.start_job_set(&job_set("s", &[replicated("a", 1, 1, wired())]));
    ns.bind_pod(name(&ns.pod_at("s-a-0-0")), "no-such-node");
    let mut follower = Process::start(rollcall().env("KUBECONFIG", &viewer).args(["logs", "jobset/s", "--follow"]));
    follower.logs("cannot read");
    ns.delete("Job", "s-a-0");
    assert!(follower.exit().success());
}

#[test]
fn an_unreadable_log_is_reported_in_one_line() {
    let ns = ControlPlane::shared().api.namespace("logs");
    let viewer = ns.user_with("view");
    let logs = |args: &[&str]| Output::of(rollcall().env("KUBECONFIG", &viewer).args(["logs", "job/j"]).args(args), "");
    ns.create(&job("j", 2, wired()));
    let pods = ["j-0", "j-1"].map(|host| name(&ns.pod_at(host)).to_owned());
    ns.bind_pod(&pods[1], "no-such-node");

    let both = logs(&[]);
    assert_eq!((both.code, both.stderr.lines().count()), (Some(0), 1), "{both:?}");
    assert_has(&both.stderr, &["cannot read", &pods[1], "no-such-node"]);
    for (args, expected) in
        [(["--rank=1"], "can be read"), (["--rank=2"], "no member with rank 2"), (["-p"], "earlier run")]
    {
        let refused = logs(&args);
        assert_eq!(refused.code, Some(1));
        assert_has(&refused.stderr, &[expected]);
    }
}
