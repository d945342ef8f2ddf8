//! `rollcall status` as a user with the role `view`, and the same causes in an MPIJob's status and a leader's events.

use crate::support::{batch::*, jobs::*, objects::*, user::*, *};
use serde_json::{Value, json};
use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

fn start(namespace: &str) -> (Namespace, PathBuf) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let viewer = ns.user_with("view");
    (ns, viewer)
}

fn plain() -> Value {
    template(json!({}))
}

/// Waits until `rollcall status -o json` reports the `expected` state, reason and member (if the cause has one),
/// separated by spaces, and a message that contains all the `details`. The exit code must match the state.
#[track_caller]
pub fn wait_cause(kubeconfig: &Path, job: &str, expected: &str, details: &[&str]) {
    let code = if expected.starts_with("unknown") { 2 } else { 1 };
    let is_expected = |output: &Output| {
        let summary: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let cause = &summary["cause"];
        let fields = [&summary["state"], &cause["reason"], &cause["member"]];
        output.code == Some(code)
            && Vec::from_iter(fields.into_iter().filter_map(Value::as_str)).join(" ") == expected
            && details.iter().all(|detail| text(&cause["message"]).contains(detail))
    };
    until(&format!("{expected} with {details:?}"), || status(kubeconfig, &[job, "-o", "json"]), is_expected);
}

#[track_caller]
fn wait_message(ns: &Namespace, job: &str, expected: &str) -> Value {
    ns.wait_for("MPIJob", job, |job| text(&job["status"]["message"]).contains(expected))
}

#[test]
fn a_leader_worker_set_needs_no_controller_and_no_annotation() {
    let (ns, viewer) = start("status-set");
    ns.create_leaders("s", 1, 2, plain());
    ns.create_workers("s-0", plain());
    wait_status(&viewer, &["lws/s"], 1, &["blocked, 0 of 2 present", "First cause: s-0: ", "Unschedulable"]);

    ns.run_pod("s-0", "10.0.0.1");
    ns.run_pod("s-0-1", "10.0.0.2");
    wait_cause(&viewer, "lws/s", "blocked Service", &["Service s is missing"]);
    ns.create_service("s");
    let expected = "LeaderWorkerSet status-set/s: whole, 2 of 2 present\n\n\
        \x20 POD    RANK  NODE  IP        STATE\n\
        \x20 s-0       0  -     10.0.0.1  Running\n\
        \x20 s-0-1     1  -     10.0.0.2  Running\n";
    assert_eq!(status(&viewer, &["leaderworkersets.leaderworkerset.x-k8s.io/s"]).success(), expected);

    ns.patch("Service", "s", json!({"spec": {"selector": prefixed(json!({"worker-index": "0"}))}}));
    wait_cause(&viewer, "lws/s", "blocked Service", &["Service s", "s-0-1", "selector"]);
    ns.patch("Service", "s", json!({"spec": {"selector": prefixed(json!({"worker-index": null}))}}));

    ns.crash_pod("s-0-1");
    let verdict: Value = serde_json::from_str(&status(&viewer, &["lws/s", "-o", "json"]).stdout).unwrap();
    assert_eq!(
        [&verdict["state"], &verdict["cause"]["reason"], &verdict["cause"]["member"]],
        ["blocked", "Crashing", "s-0-1"]
    );
    assert_eq!(verdict["members"][1]["restarts"], 2);
}

#[test]
fn groups_with_random_identities_are_found_too() {
    let (ns, viewer) = start("status-hash");
    ns.add_lws_webhook();
    ns.create_service("s");
    ns.create_hash_leaders("s", 1, 2, plain());
    let leader = eventually("a leader", || ns.list("Pod", "").pop().ok_or(()));
    ns.run_pod(name(&leader), "10.0.0.1");
    let host = ns.create_hash_workers(&leader, plain());
    wait_status(&viewer, &["lws/s"], 1, &["1 of 2 present", &format!("First cause: {host}-1")]);
}

#[test]
fn a_thousand_pods_fit_on_a_screen() {
    let (ns, viewer) = start("status-large");
    ns.limit_pods(20);
    ns.create(&job("j", 1000, plain()));
    let shown = wait_status(&viewer, &["job/j"], 1, &["0 of 1000 present", " more", "Refused", "exceeded quota"]);
    assert!(shown.lines().count() < 24 && shown.lines().all(|line| line.len() <= 120), "{shown}");
    assert!(status(&viewer, &["job/j", "--all"]).stdout.lines().count() > 1000);
}

#[test]
fn a_namespace_is_listed_without_its_ordinary_jobs() {
    let (ns, viewer) = start("status-list");
    assert_has(&status(&viewer, &[]).success(), &["status-list has no"]);
    let listed: Value = serde_json::from_str(&status(&viewer, &["-o", "json"]).success()).unwrap();
    assert_eq!(listed, json!({"items": [], "suspectNodes": []}));
    let torch = template(json!({"rollcall.dev/frameworks": "torch"}));
    ns.start_job_set(&job_set("parts", &[replicated("a", 1, 1, torch.clone()), replicated("b", 2, 1, torch)]));
    ns.create(&merged(job("ordinary", 2, plain()), json!({"spec": {"completionMode": "NonIndexed"}})));
    ns.create(&merged(job("queued", 2, plain()), json!({"spec": {"suspend": true}})));
    ns.create(&mpijob("unserved", 1));
    ns.create(&leader_worker_set("unmade", 2));
    for (last, host) in ["parts-a-0-0", "parts-b-0-0", "parts-b-1-0"].iter().enumerate() {
        ns.run_host(host, &format!("10.0.0.{}", last + 1));
    }
    let lines = ["job/queued suspended", "jobset/parts whole 3/3", "mpijob/unserved blocked 0/2"];
    wait_cause(&viewer, "mpijob/unserved", "blocked Objects", &["no status"]);
    assert!(!wait_status(&viewer, &[], 1, &lines).contains("ordinary"));
    let args = ["lws/unmade", "-n", &ns.name, "-o", "json"];
    wait_status(&ns.api.admin_kubeconfig(), &args, 1, &[r#""reason": "Objects""#, "controller's log"]);
}

#[test]
fn a_job_set_is_whole_only_with_all_its_jobs_in_the_group_or_not() {
    let (ns, viewer) = start("status-job-set");
    let driver =
        merged(replicated("driver", 1, 1, plain()), json!({"template": {"spec": {"completionMode": "NonIndexed"}}}));
    let set = ns.start_job_set(&job_set("s", &[driver, replicated("w", 1, 2, plain())]));
    ns.run_host("s-w-0-0", "10.0.0.1");
    let finishing = ns.run_host("s-w-0-1", "10.0.0.2");
    let driver = eventually("the driver", || ns.names("Pod", "job-name%3Ds-driver-0").pop().ok_or(()));
    ns.crash_pod(&driver);
    wait_status(&viewer, &["jobset/s"], 1, &["2 of 3 present", &format!("First cause: {driver}: CrashLoopBackOff")]);
    assert_has(&status(&viewer, &["job/s-w-0"]).stderr, &["part of jobset/s"]);

    ns.delete("Job", "s-driver-0");
    wait_status(&viewer, &["jobset/s"], 1, &["starting", "only 1 of its 2 Jobs exist"]);

    // A member that has finished does not count as missing after its pod is garbage-collected.
    ns.create(&jobs_of(&set, 0)[0]);
    let successor = || ns.names("Pod", "job-name%3Ds-driver-0").into_iter().find(|pod| *pod != driver).ok_or(());
    ns.run_pod(&eventually("a new driver", successor), "10.0.0.3");
    ns.end_pod(&finishing, "Succeeded");
    ns.wait_for("Job", "s-w-0", |job| job["status"]["completedIndexes"] == "1");
    ns.delete("Pod", &finishing);
    wait_status(&viewer, &["jobset/s"], 0, &["whole, 3 of 3 present", "s-w-0-1 1 - - Succeeded"]);
}

#[test]
fn a_job_set_that_may_have_met_its_success_policy_is_unknown_and_ends_a_watch() {
    let (ns, viewer) = start("status-policy");
    ns.start_job_set(&job_set("s", &[replicated("a", 1, 1, plain()), replicated("w", 1, 1, plain())]));
    ns.end_pod(&ns.run_host("s-a-0-0", "10.0.0.1"), "Succeeded");
    // The JobSet controller deletes the remaining Job once the success policy is met.
    ns.delete("Job", "s-w-0");
    wait_cause(&viewer, "jobset/s", "unknown Unreadable", &["list jobsets"]);
    assert_eq!(status(&viewer, &["jobset/s", "--watch"]).code, Some(2));
    Output::of(rollcall().env("KUBECONFIG", &viewer).args(["logs", "jobset/s", "--follow"]), "").success();
}

#[test]
fn status_exits_with_two_when_the_state_cannot_be_determined() {
    let (ns, viewer) = start("status-unknown");
    ns.create(&merged(job("ordinary", 2, plain()), json!({"spec": {"completionMode": "NonIndexed"}})));
    let away = ns.api.kubeconfig("https://127.0.0.1:1", "token", "default");
    let cases = [
        (status(&viewer, &["job/absent"]), "job/absent is not in namespace status-unknown"),
        (status(&viewer, &["job/ordinary"]), "completionMode: Indexed"),
        (status(&viewer, &["lws/unmade"]), "forbidden"),
        (status(&viewer, &["pod/p"]), "one of lws, job, jobset, mpijob"),
        (status(&viewer, &["-n", "default"]), "forbidden"),
        (status(&away, &[]), "cannot reach the API server"),
        (status("/nonexistent".as_ref(), &[]), "kubeconfig"),
    ];
    for (output, expected) in cases {
        assert_eq!((output.code, output.stdout.as_str()), (Some(2), ""), "{output:?}");
        assert_has(&output.stderr, &[expected]);
    }
}

#[test]
fn the_kubectl_plugin_watches_a_job_until_it_finishes() {
    let (ns, viewer) = start("status-watch");
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-rollcall");
    std::os::unix::fs::symlink(rollcall().get_program(), &plugin).unwrap();

    for (job_name, phase, code, expected) in
        [("good", "Succeeded", 0, ": succeeded"), ("bad", "Failed", 1, "exited with 1")]
    {
        ns.create(&merged(job(job_name, 1, plain()), json!({"spec": {"backoffLimit": 0}})));
        let pod = ns.run_host(&format!("{job_name}-0"), "10.0.0.1");
        let mut command = Command::new("timeout");
        command.arg(wait_timeout().as_secs().to_string()).arg(&plugin).args([&format!("job/{job_name}"), "--watch"]);
        let mut watch = command.env("KUBECONFIG", &viewer).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_has(&lines.next().unwrap(), &["whole, 1 of 1 present"]);
        ns.end_pod(&pod, phase);
        assert_has(&lines.collect::<String>(), &[expected]);
        assert_eq!(watch.wait().unwrap().code(), Some(code));
    }
}

#[test]
fn an_mpi_job_blames_its_crashing_worker_and_not_its_launcher() {
    let (ns, viewer) = start("status-crash");
    let _controller = ns.controller("mpijob");
    // An elastic job keeps its launcher through the crash. Any other job deletes its launcher.
    for (job, elastic) in [("fixed", false), ("elastic", true)] {
        ns.create(&merged(mpijob(job, 2), json!({"spec": {"elastic": elastic}})));
        ns.run_workers(job, 2);
        ns.hold_at_barrier(name(&ns.launcher_pod(job)), "10.0.1.1", std::time::Duration::ZERO);
        ns.crash_pod(&format!("{job}-worker-1"));
        let cause = format!("{job}-worker-1: CrashLoopBackOff: container main exited with 3");
        ns.wait_for("MPIJob", job, |job| {
            let running = condition(job, "Running");
            running["reason"] == "WaitingForWorkers" && text(&running["message"]).contains(&cause)
        });
        wait_cause(&viewer, &format!("mpijob/{job}"), &format!("blocked Crashing {job}-worker-1"), &[&cause]);
    }
}

#[test]
fn an_mpi_job_says_which_pod_was_refused() {
    let (ns, viewer) = start("status-refused");
    let _controller = ns.controller("mpijob");
    ns.limit_pods(1);
    ns.create(&mpijob("j", 2));
    ns.run_workers("j", 1);
    let cause = "j-worker-1 was refused: pods \"j-worker-1\" is forbidden: exceeded quota";
    wait_message(&ns, "j", cause);
    wait_cause(&viewer, "mpijob/j", "blocked Refused j-worker-1", &["exceeded quota"]);

    ns.patch("MPIJob", "j", json!({"spec": {"numWorkers": 1}}));
    wait_message(&ns, "j", "j-launcher was refused");
    wait_cause(&viewer, "mpijob/j", "blocked Refused j-launcher", &["exceeded quota"]);
}

#[test]
fn a_missing_template_is_in_an_mpi_jobs_status_until_it_is_there() {
    let (ns, viewer) = start("status-template");
    let _controller = ns.controller("mpijob");
    let files = template(json!({"rollcall.dev/files": "t"}));
    ns.start_job(&merged(mpijob("j", 1), json!({"spec": {"workerTemplate": files}})));
    let job = wait_message(&ns, "j", "template t is missing");
    assert_eq!(
        [&condition(&job, "Created")["status"], &condition(&job, "Created")["reason"]],
        ["False", "TemplateFailed"]
    );
    wait_cause(&viewer, "mpijob/j", "blocked TemplateFailed", &["template t"]);

    ns.create(&template_map("t", json!({"hosts": "<{{ members[0].adress }}>"})));
    ns.wait_for("MPIJob", "j", |job| condition(job, "Created")["status"] == "True");
    ns.wait_event("j", &["Warning TemplateWarning", "key hosts: a member has no adress"]);
    until_eq(|| ns.file("j-files", "hosts"), "<>");
    wait_status(&viewer, &["mpijob/j"], 0, &["whole, 2 of 2 present"]);
}

#[test]
fn a_leader_without_annotations_gets_an_event_about_its_stuck_worker() {
    let (ns, _) = start("status-event");
    let _controller = ns.controller("group");
    ns.create_leaders("s", 1, 2, plain());
    ns.run_pod("s-0", "10.0.0.1");
    ns.create_workers("s-0", plain());
    ns.crash_pod("s-0-1");
    ns.wait_event("s-0", &["Warning Blocked", "s-0-1: CrashLoopBackOff"]);
    assert_eq!(ns.managed_objects(), [""; 0]);
}
