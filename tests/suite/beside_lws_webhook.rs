//! Running alongside a LeaderWorkerSet controller newer than v0.10, and detecting when its webhooks are disabled.

use crate::support::{jobs::*, lws_webhook::hash_leader, objects::*, *};
use serde_json::{Value, json};

const LEADERS: &str = "leaderworkerset.sigs.k8s.io/worker-index%3D0";
const ENABLE_WEBHOOKS: &str = "ENABLE_WEBHOOKS=true";

fn webhook() -> &'static Rollcall {
    &ControlPlane::shared().webhook
}

fn template_with_all_features() -> Value {
    template(json!({
        "rollcall.dev/frameworks": "torch,mpi", "rollcall.dev/files": "t", "rollcall.dev/wait-for": "group",
        "rollcall.dev/colocate-topology": "rack",
    }))
}

fn live_leaders(ns: &Namespace, count: usize) -> Vec<Value> {
    until("the leaders", || ns.list("Pod", LEADERS), |leaders| leaders.len() == count)
}

/// The pods that one group's Role names.
fn pods_in_role(ns: &Namespace, host: &str) -> Value {
    ns.get("Role", &format!("{host}-launcher"))["rules"][1]["resourceNames"].clone()
}

/// Starts the worker of a group of two, checks everything that the group gets, and returns the leader's host name.
fn start_group(ns: &Namespace, leader: &Value, subnet: u8) -> String {
    let host = ns.create_hash_workers(leader, template_with_all_features());
    let worker = ns.wait("Pod", &format!("{host}-1"));
    assert_ne!(name(leader), host);
    let head = format!("{host}.chat.{}", ns.name);
    for (pod, rank) in [(leader, "0"), (&worker, "1")] {
        let container = &pod["spec"]["containers"][0];
        assert_eq!([env(container, "MASTER_ADDR"), env(container, "PET_NODE_RANK")], [Some(&*head), Some(rank)]);
        assert_eq!(env(container, "LWS_GROUP_SIZE"), Some("from the LeaderWorkerSet webhook"));
        assert_eq!(env(container, "LWS_LEADER_ADDRESS"), None);
        let spec = pod["spec"].to_string();
        assert_has(&spec, &[&format!("{host}-files"), &format!("{host}-wait"), &format!("--head-address={head}")]);
        assert_has(&pod["spec"]["affinity"].to_string(), &[label(leader, "group-key")]);
    }
    assert_eq!(leader["spec"]["serviceAccountName"], "chat-launcher");

    ns.run_pod(name(leader), &format!("10.0.{subnet}.1"));
    ns.run_pod(name(&worker), &format!("10.0.{subnet}.2"));
    let file = |suffix: &str, key: &str| ns.file(&format!("{host}-{suffix}"), key);
    until_eq(|| file("wait", "ready"), format!("{}\n{}", uid(leader), uid(&worker)));
    until_eq(|| file("config", "ready"), uid(leader));
    until_eq(|| file("files", "ips"), format!("{host}=10.0.{subnet}.1 {host}-1=10.0.{subnet}.2 "));
    assert_eq!(file("config", "hostfile"), format!("{host} slots=1\n{host}-1 slots=1\n"));
    assert_has(&file("config", "kubexec.sh"), &[&format!("shell {host} ")]);
    assert_eq!(pods_in_role(ns, &host), json!([name(&worker)]));
    host
}

#[test]
fn hash_groups_get_all_features_with_separate_objects_for_each_group() {
    let ns = ControlPlane::shared().api.namespace("hashed");
    let controller = ns.controller("group");
    ns.add_lws_webhook();
    ns.create(&template_map("t", json!({"ips": "{% for m in members %}{{ m.name }}={{ m.ip }} {% endfor %}"})));
    ns.create_hash_leaders("chat", 2, 2, template_with_all_features());
    let leaders = live_leaders(&ns, 2);
    let kept = start_group(&ns, &leaders[0], 1);
    let replaced = start_group(&ns, &leaders[1], 2);
    assert_eq!(ns.get("ServiceAccount", "chat-launcher")["metadata"]["ownerReferences"][0]["kind"], "Deployment");
    controller.assert_no_more_writes(&ns, "Deployment", "chat");

    ns.delete("Pod", name(&leaders[1]));
    let successor = live_leaders(&ns, 2).into_iter().find(|leader| uid(leader) != uid(&leaders[0])).unwrap();
    let successor_host = start_group(&ns, &successor, 3);
    let mut workers = [format!("{kept}-1"), format!("{successor_host}-1")];
    workers.sort();
    ns.wait_exec_allowed("chat-launcher", &[&workers[0], &workers[1]]);
    until(
        "the old group's objects to be deleted",
        || ns.managed_objects(),
        |made| made.iter().all(|name| !name.contains(&replaced)),
    );

    // No watch selects this leader any more, so its Role could not be kept up to date and must be revoked.
    ns.patch("Pod", name(&successor), json!({"metadata": {"labels": prefixed(json!({"name": null}))}}));
    ns.wait_exec_allowed("chat-launcher", &[&format!("{kept}-1")]);
}

#[test]
fn service_account_outlives_a_rollout_that_removes_mpi_and_a_foreign_one_is_not_bound() {
    let ns = ControlPlane::shared().api.namespace("hashed-account");
    let controller = ns.controller("group");
    ns.add_lws_webhook();
    let mpi = template(json!({"rollcall.dev/frameworks": "mpi"}));
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "chat-launcher"}}));
    ns.create_hash_leaders("chat", 1, 2, mpi);
    let old = live_leaders(&ns, 1).remove(0);
    let host = ns.create_hash_workers(&old, template(json!({})));
    ns.wait_event(name(&old), &["NameTaken", "chat-launcher"]);
    ns.wait_exec_allowed("chat-launcher", &[]);
    ns.delete("ServiceAccount", "chat-launcher");
    ns.wait_exec_allowed("chat-launcher", &[&format!("{host}-1")]);

    ns.run_pod(name(&old), "10.0.0.1");
    let without_mpi = json!({"metadata": {"annotations": {"rollcall.dev/frameworks": null}}});
    ns.patch("Deployment", "chat", json!({"spec": {"template": without_mpi}}));
    let new = live_leaders(&ns, 2).into_iter().find(|leader| uid(leader) != uid(&old)).unwrap();
    controller.assert_no_more_writes(&ns, "Deployment", "chat");
    assert!(ns.get("ServiceAccount", "chat-launcher").is_object());
    ns.run_pod(name(&new), "10.0.0.2");
    ns.wait_gone("ServiceAccount", "chat-launcher");
}

#[test]
fn hash_leaders_and_gang_pods_are_denied_without_the_lws_webhook() {
    let ns = ControlPlane::shared().api.namespace("hashed-alone");
    ns.create_hash_leaders("chat", 1, 2, template(json!({})));
    let replica_set = until("a ReplicaSet", || ns.names("ReplicaSet", ""), |names| !names.is_empty()).remove(0);
    ns.wait_event(&replica_set, &["FailedCreate", "group-identity", ENABLE_WEBHOOKS]);

    let in_gang = pod(1, 2, json!({"workload-aware-scheduling": "replica"}));
    assert_has(&ns.try_create(&in_gang).unwrap_err(), &["spec.schedulingGroup", ENABLE_WEBHOOKS]);
    assert_eq!(ns.names("Pod", ""), [""; 0]);
}

#[test]
fn a_gang_pod_is_admitted_once_the_lws_webhook_has_assigned_its_gang() {
    let in_gang = pod(1, 2, json!({"workload-aware-scheduling": "replica"}));
    let native = json!({"spec": {"schedulingGroup": {"podGroupName": "g"}}});
    let volcano = json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}}});
    for added in [native, volcano] {
        webhook().admit(&merged(in_gang.clone(), added)).accepts();
    }
    // The Volcano pod group that Rollcall names must not be mistaken for one from the LeaderWorkerSet webhook.
    Rollcall::start(&["--scheduler-provider", "volcano"]).admit(&in_gang).rejects(&[ENABLE_WEBHOOKS]);
}

#[test]
fn identity_placement_and_tpus_of_a_hash_pod_are_left_to_the_lws_webhook() {
    let annotations = json!({"exclusive-topology": "rack", "subgroup-size": "1", "rollcall.dev/slots": "2"});
    let leader = with_limits(hash_leader(2, annotations.clone()), json!({"google.com/tpu": 4}));
    assert!(!webhook().mutate(&leader).patched);
    let with_host = merged(leader, json!({"spec": {"hostname": "chat-abcd1234"}}));
    webhook().validate(&with_host).rejects(&[ENABLE_WEBHOOKS]);
    let key = prefixed(json!({"group-key": "abcd1234", "group-index": "abcd1234"}));
    let named = merged(with_host, json!({"metadata": {"labels": key}}));
    // What any pod with one of Rollcall's annotations gets.
    let with_main = |mut pod: Value| {
        pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = "main".into();
        pod
    };
    assert_eq!(webhook().admit(&named).accepts(), with_main(named));

    let worker = |name: &str, annotations: Value| {
        let of_hash = json!({"group-identity": "Hash", "leader-address": "chat-abcd1234.chat.serving"});
        let worker = with_limits(pod(1, 2, merged(annotations, of_hash)), json!({"google.com/tpu": 4}));
        merged(worker, json!({"metadata": {"name": name, "labels": key}}))
    };
    let valid = worker("chat-abcd1234-1", annotations.clone());
    assert_eq!(webhook().admit(&valid).warns(&["no index", ENABLE_WEBHOOKS]), with_main(valid));
    let misnamed = worker("chat-5d9c7-x2kkp-1", annotations);
    webhook().mutate(&misnamed).rejects(&["metadata.name", "chat-abcd1234"]);
    assert!(webhook().mutate(&worker("chat-5d9c7-x2kkp-1", json!({}))).denial.is_none());
}

#[test]
fn newer_fields_and_values_are_admitted_and_hash_is_previewed_without_ordinals() {
    let file = project("tests/fixtures/sets/newer-fields.yaml");
    let shown = Output::of(rollcall().arg("preview").arg(file), "").success();
    assert_eq!(shown.matches(": admitted").count(), 3, "{shown}");
    assert_eq!(shown.matches("warning").count(), 3, "{shown}");
    assert_eq!(shown.matches(ENABLE_WEBHOOKS).count(), 3, "{shown}");
    assert_has(&shown, &["spec.groupIdentity", "spec.scheduling", "hashed-xxxxxxxx, hashed-xxxxxxxx-[1-3]"]);
    assert!(!shown.contains("hashed-0") && !shown.contains("ordinals-0"), "{shown}");
}

#[test]
fn with_hash_identity_the_name_has_at_most_43_characters_or_54_at_size_one() {
    let named = |length: usize, size: u32| {
        webhook()
            .validate(&merged(leader_worker_set(&"n".repeat(length), size), json!({"spec": {"groupIdentity": "Hash"}})))
    };
    for (length, size) in [(43, 2), (54, 1)] {
        named(length, size).warns(&[ENABLE_WEBHOOKS]);
        named(length + 1, size).rejects(&["metadata.name", "too long by 1"]);
    }
}
