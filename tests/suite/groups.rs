//! `mpi` and `files` in a LeaderWorkerSet, in the webhook and in the group controller.

use crate::support::{jobs::*, objects::*, *};
use serde_json::{Value, json};

/// A new namespace, with a group controller of its own.
fn start(namespace: &str) -> (Namespace, Rollcall) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let controller = ns.controller("group");
    (ns, controller)
}

/// The annotations that make a leader an MPI launcher.
fn mpi() -> Value {
    json!({"rollcall.dev/frameworks": "mpi"})
}

/// The annotation whose change makes the kubelet refresh a pod's files, or an empty string until Rollcall has set it.
fn config_hash(pod: &Value) -> &str {
    text(&pod["metadata"]["annotations"]["rollcall.dev/config-hash"])
}

#[test]
fn the_webhook_wires_the_leaders_default_container_once() {
    let webhook = &ControlPlane::shared().webhook;
    let annotations = json!({
        "rollcall.dev/frameworks": "mpi,torch", "rollcall.dev/files": "t",
        "kubectl.kubernetes.io/default-container": "b",
    });
    let spec = json!({
        "containers": [{"name": "a"}, {"name": "b"}], "initContainers": [{"name": "own"}],
        "serviceAccountName": "default", "serviceAccount": "default",
    });
    let leader = webhook.mutate(&merged(pod(0, 2, annotations.clone()), json!({"spec": spec}))).accepts();
    assert!(!webhook.mutate(&leader).patched);

    let spec = &leader["spec"];
    let mount_paths = |container: &Value| {
        list(&container["volumeMounts"]).iter().map(|mount| text(&mount["mountPath"])).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(mount_paths(&spec["containers"][0]), "/dev/shm /etc/rollcall");
    assert_eq!(mount_paths(&spec["containers"][1]), "/dev/shm /etc/rollcall /.rollcall/agent /etc/mpi");
    assert_eq!(mount_paths(&spec["initContainers"][0]), "/dev/shm /etc/rollcall");
    assert_eq!(env(&spec["containers"][0], "HYDRA_LAUNCHER"), None);
    assert_eq!(env(&spec["containers"][1], "HYDRA_LAUNCHER"), Some("rsh"));
    assert_eq!(spec["serviceAccountName"], "chat-launcher");
    assert_eq!(spec["serviceAccount"], "chat-launcher");
    let agent = &spec["initContainers"][1];
    assert_eq!(agent["image"], AGENT_IMAGE);
    assert!(webhook.mutate(&pod(1, 2, annotations)).accepts()["spec"]["initContainers"].is_null());
}

#[test]
fn with_mpi_disabled_a_launcher_is_rejected_at_admission() {
    let webhook = Rollcall::start(&["--no-mpi", "--agent-image", AGENT_IMAGE, "--controllers", "group"]);
    let fix = ["switched off", "mpi=true"];
    webhook.mutate(&pod(0, 2, mpi())).rejects(&fix);
    let templates = json!({"leaderTemplate": template(mpi())});
    webhook
        .validate(&merged(leader_worker_set("s", 2), json!({"spec": {"leaderWorkerTemplate": templates}})))
        .rejects(&fix);
    webhook.admit(&batch::job("j", 2, template(mpi()))).rejects(&fix);
    webhook.mutate(&pod(0, 2, json!({"rollcall.dev/files": "t", "rollcall.dev/wait-for": "group"}))).accepts();
}

#[test]
fn a_pod_that_could_never_launch_is_rejected() {
    let webhook = &ControlPlane::shared().webhook;
    let leader_with = |spec: Value| webhook.mutate(&merged(pod(0, 2, mpi()), json!({"spec": spec})));
    leader_with(json!({"automountServiceAccountToken": false})).rejects(&["automountServiceAccountToken"]);
    leader_with(json!({"containers": [{"name": "a", "volumeMounts": [{"name": "own", "mountPath": "/etc/mpi/"}]}]}))
        .rejects(&["own", "/etc/mpi"]);
    webhook.mutate(&pod(1, 4097, json!({"rollcall.dev/files": "t"}))).rejects(&["size", "4096"]);
    Rollcall::shared().mutate(&pod(0, 2, mpi())).rejects(&["--agent-image"]);
    Rollcall::shared().mutate(&pod(1, 2, json!({"rollcall.dev/files": "t"}))).warns(&["group controller is off"]);

    let set = merged(
        leader_worker_set("chat", 2),
        json!({"spec": {"leaderWorkerTemplate": {"leaderTemplate": template(mpi())}}}),
    );
    webhook.validate(&set).accepts();
    webhook
        .validate(&merged(set, json!({"spec": {"startupPolicy": "LeaderReady"}})))
        .rejects(&["spec.startupPolicy", "LeaderCreated"]);
}

#[test]
fn groups_are_recreated_resized_and_scaled_down_with_nothing_left_over() {
    let (ns, controller) = start("group-life");
    let worker = with_limits(template(json!({})), json!({"nvidia.com/gpu": 4}));
    // Starts the workers, waits until the leader may launch, and returns its host file.
    let bring_up = |leader: &str, workers: u32| {
        let pod = if workers == 0 { ns.wait("Pod", leader) } else { ns.create_workers(leader, worker.clone()) };
        for index in 1..=workers {
            ns.run_pod(&format!("{leader}-{index}"), "10.0.0.1");
        }
        until_eq(|| ns.file(&format!("{leader}-config"), "ready"), uid(&pod));
        ns.file(&format!("{leader}-config"), "hostfile")
    };
    let recreate = |leader: &str| {
        let old = ns.get("Pod", leader);
        ns.delete("Pod", leader);
        ns.wait_for("Pod", leader, |new| uid(new) != uid(&old));
        ns.wait_gone("Pod", &format!("{leader}-1"));
    };
    // A group takes the new size only when it is recreated.
    let resize = |size: &str| {
        let change = json!({
            "spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
                "template": {"metadata": {"annotations": prefixed(json!({"size": size}))}}},
        });
        let generation = ns.patch("StatefulSet", "s", change)["metadata"]["generation"].take();
        ns.wait_for("StatefulSet", "s", |leaders| leaders["status"]["observedGeneration"] == generation);
    };

    ns.create_leaders("s", 2, 2, template(mpi()));
    until("a reason to wait", || ns.file("s-0-config", "waiting"), |reason| reason.contains("s-0-1 does not exist"));
    assert_eq!(bring_up("s-0", 1), "s-0 slots=1\ns-0-1 slots=4\n");
    assert_eq!(bring_up("s-1", 1), "s-1 slots=1\ns-1-1 slots=4\n");
    ns.wait_exec_allowed("s-launcher", &["s-0-1", "s-1-1"]);
    ns.wait_for("Pod", "s-0", |leader| !config_hash(leader).is_empty());
    ns.wait_for("Pod", "s-1", |leader| !config_hash(leader).is_empty());
    controller.assert_no_more_writes(&ns, "StatefulSet", "s-0");

    recreate("s-0");
    ns.wait_exec_allowed("s-launcher", &["s-1-1"]);
    assert_eq!(bring_up("s-0", 1), "s-0 slots=1\ns-0-1 slots=4\n");

    resize("3");
    recreate("s-1");
    assert_eq!(bring_up("s-1", 2), "s-1 slots=1\ns-1-1 slots=4\ns-1-2 slots=4\n");
    ns.wait_exec_allowed("s-launcher", &["s-0-1", "s-1-1", "s-1-2"]);

    resize("1");
    recreate("s-0");
    assert_eq!(bring_up("s-0", 0), "s-0 slots=1\n");
    ns.patch("StatefulSet", "s", json!({"spec": {"replicas": 1}}));
    ns.wait_exec_allowed("s-launcher", &[]);
    until_eq(
        || ns.managed_objects(),
        ["ConfigMap s-0-config", "Role s-0-launcher", "RoleBinding s-0-launcher", "ServiceAccount s-launcher"],
    );
    assert!(ns.list("Event", "").iter().all(|event| event["reason"] != "NameTaken"));
    ns.delete("StatefulSet", "s");
    until_eq(|| ns.managed_objects(), [""; 0]);
}

#[test]
fn a_foreign_account_with_the_launchers_name_gets_no_permissions() {
    let (ns, _controller) = start("group-clash");
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "s-launcher"}}));
    ns.create_leaders("s", 1, 2, template(mpi()));
    ns.create_workers("s-0", template(json!({})));
    ns.run_pod("s-0-1", "10.0.0.1");
    ns.wait_event("s-0", &["Warning NameTaken", "ServiceAccount s-launcher"]);
    assert_eq!(ns.managed_objects(), [""; 0]);
    ns.delete("ServiceAccount", "s-launcher");
    ns.wait_exec_allowed("s-launcher", &["s-0-1"]);
}

#[test]
fn an_account_with_the_launchers_name_is_used_when_the_template_names_it() {
    let (ns, _controller) = start("group-own");
    let own = ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "s-launcher"}}));
    ns.create_leaders("s", 1, 2, merged(template(mpi()), json!({"spec": {"serviceAccountName": "s-launcher"}})));
    ns.create_workers("s-0", template(json!({})));
    ns.wait_exec_allowed("s-launcher", &["s-0-1"]);
    assert_eq!(ns.get("ServiceAccount", "s-launcher"), own);
    assert!(ns.list("Event", "").iter().all(|event| event["reason"] != "NameTaken"));
}

#[test]
fn a_bad_template_harms_neither_the_last_good_files_nor_admission() {
    let (ns, controller) = start("group-files");
    let wants_files = template(json!({"rollcall.dev/files": "t"}));
    ns.create_leaders("s", 1, 2, wants_files.clone());
    ns.create_workers("s-0", wants_files);
    ns.wait_event("s-0", &["Warning", "template t is missing"]);
    assert!(ns.wait("ConfigMap", "s-0-files")["data"].is_null());

    ns.create(&template_map(
        "t",
        json!({
            "a.json": "{{ complete | tojson }}{% for m in members %} {{ m.name }}={{ m.ip }}{% endfor %}\n", "b": "",
        }),
    ));
    ns.run_pod("s-0-1", "10.0.0.2");
    until_eq(|| ns.file("s-0-files", "a.json"), "false s-0= s-0-1=10.0.0.2\n");
    ns.run_pod("s-0", "10.0.0.1");
    until_eq(|| ns.file("s-0-files", "a.json"), "true s-0=10.0.0.1 s-0-1=10.0.0.2\n");
    let good = ns.get("ConfigMap", "s-0-files");

    let bad = [
        ("{% if %}", "line 1: syntax error"),
        (
            "\n{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "line 2: rendering takes too much",
        ),
        (
            "\n{% set n = new_namespace(s='x') %}\n{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "line 3: rendering takes too much",
        ),
        ("\n\n\n{{ 'x' * 99999999 }}", "line 4: rendering takes too much"),
        (
            "\n\n\n\n{% for i in range(2000) %}{{ 'x' * 1000 }}{% endfor %}",
            "line 5: the rendered files exceed the 1 MiB",
        ),
        ("\n\n\n\n\n{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "line 6: "),
    ];
    for (source, problem) in bad {
        ns.patch("ConfigMap", "t", json!({"data": {"b": source}}));
        ns.wait_event("s-0", &["Warning TemplateFailed", "template t, key b", problem]);
        assert_eq!(ns.get("ConfigMap", "s-0-files"), good);
        assert!(controller.mutate(&pod(1, 2, json!({}))).patched);
    }

    // A new process has no memory of the good files, and must keep them too.
    drop(controller);
    let controller = ns.controller("group");
    controller.assert_no_more_writes(&ns, "StatefulSet", "s-0");
    assert_eq!(ns.get("ConfigMap", "s-0-files"), good);

    let before = ns.get("Pod", "s-0-1");
    ns.patch("ConfigMap", "t", json!({"data": {"a.json": null, "b": "{{ size }}"}}));
    ns.wait_for("Pod", "s-0-1", |pod| config_hash(pod) != config_hash(&before));
    assert_eq!(ns.get("ConfigMap", "s-0-files")["data"], json!({"b": "2"}));
}

#[test]
fn starting_a_group_of_64_costs_at_most_five_patches_a_pod() {
    let (ns, _controller) = start("group-64");
    ns.create(&template_map("t", json!({"all": "{{ members | tojson }}"})));
    let template = template(json!({"rollcall.dev/files": "t", "rollcall.dev/frameworks": "mpi"}));
    ns.create_leaders("s", 1, 64, template.clone());
    ns.create_workers("s-0", template);
    // Each pod waits until the previous pod's change has been rendered, so that no changes are batched.
    for index in (0..64).rev() {
        let ip = format!("10.0.{index}.1");
        let pod = if index == 0 { "s-0".to_owned() } else { format!("s-0-{index}") };
        ns.run_pod(&pod, &ip);
        until("the files", || ns.file("s-0-files", "all"), |all| all.contains(&ip));
    }
    // An edit of the template is always published, so its hash shows that no earlier patch is pending.
    let old_hashes: Vec<_> = ns.list("Pod", "").iter().map(|pod| config_hash(pod).to_owned()).collect();
    ns.patch("ConfigMap", "t", json!({"data": {"all": "done"}}));
    until_eq(|| ns.file("s-0-files", "all"), "done");
    let share_a_new_hash = |pods: &Vec<Value>| {
        let first = config_hash(&pods[0]);
        pods.iter().all(|pod| config_hash(pod) == first) && !old_hashes.iter().any(|old| old == first)
    };
    until("one new hash", || ns.list("Pod", ""), share_a_new_hash);

    let patches = ns.pod_patches();
    assert!((64..=5 * 64).contains(&patches), "{patches}");
}

#[test]
fn a_leader_that_left_its_leaderworkerset_while_rollcall_was_down_loses_its_permissions() {
    let (ns, controller) = start("group-detached");
    ns.create_leaders("s", 1, 2, template(mpi()));
    ns.create_workers("s-0", template(json!({})));
    ns.wait_exec_allowed("s-launcher", &["s-0-1"]);
    drop(controller);
    ns.patch("Pod", "s-0", json!({"metadata": {"labels": prefixed(json!({"name": null}))}}));
    let _controller = ns.controller("group");
    ns.wait_exec_allowed("s-launcher", &[]);
}
