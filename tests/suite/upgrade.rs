//! The promise to users: today's binary takes up what a release has stored. No pod template changes, no job runs
//! again, nothing is lost, and everything goes on working. `tests/fixtures/README.md` describes the recordings.

use crate::support::{jobs::*, *};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The recorded namespaces. Each has a file of the same name.
const NAMESPACES: [&str; 5] = ["running-mpijob", "finished-mpijob", "group", "spark-history", PIPELINE_NAMESPACE];
/// The kinds of which a new object means that something has been started, or is about to be.
const WORKLOADS: [&str; 6] = ["Pod", "Job", "StatefulSet", "ControllerRevision", "Deployment", "ReplicaSet"];
const CONFIG_HASH: &str = "rollcall.dev/config-hash";

/// Objects by kind, namespace and name.
type Objects = BTreeMap<String, Value>;

#[test]
fn what_ffc68f3_stored_is_taken_up() {
    upgrade_from("ffc68f3");
}

fn upgrade_from(release: &str) {
    let recorded = recording(release);
    let plane = ControlPlane::start_from(&recorded);
    let api = &plane.api;

    // Read back, the objects have any defaults that today's Kubernetes and CRDs add. Those are not Rollcall's doing.
    let before = stored(api);
    assert_eq!(Vec::from_iter(before.keys()), Vec::from_iter(by_name(recorded.clone()).keys()));
    for (name, object) in by_name(recorded) {
        assert_eq!(uid(&before[&name]), uid(&object), "{name} was not restored");
    }

    // An upgrade also brings a new image for the agent.
    let rollcall = api.all_controllers("localhost/rollcall:newer");
    wait_until_taken_up(api, &rollcall);
    assert_no_harm(&before, &stored(api));
    assert_eq!(deletions_by_rollcall(api), [""; 0]);
    assert_grants(api);

    // Each of these shows that a controller has dealt with an old object, and none of them may restart anything.
    files_follow_an_edit(&api.within("running-mpijob"), "train-files", "train-worker-0");
    files_follow_an_edit(&api.within("group"), "chat-0-files", "chat-0-1");
    a_finished_job_stays_finished(&api.within("finished-mpijob"));
    the_history_server_follows_an_edit(&api.within("spark-history"));
    the_pipeline_is_repaired(&api.within(PIPELINE_NAMESPACE));
    assert_no_harm(&workloads(&before), &workloads(&stored(api)));
    assert_grants(api);

    the_running_job_finishes(&api.within("running-mpijob"), &before);
    the_pipeline_follows_an_edit(&api.within(PIPELINE_NAMESPACE), &before);
}

fn recording(release: &str) -> Vec<Value> {
    NAMESPACES.iter().flat_map(|namespace| load(&format!("tests/fixtures/{release}/{namespace}.yaml"))).collect()
}

fn by_name(objects: impl IntoIterator<Item = Value>) -> Objects {
    let full_name = |object: &Value| {
        format!("{} {}/{}", text(&object["kind"]), text(&object["metadata"]["namespace"]), name(object))
    };
    objects.into_iter().map(|object| (full_name(&object), object)).collect()
}

fn stored(api: &Api) -> Objects {
    by_name(NAMESPACES.iter().flat_map(|namespace| api.stored_in(namespace)))
}

fn is_workload(object: &Value) -> bool {
    WORKLOADS.contains(&text(&object["kind"]))
}

fn workloads(objects: &Objects) -> Objects {
    by_name(objects.values().filter(|object| is_workload(object)).cloned())
}

/// Waits until every controller has reconciled, and reconciling the recorded objects writes nothing more.
fn wait_until_taken_up(api: &Api, rollcall: &Rollcall) {
    for controller in CONTROLLERS {
        let reconciles = || rollcall.metric(&["rollcall_reconciles_total", &format!("\"{controller}\"")]);
        until(&format!("the {controller} controller to reconcile"), reconciles, |count| *count > 0.0);
    }
    rollcall.assert_at_rest(&api.within("running-mpijob"), "MPIJob", "train");
    rollcall.assert_at_rest(&api.within("finished-mpijob"), "MPIJob", "allreduce");
    rollcall.assert_at_rest(&api.within("group"), "StatefulSet", "chat-0");
    rollcall.assert_at_rest(&api.within("spark-history"), "SparkHistoryServer", "history");
    rollcall.assert_at_rest(&api.cluster(), "ClusterPipeline", "cluster");
    api.cluster().wait_state("ClusterPipeline", "cluster", "Ready");
}

fn deletions_by_rollcall(api: &Api) -> Vec<String> {
    let requests = api.requests();
    let is_deletion =
        |request: &&Value| request["user"]["username"] == ROLLCALL_USER && text(&request["verb"]).starts_with("delete");
    requests.iter().filter(is_deletion).map(|request| text(&request["requestURI"]).to_owned()).collect()
}

fn assert_grants(api: &Api) {
    api.within("running-mpijob").wait_grant("train-launcher", &["train-worker-0", "train-worker-1"]);
    api.within("finished-mpijob").wait_grant("allreduce-launcher", &[]);
    api.within("group").wait_grant("chat-launcher", &["chat-0-1", "chat-0-2"]);
    assert!(api.within(PIPELINE_NAMESPACE).allows("jenkins", "create", "pods", ""));
}

/// The key that is taken out of the template goes only if today's binary applies as the owner of the release's fields.
fn files_follow_an_edit(ns: &Namespace, files: &str, pod: &str) {
    let hash = || ns.get("Pod", pod)["metadata"]["annotations"][CONFIG_HASH].take();
    let old_hash = hash();
    ns.patch("ConfigMap", "peers", json!({"data": {"size": null, "peers": "first: {{ members[0].ip }}"}}));
    until_eq(|| ns.get("ConfigMap", files)["data"].take(), json!({"peers": "first: 10.0.0.1"}));
    until("the pod to be told of its new files", hash, |hash| *hash != old_hash);
}

fn a_finished_job_stays_finished(ns: &Namespace) {
    let old = ns.patch("MPIJob", "allreduce", json!({"spec": {"numWorkers": 3}}));
    let new = ns.wait_state("MPIJob", "allreduce", "Succeeded");
    assert_eq!(new["status"]["completionTime"], old["status"]["completionTime"]);
}

fn the_history_server_follows_an_edit(ns: &Namespace) {
    ns.patch("SparkHistoryServer", "history", json!({"spec": {"serviceType": "NodePort"}}));
    ns.wait_state("SparkHistoryServer", "history", "Ready");
    assert_eq!(ns.get("Service", "history")["spec"]["type"], "NodePort");
}

fn the_pipeline_is_repaired(ns: &Namespace) {
    let config = ns.file("jenkins", "config.xml");
    ns.patch("ConfigMap", "jenkins", json!({"data": {"config.xml": "edited"}}));
    until_eq(|| ns.file("jenkins", "config.xml"), config);
}

fn the_running_job_finishes(ns: &Namespace, before: &Objects) {
    ns.end_launcher("train", "Succeeded");
    let job = ns.wait_state("MPIJob", "train", "Succeeded");
    for time in ["startTime", "launchTime"] {
        assert_eq!(job["status"][time], before["MPIJob running-mpijob/train"]["status"][time], "{time}");
    }
    assert_eq!(uid(&ns.get("Job", "train-launcher")), uid(&before["Job running-mpijob/train-launcher"]));
    ns.wait_grant("train-launcher", &[]);
    ns.wait_gone("Pod", "train-worker-0");
}

fn the_pipeline_follows_an_edit(ns: &Namespace, before: &Objects) {
    ns.api.cluster().patch("ClusterPipeline", "cluster", json!({"spec": {"image": "example.com/jenkins:2"}}));
    ns.wait_for("Deployment", "jenkins", |jenkins| {
        jenkins["spec"]["template"]["spec"]["containers"][0]["image"] == "example.com/jenkins:2"
    });
    assert_eq!(ns.get("Secret", "jenkins")["data"], before["Secret rollcall-pipeline/jenkins"]["data"]);
    assert_eq!(
        uid(&ns.get("PersistentVolumeClaim", "jenkins")),
        uid(&before["PersistentVolumeClaim rollcall-pipeline/jenkins"])
    );
}

#[track_caller]
fn assert_no_harm(before: &Objects, after: &Objects) {
    let harm = harm(before, after);
    assert!(harm.is_empty(), "the upgrade did harm:\n{}", harm.join("\n"));
}

/// Every difference that breaks the promise, a line each.
fn harm(before: &Objects, after: &Objects) -> Vec<String> {
    let mut found = Vec::new();
    for (name, old) in before {
        match after.get(name) {
            Some(new) if uid(new) != uid(old) => found.push(format!("{name} was replaced")),
            Some(new) if new["metadata"]["deletionTimestamp"].is_null() => {
                found.extend(losses(name, &promised(old), &promised(new)));
            }
            _ => found.push(format!("{name} was deleted")),
        }
    }
    for (name, new) in after {
        if is_workload(new) && !before.contains_key(name) {
            found.push(format!("{name} was made"));
        }
    }
    found
}

/// An object without the parts that an upgrade is free to change.
fn promised(object: &Value) -> Value {
    let bookkeeping = json!({"generation": null, "managedFields": null, "annotations": {"rollcall.dev/applied": null}});
    let mut object = merged(object.clone(), json!({"metadata": bookkeeping}));
    if object["kind"] == "Pod" {
        // On a pod, unlike on a template, this only makes the kubelet refresh the mounted files.
        object["metadata"]["annotations"][CONFIG_HASH] = Value::Null;
    }

    let status = object["status"].take();
    // The status of any other kind is Kubernetes' to write.
    if text(&object["apiVersion"]).starts_with("rollcall.dev/") {
        let without_message = |value: &Value| merged(value.clone(), json!({"message": null}));
        let conditions = list(&status["conditions"]).iter();
        object["status"] = without_message(&status);
        object["status"]["conditions"] =
            conditions.map(|condition| (text(&condition["type"]), without_message(condition))).collect();
    }
    if object["kind"] == "ClusterPipeline" {
        // Even a new annotation gives a Deployment a new generation, and the pipeline is not Ready until Kubernetes
        // has seen that. Its pod runs on meanwhile.
        object["status"]["conditions"]["Ready"]["lastTransitionTime"] = Value::Null;
    }
    object
}

/// What `old` has and `new` lacks or has changed. Fields may be added, except where that has an effect on pods.
fn losses(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let is_within = |part: &str| path.contains(part);
    let must_be_equal = is_within(".spec.template") || is_within(".spec.selector");
    match (old, new) {
        (Value::Null, _) if !must_be_equal => Vec::new(),
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            let added = new_fields.keys().filter(|key| !old_fields.contains_key(*key));
            let keys = old_fields.keys().chain(added);
            keys.flat_map(|key| losses(&format!("{path}.{key}"), &old[key], &new[key])).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).flat_map(|index| losses(&format!("{path}[{index}]"), &old[index], &new[index])).collect()
        }
        (Value::String(old), Value::String(new)) if is_within(".data.hostfile") && keeps_lines(old, new) => Vec::new(),
        _ if old == new => Vec::new(),
        _ => vec![format!("{path} was {old}, and is {new}")],
    }
}

/// Whether `new` has all the lines of `old`, in their order. A host file may come to list hosts that have no pod.
fn keeps_lines(old: &str, new: &str) -> bool {
    let mut remaining = new.lines();
    old.lines().all(|line| remaining.any(|candidate| candidate == line))
}

/// The judge of the upgrade must be neither blind nor in the way of harmless changes.
#[test]
fn additions_are_no_harm_but_restarts_and_losses_are() {
    const JOB: &str = "MPIJob running-mpijob/train";
    const WORKERS: &str = "StatefulSet running-mpijob/train-worker";
    const HOST_FILES: &str = "ConfigMap running-mpijob/train-config";
    const POD: &str = "Pod running-mpijob/train-worker-0";
    let before = by_name(recording("ffc68f3"));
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
        ("Role running-mpijob/train-launcher", json!({"rules": []})),
        ("Secret rollcall-pipeline/jenkins", json!({"data": {"password": "YW5vdGhlcg=="}})),
        ("Job finished-mpijob/added", json!({"kind": "Job"})),
    ];
    for (name, patch) in harmful {
        assert_has(&harm_of(name, &patch).join("\n"), &[name]);
    }
}
