//! The MPIJob controller and, through it, the engine, on a real control plane and with its own RBAC permissions.

use crate::support::{jobs::*, objects::*, *};
use serde_json::{Value, json};

/// A new namespace, with an MPIJob controller of its own.
fn start(namespace: &str) -> (Namespace, Rollcall) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let controller = ns.controller("mpijob");
    (ns, controller)
}

/// `job` with `spec` merged into its own.
fn with_spec(job: Value, spec: Value) -> Value {
    merged(job, json!({"spec": spec}))
}

/// A pod without an owner.
fn bare_pod(name: &str) -> Value {
    merged(template(json!({})), json!({"kind": "Pod", "metadata": {"name": name}}))
}

#[test]
fn a_job_waits_runs_finishes_and_leaves_nothing() {
    let (ns, controller) = start("mpi-life");
    ns.create(&bare_pod("bystander"));
    let gpus = with_limits(template(json!({})), json!({"nvidia.com/gpu": 2, "cpu": 0.5}));
    ns.create(&with_spec(mpijob("j", 2), json!({"workerTemplate": gpus})));
    ns.run_workers("j", 1);
    let shown = || ns.kubectl(&["get", "mpijob"], "").success();
    until("kubectl to show the message", shown, |shown| {
        shown.contains("waiting for 1 of 2 workers to be ready; j-worker-1")
    });
    assert!(ns.get("Job", "j-launcher").is_null());
    ns.wait_exec_allowed("j-launcher", &["j-worker-0", "j-worker-1"]);
    assert_eq!(ns.file("j-config", "hostfile"), "j-worker-0 slots=2\nj-worker-1 slots=2\n");
    assert_eq!(ns.file("j-config", "discover_hosts.sh"), "#!/bin/sh\necho j-worker-0:2\n");

    ns.run_workers("j", 2);
    ns.run_pod(name(&ns.launcher_pod("j")), "10.0.1.1");
    ns.wait_state("MPIJob", "j", "Running");
    ns.wait_for("Pod", name(&ns.launcher_pod("j")), |pod| {
        pod["metadata"]["annotations"]["rollcall.dev/config-hash"].is_string()
    });
    controller.assert_no_more_writes(&ns, "MPIJob", "j");

    // A new process finds nothing to write either.
    drop(controller);
    let controller = ns.controller("mpijob");
    controller.assert_no_more_writes(&ns, "MPIJob", "j");
    assert_eq!(controller.metric(&["rollcall_api_writes_total"]), 0.0);

    ns.end_launcher("j", "Succeeded");
    ns.kubectl(&["wait", "mpijob/j", "--for=condition=Succeeded", "--timeout=3m"], "").success();
    ns.wait_exec_allowed("j-launcher", &[]);
    ns.wait_gone("Pod", "j-worker-0");
    ns.wait_event("j", &["Normal Succeeded"]);
    assert_has(&ns.kubectl(&["describe", "mpijob", "j"], "").success(), &["LauncherSucceeded", "waiting for"]);

    // Nothing makes a finished job run again.
    ns.delete("Job", "j-launcher");
    ns.patch("MPIJob", "j", json!({"spec": {"numWorkers": 3}}));
    ns.wait_state("MPIJob", "j", "Succeeded");
    until_eq(|| ns.managed_objects(), ["ConfigMap j-config", "ServiceAccount j-launcher"]);
    ns.delete("MPIJob", "j");
    until_eq(|| ns.managed_objects(), [""; 0]);
}

#[test]
fn the_role_follows_scaling_and_suspension() {
    let (ns, _controller) = start("mpi-scale");
    ns.start_job(&mpijob("j", 3));
    let first_run = ns.get("Job", "j-launcher");
    // A pod that is stuck terminating must still be removed from the Role.
    ns.patch("Pod", "j-worker-2", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    ns.kubectl(&["scale", "mpijob", "j", "--replicas=1"], "").success();
    ns.wait_exec_allowed("j-launcher", &["j-worker-0"]);
    until_eq(|| ns.file("j-config", "hostfile.hydra"), "j-worker-0:1\n");
    assert_has(&ns.kubectl(&["scale", "mpijob", "j", "--replicas=4097"], "").stderr, &["4096"]);
    assert_has(
        &ns.try_patch("MPIJob", "j", json!({"spec": {"slotsPerWorker": 4}})).unwrap_err(),
        &["spec.slotsPerWorker", "suspended"],
    );

    ns.patch("MPIJob", "j", json!({"spec": {"suspend": true}}));
    ns.wait_for("MPIJob", "j", |job| {
        condition(job, "Suspended")["status"] == "True" && job["status"]["startTime"].is_null()
    });
    ns.wait_exec_allowed("j-launcher", &[]);
    until_eq(|| ns.names("Pod", ""), ["j-worker-2"]);

    ns.patch("MPIJob", "j", json!({"spec": {"suspend": false, "slotsPerWorker": 4}}));
    ns.run_workers("j", 1);
    assert_ne!(uid(&ns.wait("Job", "j-launcher")), uid(&first_run));
    assert_eq!(ns.file("j-config", "hostfile"), "j-worker-0 slots=4\n");
    ns.wait_exec_allowed("j-launcher", &["j-worker-0"]);
}

#[test]
fn a_job_fails_by_its_launcher_or_its_deadline_and_expires() {
    let (ns, _controller) = start("mpi-fail");
    ns.create(&with_spec(mpijob("late", 1), json!({"activeDeadlineSeconds": 1})));
    ns.start_job(&with_spec(mpijob("bad", 1), json!({"backoffLimit": 0, "cleanPodPolicy": "None"})));
    ns.end_launcher("bad", "Failed");
    for (job, reason) in [("late", "DeadlineExceeded"), ("bad", "BackoffLimitExceeded")] {
        assert_eq!(condition(&ns.wait_state("MPIJob", job, "Failed"), "Failed")["reason"], reason);
        ns.wait_event(job, &["Warning Failed"]);
        ns.wait_exec_allowed(&format!("{job}-launcher"), &[]);
    }
    ns.wait_gone("StatefulSet", "late-worker");
    assert!(ns.get("Pod", "bad-worker-0").is_object());

    for job in ["late", "bad"] {
        ns.patch("MPIJob", job, json!({"spec": {"ttlSecondsAfterFinished": 2}}));
    }
    until_eq(|| ns.managed_objects(), [""; 0]);
    assert_eq!(ns.names("MPIJob", ""), [""; 0]);
}

#[test]
fn drift_is_repaired() {
    let (ns, _controller) = start("mpi-drift");
    ns.start_job(&mpijob("j", 1));
    let everything = json!([{"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["*"]}]);
    // Kind, name, the part that Rollcall must restore, and an edit of that part.
    let edits = [
        ("Role", "j-launcher", "/rules", json!({"rules": everything})),
        (
            "RoleBinding",
            "j-launcher",
            "/subjects",
            json!({"subjects": [{"kind": "ServiceAccount", "name": "default"}]}),
        ),
        ("ConfigMap", "j-config", "/data", json!({"data": {"hostfile": "elsewhere", "kubexec.sh": null}})),
        ("Service", "j", "/spec/selector", json!({"spec": {"selector": {"one": "more"}}})),
        ("ServiceAccount", "j-launcher", "/metadata/labels", json!({"metadata": {"labels": null}})),
    ];
    for (kind, name, part, edit) in edits {
        let before = ns.get(kind, name);
        assert_ne!(ns.patch(kind, name, edit).pointer(part), before.pointer(part));
        ns.wait_for(kind, name, |now| now.pointer(part) == before.pointer(part));
        ns.delete(kind, name);
        ns.wait_for(kind, name, |now| now.pointer(part) == before.pointer(part) && uid(now) != uid(&before));
    }
}

#[test]
fn a_foreign_object_is_neither_modified_nor_used() {
    let (ns, _controller) = start("mpi-clash");
    // The foreign object's kind, the job that wants its name, and that name.
    let foreign_objects = [
        ("Role", "a", "a-launcher"),
        ("ServiceAccount", "b", "b-launcher"),
        ("ConfigMap", "c", "c-config"),
        ("Service", "d", "d"),
    ];
    for (kind, job, name) in foreign_objects {
        let foreign = ns.create(&json!({"kind": kind, "metadata": {"name": name}, "spec": {"clusterIP": "None"}}));
        ns.create(&mpijob(job, 1));
        let stopped = ns.wait_state("MPIJob", job, "NameTaken");
        assert_eq!(condition(&stopped, "Created")["status"], "False");
        assert_eq!(condition(&stopped, "Created")["reason"], "NameTaken");
        ns.wait_event(job, &["Warning NameTaken", kind, name]);
        assert_eq!(ns.get(kind, name), foreign);
        assert_eq!(ns.managed_objects(), [""; 0]);
    }
    ns.delete("Role", "a-launcher");
    ns.wait_exec_allowed("a-launcher", &["a-worker-0"]);
    ns.wait_exec_allowed("b-launcher", &[]);
}

#[test]
fn an_account_replaced_by_a_foreign_one_loses_its_permissions() {
    let (ns, controller) = start("mpi-swap");
    ns.start_job(&mpijob("j", 1));
    drop(controller);
    ns.delete("ServiceAccount", "j-launcher");
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "j-launcher"}}));
    let _controller = ns.controller("mpijob");
    ns.wait_state("MPIJob", "j", "NameTaken");
    ns.wait_exec_allowed("j-launcher", &[]);
}

#[test]
fn a_foreign_pod_with_a_workers_name_is_not_in_the_role() {
    let (ns, _controller) = start("mpi-pod");
    let disguise = json!({
        "app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/controller": "mpijob", "rollcall.dev/job": "j",
        "rollcall.dev/role": "worker",
    });
    ns.create(&merged(bare_pod("j-worker-1"), json!({"metadata": {"labels": disguise}})));
    ns.create(&mpijob("j", 2));
    ns.run_workers("j", 2);
    ns.wait_event("j", &["NameTaken", "Pod j-worker-1"]);
    ns.wait_exec_allowed("j-launcher", &["j-worker-0"]);
    assert_eq!(ns.file("j-config", "hostfile"), "j-worker-0 slots=1\nj-worker-1 slots=1\n");
    assert_eq!(ns.get("Job", "j-launcher"), Value::Null);
    ns.delete("Pod", "j-worker-1");
    ns.wait_exec_allowed("j-launcher", &["j-worker-0", "j-worker-1"]);
}

/// The engine relies on this behaviour to create an object without adopting one that someone else has just created.
#[test]
fn an_apply_with_an_impossible_version_creates_but_never_updates() {
    let ns = ControlPlane::shared().api.namespace("mpi-create");
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "resourceVersion": "1"}});
    let apply = || {
        ns.api.request(
            "PATCH",
            &ns.path("ConfigMap", "a?fieldManager=m&force=true"),
            "application/apply-patch+yaml",
            &object,
        )
    };
    apply().unwrap();
    assert_has(&apply().unwrap_err(), &["409"]);
}

#[test]
fn a_launcher_keeps_its_own_account_and_gets_its_files() {
    let (ns, _controller) = start("mpi-own");
    // The user may choose the same name that Rollcall would.
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "k-launcher"}}));
    ns.create(&with_spec(mpijob("k", 1), json!({"launcherTemplate": {"spec": {"serviceAccountName": "k-launcher"}}})));
    ns.wait_exec_allowed("k-launcher", &["k-worker-0"]);

    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "mine"}}));
    ns.create(&template_map("t", json!({"peers": "{% for m in members %}{{ m.address }}={{ m.ip }} {% endfor %}"})));
    let launcher =
        merged(template(json!({"rollcall.dev/files": "t"})), json!({"spec": {"serviceAccountName": "mine"}}));
    ns.start_job(&with_spec(mpijob("j", 1), json!({"launcherTemplate": launcher})));
    ns.wait_exec_allowed("mine", &["j-worker-0"]);
    assert!(ns.get("ServiceAccount", "j-launcher").is_null());
    until_eq(|| ns.file("j-files", "peers"), "j-worker-0.j.mpi-own=10.0.0.1 ");
    assert_has(
        &ns.launcher_pod("j")["spec"].to_string(),
        &["/etc/rollcall", "j-files", r#""serviceAccountName":"mine""#],
    );
}

#[test]
fn the_validator_reports_each_error_with_its_field_path() {
    let webhook = &ControlPlane::shared().webhook;
    let validate = |spec: Value| webhook.validate(&with_spec(mpijob("j", 1), spec));
    webhook.validate(&mpijob(&"n".repeat(45), 4096)).accepts();
    webhook.validate(&mpijob(&"n".repeat(46), 0)).rejects(&["shorten it to 45", "spec.numWorkers"]);
    validate(json!({
        "launcherTemplate": {"spec": {"automountServiceAccountToken": false, "restartPolicy": "Always"}},
        "workerTemplate": {"metadata": {"labels": prefixed(json!({"name": "a"}))}, "spec": {"containers": []}},
    }))
    .rejects(&[
        "spec.launcherTemplate.spec.automountServiceAccountToken",
        "spec.launcherTemplate.spec.restartPolicy",
        "spec.workerTemplate.metadata.labels[leaderworkerset.sigs.k8s.io/name]",
        "spec.workerTemplate.spec.containers",
    ]);
    validate(json!({"workerTemplate": {"spec": {"containers": [{"name": "a", "args": "b"}]}}}))
        .rejects(&["workerTemplate.spec.containers[0].args"]);
    validate(json!({"workerTemplate": {"spec": {"containers": [{"name": "a", "image": "a", "comand": []}]}}}))
        .warns(&["spec.workerTemplate.spec.containers[0].comand"]);
    validate(
        json!({"workerTemplate": {"spec": {"containers": [{"name": "a", "env": [{"name": "A"}, {"name": "A"}]}]}}}),
    )
    .rejects(&["set twice"]);
    validate(
        json!({"launcherTemplate": {"spec": {"containers": [{"name": "a"}], "initContainers": [{"image": "a"}]}}}),
    )
    .rejects(&["launcherTemplate.spec.containers[0].image", "launcherTemplate.spec.initContainers[0].name"]);
    validate(json!({"workerTemplate": template(json!({"rollcall.dev/files": "j-files"}))})).rejects(&["rename yours"]);
    Rollcall::shared().validate(&mpijob("j", 1)).warns(&["mpijob controller is off"]);
}

#[test]
fn a_launcher_waits_for_missing_workers_and_survives_losing_its_labels() {
    let (ns, _controller) = start("mpi-held");
    ns.start_job(&mpijob("j", 2));
    let awaited = env(&ns.launcher_pod("j")["spec"]["initContainers"][0], "ROLLCALL_AWAIT_UID").unwrap().to_owned();
    assert_eq!(ns.file("j-config", "ready"), awaited);
    ns.delete("Pod", "j-worker-1");
    until_eq(|| ns.file("j-config", "ready"), "");

    ns.patch("Job", "j-launcher", json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "another"}}}));
    until_eq(|| ns.names("Job", MANAGED), ["j-launcher"]);
    ns.wait_state("MPIJob", "j", "Running");
    ns.delete("Job", "j-launcher");
    assert_eq!(condition(&ns.wait_state("MPIJob", "j", "Failed"), "Failed")["reason"], "LauncherDeleted");
}

#[test]
fn a_role_binding_neither_churns_behind_a_finalizer_nor_outlives_its_job() {
    let (ns, controller) = start("mpi-orphan");
    ns.start_job(&mpijob("j", 1));
    ns.patch("RoleBinding", "j-launcher", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    ns.delete("RoleBinding", "j-launcher");
    ns.wait_state("MPIJob", "j", "Terminating");
    controller.assert_no_more_writes(&ns, "MPIJob", "j");
    ns.patch("RoleBinding", "j-launcher", json!({"metadata": {"finalizers": null}}));
    ns.wait_exec_allowed("j-launcher", &["j-worker-0"]);

    ns.kubectl(&["delete", "mpijob", "j", "--cascade=orphan"], "").success();
    ns.wait_exec_allowed("j-launcher", &[]);
}

#[test]
fn rbac_objects_that_were_orphaned_while_rollcall_was_down_are_deleted() {
    let (ns, controller) = start("mpi-unseen");
    for job in ["gone", "replaced"] {
        ns.create(&mpijob(job, 1));
        ns.wait_exec_allowed(&format!("{job}-launcher"), &[&format!("{job}-worker-0")]);
    }
    drop(controller);
    ns.kubectl(&["delete", "mpijob", "gone", "replaced", "--cascade=orphan"], "").success();
    ns.create(&mpijob("replaced", 1));
    let _controller = ns.controller("mpijob");
    ns.wait_exec_allowed("gone-launcher", &[]);
    ns.wait_exec_allowed("replaced-launcher", &[]);
}

#[test]
fn a_job_with_kueues_label_gets_a_warning_that_it_will_not_be_queued() {
    let queued = merged(mpijob("j", 1), json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "team"}}}));
    ControlPlane::shared().webhook.validate(&queued).warns(&["queue-name", "will not be queued", "JobSet"]);
}

#[test]
fn the_largest_job_that_can_be_created_can_be_updated_and_text_does_not_count() {
    let ns = ControlPlane::shared().api.namespace("mpi-large");
    let with_variables = |count: usize| {
        let variables: Vec<_> = (0..count).map(|at| json!({"name": format!("V{at}"), "value": "{a,b,c}"})).collect();
        let mut job = mpijob("j", 1);
        job["spec"]["workerTemplate"]["spec"]["containers"][0]["env"] = variables.into();
        job
    };
    // Each variable counts three times: as a map, as an item and for its second field.
    assert_has(&ns.try_create(&with_variables(10_000)).unwrap_err(), &["more than 30000 fields and items"]);
    ns.kubectl(&["apply", "--server-side", "--filename", "-"], &with_variables(9_990).to_string()).success();
    ns.patch("MPIJob", "j/status", json!({"status": {"state": "Waiting"}}));
    assert_eq!(ns.patch("MPIJob", "j", json!({"spec": {"suspend": true}}))["spec"]["suspend"], true);
}
