//! What must hold for any group. The seed is fixed, so a failure repeats.

use crate::support::{objects::*, *};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

fn variables() -> impl Strategy<Value = Value> {
    let name = select(&["A", "LWS_GROUP_SIZE", "LWS_LEADER_ADDRESS", "LWS_WORKER_INDEX", "MASTER_ADDR", "TPU_NAME"]);
    option::of(vec((name, "\\PC{0,4}").prop_map(|(name, value)| json!({"name": name, "value": value})), 0..5))
        .prop_map(Value::from)
}

fn containers(count: std::ops::Range<usize>, may_be_sidecar: bool) -> impl Strategy<Value = Vec<Value>> {
    vec((variables(), any::<bool>(), any::<bool>()), count).prop_map(move |containers| {
        let container = |(env, tpu, sidecar): (Value, bool, bool)| {
            let policy = (sidecar && may_be_sidecar).then_some("Always");
            json!({
                "name": "c", "env": env, "restartPolicy": policy,
                "resources": {"limits": {"google.com/tpu": u8::from(tpu)}},
            })
        };
        containers.into_iter().map(container).collect()
    })
}

prop_compose! {
    fn group()(
        size in 1..12_u32,
        width in option::of(1..6_u32),
        policy in select(&["LeaderWorker", "LeaderExcluded"]),
        leader_has_tpus in any::<bool>(),
        placement in select(&["exclusive-topology", "subgroup-exclusive-topology", "rollcall.dev/colocate-topology",
            "example.com/none"]),
        affinity in select(vec![json!(null), json!({}), json!({"podAffinity": {}}), json!({
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []},
        })]),
        ranks in select(&["all", "workers"]),
        regular in containers(1..4, false),
        init in containers(0..3, true),
    ) -> Vec<Value> {
        let annotations = json!({
            "subgroup-size": width.map(|width| width.to_string()), "subgroup-policy-type": policy, placement: "rack",
            "leader-requests-tpus": leader_has_tpus.to_string(), "rollcall.dev/ranks": ranks,
            "rollcall.dev/frameworks": "torch,multislice",
        });
        let member = |index| {
            let mut pod = pod(index, size, annotations.clone());
            if index > 0 || leader_has_tpus {
                pod["spec"] = json!({
                    "subdomain": "chat", "containers": regular, "initContainers": init, "affinity": affinity,
                });
            }
            pod
        };
        (0..size).map(member).collect()
    }
}

fn all_containers(pod: &Value) -> impl Iterator<Item = &Value> {
    list(&pod["spec"]["containers"]).iter().chain(list(&pod["spec"]["initContainers"]))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(7), failure_persistence: None,
        ..ProptestConfig::default() })]

    #[test]
    fn a_patch_applies_keeps_the_users_variables_and_is_the_last(pods in group()) {
        for pod in pods {
            let admitted = Rollcall::shared().mutate(&pod).accepts();
            for (before, after) in all_containers(&pod).zip(all_containers(&admitted)) {
                let is_own = |entry: &&Value| !text(&entry["name"]).starts_with("LWS_");
                let own: Vec<_> = list(&before["env"]).iter().filter(is_own).cloned().collect();
                prop_assert!(list(&after["env"]).ends_with(&own));
                prop_assert_eq!(env(after, "LWS_WORKER_INDEX"), Some(label(&admitted, "worker-index")));
            }
            prop_assert!(!Rollcall::shared().mutate(&admitted).patched);
            Rollcall::shared().validate(&admitted).accepts();
        }
    }

    #[test]
    fn a_slice_agrees_on_its_hosts_and_each_id_points_at_itself(pods in group()) {
        let pods: Vec<_> = pods.iter().map(|pod| Rollcall::shared().mutate(pod).accepts()).collect();
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for pod in &pods {
            let init = list(&pod["spec"]["initContainers"]);
            let sidecars = init.iter().filter(|container| container["restartPolicy"] == "Always");
            for container in list(&pod["spec"]["containers"]).iter().chain(sidecars).filter(|container| env(container,
                "TPU_WORKER_ID").is_some()) {
                slices.entry(label(pod, "subgroup-index")).or_default().push((format!("{}.chat", name(pod)),
                    container));
            }
        }
        for processes in slices.values() {
            // Each list is made from the processes that exist, so a missing or an invented host shows.
            let hosts: Vec<_> = processes.iter().map(|(host, _)| host.as_str()).collect();
            let addresses: Vec<_> = processes.iter().map(|(host, container)| format!("{host}:{}",
                env(container, "TPU_PROCESS_PORT").unwrap())).collect();
            prop_assert_eq!(addresses.iter().collect::<BTreeSet<_>>().len(), addresses.len());
            for (id, (_, container)) in processes.iter().enumerate() {
                prop_assert_eq!(env(container, "TPU_WORKER_ID").unwrap(), id.to_string());
                prop_assert_eq!(env(container, "TPU_WORKER_HOSTNAMES").unwrap(), hosts.join(","));
                prop_assert_eq!(env(container, "TPU_PROCESS_ADDRESSES").unwrap(), addresses.join(","));
            }
        }

        let numbered: Vec<_> = slices.values().filter(|processes| env(processes[0].1,
            "MEGASCALE_SLICE_ID").is_some()).collect();
        let ids: BTreeSet<usize> = numbered.iter().map(|processes| env(processes[0].1,
            "MEGASCALE_SLICE_ID").unwrap().parse().unwrap()).collect();
        prop_assert!(ids.into_iter().eq(0..numbered.len()));
        for (_, container) in numbered.iter().copied().flatten() {
            prop_assert_eq!(env(container, "MEGASCALE_NUM_SLICES").unwrap(), numbered.len().to_string());
            prop_assert_eq!(env(container, "MEGASCALE_COORDINATOR_ADDRESS").unwrap(),
                format!("{}.serving", numbered[0][0].0));
        }
    }
}
