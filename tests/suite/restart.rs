//! `restart: group`: what admission adds and rejects, and how the controller and `status` treat a supervised group.

use crate::support::{batch::*, jobs::*, objects::*, user::wait_status, *};
use serde_json::{Value, json};

const RESTART: &str = "rollcall.dev/restart";

fn webhook() -> &'static Rollcall {
    &ControlPlane::shared().webhook
}

/// A template with `restart: group`, further `annotations`, and `fields` in its container.
fn supervised(annotations: Value, fields: Value) -> Value {
    let container = merged(json!({"name": "main", "image": IMAGE, "command": ["train"], "args": ["--fast"]}), fields);
    merged(unscheduled(merged(json!({RESTART: "group"}), annotations)), json!({"spec": {"containers": [container]}}))
}

fn plain() -> Value {
    supervised(json!({}), json!({}))
}

/// Sends a parent through the mutating webhook and then the validating webhook, and returns the response of the latter.
fn validate(parent: &Value) -> Answer {
    webhook().validate(&webhook().mutate(parent).accepts())
}

fn command_line(arguments: &Value) -> String {
    list(arguments).iter().map(text).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_command_runs_under_the_agent_after_one_init_container() {
    let annotations = json!({"rollcall.dev/silence-timeout": "2m", "rollcall.dev/frameworks": "vllm"});
    let fields = json!({"command": ["serve", "$(ROLLCALL_VLLM_ARGS)"], "terminationMessagePath": "/$(X)"});
    let admitted = webhook().mutate(&job("j", 2, supervised(annotations, fields))).accepts();
    let pods: Vec<_> = pods_of(&admitted).iter().map(|pod| webhook().mutate(pod).accepts()).collect();
    assert!(!webhook().mutate(&pods[1]).patched);

    let main = &pods[1]["spec"]["containers"][0];
    let agent = "/.rollcall/agent/rollcall agent supervise --index=1 --size=2 --head-address=j-0.j.";
    assert!(command_line(&main["command"]).starts_with(agent), "{main}");
    assert_has(
        &command_line(&main["command"]),
        &[
            "--grace=1 --message-limit=3072 --shared-memory=exclusive --silence-timeout=120s --termination-log=/$$(X) -- serve --",
        ],
    );
    assert_eq!(main["args"], json!(["--fast"]));
    assert_has(&command_line(&pods[0]["spec"]["containers"][0]["command"]), &["supervise --head --index=0"]);
    assert_eq!(list(&pods[1]["spec"]["initContainers"]).len(), 1);

    let of_set = webhook().mutate(&merged(pod(1, 2, json!({RESTART: "group"})), json!({"spec": plain()["spec"]})));
    assert_has(
        &command_line(&of_set.accepts()["spec"]["containers"][0]["command"]),
        &["--grace=30 --serves --restart-container --message-limit=3072 -- train"],
    );
}

#[test]
fn the_init_container_waits_only_where_the_supervisor_cannot_hold_the_pod() {
    let waits = |template: Value| {
        let pod = pods_of(&webhook().mutate(&job("j", 2, template)).accepts()).remove(1);
        command_line(&webhook().mutate(&pod).accepts()["spec"]["initContainers"][0]["args"]).contains("--own-address")
    };
    let probed = supervised(json!({}), json!({"startupProbe": {"tcpSocket": {"port": 80}}}));
    let containers = json!([plain()["spec"]["containers"][0], {"name": "logs", "image": IMAGE}]);
    let beside_another = merged(plain(), json!({"spec": {"containers": containers}}));
    assert_eq!([plain(), probed, beside_another].map(waits), [false, true, true]);
}

#[test]
fn invalid_restart_settings_are_rejected() {
    let with = |annotations: Value, fields: Value| validate(&job("j", 2, supervised(annotations, fields)));
    assert_eq!(with(json!({}), json!({})).warnings, "");
    with(json!({}), json!({"command": null})).rejects(&["containers[0].command", "entry point"]);
    with(json!({RESTART: "always"}), json!({})).rejects(&[RESTART, "group or none"]);
    with(json!({"rollcall.dev/frameworks": "mpi"}), json!({})).rejects(&[RESTART, "mpi"]);
    with(json!({"rollcall.dev/wait-for": "none"}), json!({})).rejects(&["wait-for", "contradicts"]);
    with(json!({"rollcall.dev/silence-timeout": "10"}), json!({})).rejects(&["silence-timeout", "duration"]);
    with(json!({"rollcall.dev/silence-timeout": "1m"}), json!({"tty": true})).rejects(&["tty", "silence-timeout"]);
    with(json!({}), json!({"env": [{"name": "ROLLCALL_PORT", "value": "0"}]})).rejects(&["ROLLCALL_PORT", "65535"]);
    let launcher = json!({"spec": {"launcherTemplate": plain()}});
    webhook().validate(&merged(mpijob("m", 1), launcher)).rejects(&[RESTART, "MPIJob"]);
}

#[test]
fn templates_that_disagree_are_rejected() {
    let beside =
        |other: Value| validate(&job_set("s", &[replicated("a", 1, 1, plain()), replicated("b", 1, 2, other)]));
    beside(plain()).accepts();
    for (key, value) in [(RESTART, "none"), ("rollcall.dev/ranks", "workers"), ("rollcall.dev/silence-timeout", "1m")] {
        beside(supervised(json!({key: value}), json!({}))).rejects(&["replicatedJobs[1]", key, "must be the same"]);
    }
    let port = |value: &str| supervised(json!({}), json!({"env": [{"name": "ROLLCALL_PORT", "value": value}]}));
    beside(port("1234")).rejects(&["ROLLCALL_PORT", "must be the same"]);
    beside(port("29499")).accepts();

    let templates = json!({"leaderTemplate": template(json!({})), "workerTemplate": plain()});
    let set = merged(leader_worker_set("chat", 2), json!({"spec": {"leaderWorkerTemplate": templates}}));
    webhook().validate(&set).rejects(&["leaderTemplate", RESTART]);
}

#[test]
fn a_success_policy_that_needs_only_some_members_is_rejected() {
    let of_job =
        |rule: Value| validate(&merged(job("j", 3, plain()), json!({"spec": {"successPolicy": {"rules": [rule]}}})));
    of_job(json!({"succeededIndexes": "0"})).rejects(&["spec.successPolicy"]);
    of_job(json!({"succeededIndexes": "0-2", "succeededCount": 2})).rejects(&["spec.successPolicy"]);
    of_job(json!({"succeededIndexes": "0,1-2"})).accepts();

    let jobs =
        [replicated("a", 1, 1, plain()), replicated("b", 1, 1, plain()), replicated("c", 1, 1, template(json!({})))];
    let of_set = |operator: &str, targets: &[&str]| {
        let policy = json!({"operator": operator, "targetReplicatedJobs": targets});
        validate(&merged(job_set("s", &jobs), json!({"spec": {"successPolicy": policy}})))
    };
    of_set("All", &["a"]).rejects(&["spec.successPolicy"]);
    of_set("Any", &[]).rejects(&["spec.successPolicy"]);
    for targets in [&[][..], &["a", "b"], &["c"]] {
        of_set("All", targets).accepts();
    }
}

#[test]
fn settings_that_undermine_group_restarts_get_a_warning() {
    let run = json!({"exec": {"command": ["true"]}});
    for (field, value) in
        [("livenessProbe", run.clone()), ("startupProbe", run.clone()), ("lifecycle", json!({"preStop": run}))]
    {
        assert_has(&validate(&job("j", 2, supervised(json!({}), json!({field: value})))).warnings, &[field]);
    }
    let beside_another = |policy: &str| {
        let containers = json!([plain()["spec"]["containers"][0], {"name": "logs", "image": IMAGE}]);
        validate(&job("j", 2, merged(plain(), json!({"spec": {"containers": containers, "restartPolicy": policy}}))))
            .warnings
    };
    assert_has(&beside_another("Never"), &["containers[1]", "native sidecar"]);
    assert_eq!(beside_another("OnFailure"), "");

    let of_set = |policy: &str| {
        let group = json!({"leaderTemplate": null, "workerTemplate": plain(), "restartPolicy": policy});
        webhook()
            .validate(&merged(leader_worker_set("chat", 2), json!({"spec": {"leaderWorkerTemplate": group}})))
            .warnings
    };
    assert_has(&of_set("RecreateGroupOnPodRestart"), &["restartPolicy", "use None"]);
    assert_eq!(of_set("None"), "");
}

#[test]
fn tolerations_are_left_alone() {
    let ns = ControlPlane::shared().api.namespace("restart-tolerations");
    let own = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600});
    let cases = [
        ("plain", json!([]), json!([300, 300])),
        ("own", json!([own]), json!([600, 300])),
        ("all", json!([{"operator": "Exists"}]), json!([null])),
    ];
    for (name, tolerations, expected) in cases {
        ns.create(&job(name, 1, merged(plain(), json!({"spec": {"tolerations": tolerations}}))));
        let pod = ns.pod_at(&format!("{name}-0"));
        let seconds =
            list(&pod["spec"]["tolerations"]).iter().map(|toleration| toleration["tolerationSeconds"].clone());
        assert_eq!(Value::from_iter(seconds), expected);
    }
}

#[test]
fn a_group_is_whole_only_once_its_programs_run_and_its_barrier_follows_its_pods() {
    let ns = ControlPlane::shared().api.namespace("restart-barrier");
    let (_controller, viewer) = (ns.controller("group"), ns.user_with("view"));
    ns.create(&job("j", 2, plain()));
    let pods = ["j-0", "j-1"].map(|host| ns.pod_at(host));
    until_eq(|| ns.file("j-wait", "members"), format!("{}\n{}", uid(&pods[0]), uid(&pods[1])));

    let report = |index: usize, has_started: bool, since: &str| {
        let container = |name: &str, state: Value| json!([{"name": name, "image": IMAGE, "imageID": "", "restartCount": 0, "ready": has_started, "started": has_started, "state": state}]);
        let status = json!({
            "phase": "Running", "podIP": format!("10.0.0.{}", index + 1),
            "conditions": [{"type": "Ready", "status": if has_started { "True" } else { "False" }}],
            "initContainerStatuses": container("rollcall-agent", json!({"terminated": {"exitCode": 0}})),
            "containerStatuses": container("main", json!({"running": {"startedAt": since}})),
        });
        ns.patch("Pod", &format!("{}/status", name(&pods[index])), json!({"status": status}));
    };
    let now = text(&pods[0]["metadata"]["creationTimestamp"]);
    report(0, true, now);
    report(1, false, now);
    wait_status(&viewer, &["job/j"], 1, &["starting", &format!("kubectl logs {}", name(&pods[1]))]);
    report(1, true, now);
    wait_status(&viewer, &["job/j"], 0, &["whole"]);

    ns.patch("Pod", &format!("{}/status", name(&pods[1])), json!({"status": {"phase": "Succeeded"}}));
    until_eq(|| ns.file("j-wait", "head"), "finished");
}
