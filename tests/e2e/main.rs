//! The static binary as an image, deployed with the real manifests on a real node. `run` sets the node up.

#[path = "../support/mod.rs"]
mod support;

mod availability;
mod files;
mod mpi;
mod spark;

use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command, sync::LazyLock};
use support::{jobs::AGENT_IMAGE, *};

const SYSTEM: &str = "rollcall-system";

fn state(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("CLUSTER_STATE").expect("the node that `make e2e` starts")).join(path)
}

fn shell(script: &str) -> String {
    Output::of(Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(state("")), "").success()
}

/// In a copy of the manifests, so as not to replace certificates that someone keeps in the real ones.
fn new_certificate() {
    let host = "rollcall.rollcall-system.svc";
    Output::of(
        rollcall().args(["certs", "--host", host, "--dir"]).arg(state("manifests/overlays/own-certs/certs")),
        "",
    )
    .success();
}

fn make(target: &str) {
    shell(&format!("make {target} OVERLAY=everything IMAGE={AGENT_IMAGE}"));
}

static API: LazyLock<Api> = LazyLock::new(|| {
    shell(&format!(
        "cp -r {}/{{Makefile,manifests,scripts}} . && rm -rf manifests/overlays/own-certs/certs",
        project("").display()
    ));
    let components = ["spark-history", "pipeline", "network-policy"].map(|name| format!("../../components/{name}"));
    let overlay = json!({"resources": ["../own-certs"], "components": components});
    fs::create_dir_all(state("manifests/overlays/everything")).unwrap();
    fs::write(state("manifests/overlays/everything/kustomization.yaml"), overlay.to_string()).unwrap();
    new_certificate();
    make("deploy");
    let api = Api::new("https://127.0.0.1:443".to_owned(), &state(""));
    wait_until_admitting(&api);
    api
});

fn wait_until_admitting(api: &Api) {
    let pod = objects::pod(1, 2, json!({}));
    let attempt = || api.request("POST", &api.within("default").path("Pod", "?dryRun=All"), "application/json", &pod);
    until_eq(|| attempt().map(|pod| objects::label(&pod, "worker-index").to_owned()), Ok("1".to_owned()));
}

/// A namespace at the `restricted` Pod Security level, which is deleted with this.
struct Restricted(Namespace);

impl Restricted {
    fn new(name: &str) -> Self {
        let ns = API.namespace(name);
        API.cluster().patch(
            "Namespace",
            name,
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        );
        Self(ns)
    }

    fn logs(&self, pod: &str, container: &str) -> String {
        self.api
            .fetch(&self.path("Pod", &format!("{pod}/log?container={container}")))
            .map_or_else(|error| error, |log| text(&log).to_owned())
    }

    #[track_caller]
    fn running(&self, pod: &str) -> Value {
        self.wait_for("Pod", pod, |pod| {
            pod["metadata"]["deletionTimestamp"].is_null() && jobs::condition(pod, "Ready")["status"] == "True"
        })
    }

    fn exec(&self, pod: &str, command: &[&str], stdin: &str) -> Output {
        self.kubectl(&[&["exec", "--stdin", "--container=main", pod, "--"], command].concat(), stdin)
    }
}

impl std::ops::Deref for Restricted {
    type Target = Namespace;
    fn deref(&self) -> &Namespace {
        &self.0
    }
}

impl Drop for Restricted {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl(&["get", "pods,mpijobs,events"], "").stdout);
            eprintln!(
                "{}",
                API.within(SYSTEM).kubectl(&["logs", "--selector=app.kubernetes.io/name=rollcall"], "").stdout
            );
        }
        let _ = API.cluster().try_delete("Namespace", &self.name);
    }
}

/// A pod template that passes that level, as the user 1234.
fn template(image: &str, command: &[&str], annotations: Value) -> Value {
    let example = load("examples/mpijob.yaml").remove(0)["spec"]["workerTemplate"].take();
    let mut template = merged(example, json!({"metadata": {"annotations": objects::prefixed(annotations)}}));
    json_patch::merge(&mut template["spec"]["containers"][0], &json!({"image": image, "command": command}));
    template
}

const SLEEP: &[&str] = &["sleep", "infinity"];
