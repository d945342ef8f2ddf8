//! End-to-end tests: the static binary in an image, deployed with the real manifests on three real nodes. The `run`
//! script sets up the cluster.

#[path = "../support/mod.rs"]
mod support;

mod adoption;
mod alone;
mod bad_nodes;
mod files;
mod graceful_stop;
mod hangs;
mod logs;
mod mpi;
mod nodes;
mod pod_shapes;
mod restart;
mod sandbox;
mod serving;
mod spark;
mod status;
mod torch;
mod variables;
mod waiting;

use nodes::*;
use sandbox::{SLEEP, Sandbox, container_status, template};
use serde_json::{Value, json};
use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{LazyLock, Once},
};
use support::{jobs::AGENT_IMAGE, *};

/// Rollcall's own namespace.
const SYSTEM: &str = "rollcall-system";

/// The path of a file in the cluster's state directory.
fn state(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("CLUSTER_STATE").expect("the cluster that `make e2e` starts")).join(path)
}

/// Runs a script in the cluster's state directory.
fn try_shell(script: &str) -> Output {
    Output::of(Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(state("")), "")
}

/// Runs a script that must succeed, and returns what it printed.
fn shell(script: &str) -> String {
    try_shell(script).success()
}

/// Generates a serving certificate in the copy of the manifests, so that a developer's certificates in the original are
/// not overwritten.
fn new_certificate() {
    let host = "rollcall.rollcall-system.svc";
    Output::of(
        rollcall().args(["certs", "--host", host, "--dir"]).arg(state("manifests/overlays/own-certs/certs")),
        "",
    )
    .success();
}

/// Runs `make deploy` or `make undeploy`, with every component.
fn make(target: &str) -> String {
    shell(&format!("make {target} OVERLAY=everything IMAGE={AGENT_IMAGE}"))
}

/// A client for the cluster's API server. The first use deploys Rollcall if it is not deployed yet.
static API: LazyLock<Api> = LazyLock::new(|| {
    let api = Api::new("https://127.0.0.1:443".to_owned(), &state(""));
    if api.within(SYSTEM).get("Deployment", "rollcall").is_null() {
        deploy();
    }
    api
});

/// Deploys every component from a copy of the manifests, on the node that is never lost.
fn deploy() {
    shell(&format!(
        "cp -r {}/{{Makefile,manifests,scripts}} . && rm -rf manifests/overlays/own-certs/certs",
        project("").display()
    ));
    let components = ["spark-history", "pipeline", "network-policy"].map(|name| format!("../../components/{name}"));
    // CPU time is shared in proportion to requests, and a debug build must keep up with several tests.
    let container = json!({"name": "rollcall", "resources": {"requests": {"cpu": "200m"}}});
    let pinned = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "rollcall", "namespace": SYSTEM},
        "spec": {"template": on_node(CONTROL_NODE, json!({"spec": {"containers": [container]}}))},
    });
    let patches = [json!({"patch": pinned.to_string()})];
    let overlay = json!({"resources": ["../own-certs"], "components": components, "patches": patches});
    fs::create_dir_all(state("manifests/overlays/everything")).unwrap();
    fs::write(state("manifests/overlays/everything/kustomization.yaml"), overlay.to_string()).unwrap();
    new_certificate();
    make("deploy");
}

/// Runs an example with only its images changed.
fn apply_example(ns: &Namespace, example: &str, image: &str) {
    let manifest = fs::read_to_string(project(example)).unwrap();
    let manifest = manifest.replace("busybox:1.37", image).replace("example.com/mpi-program:1", image);
    ns.kubectl(&["apply", "--filename", "-"], &manifest).success();
}

/// Installs the JobSet and LeaderWorkerSet CRDs. The cluster does not run their controllers.
fn install_jobset_and_lws_crds() {
    static CRDS: Once = Once::new();
    CRDS.call_once(|| {
        API.kubectl(&["apply", "--filename", "tests/fixtures/upstream-crds.yaml"], "").success();
        API.kubectl(&["wait", "--for=condition=Established", "crd/jobsets.jobset.x-k8s.io"], "").success();
    });
}

/// Waits until a group's pod is admitted and mutated.
fn wait_until_admitting(api: &Api) {
    let pod = objects::pod(1, 2, json!({}));
    let attempt = || api.request("POST", &api.within("default").path("Pod", "?dryRun=All"), "application/json", &pod);
    until_eq(|| attempt().map(|pod| objects::label(&pod, "worker-index").to_owned()), Ok("1".to_owned()));
}
