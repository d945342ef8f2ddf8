//! What the LeaderWorkerSet and DisaggregatedSet validators reject, beyond the conformance cases.

use crate::support::{objects::*, *};
use serde_json::{Value, json};

fn validate(lws: &Value) -> Answer {
    Rollcall::shared().validate(lws)
}

/// A LeaderWorkerSet whose leader and worker templates have these annotations.
fn with_templates(size: u32, leader: Value, worker: Value) -> Value {
    let templates = json!({"leaderTemplate": template(leader), "workerTemplate": template(worker)});
    merged(leader_worker_set("chat", size), json!({"spec": {"leaderWorkerTemplate": templates}}))
}

/// A DisaggregatedSet whose roles have these names, and the specs of these LeaderWorkerSets.
fn disaggregated(roles: &[(&str, &Value)]) -> Value {
    let roles: Vec<_> = roles.iter().map(|(name, lws)| json!({"name": name, "spec": lws["spec"]})).collect();
    json!({
        "apiVersion": "disaggregatedset.x-k8s.io/v1", "kind": "DisaggregatedSet", "metadata": {"name": "chat"},
        "spec": {"roles": roles},
    })
}

#[test]
fn templates_are_validated_as_their_pods_would_be() {
    let broken =
        with_templates(2, json!({"rollcall.dev/slots": "many"}), json!({"rollcall.dev/frameworks": "pytorch"}));
    validate(&broken).rejects(&[
        r#"spec.leaderWorkerTemplate.leaderTemplate.metadata.annotations[rollcall.dev/slots]: "many""#,
        r#"spec.leaderWorkerTemplate.workerTemplate.metadata.annotations[rollcall.dev/frameworks]: "pytorch""#,
    ]);
    validate(&disaggregated(&[("a", &leader_worker_set("", 2)), ("b", &broken)]))
        .rejects(&["spec.roles[1].spec.leaderWorkerTemplate.workerTemplate"]);

    let colocated = json!({"rollcall.dev/colocate-topology": "rack"});
    let exclusive = json!({"metadata": {"annotations": prefixed(json!({"exclusive-topology": "zone"}))}});
    validate(&merged(with_templates(2, colocated.clone(), colocated), exclusive)).rejects(&["cannot be combined"]);
}

#[test]
fn name_length_limit_includes_surge_groups() {
    let with_surge = |replicas: u32, surge: Value| {
        let rollout = json!({"rollingUpdateConfiguration": {"maxSurge": surge}});
        validate(&merged(
            leader_worker_set(&"n".repeat(50), 2),
            json!({"spec": {"replicas": replicas, "rolloutStrategy": rollout}}),
        ))
    };
    with_surge(10, json!(0)).accepts();
    with_surge(10, json!("1%")).rejects(&["metadata.name", "too long by 1"]);
    with_surge(5, json!(100)).accepts();
}

#[test]
fn existing_errors_do_not_block_updates_and_no_error_blocks_deletion() {
    let old = with_templates(2, json!({}), json!({"rollcall.dev/ranks": "some"}));
    let scaled = merged(old.clone(), json!({"spec": {"replicas": 3}}));
    let update = |old: &Value, new: &Value| Rollcall::shared().validate_update(old, new);
    update(&old, &scaled).warns(&["rollcall.dev/ranks"]);
    update(&old, &with_templates(2, json!({}), json!({"rollcall.dev/ranks": "other"}))).rejects(&["other"]);

    let valid = leader_worker_set("", 2);
    update(&disaggregated(&[("a", &old), ("b", &valid)]), &disaggregated(&[("b", &valid), ("a", &old)]))
        .warns(&["spec.roles[1]"]);

    let terminating = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "spec": {"replicas": -1}});
    update(&old, &merged(old.clone(), terminating)).accepts();
}

#[test]
fn templates_that_disagree_get_a_warning() {
    let torch = json!({"rollcall.dev/frameworks": "torch"});
    validate(&with_templates(2, json!({}), torch.clone())).warns(&["disagree on rollcall.dev/frameworks"]);
    validate(&with_templates(2, json!({"rollcall.dev/colocate-topology": "rack"}), json!({})))
        .warns(&["colocate-topology"]);
    let workers_only = merged(torch.clone(), json!({"rollcall.dev/ranks": "workers"}));
    validate(&with_templates(2, torch.clone(), workers_only.clone())).warns(&["disagree on rollcall.dev/ranks"]);
    validate(&with_templates(2, json!({}), workers_only)).accepts();
    validate(&merged(leader_worker_set("chat", 2), json!({"metadata": {"annotations": torch}})))
        .warns(&["metadata.annotations[rollcall.dev/frameworks]", "no effect"]);
}

#[test]
fn missing_fields_and_extreme_numbers_are_handled() {
    let bare =
        json!({"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": {"name": "chat"}});
    let defaulted = Rollcall::shared().mutate(&bare).accepts();
    assert_eq!(defaulted["spec"]["leaderWorkerTemplate"]["restartPolicy"], "RecreateGroupOnPodRestart");
    validate(&bare).rejects(&["workerTemplate"]);
    validate(&disaggregated(&[("a", &bare)])).rejects(&["workerTemplate"]);

    validate(&disaggregated(&[("a", &bare); 101])).rejects(&["at most 100"]);

    for number in [i32::MIN, i32::MAX] {
        let spec = json!({"replicas": number,
            "leaderWorkerTemplate": {"size": number, "subGroupPolicy": {"subGroupSize": number}},
            "rolloutStrategy": {"rollingUpdateConfiguration": {"maxSurge": number, "maxUnavailable": "100%"}}});
        let extreme = merged(leader_worker_set("chat", 1), json!({"spec": spec}));
        validate(&extreme).rejects(&["spec.replicas"]);
        validate(&merged(disaggregated(&[("a", &extreme)]), json!({"spec": {"slices": number}})))
            .rejects(&["spec.replicas"]);
    }
}
