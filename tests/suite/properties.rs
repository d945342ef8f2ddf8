//! Properties that must hold for any LeaderWorkerSet group. The default seed is fixed, so a failure is reproducible.

use crate::support::{objects::*, *};
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{RngSeed, TestCaseResult, TestRunner},
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

/// A container's `env`, or null. The names include some that Rollcall sets.
fn variables() -> impl Strategy<Value = Value> {
    let name = select(&["A", "LWS_GROUP_SIZE", "LWS_LEADER_ADDRESS", "LWS_WORKER_INDEX", "MASTER_ADDR", "TPU_NAME"]);
    option::of(vec((name, "\\PC{0,4}").prop_map(|(name, value)| json!({"name": name, "value": value})), 0..5))
        .prop_map(Value::from)
}

/// Containers, with or without a TPU.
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

/// The annotations of a group's pods.
fn annotations() -> impl Strategy<Value = Value> {
    let subgroup_size = option::of(1..6_u32);
    let policy = select(&["LeaderWorker", "LeaderExcluded"]);
    let leader_has_tpus = any::<bool>();
    let placement = select(&[
        "exclusive-topology",
        "subgroup-exclusive-topology",
        "rollcall.dev/colocate-topology",
        "example.com/none",
    ]);
    let ranks = select(&["all", "workers"]);
    (subgroup_size, policy, leader_has_tpus, placement, ranks).prop_map(
        |(subgroup_size, policy, leader_has_tpus, placement, ranks)| {
            json!({
                "subgroup-size": subgroup_size.map(|size| size.to_string()),
                "subgroup-policy-type": policy,
                "leader-requests-tpus": leader_has_tpus.to_string(),
                placement: "rack",
                "rollcall.dev/ranks": ranks,
                "rollcall.dev/frameworks": "torch,multislice",
            })
        },
    )
}

/// The spec of a group's workers, which a leader with TPUs shares.
fn worker_spec() -> impl Strategy<Value = Value> {
    let affinity = select(vec![
        json!(null),
        json!({}),
        json!({"podAffinity": {}}),
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}}),
    ]);
    (containers(1..4, false), containers(0..3, true), affinity).prop_map(|(regular, init, affinity)| {
        json!({"subdomain": "chat", "containers": regular, "initContainers": init, "affinity": affinity})
    })
}

/// All the pods of one group, before admission.
fn group() -> impl Strategy<Value = Vec<Value>> {
    (1..12_u32, annotations(), worker_spec()).prop_map(|(size, annotations, spec)| {
        let member = |index| {
            let mut pod = pod(index, size, annotations.clone());
            if index > 0 || annotations["leader-requests-tpus"] == "true" {
                pod["spec"] = spec.clone();
            }
            pod
        };
        (0..size).map(member).collect()
    })
}

/// The number in an environment variable, or `default` if the variable is not set.
fn number_from_env<T: FromStr>(variable: &str, default: T) -> T {
    let Ok(value) = std::env::var(variable) else { return default };
    value.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, but is {value:?}"))
}

/// Checks a property on ROLLCALL_TEST_CASES cases generated from ROLLCALL_TEST_SEED. A failure shows the smallest failing case.
#[track_caller]
pub fn for_any<S: Strategy>(strategy: S, property: impl Fn(S::Value) -> TestCaseResult) {
    let (seed, cases) = (number_from_env("ROLLCALL_TEST_SEED", 7), number_from_env("ROLLCALL_TEST_CASES", 150));
    assert_ne!(cases, 0, "ROLLCALL_TEST_CASES must be at least 1");
    let config =
        ProptestConfig { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Default::default() };
    if let Err(failure) = TestRunner::new(config).run(&strategy, property) {
        panic!("with ROLLCALL_TEST_SEED={seed} ROLLCALL_TEST_CASES={cases}: {failure}");
    }
}

fn all_containers(pod: &Value) -> impl Iterator<Item = &Value> {
    list(&pod["spec"]["containers"]).iter().chain(list(&pod["spec"]["initContainers"]))
}

#[test]
fn a_patch_applies_keeps_the_users_variables_and_is_idempotent() {
    for_any(group(), |pods| {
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
        Ok(())
    });
}

/// A container that has been given a worker ID in a TPU slice.
struct TpuProcess<'a> {
    host: String,
    container: &'a Value,
}

impl TpuProcess<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        env(self.container, name)
    }
}

/// The processes of each slice, in the order of their pods and containers.
fn slices(pods: &[Value]) -> Vec<Vec<TpuProcess<'_>>> {
    let mut by_subgroup = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        let init_containers = list(&pod["spec"]["initContainers"]);
        let sidecars = init_containers.iter().filter(|container| container["restartPolicy"] == "Always");
        for container in list(&pod["spec"]["containers"]).iter().chain(sidecars) {
            if env(container, "TPU_WORKER_ID").is_some() {
                let process = TpuProcess { host: format!("{}.chat", name(pod)), container };
                by_subgroup.entry(label(pod, "subgroup-index")).or_default().push(process);
            }
        }
    }
    by_subgroup.into_values().collect()
}

/// Each expected list is made from the processes that exist, so the check fails for a missing or an extra host.
fn check_hosts(slice: &[TpuProcess<'_>]) -> TestCaseResult {
    let address =
        |process: &TpuProcess<'_>| format!("{}:{}", process.host, process.variable("TPU_PROCESS_PORT").unwrap());
    let hosts: Vec<_> = slice.iter().map(|process| process.host.as_str()).collect();
    let addresses: Vec<_> = slice.iter().map(address).collect();
    prop_assert_eq!(BTreeSet::from_iter(&addresses).len(), addresses.len());
    for (id, process) in slice.iter().enumerate() {
        prop_assert_eq!(process.variable("TPU_WORKER_ID").unwrap(), id.to_string());
        prop_assert_eq!(process.variable("TPU_WORKER_HOSTNAMES").unwrap(), hosts.join(","));
        prop_assert_eq!(process.variable("TPU_PROCESS_ADDRESSES").unwrap(), addresses.join(","));
    }
    Ok(())
}

/// The slices that take part in multislice are numbered from 0, and agree on their count and their coordinator.
fn check_numbering(slices: &[Vec<TpuProcess<'_>>]) -> TestCaseResult {
    let id_of = |slice: &[TpuProcess<'_>]| slice[0].variable("MEGASCALE_SLICE_ID").map(|id| id.parse().unwrap());
    let numbered: Vec<_> = slices.iter().filter(|slice| id_of(slice).is_some()).collect();
    let ids: BTreeSet<usize> = slices.iter().filter_map(|slice| id_of(slice)).collect();
    prop_assert!(ids.into_iter().eq(0..numbered.len()));
    for process in numbered.iter().copied().flatten() {
        let coordinator = format!("{}.serving", numbered[0][0].host);
        prop_assert_eq!(process.variable("MEGASCALE_NUM_SLICES").unwrap(), numbered.len().to_string());
        prop_assert_eq!(process.variable("MEGASCALE_COORDINATOR_ADDRESS").unwrap(), coordinator);
    }
    Ok(())
}

#[test]
fn a_slice_agrees_on_its_hosts_and_each_id_points_at_itself() {
    for_any(group(), |pods| {
        let pods: Vec<_> = pods.iter().map(|pod| Rollcall::shared().mutate(pod).accepts()).collect();
        let slices = slices(&pods);
        for slice in &slices {
            check_hosts(slice)?;
        }
        check_numbering(&slices)
    });
}
