//! Which differences between the objects before and after an upgrade are harmful.

use super::{CONFIG_HASH, Objects, by_name, recording, scenes};
use crate::support::{jobs::*, *};
use serde_json::{Value, json};

/// A new object of one of these kinds means that a pod has been started, or is about to be.
const WORKLOADS: [&str; 6] = ["Pod", "Job", "StatefulSet", "ControllerRevision", "Deployment", "ReplicaSet"];

fn is_workload(object: &Value) -> bool {
    WORKLOADS.contains(&text(&object["kind"]))
}

pub fn workloads(objects: &Objects) -> Objects {
    by_name(objects.values().filter(|object| is_workload(object)).cloned())
}

#[track_caller]
pub fn assert_no_harm(before: &Objects, after: &Objects) {
    let harm = harm(before, after);
    assert!(harm.is_empty(), "the upgrade did harm:\n{}", harm.join("\n"));
}

/// Describes every difference that an upgrade must not cause, one in each line.
fn harm(before: &Objects, after: &Objects) -> Vec<String> {
    let mut found = Vec::new();
    for (name, old) in before {
        match after.get(name) {
            Some(new) if uid(new) != uid(old) => found.push(format!("{name} was replaced")),
            Some(new) if new["metadata"]["deletionTimestamp"].is_null() => {
                found.extend(lost_or_changed_fields(name, &stable_fields(old), &stable_fields(new)));
            }
            _ => found.push(format!("{name} was deleted")),
        }
    }
    for (name, new) in after {
        if is_workload(new) && !before.contains_key(name) {
            found.push(format!("{name} was created"));
        }
    }
    found
}

/// An object without the parts that an upgrade is free to change.
fn stable_fields(object: &Value) -> Value {
    let bookkeeping = json!({"generation": null, "managedFields": null, "annotations": {"rollcall.dev/applied": null}});
    let mut object = merged(object.clone(), json!({"metadata": bookkeeping}));
    if object["kind"] == "Pod" {
        // On a pod, unlike on a template, this annotation only makes the kubelet refresh the mounted files.
        object["metadata"]["annotations"][CONFIG_HASH] = Value::Null;
    }
    if object["kind"] == "ConfigMap" && name(&object).ends_with("-wait") {
        // An agent only prints the reason, and looks for its UID on any line.
        let data = &mut object["data"];
        let mut ready: Vec<_> = text(&data["ready"]).lines().collect();
        ready.sort_unstable();
        data["ready"] = json!(ready);
        data["waiting"] = text(&data["waiting"]).is_empty().into();
    }
    if object["kind"] == "ConfigMap" && name(&object) == "jenkins" {
        // These files are Rollcall's own, and only a new pod reads them.
        object["data"] = Value::Null;
    }

    let status = object["status"].take();
    // Only the status of Rollcall's own kinds is compared, because Kubernetes writes the others.
    if text(&object["apiVersion"]).starts_with("rollcall.dev/") {
        let without_message = |value: &Value| merged(value.clone(), json!({"message": null}));
        let conditions = list(&status["conditions"]).iter();
        object["status"] = without_message(&status);
        object["status"]["conditions"] =
            conditions.map(|condition| (text(&condition["type"]), without_message(condition))).collect();
    }
    if object["kind"] == "ClusterPipeline" {
        // Even a new annotation gives a Deployment a new generation, and the pipeline is not Ready until Kubernetes
        // has observed that generation. The pod keeps running meanwhile.
        object["status"]["conditions"]["Ready"]["lastTransitionTime"] = Value::Null;
    }
    object
}

/// The fields of `old` that are missing or different in `new`. Fields may be added, except where that has an effect on pods.
fn lost_or_changed_fields(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let is_within = |part: &str| path.contains(part);
    let must_be_equal = is_within(".spec.template") || is_within(".spec.selector");
    match (old, new) {
        (Value::Null, _) if !must_be_equal => Vec::new(),
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            let added = new_fields.keys().filter(|key| !old_fields.contains_key(*key));
            let keys = old_fields.keys().chain(added);
            keys.flat_map(|key| lost_or_changed_fields(&format!("{path}.{key}"), &old[key], &new[key])).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => (0..old.len())
            .flat_map(|index| lost_or_changed_fields(&format!("{path}[{index}]"), &old[index], &new[index]))
            .collect(),
        (Value::String(old), Value::String(new)) if is_within(".data.hostfile") && keeps_lines(old, new) => Vec::new(),
        (Value::String(old), Value::String(new)) if is_within(".data.kubexec.sh") && calls_same_agent(old, new) => {
            Vec::new()
        }
        _ if old == new => Vec::new(),
        _ => vec![format!("{path} was {old}, and is {new}")],
    }
}

/// Whether `new` has all the lines of `old`, in their order. A host file may come to list hosts that have no pod.
fn keeps_lines(old: &str, new: &str) -> bool {
    let mut remaining = new.lines();
    old.lines().all(|line| remaining.any(|candidate| candidate == line))
}

/// Whether the `new` remote shell runs the same command as the `old` one, in a launcher with the old release's mounts.
fn calls_same_agent(old: &str, new: &str) -> bool {
    let command = |script: &str| {
        let script = script.replace("exec ", "echo ");
        std::process::Command::new("sh").args(["-c", &script, "kubexec.sh", "host", "a b"]).output().unwrap().stdout
    };
    !command(old).is_empty() && command(old) == command(new)
}

/// The comparison must report every harmful change, and must allow harmless ones.
#[test]
fn additions_are_harmless_but_restarts_and_lost_fields_are_reported() {
    const JOB: &str = "MPIJob running-mpijob/train";
    const WORKERS: &str = "StatefulSet running-mpijob/train-worker";
    const HOST_FILES: &str = "ConfigMap running-mpijob/train-config";
    const POD: &str = "Pod running-mpijob/train-worker-0";
    const OPEN_BARRIER: &str = "ConfigMap running-job/tune-wait";
    const CLOSED_BARRIER: &str = "ConfigMap waiting-job/late-wait";
    let older = recording("ffc68f3", &[scenes::RUNNING_MPIJOB, scenes::PIPELINE]);
    let before = by_name([older, recording("6722665", &[scenes::RUNNING_JOB, scenes::WAITING_JOB])].concat());
    let released: Vec<_> = text(&before[OPEN_BARRIER]["data"]["ready"]).lines().collect();
    let harm_of = |name: &str, patch: &Value| {
        let mut after = before.clone();
        json_patch::merge(after.entry(name.to_owned()).or_default(), patch);
        harm(&before, &after)
    };
    let annotation = |key: &str| json!({"metadata": {"annotations": {key: "new"}}});
    let hostfile = |lines: &str| json!({"data": {"hostfile": lines}});

    let harmless = [
        (JOB, json!({"status": {"restarts": 0, "message": "reworded"}})),
        (WORKERS, annotation("rollcall.dev/added")),
        (WORKERS, annotation("rollcall.dev/applied")),
        (POD, annotation(CONFIG_HASH)),
        (HOST_FILES, hostfile("train-worker-0 slots=2\ntrain-worker-1 slots=2\ntrain-worker-2 slots=2\n")),
        ("ConfigMap running-mpijob/added", json!({"kind": "ConfigMap"})),
        (OPEN_BARRIER, json!({"data": {"ready": format!("{}\n{}\n", released[1], released[0]), "added": "new"}})),
        (CLOSED_BARRIER, json!({"data": {"waiting": "reworded"}})),
    ];
    for (name, patch) in harmless {
        assert_eq!(harm_of(name, &patch), [""; 0], "{name}: {patch}");
    }

    let harmful = [
        (JOB, json!({"status": {"startTime": "2000-01-01T00:00:00Z"}})),
        (JOB, json!({"status": {"conditions": []}})),
        (WORKERS, json!({"spec": {"template": annotation("rollcall.dev/added")}})),
        (POD, json!({"metadata": {"uid": "another"}})),
        (POD, json!({"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}})),
        (HOST_FILES, hostfile("train-worker-1 slots=2\ntrain-worker-0 slots=2\n")),
        (HOST_FILES, json!({"data": {"kubexec.sh": "exec /elsewhere/rollcall agent shell"}})),
        ("Role running-mpijob/train-launcher", json!({"rules": []})),
        ("Secret rollcall-pipeline/jenkins", json!({"data": {"password": "YW5vdGhlcg=="}})),
        ("Job finished-mpijob/added", json!({"kind": "Job"})),
        (OPEN_BARRIER, json!({"data": {"ready": released[0]}})),
        (OPEN_BARRIER, json!({"data": {"head": null}})),
        (CLOSED_BARRIER, json!({"data": {"ready": released[0]}})),
        (CLOSED_BARRIER, json!({"data": {"waiting": null}})),
    ];
    for (name, patch) in harmful {
        assert_has(&harm_of(name, &patch).join("\n"), &[name]);
    }
}
