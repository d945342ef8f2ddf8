//! The kustomize trees: what they build, and that the references between their objects resolve.

use crate::support::*;
use serde_json::Value;

/// The objects that kustomize builds from a folder.
pub fn build(dir: &str) -> Vec<Value> {
    yaml(&ControlPlane::shared().api.kubectl(&["kustomize", dir], "").success())
}

/// The object of this kind and name, which must exist.
#[track_caller]
pub fn find<'a>(objects: &'a [Value], kind: &str, wanted: &Value) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == *wanted).unwrap()
}

/// Each webhook, paired with the configuration that holds it.
fn webhooks(objects: &[Value]) -> impl Iterator<Item = (&Value, &Value)> {
    objects
        .iter()
        .flat_map(|configuration| list(&configuration["webhooks"]).iter().map(move |webhook| (configuration, webhook)))
}

#[test]
fn the_base_has_no_rbac_and_no_token() {
    let base = build("manifests/base");
    assert!(base.iter().all(|object| !text(&object["apiVersion"]).starts_with("rbac")));
    let pod = &find(&base, "Deployment", &"rollcall".into())["spec"]["template"]["spec"];
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["containers"][0]["image"], format!("rollcall:{}", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_webhook_has_a_route_and_only_pod_updates_and_cron_jobs_fail_open() {
    let base = build("manifests/base");
    let routes = Rollcall::shared().get_admin("/metrics").1;
    for (configuration, webhook) in webhooks(&base) {
        // Mutating webhooks run in the order of these names, and Rollcall's must run before the LeaderWorkerSet webhook.
        assert!(name(configuration) < "lws-");
        assert_has(&routes, &[&format!("route={}", webhook["clientConfig"]["service"]["path"])]);
        let is_pod_update =
            webhook["rules"][0]["resources"][0] == "pods" && webhook["rules"][0]["operations"][0] == "UPDATE";
        let fails_open = is_pod_update || webhook["rules"][0]["resources"][0] == "cronjobs";
        assert_eq!(webhook["failurePolicy"], if fails_open { "Ignore" } else { "Fail" });
    }
}

#[test]
fn cert_managers_objects_tie_the_webhooks_to_the_pods() {
    let all = build("manifests/overlays/default");
    let pod = &find(&all, "Deployment", &"rollcall".into())["spec"]["template"];
    let secret = &pod["spec"]["volumes"][0]["secret"]["secretName"];
    let serving =
        all.iter().find(|object| object["kind"] == "Certificate" && object["spec"]["secretName"] == *secret).unwrap();
    let issuer = find(&all, "Issuer", &serving["spec"]["issuerRef"]["name"]);

    assert_ne!(webhooks(&all).count(), 0);
    for (configuration, webhook) in webhooks(&all) {
        let target = &webhook["clientConfig"]["service"];
        let service = find(&all, "Service", &target["name"]);
        assert_eq!(service["spec"]["selector"], pod["metadata"]["labels"]);
        assert_eq!(service["metadata"]["namespace"], target["namespace"]);
        assert_eq!(serving["spec"]["dnsNames"][0], format!("{}.{}.svc", name(service), text(&target["namespace"])));

        let (namespace, ca) =
            text(&configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]).split_once('/').unwrap();
        let ca = find(&all, "Certificate", &ca.into());
        assert_eq!(ca["spec"]["isCA"], true);
        assert_eq!(ca["spec"]["secretName"], issuer["spec"]["ca"]["secretName"]);
        assert!([ca, issuer, serving, service].iter().all(|object| object["metadata"]["namespace"] == namespace));
    }
}

#[test]
fn the_crds_are_those_that_the_binary_prints() {
    let stored = ["mpijob", "spark-history", "pipeline"]
        .map(|component| load(&format!("manifests/components/{component}/crd.yaml")));
    assert!(yaml(&Output::of(rollcall().arg("crds"), "").success()) == stored.concat(), "run `make crds`");
}

#[test]
fn no_role_has_a_wildcard_escalate_or_an_unnamed_bind() {
    for component in ["controllers", "mpijob", "group", "spark-history", "pipeline"] {
        let roles = load(&format!("manifests/components/{component}/rbac.yaml"));
        for rule in roles.iter().flat_map(|role| list(&role["rules"])) {
            let all = rule.to_string();
            assert!(!all.contains('*') && !all.contains("escalate"), "{rule}");
            assert!(!all.contains(r#""bind""#) || !list(&rule["resourceNames"]).is_empty(), "{rule}");
        }
    }
}

#[test]
fn the_namespaced_overlay_binds_nothing_cluster_wide_but_read_access_to_nodes() {
    let all = build("manifests/overlays/namespaced");
    let wide = all.iter().filter(|object| object["kind"] == "ClusterRoleBinding");
    let rules = wide.map(|binding| find(&all, "ClusterRole", &binding["roleRef"]["name"])["rules"].to_string());
    assert_eq!(Vec::from_iter(rules), [r#"[{"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}]"#]);
    let pod = &find(&all, "Deployment", &"rollcall".into())["spec"]["template"];
    assert_eq!(pod["metadata"]["annotations"]["agent-image"], pod["spec"]["containers"][0]["image"]);
    for controller in ["mpijob", "group"] {
        let binding = find(&all, "RoleBinding", &format!("rollcall-{controller}-controller").into());
        find(&all, "ClusterRole", &binding["roleRef"]["name"]);
        let flags = [
            format!("--controllers={controller}"),
            format!("--watch-namespace={}", text(&binding["metadata"]["namespace"])),
        ];
        assert_has(&pod["spec"]["containers"][0]["args"].to_string(), &[&flags[0], &flags[1]]);
    }
}
