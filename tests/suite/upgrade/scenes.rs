//! What must keep working in each recorded namespace.
//!
//! Pods keep the agent that they started with. So the names of the ConfigMaps and their keys are spelt out here, and
//! the wording of a message is not.

use super::{CONFIG_HASH, Objects};
use crate::support::{jobs::*, *};
use serde_json::{Value, json};
use std::{collections::BTreeSet, time::Duration};

/// A recorded namespace, which has a file of the same name.
pub struct Scene {
    pub namespace: &'static str,
    pub controller: &'static str,
    /// The kind and the name of what that controller reconciles.
    pub root: (&'static str, &'static str),
    /// Checks the RBAC permissions of the scene's ServiceAccounts.
    pub check_rbac: fn(&Namespace),
    /// Checks that the controller manages the old objects, by making an edit that must not restart any pod.
    pub check_edit: fn(&Namespace),
    /// Checks the workload's remaining lifecycle, in which pods may be replaced. Receives the pre-upgrade objects.
    pub check_lifecycle: fn(&Namespace, &Objects),
}

pub const RUNNING_MPIJOB: Scene = Scene {
    namespace: "running-mpijob",
    controller: "mpijob",
    root: ("MPIJob", "train"),
    check_rbac: |ns| ns.wait_exec_allowed("train-launcher", &["train-worker-0", "train-worker-1"]),
    check_edit: |ns| files_follow_an_edit(ns, "train-files", "train-worker-0", "10.0.0.1,10.0.0.2,"),
    check_lifecycle: the_running_job_finishes,
};

pub const FINISHED_MPIJOB: Scene = Scene {
    namespace: "finished-mpijob",
    controller: "mpijob",
    root: ("MPIJob", "allreduce"),
    check_rbac: |ns| ns.wait_exec_allowed("allreduce-launcher", &[]),
    check_edit: a_finished_job_stays_finished,
    check_lifecycle: |_, _| {},
};

pub const RETRIED_MPIJOB: Scene = Scene {
    namespace: "retried-mpijob",
    controller: "mpijob",
    root: ("MPIJob", "retry"),
    check_rbac: |ns| ns.wait_exec_allowed("retry-launcher", &["retry-worker-0"]),
    check_edit: |_| {},
    check_lifecycle: a_second_loss_uses_up_the_backoff_limit,
};

pub const GROUP: Scene = Scene {
    namespace: "group",
    controller: "group",
    root: ("StatefulSet", "chat-0"),
    check_rbac: |ns| ns.wait_exec_allowed("chat-launcher", &["chat-0-1", "chat-0-2"]),
    check_edit: |ns| files_follow_an_edit(ns, "chat-0-files", "chat-0-1", "10.0.0.1,10.0.0.2,10.0.0.3,"),
    check_lifecycle: |_, _| {},
};

pub const RUNNING_JOB: Scene = Scene {
    namespace: "running-job",
    controller: "group",
    root: ("Job", "tune"),
    check_rbac: |_| {},
    check_edit: |ns| files_follow_an_edit(ns, "tune-files", "tune-1", "10.0.0.1,10.0.0.2,"),
    check_lifecycle: the_jobs_head_is_replaced,
};

pub const WAITING_JOB: Scene = Scene {
    namespace: "waiting-job",
    controller: "group",
    root: ("Job", "late"),
    check_rbac: |_| {},
    check_edit: |ns| files_follow_an_edit(ns, "late-files", "late-1", "10.0.0.1,10.0.0.2,,"),
    check_lifecycle: the_barrier_opens_for_the_last_member,
};

pub const RUNNING_JOB_SET: Scene = Scene {
    namespace: "running-jobset",
    controller: "group",
    root: ("Job", "solve-launcher-0"),
    check_rbac: the_launcher_reaches_its_workers,
    check_edit: |ns| {
        // The mutator sees the JobSet again, and must leave its templates as they are.
        let old = ns.get("JobSet", "solve");
        assert_eq!(ns.patch("JobSet", "solve", json!({"metadata": {"labels": {"team": "a"}}}))["spec"], old["spec"]);
        files_follow_an_edit(ns, "solve-files", "solve-worker-0-0", "10.0.0.1,10.0.0.2,10.0.0.3,");
    },
    check_lifecycle: a_job_sets_worker_is_replaced,
};

pub const SPARK_HISTORY: Scene = Scene {
    namespace: "spark-history",
    controller: "spark-history",
    root: ("SparkHistoryServer", "history"),
    check_rbac: |_| {},
    check_edit: the_history_server_follows_an_edit,
    check_lifecycle: |_, _| {},
};

pub const PIPELINE: Scene = Scene {
    namespace: PIPELINE_NAMESPACE,
    controller: "pipeline",
    root: ("ClusterPipeline", "cluster"),
    check_rbac: |ns| assert!(ns.allows("jenkins", "create", "pods", "")),
    check_edit: the_pipeline_is_repaired,
    check_lifecycle: the_pipeline_follows_an_edit,
};

/// The key that is removed from the template is deleted only if the current binary uses the release's field manager.
fn files_follow_an_edit(ns: &Namespace, files: &str, host: &str, ips: &str) {
    assert_files_refreshed(ns, &[host], || {
        let template = "{% for m in members %}{{ m.ip }},{% endfor %}";
        ns.patch("ConfigMap", "peers", json!({"data": {"size": null, "peers": template}}));
        until_eq(|| ns.get("ConfigMap", files)["data"].take(), json!({"peers": ips}));
    });
}

/// Checks that `change` gives these members a new config hash, which makes their kubelets refresh the mounted files.
pub fn assert_files_refreshed(ns: &Namespace, hosts: &[&str], change: impl FnOnce()) {
    let hash = |host: &str| ns.pod_at(host)["metadata"]["annotations"][CONFIG_HASH].take();
    let old_hashes: Vec<_> = hosts.iter().map(|host| hash(host)).collect();
    change();
    for (host, old) in hosts.iter().zip(old_hashes) {
        until(&format!("{host} to get a new config hash"), || hash(host), |new| *new != old);
    }
}

/// Waits until the start barrier releases exactly the current pods of `hosts`, and has this IP for the head.
#[track_caller]
pub fn wait_barrier_open(ns: &Namespace, barrier: &str, hosts: &[&str], head: &str) {
    let pods: Vec<_> = hosts.iter().map(|host| ns.pod_at(host)).collect();
    let uids: BTreeSet<_> = pods.iter().map(uid).collect();
    ns.wait_for("ConfigMap", barrier, |barrier| {
        BTreeSet::from_iter(text(&barrier["data"]["ready"]).lines()) == uids
            && text(&barrier["data"]["head"]).lines().eq([head])
    });
}

/// Deletes a member's pod, and brings its replacement to the start barrier. The current webhook admits the replacement
/// from the release's layout, and must give it the environment variables that its peers expect.
pub fn replace(ns: &Namespace, host: &str, ip: &str) {
    let old = ns.pod_at(host);
    ns.delete("Pod", name(&old));
    let new = ns.pod_at(host);
    let [old_main, new_main] = [&old, &new].map(|pod| &pod["spec"]["containers"][0]);
    for field in ["env", "volumeMounts"] {
        // The token's volume has a random name, and only the pod's own agent reads the other two.
        let may_differ = ["kube-api-access", "rollcall-agent", "rollcall-wait"];
        let is_kept = |entry: &&Value| !may_differ.iter().any(|name| text(&entry["name"]).starts_with(name));
        let kept = list(&old_main[field]).iter().filter(is_kept);
        for entry in kept {
            assert!(list(&new_main[field]).contains(entry), "{host} has lost {entry}: {new_main}");
        }
    }
    ns.hold_at_barrier(name(&new), ip, Duration::ZERO);
}

fn the_barrier_opens_for_the_last_member(ns: &Namespace, _: &Objects) {
    let hosts = ["late-0", "late-1", "late-2"];
    assert_eq!(ns.file("late-wait", "ready"), "");
    assert_has(&ns.file("late-wait", "waiting"), &["late-2"]);
    assert_files_refreshed(ns, &hosts, || {
        ns.hold_at_barrier(name(&ns.pod_at("late-2")), "10.0.0.3", Duration::ZERO);
        wait_barrier_open(ns, "late-wait", &hosts, "10.0.0.1");
    });
    until_eq(|| ns.file("late-files", "peers"), "10.0.0.1,10.0.0.2,10.0.0.3,");
}

fn the_jobs_head_is_replaced(ns: &Namespace, before: &Objects) {
    let hosts = ["tune-0", "tune-1"];
    assert_files_refreshed(ns, &["tune-1"], || {
        replace(ns, "tune-0", "10.0.0.9");
        wait_barrier_open(ns, "tune-wait", &hosts, "10.0.0.9");
        until_eq(|| ns.file("tune-files", "peers"), "10.0.0.9,10.0.0.2,");
    });
    assert_not_recreated(before, &ns.pod_at("tune-1"));

    ns.run_host("tune-0", "10.0.0.9");
    for host in hosts {
        ns.end_pod(name(&ns.pod_at(host)), "Succeeded");
    }
    until_eq(|| ns.managed_objects(), [""; 0]);
}

fn a_job_sets_worker_is_replaced(ns: &Namespace, before: &Objects) {
    let hosts @ [launcher, head, replaced] = ["solve-launcher-0-0", "solve-worker-0-0", "solve-worker-1-0"];
    assert_files_refreshed(ns, &[launcher, head], || {
        replace(ns, replaced, "10.0.0.9");
        wait_barrier_open(ns, "solve-wait", &hosts, "10.0.0.2");
        until_eq(|| ns.file("solve-files", "peers"), "10.0.0.1,10.0.0.2,10.0.0.9,");
    });

    let new = ns.run_host(replaced, "10.0.0.9");
    the_launcher_reaches_its_workers(ns);
    // The launcher's remote shell looks up a host's pod here.
    until_eq(|| ns.file("solve-config", "pods"), format!("{head} {}\n{replaced} {new}\n", name(&ns.pod_at(head))));
    until_eq(|| ns.file("solve-config", "ready"), uid(&ns.pod_at(launcher)));
    for host in [launcher, head] {
        assert_not_recreated(before, &ns.pod_at(host));
    }
}

fn the_launcher_reaches_its_workers(ns: &Namespace) {
    let workers = ["solve-worker-0-0", "solve-worker-1-0"].map(|host| ns.pod_at(host));
    ns.wait_exec_allowed("solve-launcher", &workers.each_ref().map(name));
}

#[track_caller]
pub fn assert_not_recreated(before: &Objects, object: &Value) {
    assert!(before.values().any(|old| uid(old) == uid(object)), "{} is new", name(object));
}

/// The launcher's Job records which worker pod it started with. The MPIJob's status records that
/// one attempt has been used.
fn a_second_loss_uses_up_the_backoff_limit(ns: &Namespace, before: &Objects) {
    ns.delete("Pod", "retry-worker-0");
    ns.wait_event("retry", &["WorkerLost", "retry-worker-0"]);
    ns.end_launcher("retry", "Succeeded");
    let job = ns.wait_state("MPIJob", "retry", "Failed");
    assert_eq!(condition(&job, "Failed")["reason"], "WorkerLost");
    assert_not_recreated(before, &ns.get("Job", "retry-launcher"));
}

fn a_finished_job_stays_finished(ns: &Namespace) {
    let old = ns.patch("MPIJob", "allreduce", json!({"spec": {"numWorkers": 3}}));
    let new = ns.wait_state("MPIJob", "allreduce", "Succeeded");
    assert_eq!(new["status"]["completionTime"], old["status"]["completionTime"]);
}

fn the_history_server_follows_an_edit(ns: &Namespace) {
    ns.wait("NetworkPolicy", "history-rollcall");
    ns.patch("SparkHistoryServer", "history", json!({"spec": {"serviceType": "NodePort", "allowAnonymous": true}}));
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
    ns.wait_exec_allowed("train-launcher", &[]);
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
