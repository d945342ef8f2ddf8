//! `rollcall preview --dry-run=server`, against a real API server with Rollcall's webhooks.

use crate::support::{batch::*, jobs::*, objects::*, *};
use serde_json::{Value, json};
use std::path::Path;

fn dry_run(kubeconfig: &Path, input: &Value) -> Output {
    Output::of(rollcall().env("KUBECONFIG", kubeconfig).args(["preview", "--dry-run=server", "-"]), input.to_string())
}

/// A namespace, and the kubeconfig of a user who may edit it.
fn start(namespace: &str) -> (Namespace, std::path::PathBuf) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let kubeconfig = ns.user_with("edit");
    (ns, kubeconfig)
}

/// An MPI job of each kind, whose templates have been given this `patch`.
fn mpi_jobs(patch: Value) -> [Value; 3] {
    let mpi = merged(template(json!({"rollcall.dev/frameworks": "mpi"})), patch.clone());
    [
        merged(leader_worker_set("j", 3), json!({"spec": {"leaderWorkerTemplate": {"workerTemplate": mpi}}})),
        job("j", 3, mpi),
        merged(mpijob("j", 2), json!({"spec": {"workerTemplate": patch}})),
    ]
}

#[test]
fn valid_jobs_pass_before_their_service_accounts_exist_and_nothing_is_stored() {
    let (ns, kubeconfig) = start("dry-run-valid");
    for job in mpi_jobs(json!({})) {
        assert_has(&dry_run(&kubeconfig, &job).success(), &["dry-run-valid/j: admitted"]);
    }
    assert_eq!(ns.names("Pod", ""), [""; 0]);

    ns.create(&merged(template(json!({})), json!({"kind": "Pod", "metadata": {"name": "j-0"}})));
    dry_run(&kubeconfig, &leader_worker_set("j", 2)).success();
}

#[test]
fn the_cluster_reports_errors_that_local_validation_misses() {
    let (ns, kubeconfig) = start("dry-run-rejected");
    let rejection = |job: &Value| {
        let output = dry_run(&kubeconfig, job);
        if output.code == Some(1) { output.stdout } else { String::new() }
    };
    for job in mpi_jobs(json!({"spec": {"tolerations": [{"operator": "Maybe"}]}})) {
        preview(&["--strict", "-"], job.to_string()).success();
        assert_has(&rejection(&job), &["error: the cluster would reject a pod", "tolerations[0].operator"]);
    }

    let level = |level| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    ns.api.cluster().patch("Namespace", &ns.name, level("restricted"));
    until(
        "Pod Security",
        || rejection(&leader_worker_set("j", 8)),
        |shown| shown.matches("violates PodSecurity").count() == 1,
    );
    ns.api.cluster().patch("Namespace", &ns.name, level("privileged"));
    ns.limit_pods(0);
    until("the quota", || rejection(&leader_worker_set("j", 8)), |shown| shown.contains("exceeded quota"));
}

#[test]
fn missing_permission_or_an_unreachable_cluster_exits_with_two() {
    let ns = ControlPlane::shared().api.namespace("dry-run-viewer");
    let unreachable = ns.api.kubeconfig("https://127.0.0.1:1", "token", "default");
    for (kubeconfig, message) in [(ns.user_with("view"), "cannot create resource"), (unreachable, "cannot reach")] {
        let output = dry_run(&kubeconfig, &leader_worker_set("j", 2));
        assert_eq!((output.code, output.stdout.as_str()), (Some(2), ""), "{output:?}");
        assert_has(&output.stderr, &[message]);
    }
}
