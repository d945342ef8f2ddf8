//! Fault injection: after any disruption, a run must end in the same state as an undisturbed run.

use crate::support::{jobs::*, objects::*, *};
use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Creates, runs, scales, suspends, finishes and deletes jobs. Each job is named after what happens to it. `disturb` is
/// called after every step, with the step's number.
fn scenario(ns: &Namespace, mut disturb: impl FnMut(usize)) {
    let create = |job: &str, workers: u32| drop(ns.create(&mpijob(job, workers)));
    let change = |job: &str, spec: Value| drop(ns.patch("MPIJob", job, json!({"spec": spec})));
    let steps: [(usize, &dyn Fn()); 13] = [
        (1, &|| create("grows", 1)),
        (2, &|| create("shrinks", 3)),
        (3, &|| create("ends", 1)),
        (4, &|| create("deleted", 2)),
        (5, &|| create("suspended", 1)),
        (6, &|| ns.run_workers("ends", 1)),
        (7, &|| ns.run_workers("suspended", 1)),
        (8, &|| change("grows", json!({"numWorkers": 2}))),
        (9, &|| ns.end_launcher("ends", "Succeeded")),
        (10, &|| change("shrinks", json!({"numWorkers": 1}))),
        (11, &|| ns.delete("MPIJob", "deleted")),
        (12, &|| change("suspended", json!({"suspend": true}))),
        (13, &|| change("ends", json!({"numWorkers": 2}))),
    ];
    for (number, step) in steps {
        step();
        disturb(number);
    }
}

/// Waits for the states, objects and permissions with which [`scenario`] ends when nothing disturbs it.
#[track_caller]
fn assert_undisturbed_end(ns: &Namespace) {
    for (job, state) in
        [("grows", "Waiting"), ("shrinks", "Waiting"), ("ends", "Succeeded"), ("suspended", "Suspended")]
    {
        ns.wait_state("MPIJob", job, state);
    }
    let mut expected = BTreeSet::from(
        ["ConfigMap ends-config", "Job ends-launcher", "ServiceAccount ends-launcher", "Pod grows-worker-1"]
            .map(String::from),
    );
    expected.insert(format!("Pod {}", name(&ns.launcher_pod("ends"))));
    for job in ["grows", "shrinks"] {
        expected.extend([
            format!("ConfigMap {job}-config"),
            format!("Pod {job}-worker-0"),
            format!("Role {job}-launcher"),
            format!("RoleBinding {job}-launcher"),
            format!("Service {job}"),
            format!("ServiceAccount {job}-launcher"),
            format!("StatefulSet {job}-worker"),
        ]);
    }
    until_eq(|| BTreeSet::from_iter(ns.managed_objects()), expected);

    ns.wait_exec_allowed("grows-launcher", &["grows-worker-0", "grows-worker-1"]);
    ns.wait_exec_allowed("shrinks-launcher", &["shrinks-worker-0"]);
    for job in ["ends", "deleted", "suspended"] {
        ns.wait_exec_allowed(&format!("{job}-launcher"), &[]);
    }
    until_eq(|| ns.file("grows-config", "hostfile"), "grows-worker-0 slots=1\ngrows-worker-1 slots=1\n");
}

/// The requests that this namespace's Rollcall has sent to the API server.
fn own_requests(ns: &Namespace) -> Vec<Value> {
    let user = format!("system:serviceaccount:{}:rollcall", ns.name);
    ns.api.requests().into_iter().filter(|request| request["user"]["username"] == user).collect()
}

/// Checks in the audit log that no Role ever allowed too much, and that no launcher was started twice. Returns how many
/// times each launcher was started.
fn assert_clean_history(ns: &Namespace) -> BTreeMap<String, u32> {
    assert_no_role_was_too_wide(&successful_requests(ns, &["patch", "delete"], "roles"));

    let mut launches = BTreeMap::new();
    for request in successful_requests(ns, &["patch"], "jobs") {
        *launches.entry(text(&request["objectRef"]["name"]).to_owned()).or_insert(0) += 1;
    }
    assert!(launches.values().all(|count| *count == 1), "{launches:?}");
    launches
}

fn successful_requests(ns: &Namespace, verbs: &[&str], resource: &str) -> Vec<Value> {
    let mut requests = own_requests(ns);
    requests.retain(|request| {
        verbs.contains(&text(&request["verb"]))
            && request["objectRef"]["resource"] == resource
            && request["responseStatus"]["code"].as_u64() < Some(300)
    });
    requests
}

/// A Role may name only its own job's workers. Nothing in the scenario brings a worker back, so a name that was removed
/// from a Role must never be added again.
fn assert_no_role_was_too_wide(writes: &[Value]) {
    assert!(!writes.is_empty());
    let mut granted_by_job = BTreeMap::new();
    let mut revoked = BTreeSet::<&str>::new();
    for request in writes {
        let job = text(&request["objectRef"]["name"]).trim_end_matches("-launcher");
        let mut granted = BTreeSet::new();
        for rule in list(&request["responseObject"]["rules"]) {
            let names = list(&rule["resourceNames"]);
            // A rule without names applies to every pod.
            assert!(!names.is_empty(), "{request}");
            granted.extend(names.iter().map(text));
        }
        let is_allowed = |pod: &&str| pod.starts_with(&format!("{job}-worker-")) && !revoked.contains(pod);
        assert!(granted.iter().all(is_allowed), "{request}");
        let granted_before = granted_by_job.insert(job, granted.clone()).unwrap_or_default();
        revoked.extend(granted_before.difference(&granted));
    }
}

#[test]
fn undisturbed() {
    let ns = ControlPlane::shared().api.namespace("calm");
    let _controller = ns.controller("mpijob");
    scenario(&ns, |_| ());
    assert_undisturbed_end(&ns);
    assert_eq!(assert_clean_history(&ns)["ends-launcher"], 1);
}

#[test]
fn killed_at_random_points() {
    let ns = ControlPlane::shared().api.namespace("killed");
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut controller = Some(ns.controller("mpijob"));
    scenario(&ns, |_| {
        for _ in 0..2 {
            // In the middle of a reconcile: after a random number of writes, or when there are no more to come.
            let running = controller.take().unwrap();
            let writes = f64::from(random.next_u32() % 5);
            for _ in 0..100 {
                if running.metric(&["rollcall_api_writes_total"]) > writes {
                    break;
                }
            }
            drop(running);
            controller = Some(ns.controller("mpijob"));
        }
    });
    assert_undisturbed_end(&ns);
    // A launch whose client was killed in mid-request may not be logged as a success.
    assert_clean_history(&ns);
}

#[test]
fn a_missing_crd_a_restarted_api_server_and_an_expired_watch() {
    let mut plane = ControlPlane::start();
    let ns = plane.api.namespace("outage");
    let crd = load("manifests/components/mpijob/crd.yaml").remove(0);
    ns.authorize("mpijob");
    let relay = Relay::to(&ns.api.url);
    let kubeconfig = ns.kubeconfig(&relay.url);
    let serve = || serve_with(&kubeconfig, &["--controllers=mpijob", "--watch-namespace=outage"]);

    let controller = serve();
    scenario(&ns, |step| {
        match step {
            // The watches miss everything from here on, because a restarted API server has no watch history.
            9 => relay.partition(),
            12 => {
                plane.stop_api_server();
                controller.process.logs("the API server is unavailable");
                assert!(controller.mutate(&pod(1, 2, json!({}))).patched);
                plane.start_api_server();
                relay.heal();
            }
            _ => {}
        }
    });
    controller.process.logs("a watch expired");
    assert_undisturbed_end(&ns);
    assert_eq!(assert_clean_history(&ns)["ends-launcher"], 1);

    drop(controller);
    plane.api.cluster().delete("CustomResourceDefinition", name(&crd));
    plane.api.cluster().wait_gone("CustomResourceDefinition", name(&crd));
    let controller = serve();
    controller.process.logs("cannot watch MPIJob: its CRD is not installed");
    assert!(controller.mutate(&pod(1, 2, json!({}))).patched);
    plane.api.cluster().create(&crd);
    eventually("the new CRD", || ns.try_create(&mpijob("again", 1)));
    ns.wait_state("MPIJob", "again", "Waiting");
}

#[test]
fn nothing_is_recreated_for_a_deleted_job_that_is_still_in_a_stale_cache() {
    let ns = ControlPlane::shared().api.namespace("stale");
    let mut rules = load("manifests/components/mpijob/rbac.yaml")[0]["rules"].take();
    ns.create(&json!({"kind": "Role", "metadata": {"name": "own"}, "rules": rules}));
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "rollcall"}}));
    ns.bind("own", "Role", "rollcall");
    let relay = Relay::to(&ns.api.url);
    let controller = serve_with(&ns.kubeconfig(&relay.url), &["--controllers=mpijob", "--watch-namespace=stale"]);
    ns.create(&mpijob("j", 1));
    ns.wait_state("MPIJob", "j", "Waiting");

    // Every watch recovers except the one on MPIJobs.
    rules[0]["verbs"] = json!(["get"]);
    ns.patch("Role", "own", json!({"rules": rules}));
    until_eq(|| ns.allows("rollcall", "watch", "mpijobs.rollcall.dev", ""), false);
    relay.partition();
    relay.heal();
    controller.process.logs("cannot watch MPIJob: Rollcall lacks the RBAC permission");
    let creations = || {
        let is_creation = |request: &&Value| request["verb"] == "patch" && request["responseStatus"]["code"] == 201;
        own_requests(&ns).iter().filter(is_creation).count()
    };
    let before = creations();
    ns.delete("MPIJob", "j");
    until_eq(|| ns.managed_objects(), [""; 0]);
    let reconciles = || controller.metric(&["rollcall_reconciles_total"]);
    let so_far = reconciles();
    until("another reconcile", reconciles, |now| *now > so_far);
    assert_eq!(creations(), before);
}

#[test]
fn a_job_recovers_after_a_quota_rejects_an_object() {
    let ns = ControlPlane::shared().api.namespace("quota");
    let _controller = ns.controller("mpijob");
    ns.create(&json!({"kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"services": "0"}}}));
    ns.wait_for("ResourceQuota", "none", |quota| quota["status"]["used"].is_object());
    scenario(&ns, |step| {
        if step == 5 {
            assert_has(
                text(&ns.wait_state("MPIJob", "grows", "Refused")["status"]["message"]),
                &["Service grows", "exceeded quota"],
            );
            ns.wait_event("grows", &["Warning Refused", "exceeded quota"]);
            ns.wait_exec_allowed("grows-launcher", &[]);
            ns.delete("ResourceQuota", "none");
        }
    });
    assert_undisturbed_end(&ns);
    assert_eq!(assert_clean_history(&ns)["ends-launcher"], 1);
}

#[test]
fn a_rejection_whose_message_changes_each_time_is_retried_with_back_off() {
    let ns = ControlPlane::shared().api.namespace("reworded");
    let controller = ns.controller("mpijob");
    let policy = r#"
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicy
        metadata: {name: reworded}
        spec:
          matchConstraints:
            namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: reworded}}
            resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE]}]
          validations: [{expression: "false", messageExpression: "'attempt ' + object.metadata.uid"}]"#;
    let binding = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "reworded"}, "spec": {"policyName": "reworded", "validationActions": ["Deny"]}});
    for object in [&yaml(policy)[0], &binding] {
        ns.kubectl(&["create", "--filename", "-"], &object.to_string()).success();
    }
    let probe = json!({"kind": "Service", "metadata": {"generateName": "probe-"}, "spec": {"clusterIP": "None"}});
    until_eq(|| ns.try_create(&probe).is_err(), true);

    ns.create(&mpijob("j", 1));
    ns.wait_event("j", &["Warning Refused", "attempt"]);
    let reconciles = || controller.metric(&["rollcall_reconciles_total"]);
    until_steady("the back-off to grow", Duration::from_secs(3), reconciles);
    ns.kubectl(&["delete", "--filename", "-"], &binding.to_string()).success();
    ns.wait_state("MPIJob", "j", "Waiting");
}

#[test]
fn a_terminating_namespace_is_neither_blocked_nor_repopulated() {
    let api = &ControlPlane::shared().api;
    let ns = api.namespace("survives");
    let doomed = api.namespace("doomed");
    ns.authorize("mpijob");
    // The binding is cluster-wide, because a RoleBinding would be deleted with the namespace.
    api.cluster().create(&json!({"kind": "ClusterRoleBinding", "metadata": {"name": "survives"},
        "roleRef": {"kind": "ClusterRole", "name": "rollcall-mpijob-controller"},
        "subjects": [{"kind": "ServiceAccount", "name": "rollcall", "namespace": "survives"}]}));
    let _controller =
        serve_with(&ns.kubeconfig(&api.url), &["--controllers=mpijob", "--watch-namespace=survives,doomed"]);
    doomed.start_job(&mpijob("j", 2));
    api.cluster().delete("Namespace", "doomed");
    // Rollcall tries to recreate the Role, and the API server rejects the request.
    let _ = doomed.try_delete("Role", "j-launcher");
    scenario(&ns, |_| ());
    assert_undisturbed_end(&ns);
    api.cluster().wait_gone("Namespace", "doomed");
    assert_eq!(doomed.managed_objects(), [""; 0]);
}

#[test]
fn a_failure_is_logged_in_the_span_of_its_reconcile() {
    let ns = ControlPlane::shared().api.namespace("span");
    let controller = ns.controller("mpijob");
    ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": "j-config"}}));
    ns.create(&mpijob("j", 1));
    let log = controller.process.logs("a reconcile failed");
    let line: Value =
        serde_json::from_str(log.lines().find(|line| line.contains("reconcile failed")).unwrap()).unwrap();
    let span = json!({"name": "reconcile", "controller": "mpijob", "namespace": "span", "object": "MPIJob j"});
    assert_eq!(line["span"], span);
}
