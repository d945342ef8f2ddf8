//! Records what a release stores, for the upgrade test. `tests/fixtures/README.md` says how to run it.

use crate::support::{batch::*, jobs::*, objects::*, *};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{collections::BTreeSet, fs, thread, time::Duration};

/// Longer than the controllers delay any write that follows a job's start.
const SETTLE_TIME: Duration = Duration::from_secs(3);
const PASSWORD_PLACEHOLDER: &str = "placeholder-for-the-generated-password";

/// Brings the objects in a namespace to the state that is recorded.
type Scene = fn(&Api, &str);

/// Each scene has a namespace, and a file of the same name.
const SCENES: [(&str, Scene); 15] = [
    ("running-mpijob", running_mpijob),
    ("finished-mpijob", finished_mpijob),
    ("retried-mpijob", retried_mpijob),
    ("group", group),
    ("running-job", running_job),
    ("waiting-job", waiting_job),
    ("running-jobset", running_job_set),
    ("supervised-job", supervised_job),
    ("supervised-lws", supervised_leader_worker_set),
    ("job-incidents", job_with_incidents),
    ("mpijob-incident", mpijob_with_incident),
    ("head-port", head_port),
    ("restarted-jobset", restarted_job_set),
    ("spark-history", spark_history),
    (PIPELINE_NAMESPACE, pipeline),
];

/// Runs every scene with the binary in ROLLCALL, and writes `tests/fixtures/<release>/`.
pub fn record(release: &str) {
    assert!(
        std::env::var("ROLLCALL").is_ok_and(|path| !path.is_empty()),
        "set ROLLCALL to the path of the release's binary"
    );
    let plane = ControlPlane::start();
    let api = &plane.api;
    let _controllers = api.all_controllers(AGENT_IMAGE);
    let folder = project("tests/fixtures").join(release);
    fs::create_dir_all(&folder).unwrap();

    let record_scene = &|namespace: &str, scene: Scene| {
        scene(api, namespace);
        let objects = until_steady("the objects to settle", SETTLE_TIME, || api.stored_in(namespace));
        let documents: Vec<_> = objects.into_iter().map(without_password).map(to_yaml).collect();
        let file = folder.join(format!("{namespace}.yaml"));
        fs::write(&file, format!("# Written by `make fixtures`.\n{}", documents.join("---\n"))).unwrap();
        println!("{}: {} objects", file.display(), documents.len());
    };
    // The scenes run concurrently, because most of their time goes on waiting for Kubernetes' back-off.
    thread::scope(|scope| {
        for (namespace, scene) in SCENES {
            thread::Builder::new()
                .name(namespace.to_owned())
                .spawn_scoped(scope, move || record_scene(namespace, scene))
                .unwrap();
        }
    });
}

/// The template for `rollcall.dev/files` in the scenes that have files.
fn peers_template() -> Value {
    let peers = "{% for m in members %}{{ m.address }} {{ m.ip }}\n{% endfor %}";
    template_map("peers", json!({"peers": peers, "size": "{{ size }}"}))
}

/// The templates hold what would not survive a trip through typed structs unchanged: numbers as quantities,
/// quantities that the API server spells differently, zero values and empty lists.
const TRAINING_JOB: &str = r#"
    apiVersion: rollcall.dev/v1alpha1
    kind: MPIJob
    metadata: {name: train, labels: {team: research}}
    spec:
      numWorkers: 2
      backoffLimit: 2
      launcherTemplate:
        metadata:
          annotations: {rollcall.dev/files: peers}
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1234}
          containers:
            - name: main
              image: example.com/train:1
              command: [mpirun, train]
              args: []
              env:
                - {name: EPOCHS, value: "10"}
                - {name: RESUME_FROM, value: ""}
              resources:
                requests: {cpu: 0.25, memory: 256Mi}
      workerTemplate:
        metadata:
          labels: {team: research}
          annotations: {rollcall.dev/files: peers, kubectl.kubernetes.io/default-container: main}
        spec:
          hostNetwork: false
          terminationGracePeriodSeconds: 1
          nodeSelector: {accelerator: gpu}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          initContainers:
            - {name: fetch-data, image: "example.com/fetch:1"}
            - {name: metrics, image: "example.com/metrics:1", restartPolicy: Always}
          containers:
            - name: main
              image: example.com/train:1
              command: [sleep, infinity]
              env:
                - name: NODE
                  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
              ports:
                - {name: health, containerPort: 8080}
              readinessProbe: {tcpSocket: {port: health}, initialDelaySeconds: 0}
              resources:
                requests: {cpu: 0.5, memory: 1024Mi}
                limits: {cpu: 2, memory: 1.5Gi, nvidia.com/gpu: 2}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm, readOnly: false}
          volumes:
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 1024Mi}
"#;

fn running_mpijob(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    ns.start_job(&yaml(TRAINING_JOB)[0]);
}

fn finished_mpijob(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.start_job(&load("examples/mpijob.yaml")[0]);
    ns.end_launcher("allreduce", "Succeeded");
    ns.wait_state("MPIJob", "allreduce", "Succeeded");
    until_eq(|| ns.names("Pod", "rollcall.dev/role%3Dworker"), [""; 0]);
}

/// The first attempt has lost its worker. The second, which is the last that `backoffLimit` allows, is running.
fn retried_mpijob(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.start_job(&merged(mpijob("retry", 1), json!({"spec": {"backoffLimit": 1}})));
    ns.delete("Pod", "retry-worker-0");
    ns.wait_event("retry", &["WorkerLost"]);
    ns.end_launcher("retry", "Succeeded");
    until_eq(|| ns.names("Pod", "rollcall.dev/role%3Dlauncher"), [""; 0]);
    ns.run_workers("retry", 1);
    ns.run_pod(name(&ns.launcher_pod("retry")), "10.0.1.1");
    ns.wait_for("MPIJob", "retry", |job| condition(job, "Running")["reason"] == "LauncherRunning");
}

fn group(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    let pod = template(json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/files": "peers"}));
    ns.create_leaders("chat", 1, 3, pod.clone());
    let leader = ns.create_workers("chat-0", with_limits(pod, json!({"nvidia.com/gpu": 4})));
    for (pod, ip) in [("chat-0-1", "10.0.0.2"), ("chat-0-2", "10.0.0.3"), ("chat-0", "10.0.0.1")] {
        ns.run_pod(pod, ip);
    }
    until_eq(|| ns.file("chat-0-config", "ready"), uid(&leader));
}

/// A pod template with `files`, `wait-for` and these annotations.
fn with_barrier(annotations: Value) -> Value {
    unscheduled(merged(json!({"rollcall.dev/files": "peers", "rollcall.dev/wait-for": "group"}), annotations))
}

/// Brings these members to the start barrier, at 10.0.0.1 and up.
fn hold_at_barrier(ns: &Namespace, hosts: &[&str]) {
    for (index, host) in hosts.iter().enumerate() {
        ns.hold_at_barrier(name(&ns.pod_at(host)), &format!("10.0.0.{}", index + 1), Duration::ZERO);
    }
}

/// Takes all the members of a job through its start barrier.
fn start_together(ns: &Namespace, job: &str, hosts: &[&str]) {
    hold_at_barrier(ns, hosts);
    wait_released(ns, job, hosts);
    // The leader is last, since an MPI launcher waits for its workers to run.
    for (index, host) in hosts.iter().enumerate().rev() {
        ns.run_host(host, &format!("10.0.0.{}", index + 1));
    }
}

/// Waits until the job's start barrier releases exactly the current pods of these members.
fn wait_released(ns: &Namespace, job: &str, hosts: &[&str]) {
    let uids: BTreeSet<_> = hosts.iter().map(|host| uid(&ns.pod_at(host)).to_owned()).collect();
    until_eq(|| BTreeSet::from_iter(ns.file(&format!("{job}-wait"), "ready").lines().map(str::to_owned)), uids);
}

fn running_job(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    ns.create(&job("tune", 2, with_barrier(json!({"rollcall.dev/frameworks": "torch"}))));
    start_together(&ns, "tune", &["tune-0", "tune-1"]);
}

/// The last member has a pod, but no node.
fn waiting_job(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    ns.create(&job("late", 3, with_barrier(json!({}))));
    hold_at_barrier(&ns, &["late-0", "late-1"]);
    until("the barrier to lack one member", || ns.file("late-wait", "waiting"), |reason| reason.contains("1 of 3"));
}

/// The launcher has no rank, so the head is the first worker. Each worker has a Job of its own.
fn running_job_set(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    let pod = with_barrier(json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/ranks": "workers"}));
    let worker = with_limits(pod.clone(), json!({"nvidia.com/gpu": 2}));
    ns.start_job_set(&job_set("solve", &[replicated("launcher", 1, 1, pod), replicated("worker", 2, 1, worker)]));
    start_together(&ns, "solve", &["solve-launcher-0-0", "solve-worker-0-0", "solve-worker-1-0"]);
    until_eq(|| ns.file("solve-config", "ready"), uid(&ns.pod_at("solve-launcher-0-0")));
}

const TRACEBACK: &str = "Traceback (most recent call last):\n    step()\nValueError: bad batch\n";

/// A pod template with `restart: group`.
fn supervised() -> Value {
    let annotations = json!({
        "rollcall.dev/restart": "group", "rollcall.dev/frameworks": "torch", "rollcall.dev/silence-timeout": "10m",
    });
    let container = json!({"name": "main", "image": IMAGE, "command": ["train"], "args": ["--fast"]});
    merged(unscheduled(annotations), json!({"spec": {"containers": [container]}}))
}

/// Runs all the members of a job under `restart: group`. Their main containers wait at the start barrier.
fn start_supervised(ns: &Namespace, job: &str, hosts: &[&str]) {
    for (index, host) in hosts.iter().enumerate() {
        ns.run_host(host, &format!("10.0.0.{}", index + 1));
    }
    wait_released(ns, job, hosts);
}

/// Waits until the job's incident record contains `fragment`.
fn wait_recorded(ns: &Namespace, job: &str, fragment: &str) {
    until(fragment, || ns.file(&format!("{job}-incidents"), "incidents.json"), |record| record.contains(fragment));
}

fn supervised_job(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&job("steps", 3, supervised()));
    start_supervised(&ns, "steps", &["steps-0", "steps-1", "steps-2"]);
}

fn supervised_leader_worker_set(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    let group = json!({"restartPolicy": "None", "workerTemplate": supervised()});
    let lws = ns.create(&merged(leader_worker_set("serve", 3), json!({"spec": {"leaderWorkerTemplate": group}})));
    let pod = &lws["spec"]["leaderWorkerTemplate"]["workerTemplate"];
    ns.create_service("serve");
    ns.create_leaders("serve", 1, 3, pod.clone());
    let owner = json!({
        "apiVersion": lws["apiVersion"], "kind": lws["kind"], "name": name(&lws), "uid": uid(&lws), "controller": true,
    });
    ns.patch("StatefulSet", "serve", json!({"metadata": {"ownerReferences": [owner]}}));
    ns.create_workers("serve-0", pod.clone());
    start_supervised(&ns, "serve-0", &["serve-0", "serve-0-1", "serve-0-2"]);
}

/// The Job is running again after two incidents. The first failed pod has been deleted, and the second still exists.
fn job_with_incidents(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    let hosts = ["flaky-0", "flaky-1"];
    ns.create(&job("flaky", 2, supervised()));
    let first = name(&ns.pod_at("flaky-1")).to_owned();
    ns.bind_pod(&first, "node-1");
    start_supervised(&ns, "flaky", &hosts);
    ns.fail_pod(&first, 7, TRACEBACK);
    wait_recorded(&ns, "flaky", "bad batch");
    ns.delete("Pod", &first);
    start_supervised(&ns, "flaky", &hosts);

    // The times of incidents are in whole seconds, so the second failure must be later than the restart.
    until_steady("the objects to settle", SETTLE_TIME, || api.stored_in(namespace));
    let silent = "rollcall: no member has written any output for the silence timeout\nstep 41\n";
    ns.fail_pod(name(&ns.pod_at("flaky-0")), 1, silent);
    wait_recorded(&ns, "flaky", "Silent");
    start_supervised(&ns, "flaky", &hosts);
}

/// The MPIJob has lost a worker and is running again. The incident's output is the launcher's.
fn mpijob_with_incident(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.start_job(&mpijob("lost", 2));
    let launcher = ns.launcher_pod("lost");
    ns.delete("Pod", "lost-worker-1");
    wait_recorded(&ns, "lost", "lost-worker-1");
    ns.fail_pod(name(&launcher), 1, "lost contact with a daemon\n");
    wait_recorded(&ns, "lost", "outputOf");
    ns.wait_gone("Pod", name(&launcher));
    ns.run_workers("lost", 2);
    ns.run_pod(name(&ns.launcher_pod("lost")), "10.0.1.1");
    ns.wait_for("MPIJob", "lost", |job| condition(job, "Running")["reason"] == "LauncherRunning");
}

/// The head and one worker are running. The other worker is still waiting for the head's port.
fn head_port(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&job("ray", 3, unscheduled(json!({"rollcall.dev/wait-for": "head:6379"}))));
    ns.run_host("ray-0", "10.0.0.1");
    ns.hold_at_barrier(name(&ns.pod_at("ray-2")), "10.0.0.3", Duration::ZERO);
    wait_released(&ns, "ray", &["ray-1", "ray-2"]);
    ns.run_host("ray-1", "10.0.0.2");
}

/// A member has failed, and the JobSet is running again with the Jobs of its first restart.
fn restarted_job_set(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    let hosts = ["again-w-0-0", "again-w-1-0"];
    let pod = unscheduled(json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/wait-for": "group"}));
    let policy = json!({"spec": {"failurePolicy": {"maxRestarts": 3}}});
    let job_set = ns.start_job_set(&merged(job_set("again", &[replicated("w", 2, 1, pod)]), policy));
    start_together(&ns, "again", &hosts);
    ns.fail_pod(name(&ns.pod_at(hosts[1])), 1, TRACEBACK);
    wait_recorded(&ns, "again", "bad batch");
    ns.restart_job_set(&job_set, 1);
    start_together(&ns, "again", &hosts);
}

/// The example has one role group with the default resources and one with `cpu: 0.5`. A third has integers as quantities.
fn spark_history(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    let resources = json!({"requests": {"cpu": 1}, "limits": {"cpu": 1.5, "memory": 3_221_225_472_u64}});
    let third_group = json!({"spec": {"roleGroups": {"large": {"resources": resources}}}});
    ns.create(&merged(load("examples/spark-history.yaml").remove(0), third_group));
    for (index, pod) in ["readers-0", "readers-1", "cleaner-0", "large-0"].iter().enumerate() {
        ns.run_pod(&format!("history-{pod}"), &format!("10.0.0.{}", index + 1));
    }
    ns.wait_state("SparkHistoryServer", "history", "Ready");
}

fn pipeline(api: &Api, namespace: &str) {
    let cluster = api.cluster();
    cluster.wait_state("ClusterPipeline", "cluster", "Off");
    cluster.patch("ClusterPipeline", "cluster", json!({"spec": load("examples/pipeline.yaml")[0]["spec"]}));
    let ns = api.within(namespace);
    let jenkins = eventually("Jenkins' pod", || ns.names("Pod", "").pop().ok_or("none"));
    ns.run_pod(&jenkins, "10.0.0.1");
    cluster.wait_state("ClusterPipeline", "cluster", "Ready");

    // Rollcall deletes the objects with this label if it concludes that `github` has been removed from the spec.
    let metadata = json!({"name": "build-1", "labels": {"rollcall.dev/pipeline-record": "true"}});
    ns.create(&json!({"kind": "ConfigMap", "metadata": metadata, "data": {"result": "passed"}}));
}

fn without_password(mut object: Value) -> Value {
    if object["kind"] == "Secret" {
        object["data"]["password"] = BASE64_STANDARD.encode(PASSWORD_PLACEHOLDER).into();
    }
    object
}

/// YAML with each entry of `managedFields` on one line, since spread out they would be most of the file.
fn to_yaml(object: Value) -> String {
    let marker = |index: usize| format!("MANAGED_FIELDS_{index}_");
    let entries = list(&object["metadata"]["managedFields"]);
    let mut marked = object.clone();
    for index in 0..entries.len() {
        marked["metadata"]["managedFields"][index] = marker(index).into();
    }
    let mut document = serde_saphyr::to_string(&marked).unwrap();
    for (index, entry) in entries.iter().enumerate() {
        document = document.replace(&marker(index), &entry.to_string());
    }
    assert_eq!(yaml(&document), [object], "the file must read back as what was stored");
    document
}
