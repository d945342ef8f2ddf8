//! The Helm chart as it renders: that it matches the overlays, and what each value changes. `make e2e` installs the chart.

use crate::{
    manifests::{build, find},
    support::{batch::*, jobs::*, objects::*, *},
};
use serde_json::{Value, json};
use std::{collections::BTreeSet, fs, process::Command};

fn try_render(namespace: &str, values: Value) -> Output {
    let values = merged(json!({"image": {"repository": "rollcall"}}), values);
    let args = ["template", "rollcall", "manifests/chart", "--values", "-", "--namespace", namespace];
    Output::of(helm().args(args), values.to_string())
}

fn render(namespace: &str, values: Value) -> Vec<Value> {
    yaml(&try_render(namespace, values).success())
}

/// The values that switch everything on.
fn everything() -> Value {
    json!({
        "mpi": true, "controllers": {"sparkHistory": true, "pipeline": true}, "certificate": {"source": "cert-manager"},
        "monitoring": {"serviceMonitor": true, "alerts": true, "dashboard": true}, "networkPolicy": true,
    })
}

fn pod(objects: &[Value]) -> &Value {
    &find(objects, "Deployment", &json!("rollcall"))["spec"]["template"]
}

fn args(objects: &[Value]) -> Vec<&str> {
    list(&pod(objects)["spec"]["containers"][0]["args"]).iter().map(text).collect()
}

fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}

/// Each permission of a ClusterRole, as `verb resource`.
fn permissions(objects: &[Value], role: &str) -> BTreeSet<String> {
    let mut permissions = BTreeSet::new();
    for rule in list(&find(objects, "ClusterRole", &json!(role))["rules"]) {
        for resource in list(&rule["resources"]) {
            permissions.extend(list(&rule["verbs"]).iter().map(|verb| format!("{} {}", text(verb), text(resource))));
        }
    }
    permissions
}

/// The objects that a release leaves in the cluster once its hook has run, without the fields that only Helm needs.
fn installed(values: Value) -> Vec<Value> {
    let mut objects = render("rollcall-system", values);
    let registered = yaml(text(&find(&objects, "ConfigMap", &json!("rollcall-register"))["data"]["webhooks.yaml"]));
    objects.retain(|object| !is_hook(object));
    for object in &mut objects {
        if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.remove("rollcall.dev/webhooks-checksum");
        }
        let for_helm = match text(&object["kind"]) {
            "CustomResourceDefinition" => json!({"metadata": {"annotations": null}}),
            "Certificate" => json!({"spec": {"secretTemplate": null}}),
            "Deployment" => {
                object["spec"]["template"]["spec"]["containers"][0].as_object_mut().unwrap().remove("imagePullPolicy");
                json!({})
            }
            kind => registered.iter().find(|entries| entries["kind"] == kind).cloned().unwrap_or(json!({})),
        };
        *object = merged(object.take(), for_helm);
    }
    objects
}

/// Unlike the overlays, the chart creates no namespace and excludes none from admission.
#[track_caller]
fn assert_matches_overlay(overlay: &str, values: Value) {
    let chart = installed(values);
    let mut expected = build(overlay);
    expected.retain(|object| object["kind"] != "Namespace");
    for object in &mut expected {
        for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            webhook.as_object_mut().unwrap().remove("namespaceSelector");
        }
        assert_eq!(find(&chart, text(&object["kind"]), &object["metadata"]["name"]), object);
    }
    assert_eq!(chart.len(), expected.len());
}

#[test]
fn the_chart_installs_what_the_overlays_do() {
    let default = json!({"mpi": true, "certificate": {"source": "cert-manager"}});
    assert_matches_overlay("manifests/overlays/default", default.clone());
    assert_matches_overlay("manifests/overlays/namespaced", merged(default, json!({"watchNamespaces": ["training"]})));

    let dir = tempfile::tempdir().unwrap();
    Output::of(Command::new("cp").arg("-r").arg(project("manifests")).arg(dir.path()), "").success();
    let others = ["spark-history", "pipeline", "service-monitor", "alerts", "dashboard", "network-policy"];
    assert_eq!(fs::read_dir(project("manifests/components")).unwrap().count(), others.len() + 4);
    let components = others.map(|name| format!("manifests/components/{name}"));
    let overlay = json!({"resources": ["manifests/overlays/default"], "components": components});
    fs::write(dir.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
    assert_matches_overlay(dir.path().to_str().unwrap(), everything());
}

#[test]
fn the_charts_copies_of_the_manifests_are_current() {
    let dir = tempfile::tempdir().unwrap();
    Output::of(Command::new(project("scripts/chart-files")).arg(dir.path()), "").success();
    let diff = Output::of(Command::new("diff").arg("-r").arg(dir.path()).arg(project("manifests/chart/files")), "");
    assert_eq!(diff.code, Some(0), "run `make chart`:\n{}", diff.stdout);
    Output::of(helm().args(["lint", "--strict", "manifests/chart", "--set", "image.repository=r"]), "").success();
}

/// Argo CD syncs only for a difference outside the hooks.
#[test]
fn a_change_of_the_webhooks_alone_shows_outside_the_hooks() {
    let dir = tempfile::tempdir().unwrap();
    Output::of(Command::new("cp").arg("-r").arg(project("manifests/chart")).arg(dir.path()), "").success();
    let compared = || {
        let values = "--set=image.repository=r,certificate.source=cert-manager";
        Output::of(helm().args(["template", "--no-hooks", values]).arg(dir.path().join("chart")), "").success()
    };
    let before = compared();
    assert_eq!(compared(), before);
    let webhooks = dir.path().join("chart/files/base/webhooks.yaml");
    fs::write(&webhooks, fs::read_to_string(&webhooks).unwrap().replace("IfNeeded", "Never")).unwrap();
    assert_ne!(compared(), before);
}

#[test]
fn the_default_values_give_no_right_to_exec_or_on_rbac_objects_or_accounts() {
    let default = render("platform", json!({}));
    assert!(args(&default).ends_with(&["--leader-elect", "--controllers=group", "--no-mpi"]));
    let for_mpi = ["pods/exec", "serviceaccounts", "roles", "rolebindings"];
    let is_for_mpi = |resource: &str| for_mpi.contains(&resource);
    let rules = default.iter().flat_map(|object| list(&object["rules"]));
    assert!(!rules.flat_map(|rule| list(&rule["resources"])).map(text).any(is_for_mpi));

    let role = "rollcall-group-controller";
    let mut others = permissions(&render("platform", json!({"mpi": true})), role);
    others.retain(|permission| !permission.split(' ').any(is_for_mpi));
    assert_eq!(permissions(&default, role), others);
}

/// This test uses its own control plane, because it replaces the group controller's ClusterRole.
#[test]
fn with_the_default_rights_jobs_run_old_grants_go_with_their_jobs_and_kube_system_is_left_alone() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let (ns, system) = (api.namespace("team"), api.within("kube-system"));
    api.authorize_everywhere("group");
    let kubeconfig = api.within("rollcall-system").kubeconfig(&api.url);
    let with_mpi = serve_with(&kubeconfig, &["--controllers=group"]);
    ns.create(&job("mpi", 2, unscheduled(json!({"rollcall.dev/frameworks": "mpi"}))));
    let worker = name(&ns.pod_at("mpi-1")).to_owned();
    ns.wait_exec_allowed("mpi-launcher", &[&worker]);
    drop(with_mpi);

    let is_rights = |object: &&Value| {
        !is_hook(object)
            && (object["kind"] == "ClusterRole" || text(&object["kind"]).starts_with("ValidatingAdmission"))
    };
    let rights = Value::from_iter(render("rollcall-system", json!({})).iter().filter(is_rights).cloned());
    let all = json!({"apiVersion": "v1", "kind": "List", "items": rights});
    api.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &all.to_string()).success();
    until_eq(|| ns.allows(ROLLCALL_USER, "list", "roles.rbac.authorization.k8s.io", ""), false);
    let write_in =
        |ns: &Namespace| ns.kubectl(&["--as", ROLLCALL_USER, "create", "configmap", "a", "--dry-run=server"], "");
    until_eq(|| write_in(&system).stderr.contains("may not change anything in the namespace kube-system"), true);
    write_in(&ns).success();

    let waiting = || job_without_pods("j", 2, json!({"rollcall.dev/wait-for": "group"}));
    let warnings = system.kubectl(&["create", "-f", "-"], &waiting().to_string()).stderr;
    assert_has(&warnings, &["will keep the pod from starting", "does not watch kube-system"]);
    ns.create(&waiting());
    let server = serve_with(&kubeconfig, &["--controllers=group", "--no-mpi"]);
    ns.wait("ConfigMap", "j-wait");
    server.wait_counts(&["Job starting 2"]);
    assert_eq!(server.metric(&["rollcall_watch_errors_total"]), 0.0);
    assert_eq!(system.managed_objects(), [""; 0]);

    // The launch that began with MPI on keeps its host files and its Role.
    for host in ["mpi-0", "mpi-1"] {
        ns.run_host(host, "10.0.0.1");
    }
    until_eq(|| ns.file("mpi-config", "ready"), uid(&ns.pod_at("mpi-0")));
    ns.wait_exec_allowed("mpi-launcher", &[&worker]);
    ns.delete("Job", "mpi");
    for kind in ["RoleBinding", "Role", "ServiceAccount"] {
        ns.wait_gone(kind, "mpi-launcher");
    }

    let named = render("platform", json!({"watchNamespaces": ["kube-system"]}));
    assert!(named.iter().all(|object| name(object) != "rollcall-kube-system"));
}

#[test]
fn the_namespace_selector_reaches_every_webhook_and_shows_outside_the_hooks() {
    let selector = json!({"matchExpressions": [{"key": "team", "operator": "In", "values": ["on"]}]});
    let values = json!({"webhook": {"namespaceSelector": selector}});
    let objects = installed(values.clone());
    let webhooks: Vec<_> = objects.iter().flat_map(|object| list(&object["webhooks"])).collect();
    let shipped = load("manifests/base/webhooks.yaml");
    assert_eq!(webhooks.len(), shipped.iter().flat_map(|object| list(&object["webhooks"])).count());
    assert!(webhooks.iter().all(|webhook| webhook["namespaceSelector"] == selector));

    let metadata = |values: Value| {
        find(&render("platform", values), "MutatingWebhookConfiguration", &json!("00-rollcall"))["metadata"].clone()
    };
    assert_ne!(metadata(values), metadata(json!({})));
}

#[test]
fn the_user_the_ports_and_the_host_network_are_values() {
    fn pods(objects: &[Value]) -> [&Value; 2] {
        let hook = &find(objects, "Job", &json!("rollcall-register"))["spec"]["template"];
        [&pod(objects)["spec"], &hook["spec"]]
    }
    // OpenShift's default policy assigns the user and the groups itself, and allows nothing of the host.
    for pod in pods(&render("platform", json!({}))) {
        let all = pod.to_string();
        let forbidden = ["runAsUser", "runAsGroup", "fsGroup", "hostNetwork", "hostPort", "hostPath"];
        assert!(!forbidden.iter().any(|field| all.contains(field)), "{all}");
        assert_has(&all, &[r#""runAsNonRoot":true"#, r#""allowPrivilegeEscalation":false"#, r#""drop":["ALL"]"#]);
    }

    let values = json!({
        "securityContext": {"runAsUser": 1234}, "containerSecurityContext": {"runAsGroup": 5},
        "webhook": {"securePort": 10260, "hostNetwork": true}, "adminPort": 10261,
    });
    let objects = render("platform", values);
    for pod in pods(&objects) {
        assert_eq!(pod["securityContext"]["runAsUser"], 1234);
        assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
        assert_eq!(pod["containers"][0]["securityContext"]["runAsGroup"], 5);
    }
    let server = &pod(&objects)["spec"];
    assert_eq!([&server["hostNetwork"], &server["dnsPolicy"]], [&json!(true), &json!("ClusterFirstWithHostNet")]);
    assert_has(&args(&objects).join(" "), &["--listen=[::]:10260", "--admin-listen=[::]:10261"]);
    let ports = json!([{"name": "https", "containerPort": 10260}, {"name": "admin", "containerPort": 10261}]);
    assert_eq!(server["containers"][0]["ports"], ports);
}

#[test]
fn with_no_controller_the_chart_has_no_rbac_and_no_controller_alerts() {
    let objects = render("platform", json!({"controllers": {"group": false}, "monitoring": {"alerts": true}}));
    assert!(objects.iter().all(|object| is_hook(object) || !text(&object["apiVersion"]).starts_with("rbac")));
    assert_eq!(pod(&objects)["spec"]["automountServiceAccountToken"], false);
    let alerts = find(&objects, "PrometheusRule", &json!("rollcall")).to_string();
    assert!(alerts.contains("RollcallDown") && !alerts.contains("RollcallNoLeader"));
}

#[test]
fn everything_moves_to_the_namespace_even_one_that_yaml_would_misread() {
    for namespace in ["platform", "on", "2026"] {
        let objects = render(namespace, everything());
        for object in &objects {
            let found = &object["metadata"]["namespace"];
            assert!(found.is_null() || found == namespace, "{object}");
        }
        let all = json!(objects).to_string();
        assert!(!all.contains("rollcall-system"));
        let names = [format!("rollcall.{namespace}.svc"), format!("serviceaccount:{namespace}:rollcall")];
        assert_has(&all, &[&names[0], &names[1]]);
    }
}

#[test]
fn image_placement_and_resources_reach_the_pods() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let placement = json!({
        "imagePullSecrets": [{"name": "registry"}], "nodeSelector": {"pool": "true"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    });
    let others = json!({
        "image": {"repository": "example.com:5000/rollcall", "digest": digest}, "priorityClassName": "",
        "resources": {"limits": {"memory": "1Gi"}}, "extraArgs": ["--scheduler-provider=volcano"],
        "podLabels": {"team": "1"}, "podAnnotations": {"example.com/note": "a: {b}"},
    });
    let objects = render("platform", merged(placement.clone(), others));
    let image = format!("example.com:5000/rollcall@{digest}");
    let server = pod(&objects);
    for pod in [server, &find(&objects, "Job", &json!("rollcall-register"))["spec"]["template"]] {
        assert_eq!(merged(pod["spec"].clone(), placement.clone()), pod["spec"]);
        assert_eq!(pod["spec"]["containers"][0]["image"], image);
    }
    assert_eq!(server["metadata"]["annotations"], json!({"agent-image": image, "example.com/note": "a: {b}"}));
    assert_eq!(server["metadata"]["labels"]["team"], "1");
    assert_eq!(server["spec"]["containers"][0]["resources"]["limits"]["memory"], "1Gi");
    assert_eq!(args(&objects).last(), Some(&"--scheduler-provider=volcano"));
    assert!(objects.iter().all(|object| object["kind"] != "ResourceQuota"));
}

#[test]
fn the_error_for_an_invalid_value_names_it() {
    for (values, fragment) in [
        (json!({"image": {"repository": ""}}), "set image.repository"),
        (json!({"image": {"repository": "example.com/rollcall:latest"}}), "put its tag in image.tag"),
        (json!({"image": {"tag": 1.10}}), "tag"),
        (json!({"controllers": {"mpijob": true}}), "needs mpi=true"),
        (json!({"controllers": {"spark-history": true}}), "spark-history"),
        (json!({"mpi": "false"}), "mpi"),
        (json!({"replica": 3}), "replica"),
        (json!({"webhook": {"securePort": 8081}}), "must differ"),
        (json!({"webhook": {"securePort": 10250, "hostNetwork": true}}), "the kubelet's port"),
        (json!({"webhook": {"namespaceSelector": {"team": "a"}}}), "team"),
        (json!({"replicas": 0}), "replicas"),
        (json!({"watchNamespaces": ["a,b"]}), "watchNamespaces"),
        (json!({"certificate": {"source": "certmanager"}}), "cert-manager"),
    ] {
        let output = try_render("platform", values);
        assert_eq!(output.code, Some(1));
        assert_has(&output.stderr, &[fragment]);
    }
}
