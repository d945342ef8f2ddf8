//! RBAC: the launcher's ServiceAccount, and users' permissions on Rollcall's custom resources.

use crate::support::{jobs::*, objects::*, *};
use serde_json::{Value, json};

fn set_pull_secrets(ns: &Namespace, account: &str, secrets: &[&str]) {
    let secrets: Vec<_> = secrets.iter().map(|name| json!({"name": name})).collect();
    ns.patch("ServiceAccount", account, json!({"imagePullSecrets": secrets}));
}

fn names(pull_secrets: &Value) -> Vec<String> {
    list(pull_secrets).iter().map(|secret| text(&secret["name"]).to_owned()).collect()
}

fn launcher_template() -> Value {
    template(json!({"rollcall.dev/frameworks": "mpi"}))
}

#[test]
fn a_launcher_has_the_default_accounts_pull_secrets_and_keeps_those_of_others() {
    let ns = ControlPlane::shared().api.namespace("pull-job");
    let controller = ns.controller("mpijob");
    set_pull_secrets(&ns, "default", &["first"]);
    ns.start_job(&mpijob("j", 1));
    assert_eq!(names(&ns.launcher_pod("j")["spec"]["imagePullSecrets"]), ["first"]);

    let of_launcher = || names(&ns.get("ServiceAccount", "j-launcher")["imagePullSecrets"]);
    set_pull_secrets(&ns, "j-launcher", &["first", "added-by-openshift"]);
    set_pull_secrets(&ns, "default", &["second"]);
    until_eq(of_launcher, ["added-by-openshift", "second"]);
    controller.assert_no_more_writes(&ns, "MPIJob", "j");
    set_pull_secrets(&ns, "default", &[]);
    until_eq(of_launcher, ["added-by-openshift"]);
    controller.assert_no_more_writes(&ns, "MPIJob", "j");
}

#[test]
fn a_leaderworkerset_leader_has_the_default_accounts_pull_secrets() {
    let ns = ControlPlane::shared().api.namespace("pull-set");
    let _controller = ns.controller("group");
    set_pull_secrets(&ns, "default", &["registry"]);
    ns.create_leaders("s", 1, 1, launcher_template());
    assert_eq!(names(&ns.wait("Pod", "s-0")["spec"]["imagePullSecrets"]), ["registry"]);
    set_pull_secrets(&ns, "default", &[]);
    until_eq(|| names(&ns.get("ServiceAccount", "s-launcher")["imagePullSecrets"]), [""; 0]);
}

/// `kubectl replace` keeps the UID, and drops the labels and the owner.
fn replace_account(ns: &Namespace, name: &str) {
    let foreign = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
    ns.kubectl(&["replace", "--filename", "-"], &foreign.to_string()).success();
}

#[test]
fn every_leaderworkerset_group_loses_its_permissions_when_the_account_is_taken_over() {
    let ns = ControlPlane::shared().api.namespace("replaced-set");
    let controller = ns.controller("group");
    ns.create_leaders("s", 2, 2, launcher_template());
    for leader in ["s-0", "s-1"] {
        ns.create_workers(leader, template(json!({})));
        ns.run_pod(&format!("{leader}-1"), "10.0.0.1");
    }
    // Set another owner, because the LeaderWorkerSet would adopt an account that has none.
    let change_owner = |ns: &Namespace, name: &str| {
        let uid = &ns.get("ServiceAccount", "default")["metadata"]["uid"];
        let owner =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": uid, "controller": true});
        ns.patch("ServiceAccount", name, json!({"metadata": {"ownerReferences": [owner]}}));
    };
    for (round, take_over) in [replace_account, change_owner].into_iter().enumerate() {
        ns.wait_exec_allowed("s-launcher", &["s-0-1", "s-1-1"]);
        for leader in ["s-0", "s-1"] {
            until("the barrier to open", || ns.file(&format!("{leader}-config"), "ready"), |uid| !uid.is_empty());
            controller.assert_no_more_writes(&ns, "StatefulSet", leader);
        }
        take_over(&ns, "s-launcher");
        ns.wait_exec_allowed("s-launcher", &[]);
        if round == 0 {
            ns.wait_event("s-0", &["Warning NameTaken", "ServiceAccount s-launcher"]);
            ns.wait_event("s-1", &["Warning NameTaken", "ServiceAccount s-launcher"]);
        }
        ns.delete("ServiceAccount", "s-launcher");
    }
}

#[test]
fn an_idle_mpijob_loses_its_permissions_when_its_account_is_replaced() {
    let ns = ControlPlane::shared().api.namespace("replaced-job");
    let controller = ns.controller("mpijob");
    ns.start_job(&mpijob("j", 1));
    controller.assert_no_more_writes(&ns, "MPIJob", "j");
    replace_account(&ns, "j-launcher");
    ns.wait_state("MPIJob", "j", "NameTaken");
    ns.wait_exec_allowed("j-launcher", &[]);
}

#[test]
fn the_default_cluster_roles_cover_the_namespaced_kinds() {
    let ns = ControlPlane::shared().api.namespace("aggregated");
    for (role, may_write) in [("view", false), ("edit", true), ("admin", true)] {
        ns.bind(role, "ClusterRole", role);
        for kind in ["mpijobs.rollcall.dev", "sparkhistoryservers.rollcall.dev"] {
            let permissions = || ["list", "create", "delete"].map(|verb| ns.allows(role, verb, kind, ""));
            until_eq(permissions, [true, may_write, may_write]);
            assert!(!ns.allows(role, "patch", &format!("{kind}/status"), ""));
        }
        assert_eq!(ns.allows(role, "patch", "mpijobs.rollcall.dev/scale", ""), may_write);
        assert!(!ns.allows(role, "get", "clusterpipelines.rollcall.dev", ""));
    }
}

#[test]
fn kubectl_knows_the_short_name_and_the_category() {
    let ns = ControlPlane::shared().api.namespace("short-name");
    ns.create(&mpijob("j", 1));
    assert_eq!(ns.kubectl(&["get", "rcmpi", "--output=name"], "").success(), "mpijob.rollcall.dev/j\n");
    assert_eq!(
        ns.kubectl(&["api-resources", "--categories=rollcall", "--output=name", "--sort-by=name"], "").success(),
        "clusterpipelines.rollcall.dev\nmpijobs.rollcall.dev\nsparkhistoryservers.rollcall.dev\n"
    );
}
