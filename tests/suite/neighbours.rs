//! Compatibility with a cluster's policies, service meshes and Kueue.

use crate::support::{batch::*, jobs::*, objects::*, user::*, *};
use serde_json::{Value, json};

fn waiting() -> Value {
    unscheduled(json!({"rollcall.dev/wait-for": "group"}))
}

#[test]
fn the_agents_containers_pass_the_limit_range_that_the_main_one_passes() {
    let ns = ControlPlane::shared().api.namespace("limit-range");
    let _controller = ns.controller("mpijob");
    let least = json!({"cpu": "500m", "memory": "1Gi", "ephemeral-storage": "1Gi"});
    let limits = json!([{"type": "Container", "min": least, "maxLimitRequestRatio": {"cpu": 2}}]);
    ns.create(&json!({"kind": "LimitRange", "metadata": {"name": "large"}, "spec": {"limits": limits}}));
    let bare = merged(unscheduled(json!({})), json!({"kind": "Pod", "metadata": {"name": "bare"}}));
    let try_bare = || ns.api.request("POST", &ns.path("Pod", "?dryRun=All"), "application/json", &bare);
    eventually("the LimitRange", || try_bare().err().ok_or("not yet"));

    let sized = |mut template: Value| {
        let limits = json!({"cpu": "1", "memory": "1536Mi", "nvidia.com/gpu": "8"});
        template["spec"]["containers"][0]["resources"] = json!({"limits": limits, "requests": {"cpu": "0.6"}});
        template
    };
    ns.create(&job("j", 1, sized(waiting())));
    let plain = sized(unscheduled(json!({})));
    ns.create(&merged(mpijob("m", 1), json!({"spec": {"launcherTemplate": plain, "workerTemplate": plain}})));
    ns.run_workers("m", 1);

    for (pod, added) in [(ns.pod_at("j-0"), 2), (ns.launcher_pod("m"), 1)] {
        let no_gpus = json!({"limits": {"nvidia.com/gpu": null}, "requests": {"nvidia.com/gpu": null}});
        let expected = merged(pod["spec"]["containers"][0]["resources"].clone(), no_gpus);
        let found: Vec<_> = list(&pod["spec"]["initContainers"]).iter().map(|init| &init["resources"]).collect();
        assert_eq!(found, vec![&expected; added]);
    }
}

/// OpenShift's `anyuid` allows no seccomp profile, and the `restricted` level demands one.
#[test]
fn the_agents_containers_have_the_main_ones_user_and_seccomp_profile_or_none() {
    let confined = json!({
        "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true,
    });
    let own = json!({
        "runAsUser": 7, "runAsGroup": 8, "runAsNonRoot": true,
        "seccompProfile": {"type": "Localhost", "localhostProfile": "audit.json"},
    });
    for own in [json!({}), own] {
        let mut pod = pod(1, 2, json!({"rollcall.dev/wait-for": "group"}));
        pod["spec"]["containers"][0]["securityContext"] = merged(own.clone(), json!({"privileged": true}));
        let pod = ControlPlane::shared().webhook.mutate(&pod).accepts();
        let found: Vec<_> = list(&pod["spec"]["initContainers"]).iter().map(|init| &init["securityContext"]).collect();
        assert_eq!(found, [&merged(own, confined.clone()); 2]);
    }
}

/// Inserts a proxy as the first container, as Linkerd does.
fn with_proxy(pod: &Value, container: &str) -> Value {
    let mut pod = merged(pod.clone(), json!({"metadata": {"annotations": {"linkerd.io/proxy-version": "2"}}}));
    pod["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": container, "image": IMAGE}));
    pod
}

#[test]
fn the_main_container_stays_the_users_and_a_namespaces_proxy_gets_an_event() {
    let ns = ControlPlane::shared().api.namespace("meshed");
    let _controllers = [ns.controller("group"), ns.controller("mpijob")];
    ns.add_later_webhook("Never", |pod| with_proxy(pod, "sidecar"));
    let launcher = pod(0, 2, json!({"rollcall.dev/frameworks": "mpi"}));
    let admit = || ns.api.request("POST", &ns.path("Pod", "?dryRun=All"), "application/json", &launcher);
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "chat-launcher"}}));
    let is_meshed = |pod: &Value| list(&pod["spec"]["containers"]).len() == 2;
    let launcher = until("the later webhook", admit, |pod| pod.as_ref().is_ok_and(is_meshed)).unwrap();
    let is_launcher =
        |container: &Value| env(container, "OMPI_PRTERUN").is_some() || container.to_string().contains("/etc/mpi");
    assert_eq!(Vec::from_iter(list(&launcher["spec"]["containers"]).iter().map(is_launcher)), [false, true]);

    ns.start_job(&mpijob("m", 1));
    for pod in [launcher, ns.launcher_pod("m"), ns.get("Pod", "m-worker-0")] {
        assert_eq!(pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"], "main");
    }

    ns.create(&job("j", 2, unscheduled(json!({"rollcall.dev/wait-for": "head:8000"}))));
    ns.wait_event("j", &["Warning MeshProxy", "list 8000 in config.linkerd.io/skip-inbound-ports"]);
}

#[test]
fn a_proxy_injected_before_rollcall_is_not_the_main_container() {
    let pod = with_proxy(&pod(0, 2, json!({"rollcall.dev/frameworks": "mpi"})), "linkerd-proxy");
    let pod = ControlPlane::shared().webhook.mutate(&pod).accepts();
    assert_eq!(pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"], "main");
}

#[test]
fn a_job_that_runs_elsewhere_gets_no_objects_and_status_says_who_manages_it() {
    let ns = ControlPlane::shared().api.namespace("managed-by");
    let managed = |job: Value, manager: &str| merged(job, json!({"spec": {"managedBy": manager}}));
    let manager = "kueue.x-k8s.io/multikueue";
    ns.create(&managed(job("away", 2, waiting()), manager));
    ns.create(&managed(job_set("away", &[replicated("a", 1, 2, waiting())]), manager));
    ns.create(&managed(job("here", 2, waiting()), "kubernetes.io/job-controller"));

    let controller = ns.controller("group");
    controller.wait_counts(&["Job delegated 1", "Job starting 1"]);
    until_eq(|| ns.managed_objects(), ["ConfigMap here-wait", "Service here"]);
    for target in ["job/away", "jobset/away"] {
        wait_status(
            &ns.api.admin_kubeconfig(),
            &[target, "-n", &ns.name],
            1,
            &[": delegated", "managed by kueue.x-k8s.io/multikueue"],
        );
    }
}

#[test]
fn status_gives_kueues_reason_to_a_caller_who_may_read_it() {
    let api = &ControlPlane::shared().api;
    let ns = api.namespace("held");
    let viewer = ns.user_with("view");
    let held = ns.create(&merged(job("j", 2, waiting()), json!({"spec": {"suspend": true}})));
    let bare = "Job held/j: suspended\n";
    assert_eq!(status(&viewer, &["job/j"]).stdout, bare, "with no Kueue");

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    api.cluster().create(&json!({
        "kind": "CustomResourceDefinition", "metadata": {"name": "workloads.kueue.x-k8s.io"},
        "spec": {
            "group": "kueue.x-k8s.io", "scope": "Namespaced", "names": {"kind": "Workload", "plural": "workloads"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        },
    }));
    let workload = json!({
        "apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload",
        "metadata": {"name": "job-j-1", "labels": {"kueue.x-k8s.io/job-uid": uid(&held)}},
    });
    eventually("the CRD", || ns.try_create(&workload));
    assert_eq!(status(&viewer, &["job/j"]).stdout, bare, "without permission");

    let rule = json!({"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["list"]});
    ns.create(&json!({"kind": "Role", "metadata": {"name": "workloads"}, "rules": [rule]}));
    ns.bind("workloads", "Role", "view");
    wait_status(&viewer, &["job/j"], 1, &["suspended", "Kueue holds Workload job-j-1: it is waiting in the queue"]);

    let condition =
        |r#type: &str, status: &str, message: &str| json!({"type": r#type, "status": status, "message": message});
    let checks = json!([{"name": "nodes", "state": "Pending", "message": "Provisioning"}]);
    let status_with = |conditions: Value| {
        ns.patch("Workload", "job-j-1", json!({"status": {"conditions": conditions, "admissionChecks": checks}}));
        status(&viewer, &["job/j"]).stdout
    };
    let no_quota = condition("QuotaReserved", "False", "no quota");
    assert_has(&status_with(json!([no_quota, condition("Evicted", "True", "Preempted")])), &["Preempted; no quota"]);
    assert_has(
        &status_with(json!([condition("QuotaReserved", "True", "")])),
        &["check nodes is Pending. Provisioning"],
    );
    assert_eq!(status_with(json!([condition("Admitted", "True", "")])), bare);
}

#[test]
fn a_proxy_that_intercepts_the_group_restart_port_causes_a_warning() {
    let admit = |env: Value, bypassed: &str| {
        let mut pod = template(json!({
            "rollcall.dev/restart": "group", "sidecar.istio.io/inject": "true",
            "traffic.sidecar.istio.io/excludeInboundPorts": bypassed,
            "traffic.sidecar.istio.io/excludeOutboundPorts": bypassed,
        }));
        json_patch::merge(&mut pod["spec"]["containers"][0], &json!({"command": ["train"], "env": env}));
        ControlPlane::shared().webhook.admit(&job("j", 2, pod))
    };
    admit(json!([]), "").warns(&["Istio's proxy breaks rollcall.dev/restart: list 29499 in"]);
    admit(json!([]), "29499").accepts();
    admit(json!([{"name": "ROLLCALL_PORT", "value": "7000"}]), "29499").warns(&["list 7000 in"]);
}
