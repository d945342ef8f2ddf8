//! Records what a release stores, for the upgrade test. `tests/fixtures/README.md` says how to run it.

use crate::support::{batch::*, jobs::*, objects::*, *};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{fs, time::Duration};

/// Longer than the controllers put off a write that follows from a job's start.
const SETTLED: Duration = Duration::from_secs(3);
const PASSWORD_PLACEHOLDER: &str = "placeholder-for-the-generated-password";

/// Brings the objects in a namespace to the state that is recorded.
type Scene = fn(&Api, &str);

/// Each scene has a namespace, and a file of the same name.
const SCENES: [(&str, Scene); 9] = [
    ("running-mpijob", running_mpijob),
    ("finished-mpijob", finished_mpijob),
    ("retried-mpijob", retried_mpijob),
    ("group", group),
    ("running-job", running_job),
    ("waiting-job", waiting_job),
    ("running-jobset", running_job_set),
    ("spark-history", spark_history),
    (PIPELINE_NAMESPACE, pipeline),
];

/// Runs every scene with the binary in ROLLCALL, and writes `tests/fixtures/<release>/`.
pub fn record(release: &str) {
    assert!(std::env::var("ROLLCALL").is_ok_and(|path| !path.is_empty()), "name the release's binary in ROLLCALL");
    let plane = ControlPlane::start();
    let api = &plane.api;
    let _controllers = api.all_controllers(AGENT_IMAGE);
    let folder = project("tests/fixtures").join(release);
    fs::create_dir_all(&folder).unwrap();

    for (namespace, scene) in SCENES {
        scene(api, namespace);
        let objects = until_steady("the objects to settle", SETTLED, || api.stored_in(namespace));
        let documents: Vec<_> = objects.into_iter().map(without_password).map(to_yaml).collect();
        let file = folder.join(format!("{namespace}.yaml"));
        fs::write(&file, format!("# Written by `make fixtures`.\n{}", documents.join("---\n"))).unwrap();
        println!("{}: {} objects", file.display(), documents.len());
    }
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
fn gated(annotations: Value) -> Value {
    unscheduled(merged(json!({"rollcall.dev/files": "peers", "rollcall.dev/wait-for": "group"}), annotations))
}

/// Brings these members to the barrier, at 10.0.0.1 and up.
fn arrive(ns: &Namespace, hosts: &[&str]) {
    for (index, host) in hosts.iter().enumerate() {
        ns.hold_pod(name(&ns.pod_at(host)), &format!("10.0.0.{}", index + 1), Duration::ZERO);
    }
}

/// Takes all the members of a job through its barrier.
fn start_together(ns: &Namespace, job: &str, hosts: &[&str]) {
    arrive(ns, hosts);
    until_eq(|| ns.file(&format!("{job}-wait"), "ready").lines().count(), hosts.len());
    // The leader is last, since an MPI launcher waits for its workers to run.
    for (index, host) in hosts.iter().enumerate().rev() {
        ns.run_host(host, &format!("10.0.0.{}", index + 1));
    }
}

fn running_job(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    ns.create(&job("tune", 2, gated(json!({"rollcall.dev/frameworks": "torch"}))));
    start_together(&ns, "tune", &["tune-0", "tune-1"]);
}

/// The last member has a pod, but no node.
fn waiting_job(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    ns.create(&job("late", 3, gated(json!({}))));
    arrive(&ns, &["late-0", "late-1"]);
    until("the barrier to miss one", || ns.file("late-wait", "waiting"), |reason| reason.contains("1 of 3"));
}

/// The launcher has no rank, so the head is the first worker. Each worker has a Job of its own.
fn running_job_set(api: &Api, namespace: &str) {
    let ns = api.namespace(namespace);
    ns.create(&peers_template());
    let pod = gated(json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/ranks": "workers"}));
    let worker = with_limits(pod.clone(), json!({"nvidia.com/gpu": 2}));
    ns.start_job_set(&job_set("solve", &[replicated("launcher", 1, 1, pod), replicated("worker", 2, 1, worker)]));
    start_together(&ns, "solve", &["solve-launcher-0-0", "solve-worker-0-0", "solve-worker-1-0"]);
    until_eq(|| ns.file("solve-config", "ready"), uid(&ns.pod_at("solve-launcher-0-0")));
}

/// The example has one role group with the default resources and one with `cpu: 0.5`. A third reads whole numbers.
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

    // Rollcall deletes what has this label when it believes that `github` has been taken away.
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
