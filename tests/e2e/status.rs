//! `rollcall status` reports the first cause of real failures on nodes, to a user with the role `view`.

use crate::{
    support::{
        batch::job,
        jobs::{mpijob, template_map},
        objects::IMAGE,
        user::{status, wait_status},
    },
    *,
};

fn sleeper(annotations: Value) -> Value {
    template(IMAGE, SLEEP, annotations)
}

fn waiter() -> Value {
    sleeper(json!({"rollcall.dev/wait-for": "group"}))
}

/// Waits until `job` is blocked for this `reason`, with a message that contains `detail`.
#[track_caller]
fn wait_cause(viewer: &std::path::Path, job: &str, reason: &str, detail: &str) {
    let is_expected = |output: &Output| {
        let summary: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        output.code == Some(1)
            && [&summary["state"], &summary["cause"]["reason"]] == ["blocked", reason]
            && text(&summary["cause"]["message"]).contains(detail)
    };
    until(&format!("{reason} with {detail:?}"), || status(viewer, &[job, "-o", "json"]), is_expected);
}

#[test]
fn an_image_error_or_an_unschedulable_or_gated_worker_comes_before_its_waiting_leader() {
    let ns = Sandbox::restricted("status-sets");
    let viewer = ns.user_with("view");
    let mut wrong_image = waiter();
    wrong_image["spec"]["containers"][0]["image"] = "localhost/absent:1".into();
    wrong_image["spec"]["containers"][0]["imagePullPolicy"] = "Never".into();
    let with = |spec: Value| merged(waiter(), json!({"spec": spec}));
    let cases = [
        ("image", wrong_image, "ErrImageNeverPull: cannot pull the image localhost/absent:1"),
        ("node", with(json!({"nodeSelector": {"example.com/absent": "yes"}})), "0/3 nodes are available"),
        ("gate", with(json!({"schedulingGates": [{"name": "queue"}]})), "held by the scheduling gate queue"),
    ];
    for (set, worker, _) in &cases {
        ns.create_service(set);
        ns.create_leaders(set, 1, 2, waiter());
        ns.create_workers(&format!("{set}-0"), worker.clone());
    }
    for ((set, _, cause), reason) in cases.into_iter().zip(["NoImage", "Unschedulable", "Gated"]) {
        let cause = format!("{set}-0-1: {cause}");
        ns.wait_log(&format!("{set}-0"), "rollcall-agent", &cause);
        wait_cause(&viewer, &format!("lws/{set}"), reason, &cause);
    }
}

#[test]
fn a_crashing_worker_comes_before_the_launcher() {
    let ns = Sandbox::restricted("status-crash");
    let viewer = ns.user_with("view");
    let crashing = template(IMAGE, &["sh", "-c", "sleep 2; exit 3"], json!({}));
    let templates = json!({"launcherTemplate": sleeper(json!({})), "workerTemplate": crashing});
    ns.create(&merged(mpijob("j", 1), json!({"spec": templates})));
    let cause = "j-worker-0: CrashLoopBackOff: container main exited with 3";
    wait_cause(&viewer, "mpijob/j", "Crashing", cause);
    ns.wait_for("MPIJob", "j", |job| text(&job["status"]["message"]).contains(cause));
}

#[test]
fn a_pod_that_a_quota_refuses_comes_before_those_that_wait_for_it() {
    let ns = Sandbox::restricted("status-quota");
    let viewer = ns.user_with("view");
    ns.limit_pods(1);
    ns.create(&job("j", 2, waiter()));
    wait_status(&viewer, &["job/j"], 1, &["1 of 2 present", "First cause: j-1"]);
    wait_cause(&viewer, "job/j", "Refused", "exceeded quota: few");
    ns.wait_log(name(&ns.pod_at("j-0")), "rollcall-agent", "j-1 was refused");
}

#[test]
fn a_service_that_is_not_headless_is_found_although_every_pod_is_ready() {
    let ns = Sandbox::restricted("status-service");
    let viewer = ns.user_with("view");
    ns.create(&json!({"kind": "Service", "metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}]}}));
    ns.create_leaders("s", 1, 2, sleeper(json!({})));
    ns.create_workers("s-0", sleeper(json!({})));
    wait_status(&viewer, &["lws/s"], 1, &["2 of 2 present"]);
    wait_cause(&viewer, "lws/s", "Service", "not headless");

    ns.delete("Service", "s");
    ns.create_service("s");
    let row = format!("s-0-1 1 {}", node_of(&ns.running("s-0-1")));
    wait_status(&viewer, &["lws/s"], 0, &["whole", &row]);
}

#[test]
fn a_missing_template_is_found_although_every_pod_is_ready() {
    let ns = Sandbox::restricted("status-template");
    let viewer = ns.user_with("view");
    ns.create(&job("j", 2, sleeper(json!({"rollcall.dev/files": "t"}))));
    wait_status(&viewer, &["job/j"], 1, &["2 of 2 present"]);
    wait_cause(&viewer, "job/j", "TemplateFailed", "template t");

    ns.create(&template_map("t", json!({"size": "{{ size }}"})));
    wait_status(&viewer, &["job/j"], 0, &["whole"]);
}
