//! Whatever goes wrong on the way, a run ends as an undisturbed one does.

use crate::support::{jobs::*, objects::*, *};
use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

/// Jobs are created, run, scaled, suspended, finished and deleted. `disturb` is called between any two steps.
fn scenario(ns: &Namespace, mut disturb: impl FnMut()) {
    let change = |job: &str, spec: Value| drop(ns.patch("MPIJob", job, json!({"spec": spec})));
    let steps: [&dyn Fn(); 13] = [
        &|| drop(ns.create(&mpijob("grows", 1))),
        &|| drop(ns.create(&mpijob("shrinks", 3))),
        &|| drop(ns.create(&mpijob("ends", 1))),
        &|| drop(ns.create(&mpijob("goes", 2))),
        &|| drop(ns.create(&mpijob("rests", 1))),
        &|| ns.run_workers("ends", 1),
        &|| ns.run_workers("rests", 1),
        &|| change("grows", json!({"numWorkers": 2})),
        &|| ns.end_launcher("ends", "Succeeded"),
        &|| change("shrinks", json!({"numWorkers": 1})),
        &|| ns.delete("MPIJob", "goes"),
        &|| change("rests", json!({"suspend": true})),
        &|| change("ends", json!({"numWorkers": 2})),
    ];
    for step in steps {
        step();
        disturb();
    }
}

#[track_caller]
fn assert_undisturbed_end(ns: &Namespace) {
    for (job, state) in [("grows", "Waiting"), ("shrinks", "Waiting"), ("ends", "Succeeded"), ("rests", "Suspended")] {
        ns.wait_state("MPIJob", job, state);
    }
    let mut expected = BTreeSet::from(
        ["ConfigMap ends-config", "Job ends-launcher", "ServiceAccount ends-launcher", "Pod grows-worker-1"]
            .map(String::from),
    );
    expected.insert(format!("Pod {}", name(&ns.launcher_pod("ends"))));
    for job in ["grows", "shrinks"] {
        let objects = [
            "ConfigMap J-config",
            "Pod J-worker-0",
            "Role J-launcher",
            "RoleBinding J-launcher",
            "Service J",
            "ServiceAccount J-launcher",
            "StatefulSet J-worker",
        ];
        expected.extend(objects.map(|object| object.replace('J', job)));
    }
    until_eq(|| BTreeSet::from_iter(ns.made()), expected);
    for (job, workers) in [
        ("grows", &["grows-worker-0", "grows-worker-1"][..]),
        ("shrinks", &["shrinks-worker-0"]),
        ("ends", &[]),
        ("goes", &[]),
        ("rests", &[]),
    ] {
        ns.wait_grant(&format!("{job}-launcher"), workers);
    }
    until_eq(|| ns.file("grows-config", "hostfile"), "grows-worker-0 slots=1\ngrows-worker-1 slots=1\n");
}

/// What the Rollcall of this namespace has asked of the API server.
fn own_requests(ns: &Namespace) -> Vec<Value> {
    let user = format!("system:serviceaccount:{}:rollcall", ns.name);
    ns.api.requests().into_iter().filter(|request| request["user"]["username"] == user).collect()
}

/// Every write that Rollcall ever made, from the audit log: no Role too wide, no launcher started twice.
/// Returns how often each was started.
fn assert_clean_history(ns: &Namespace) -> BTreeMap<String, u32> {
    let requests = own_requests(ns);
    let written = |resource: &'static str| {
        requests.iter().filter(move |request| {
            (request["verb"] == "patch" || request["verb"] == "delete")
                && request["objectRef"]["resource"] == resource
                && request["responseStatus"]["code"].as_u64() < Some(300)
        })
    };
    assert_ne!(written("roles").count(), 0);
    // Nothing in the scenario brings a worker back, so a name that has lost its grant must never regain it.
    let (mut granted, mut withdrawn) = (BTreeMap::new(), BTreeSet::<&str>::new());
    for request in written("roles") {
        let job = text(&request["objectRef"]["name"]).trim_end_matches("-launcher");
        let mut pods = BTreeSet::new();
        for names in list(&request["responseObject"]["rules"]).iter().map(|rule| list(&rule["resourceNames"])) {
            assert!(!names.is_empty(), "{request}");
            pods.extend(names.iter().map(text));
        }
        let is_allowed = |pod: &&str| pod.starts_with(&format!("{job}-worker-")) && !withdrawn.contains(pod);
        assert!(pods.iter().all(is_allowed), "{request}");
        withdrawn.extend(granted.insert(job, pods.clone()).unwrap_or_default().difference(&pods));
    }
    let mut launches = BTreeMap::new();
    written("jobs")
        .filter(|request| request["verb"] == "patch")
        .for_each(|request| *launches.entry(text(&request["objectRef"]["name"]).to_owned()).or_insert(0) += 1);
    assert!(launches.values().all(|count| *count == 1), "{launches:?}");
    launches
}

#[test]
fn undisturbed() {
    let ns = ControlPlane::shared().api.namespace("calm");
    let _controller = ns.controller("mpijob");
    scenario(&ns, || ());
    assert_undisturbed_end(&ns);
    assert_eq!(assert_clean_history(&ns)["ends-launcher"], 1);
}

#[test]
fn killed_at_random_points() {
    let ns = ControlPlane::shared().api.namespace("killed");
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut controller = Some(ns.controller("mpijob"));
    scenario(&ns, || {
        for _ in 0..2 {
            // In the middle of a pass: after a random number of writes, or when there are no more to come.
            let (running, writes) = (controller.take().unwrap(), f64::from(random.next_u32() % 5));
            let _ = (0..100).find(|_| running.metric(&["rollcall_api_writes_total"]) > writes);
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
    let mut step = 0;
    scenario(&ns, || {
        step += 1;
        match step {
            // What happens from here on is lost to the watches: a new API server has no history.
            9 => relay.cut(),
            12 => {
                plane.stop_api_server();
                controller.process.logs("the API server is away");
                assert!(controller.mutate(&pod(1, 2, json!({}))).patched);
                plane.start_api_server();
                relay.mend();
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
fn nothing_is_made_again_for_a_deleted_job_that_a_stale_cache_still_shows() {
    let ns = ControlPlane::shared().api.namespace("stale");
    let mut rules = load("manifests/components/mpijob/rbac.yaml")[0]["rules"].take();
    ns.create(&json!({"kind": "Role", "metadata": {"name": "own"}, "rules": rules}));
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "rollcall"}}));
    ns.create(&json!({"kind": "RoleBinding", "metadata": {"name": "own"}, "roleRef": {"kind": "Role", "name": "own"},
        "subjects": [{"kind": "ServiceAccount", "name": "rollcall"}]}));
    let relay = Relay::to(&ns.api.url);
    let controller = serve_with(&ns.kubeconfig(&relay.url), &["--controllers=mpijob", "--watch-namespace=stale"]);
    ns.create(&mpijob("j", 1));
    ns.wait_state("MPIJob", "j", "Waiting");

    // Every watch comes back but the one on MPIJobs.
    rules[0]["verbs"] = json!(["get"]);
    ns.patch("Role", "own", json!({"rules": rules}));
    until_eq(|| ns.allows("rollcall", "watch", "mpijobs.rollcall.dev", ""), false);
    relay.cut();
    relay.mend();
    controller.process.logs("cannot watch MPIJob: Rollcall lacks the permission");
    let creations = || {
        let is_creation = |request: &&Value| request["verb"] == "patch" && request["responseStatus"]["code"] == 201;
        own_requests(&ns).iter().filter(is_creation).count()
    };
    let before = creations();
    ns.delete("MPIJob", "j");
    until_eq(|| ns.made(), [""; 0]);
    let passes = || controller.metric(&["rollcall_reconciles_total"]);
    let so_far = passes();
    until("another pass", passes, |now| *now > so_far);
    assert_eq!(creations(), before);
}

#[test]
fn a_quota_that_refuses_an_object() {
    let ns = ControlPlane::shared().api.namespace("quota");
    let _controller = ns.controller("mpijob");
    ns.create(&json!({"kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"services": "0"}}}));
    ns.wait_for("ResourceQuota", "none", |quota| quota["status"]["used"].is_object());
    let mut step = 0;
    scenario(&ns, || {
        step += 1;
        if step == 5 {
            assert_has(
                text(&ns.wait_state("MPIJob", "grows", "Refused")["status"]["message"]),
                &["Service grows", "exceeded quota"],
            );
            ns.wait_event("grows", &["Warning Refused", "exceeded quota"]);
            ns.wait_grant("grows-launcher", &[]);
            ns.delete("ResourceQuota", "none");
        }
    });
    assert_undisturbed_end(&ns);
    assert_eq!(assert_clean_history(&ns)["ends-launcher"], 1);
}

#[test]
fn a_refusal_that_is_worded_differently_each_time_is_retried_with_back_off() {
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
    let mut last = (0.0, Instant::now());
    let pause = || {
        let passes = controller.metric(&["rollcall_reconciles_total"]);
        if passes != last.0 {
            last = (passes, Instant::now());
        }
        last.1.elapsed()
    };
    until("the pauses to grow", pause, |pause| *pause > Duration::from_secs(3));
    ns.kubectl(&["delete", "--filename", "-"], &binding.to_string()).success();
    ns.wait_state("MPIJob", "j", "Waiting");
}

#[test]
fn a_terminating_namespace_is_neither_held_up_nor_refilled() {
    let api = &ControlPlane::shared().api;
    let (ns, doomed) = (api.namespace("survives"), api.namespace("doomed"));
    ns.authorize("mpijob");
    // Cluster-wide, since a binding in the namespace would go with it.
    api.cluster().create(&json!({"kind": "ClusterRoleBinding", "metadata": {"name": "survives"},
        "roleRef": {"kind": "ClusterRole", "name": "rollcall-mpijob-controller"},
        "subjects": [{"kind": "ServiceAccount", "name": "rollcall", "namespace": "survives"}]}));
    let _controller =
        serve_with(&ns.kubeconfig(&api.url), &["--controllers=mpijob", "--watch-namespace=survives,doomed"]);
    doomed.start_job(&mpijob("j", 2));
    api.cluster().delete("Namespace", "doomed");
    // Rollcall tries to repair this, and the API server refuses.
    let _ = doomed.try_delete("Role", "j-launcher");
    scenario(&ns, || ());
    assert_undisturbed_end(&ns);
    api.cluster().wait_gone("Namespace", "doomed");
    assert_eq!(doomed.made(), [""; 0]);
}
