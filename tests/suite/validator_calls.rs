//! Which pods the API server sends to the validator. Each call costs a pod's creation about a millisecond.

use crate::support::{batch::*, objects::*, *};
use serde_json::{Value, json};

fn dry_run(ns: &Namespace, pod: &Value) -> Result<Value, String> {
    ns.api.request("POST", &ns.path("Pod", "?dryRun=All"), "application/json", pod)
}

fn has(pod: &Value, annotation: &str) -> bool {
    pod["metadata"]["annotations"][format!("example.com/{annotation}")].is_string()
}

#[test]
fn a_valid_pod_costs_one_call_and_an_update_none_unless_its_identity_changes() {
    // Use a dedicated control plane, so that no other test's reviews are counted.
    let plane = ControlPlane::start();
    let ns = plane.api.namespace("calls");
    let calls = |route: &str| plane.webhook.metric(&["rollcall_reviews_total", route]);

    ns.create(&pod(0, 2, json!({"exclusive-topology": "rack"})));
    ns.create(&pod(1, 2, json!({"rollcall.dev/frameworks": "torch"})));
    ns.create(&job("j", 1, template(json!({"rollcall.dev/frameworks": "torch"}))));
    ns.pod_at("j-0");
    ns.patch("Pod", "chat-0-1", json!({"metadata": {"annotations": {"rollcall.dev/config-hash": "new"}}}));
    ns.patch("Pod", "chat-0-1", json!({"metadata": {"labels": {"example.com/other": "new"}}}));
    assert_eq!([calls("/mutate--v1-pod"), calls("/validate--v1-pod")], [3.0, 0.0]);

    let identity = ["name", "group-index", "group-key", "worker-index", "subgroup-index", "subgroup-key"];
    for key in identity {
        let relabel = |value: &str| json!({"metadata": {"labels": prefixed(json!({key: value}))}});
        if label(&ns.get("Pod", "chat-0-1"), key).is_empty() {
            ns.patch("Pod", "chat-0-1", relabel("first"));
        }
        assert_has(&ns.try_patch("Pod", "chat-0-1", relabel("second")).unwrap_err(), &[key, "cannot replace"]);
    }
    // A match condition that failed to evaluate would also admit this update, but without calling the validator.
    let before = calls("/validate--v1-pod");
    ns.patch("Pod", "chat-0-1", json!({"metadata": {"labels": null}}));
    assert_eq!(calls("/validate--v1-pod"), before + 1.0);
}

#[test]
fn a_pod_that_a_later_webhook_makes_invalid_is_denied() {
    let ns = ControlPlane::shared().api.namespace("later-webhook");
    // Each pod carries the patch to apply to it in an annotation. The webhook's first call changes the pod, which
    // causes a second call.
    ns.add_later_webhook("IfNeeded", |pod| {
        let requested = text(&pod["metadata"]["annotations"]["example.com/patch"]);
        let patch =
            if has(pod, "late") && !has(pod, "seen") { json!({}) } else { serde_json::from_str(requested).unwrap() };
        let mut pod = merged(pod.clone(), patch);
        if list(&pod["spec"]["containers"]).len() == 1 {
            // Rollcall adds environment variables to this container, which makes the API server reinvoke this webhook.
            pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "added", "image": IMAGE}));
        }
        merged(pod, json!({"metadata": {"annotations": {"example.com/seen": ""}}}))
    });
    let create_patched = |pod: &Value, patch: Value| {
        dry_run(
            &ns,
            &merged(pod.clone(), json!({"metadata": {"annotations": {"example.com/patch": patch.to_string()}}})),
        )
    };
    let annotate = |annotations: Value| json!({"metadata": {"annotations": prefixed(annotations)}});
    let relabel = |labels: Value| json!({"metadata": {"labels": prefixed(labels)}});
    let worker = pod(1, 2, json!({}));
    until("the later webhook", || create_patched(&worker, json!({})).unwrap(), |pod| has(pod, "seen"));

    let late = pod(1, 2, json!({"example.com/late": ""}));
    let unlabelled = merged(worker.clone(), json!({"metadata": {"labels": null}}));
    let cases = [
        (&worker, annotate(json!({"size": "0"})), "size"),
        (&worker, annotate(json!({"rollcall.dev/frameworks": "tortch"})), "not a framework"),
        (&worker, annotate(json!({"workload-aware-scheduling": "gang"})), "needs the LeaderWorkerSet pod webhook"),
        // The label is removed after the last call to Rollcall's mutator.
        (&late, relabel(json!({"group-index": null})), "group-index"),
        // Rollcall's mutator is never called for these pods.
        (&unlabelled, relabel(json!({"name": "chat"})), "group-index"),
        (&unlabelled, relabel(json!({"rollcall.dev/kind": "Job"})), "remove the label"),
    ];
    for (pod, patch, reason) in cases {
        assert_has(&create_patched(pod, patch).unwrap_err(), &["rollcall.dev\\\" denied the request", reason]);
    }

    let in_gang = pod(1, 2, json!({"workload-aware-scheduling": "gang"}));
    let admitted =
        create_patched(&in_gang, json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}}})).unwrap();
    assert!(!admitted.to_string().contains("awaits-gang"), "{admitted}");
}
