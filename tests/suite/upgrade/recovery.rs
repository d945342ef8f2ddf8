//! The recorded namespaces with `restart: group`, incident records or a `head:PORT` wait, and what must keep working in each.

use super::{
    Objects,
    scenes::{Scene, assert_files_refreshed, assert_not_recreated, replace, wait_barrier_open},
};
use crate::support::{jobs::*, user::status, *};
use serde_json::{Value, json};

pub const SUPERVISED_JOB: Scene = Scene {
    namespace: "supervised-job",
    controller: "group",
    root: ("Job", "steps"),
    check_rbac: |_| {},
    check_edit: |_| {},
    check_lifecycle: |ns, before| {
        let hosts = ["steps-0", "steps-1", "steps-2"];
        a_supervised_member_is_replaced(ns, before, ("job/steps", "steps-wait"), hosts);
        ns.end_pod(name(&ns.pod_at("steps-1")), "Succeeded");
        until_eq(|| ns.file("steps-wait", "head"), "finished");
    },
};

pub const SUPERVISED_LWS: Scene = Scene {
    namespace: "supervised-lws",
    controller: "group",
    root: ("StatefulSet", "serve-0"),
    check_rbac: |_| {},
    check_edit: |ns| {
        // The mutator sees the LeaderWorkerSet again, and must leave its templates unchanged.
        let old = ns.get("LeaderWorkerSet", "serve");
        let new = ns.patch("LeaderWorkerSet", "serve", json!({"metadata": {"labels": {"team": "a"}}}));
        assert_eq!(new["spec"], old["spec"]);
    },
    check_lifecycle: |ns, before| {
        let hosts = ["serve-0", "serve-0-1", "serve-0-2"];
        a_supervised_member_is_replaced(ns, before, ("lws/serve", "serve-0-wait"), hosts);
    },
};

pub const JOB_INCIDENTS: Scene = Scene {
    namespace: "job-incidents",
    controller: "group",
    root: ("Job", "flaky"),
    check_rbac: |_| {},
    check_edit: |_| {},
    check_lifecycle: a_new_incident_is_added_to_the_old_ones,
};

pub const MPIJOB_INCIDENT: Scene = Scene {
    namespace: "mpijob-incident",
    controller: "mpijob",
    root: ("MPIJob", "lost"),
    check_rbac: |ns| ns.wait_exec_allowed("lost-launcher", &["lost-worker-0", "lost-worker-1"]),
    check_edit: |_| {},
    check_lifecycle: |ns, before| {
        let old = recorded_incidents(ns, before, "lost");
        assert_eq!(old[0]["outputOf"], "lost-launcher");
        wait_incidents(ns, "mpijob/lost", &old);
        ns.end_launcher("lost", "Succeeded");
        ns.wait_state("MPIJob", "lost", "Succeeded");
        wait_incidents(ns, "mpijob/lost", &old);
    },
};

pub const HEAD_PORT: Scene = Scene {
    namespace: "head-port",
    controller: "group",
    root: ("Job", "ray"),
    check_rbac: |_| {},
    check_edit: |_| {},
    check_lifecycle: the_waiting_worker_gets_the_new_head,
};

pub const RESTARTED_JOB_SET: Scene = Scene {
    namespace: "restarted-jobset",
    controller: "group",
    root: ("Job", "again-w-0"),
    check_rbac: |_| {},
    check_edit: |_| {},
    check_lifecycle: the_job_set_restarts_again,
};

/// The output of `rollcall status -o json`, or null if it printed none.
fn summary(ns: &Namespace, target: &str) -> Value {
    let output = status(&ns.api.admin_kubeconfig(), &[target, "--namespace", &ns.name, "-o", "json"]);
    serde_json::from_str(&output.stdout).unwrap_or_default()
}

/// The incidents that the release stored for `job`, without the two fields that `rollcall status` never shows.
fn recorded_incidents(ns: &Namespace, before: &Objects, job: &str) -> Vec<Value> {
    let config_map = &before[&format!("ConfigMap {}/{job}-incidents", ns.name)];
    let record: Value = serde_json::from_str(text(&config_map["data"]["incidents.json"])).unwrap();
    assert_eq!(record["version"], 1);
    list(&record["incidents"]).iter().map(|entry| merged(entry.clone(), json!({"id": null, "added": null}))).collect()
}

/// Waits until `rollcall status` shows exactly these incidents, each with at least the fields given.
#[track_caller]
fn wait_incidents(ns: &Namespace, target: &str, expected: &[Value]) {
    let has_fields = |(shown, fields): (&Value, &Value)| merged(shown.clone(), fields.clone()) == *shown;
    let matches =
        |shown: &Value| list(shown).len() == expected.len() && list(shown).iter().zip(expected).all(has_fields);
    until(&format!("the incidents {expected:#?}"), || summary(ns, target)["incidents"].take(), matches);
}

/// Pods read the head's DNS name from the barrier, so a barrier that is written again must still have it.
#[track_caller]
fn assert_keeps_head_address(ns: &Namespace, before: &Objects, barrier: &str) {
    let old = &before[&format!("ConfigMap {}/{barrier}", ns.name)];
    assert_eq!(old["data"]["head-address"], ns.file(barrier, "head-address"));
}

/// The release's agent in the head accepts a replacement only if `members` has its UID on the line of its index.
fn a_supervised_member_is_replaced(
    ns: &Namespace,
    before: &Objects,
    (target, barrier): (&str, &str),
    hosts @ [head, worker, replaced]: [&str; 3],
) {
    until_eq(|| summary(ns, target)["state"].take(), "whole");
    assert_files_refreshed(ns, &[head], || {
        replace(ns, replaced, "10.0.0.9");
        ns.run_host(replaced, "10.0.0.9");
        wait_barrier_open(ns, barrier, &hosts, "10.0.0.1");
    });
    let uids = hosts.map(|host| uid(&ns.pod_at(host)).to_owned());
    assert_eq!(Vec::from_iter(ns.file(barrier, "members").lines()), uids);
    assert_keeps_head_address(ns, before, barrier);
    until_eq(|| summary(ns, target)["state"].take(), "whole");
    for host in [head, worker] {
        assert_not_recreated(before, &ns.pod_at(host));
    }
}

/// The pod of the second incident still exists, and must not be recorded a second time.
fn a_new_incident_is_added_to_the_old_ones(ns: &Namespace, before: &Objects) {
    let mut incidents = recorded_incidents(ns, before, "flaky");
    assert_eq!([&incidents[0]["node"], &incidents[1]["reason"]], ["node-1", "Silent"]);
    assert_has(text(&incidents[0]["output"]), &["ValueError: bad batch"]);
    wait_incidents(ns, "job/flaky", &incidents);

    ns.fail_pod(name(&ns.pod_at("flaky-1")), 9, "KeyError: loss\n");
    incidents.push(json!({"member": "flaky-1", "reason": "Exited", "exitCode": 9}));
    wait_incidents(ns, "job/flaky", &incidents);
}

fn the_waiting_worker_gets_the_new_head(ns: &Namespace, before: &Objects) {
    let workers @ [_, waiting] = ["ray-1", "ray-2"];
    ns.delete("Pod", name(&ns.pod_at("ray-0")));
    until_eq(|| ["ready", "head"].map(|key| ns.file("ray-wait", key)), ["", ""]);
    assert_files_refreshed(ns, &[waiting], || {
        ns.run_host("ray-0", "10.0.0.9");
        wait_barrier_open(ns, "ray-wait", &workers, "10.0.0.9");
    });
    assert_keeps_head_address(ns, before, "ray-wait");
    for host in workers {
        assert_not_recreated(before, &ns.pod_at(host));
    }
}

fn the_job_set_restarts_again(ns: &Namespace, before: &Objects) {
    let hosts = ["again-w-0-0", "again-w-1-0"];
    let mut incidents = recorded_incidents(ns, before, "again");
    assert_eq!(incidents[0]["member"], hosts[1]);
    wait_incidents(ns, "jobset/again", &incidents);
    ns.fail_pod(name(&ns.pod_at(hosts[0])), 9, "KeyError: loss\n");
    incidents.push(json!({"member": hosts[0], "reason": "Exited", "exitCode": 9}));
    wait_incidents(ns, "jobset/again", &incidents);

    ns.restart_job_set(&ns.get("JobSet", "again"), 2);
    for (host, ip) in hosts.into_iter().zip(["10.0.0.8", "10.0.0.9"]) {
        ns.run_host(host, ip);
    }
    wait_barrier_open(ns, "again-wait", &hosts, "10.0.0.8");
    assert_keeps_head_address(ns, before, "again-wait");
    wait_incidents(ns, "jobset/again", &incidents);
}
