//! How the pods of a LeaderWorkerSet are mutated, beyond the conformance cases.

use crate::support::{objects::*, *};
use serde_json::{Value, json};

fn mutate(pod: &Value) -> Answer {
    Rollcall::shared().mutate(pod)
}

/// The first container's variables with this prefix, in order.
fn variables(pod: &Value, prefix: &str) -> Vec<String> {
    let entries =
        list(&pod["spec"]["containers"][0]["env"]).iter().filter(|entry| text(&entry["name"]).starts_with(prefix));
    entries.map(|entry| format!("{}={}", text(&entry["name"]), text(&entry["value"]))).collect()
}

/// `pod` with four TPUs in its first container.
fn with_tpus(pod: Value) -> Value {
    with_limits(pod, json!({"google.com/tpu": "4"}))
}

#[test]
fn framework_variables_come_after_lws_variables_and_before_user_variables() {
    let mut worker =
        with_limits(pod(2, 3, json!({"rollcall.dev/frameworks": "jax, torch"})), json!({"nvidia.com/gpu": "8"}));
    worker["spec"]["containers"][0]["env"] = json!([{"name": "MASTER_PORT", "value": "1"}]);
    assert_eq!(
        variables(&mutate(&worker).accepts(), ""),
        [
            "LWS_LEADER_ADDRESS=chat-0.chat.serving",
            "LWS_GROUP_SIZE=3",
            "LWS_WORKER_INDEX=2",
            "ROLLCALL_NODE_RANK=2",
            "ROLLCALL_NUM_NODES=3",
            "ROLLCALL_SLOTS=8",
            "ROLLCALL_WORLD_SIZE=24",
            "ROLLCALL_FIRST_RANK=16",
            "ROLLCALL_HEAD_ADDRESS=chat-0.chat.serving",
            "ROLLCALL_POD_IP=",
            "PET_NNODES=3",
            "PET_NODE_RANK=2",
            "PET_NPROC_PER_NODE=8",
            "PET_MASTER_ADDR=chat-0.chat.serving",
            "PET_MASTER_PORT=1",
            "MASTER_ADDR=chat-0.chat.serving",
            "NODE_RANK=2",
            "NNODES=3",
            "NPROC_PER_NODE=8",
            "JAX_COORDINATOR_ADDRESS=chat-0.chat.serving:29501",
            "JAX_NUM_PROCESSES=3",
            "JAX_PROCESS_ID=2",
            "MASTER_PORT=1",
        ]
    );
}

#[test]
fn leader_gets_no_rank_when_only_workers_are_ranked() {
    let annotations =
        json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/ranks": "workers", "rollcall.dev/slots": "2"});
    assert_eq!(variables(&mutate(&pod(0, 3, annotations.clone())).accepts(), "PET_"), [""; 0]);
    assert_eq!(
        variables(&mutate(&pod(2, 3, annotations)).accepts(), "PET_"),
        [
            "PET_NNODES=2",
            "PET_NODE_RANK=1",
            "PET_NPROC_PER_NODE=2",
            "PET_MASTER_ADDR=chat-0-1.chat.serving",
            "PET_MASTER_PORT=29500",
        ]
    );
}

#[test]
fn slots_count_the_gpus_of_containers_that_run_together() {
    let gpus = |name: &str, key: &str, count: Value| json!({"name": name, "resources": {"requests": {key: count}}});
    let spec = json!({"containers": [gpus("a", "nvidia.com/gpu", json!(2)), gpus("b", "amd.com/gpu", json!("1000m"))],
        "initContainers": [gpus("check", "nvidia.com/gpu", json!("8"))]});
    let worker = merged(pod(1, 2, json!({"rollcall.dev/frameworks": "torch"})), json!({"spec": spec}));
    assert_eq!(variables(&mutate(&worker).accepts(), "PET_NPROC"), ["PET_NPROC_PER_NODE=3"]);
}

#[test]
fn multislice_numbers_the_subgroups_and_skips_an_excluded_leader() {
    let annotations = json!({"rollcall.dev/frameworks": "multislice", "subgroup-size": "2",
        "subgroup-policy-type": "LeaderExcluded", "leader-requests-tpus": "true"});
    assert_eq!(variables(&mutate(&with_tpus(pod(0, 5, annotations.clone()))).accepts(), "MEGASCALE"), [""; 0]);
    assert_eq!(variables(&mutate(&pod(3, 5, annotations.clone())).accepts(), "MEGASCALE"), [""; 0]);
    assert_eq!(
        variables(&mutate(&with_tpus(pod(3, 5, annotations))).accepts(), "MEGASCALE"),
        ["MEGASCALE_NUM_SLICES=2", "MEGASCALE_SLICE_ID=1", "MEGASCALE_COORDINATOR_ADDRESS=chat-0-1.chat.serving",]
    );
}

#[test]
fn colocation_adds_affinity_but_no_anti_affinity() {
    let leader = mutate(&pod(0, 2, json!({"rollcall.dev/colocate-topology": "rack"}))).accepts();
    let selector = json!({
        "matchExpressions": [{"key": "leaderworkerset.sigs.k8s.io/group-key", "operator": "In",
            "values": [label(&leader, "group-key")]}],
    });
    let terms = json!([{"labelSelector": selector, "topologyKey": "rack"}]);
    assert_eq!(
        leader["spec"]["affinity"],
        json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})
    );
    mutate(&pod(1, 2, json!({"rollcall.dev/colocate-topology": "rack", "exclusive-topology": "zone"})))
        .rejects(&["colocate-topology", "exclusive-topology"]);
}

#[test]
fn volcano_gets_the_pod_group_once() {
    let server = Rollcall::start(&["--scheduler-provider", "volcano"]);
    let leader = merged(
        pod(0, 2, json!({})),
        json!({"metadata": {"labels": prefixed(json!({"template-revision-hash": "5c58"}))}}),
    );
    let leader = server.mutate(&leader).accepts();
    assert_eq!(leader["metadata"]["annotations"]["scheduling.k8s.io/group-name"], "chat-0-5c58");
    assert!(!server.mutate(&leader).patched);
}

#[test]
fn a_denial_lists_every_error_with_its_value() {
    let annotations = json!({"size": "x", "subgroup-size": "2147483648", "rollcall.dev/ranks": "some",
        "rollcall.dev/slots": "0", "rollcall.dev/frameworks": "torch,tensorflow",
        "rollcall.dev/colocate-topology": "a b"});
    for answer in [mutate(&pod(1, 2, annotations.clone())), Rollcall::shared().validate(&pod(1, 2, annotations))] {
        answer.rejects(&[
            r#"size]: "x""#,
            r#""2147483648""#,
            r#""some""#,
            r#"slots]: "0""#,
            r#""tensorflow""#,
            r#""a b""#,
        ]);
    }
}

#[test]
fn likely_mistakes_are_admitted_with_a_warning() {
    mutate(&merged(pod(1, 2, json!({})), json!({"spec": {"subdomain": null}}))).warns(&["spec.subdomain"]);
    mutate(&pod(1, 2, json!({format!("rollcall.dev/{}", "é".repeat(300)): ""}))).warns(&["rollcall.dev/éé"]);
    let mut worker = with_tpus(pod(1, 2, json!({})));
    worker["spec"]["containers"][0]["env"] = json!([{"name": "TPU_PROCESS_PORT", "valueFrom": {"fieldRef": {}}}]);
    let worker = mutate(&worker).warns(&["TPU_PROCESS_PORT", "valueFrom"]);
    assert_eq!(variables(&worker, "TPU_PROCESS_ADDRESSES"), ["TPU_PROCESS_ADDRESSES=chat-0-1.chat:8476"]);
}

#[test]
fn host_list_is_limited_to_the_linux_environment_variable_size() {
    // Hosts 1 to 999 take 20,871 bytes with their commas, and each further one takes 22.
    let hosts = 999 + ((128 << 10) - "TPU_PROCESS_ADDRESSES=".len() as u32 - 20_871) / 22;
    let largest = mutate(&with_tpus(pod(1, hosts + 1, json!({})))).accepts();
    let entry = variables(&largest, "TPU_PROCESS_ADDRESSES").remove(0);
    assert!((131_050..131_072).contains(&entry.len()), "{}", entry.len());
    mutate(&with_tpus(pod(1, hosts + 2, json!({})))).rejects(&["size", "128 KiB"]);
}

#[test]
fn a_huge_group_is_admitted_unless_its_variables_are_too_large() {
    let max_size = i32::MAX as u32;
    let worker = mutate(&with_tpus(pod(
        max_size - 1,
        max_size,
        json!({"subgroup-size": "2", "rollcall.dev/frameworks": "torch,multislice"}),
    )))
    .accepts();
    assert_eq!(
        variables(&worker, "TPU_WORKER_HOSTNAMES"),
        ["TPU_WORKER_HOSTNAMES=chat-0-2147483645.chat,chat-0-2147483646.chat"]
    );
    mutate(&with_tpus(pod(1, max_size, json!({})))).rejects(&["128 KiB"]);

    let mut many = with_tpus(pod(1, 4000, json!({})));
    many["spec"]["initContainers"] = vec![many["spec"]["containers"][0].clone(); 20].into();
    mutate(&many).rejects(&["1 MiB"]);
}
