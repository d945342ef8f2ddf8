//! The Helm chart as it renders: that it matches the overlays, and what each value changes. `make e2e` installs the chart.

use crate::{
    manifests::{build, find},
    support::*,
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
fn the_default_values_allow_neither_exec_nor_writing_rbac_objects() {
    let default = render("platform", json!({}));
    assert!(!json!(default).to_string().contains("pods/exec"));
    assert!(args(&default).ends_with(&["--leader-elect", "--controllers=group", "--no-mpi"]));

    let role = "rollcall-group-controller";
    let with_mpi = permissions(&render("platform", json!({"mpi": true})), role);
    let without = permissions(&default, role);
    let lacking: Vec<_> = with_mpi.symmetric_difference(&without).map(String::as_str).collect();
    assert_eq!(
        lacking.join(", "),
        "create pods/exec, create rolebindings, create roles, create serviceaccounts, get pods/exec, \
         patch rolebindings, patch roles, patch serviceaccounts"
    );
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
        (json!({"replicas": 0}), "replicas"),
        (json!({"watchNamespaces": ["a,b"]}), "watchNamespaces"),
        (json!({"certificate": {"source": "certmanager"}}), "cert-manager"),
    ] {
        let output = try_render("platform", values);
        assert_eq!(output.code, Some(1));
        assert_has(&output.stderr, &[fragment]);
    }
}
