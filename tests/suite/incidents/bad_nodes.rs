//! Members that keep failing on one node: which pods are evicted, and which nodes new pods avoid.

use crate::{
    lost_groups::supervised,
    support::{batch::*, jobs::*, user::*, *},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{path::PathBuf, sync::Once, time::Duration};

/// A namespace with the group controller and a viewer.
struct Scene {
    ns: Namespace,
    controller: Rollcall,
    viewer: PathBuf,
}

/// A supervised Job of two under `OnFailure`, with this `node-failure-limit` if there is one.
fn limited_job(name: &str, limit: Option<&str>) -> Value {
    let annotations = json!({"rollcall.dev/node-failure-limit": limit});
    let additions = json!({"metadata": {"annotations": annotations}, "spec": {"restartPolicy": "OnFailure"}});
    job(name, 2, merged(supervised(json!({})), additions))
}

/// A new pod of the `job`, as `replica` admits it.
fn admitted_pod(replica: &Rollcall, job: &Value) -> Value {
    let pod = merged(pods_of(job).remove(1), json!({"metadata": {"namespace": job["metadata"]["namespace"]}}));
    replica.mutate(&pod).accepts()
}

/// The nodes that `replica` makes a new pod of the `job` avoid.
fn avoided_nodes(replica: &Rollcall, job: &Value) -> Vec<String> {
    let pod = admitted_pod(replica, job);
    let terms = list(&pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]);
    let fields = terms.iter().map(|term| &term["preference"]["matchFields"][0]);
    fields.filter(|field| field["operator"] == "NotIn").map(|field| text(&field["values"][0]).to_owned()).collect()
}

impl Scene {
    fn start(namespace: &str) -> Self {
        let ns = ControlPlane::shared().api.namespace(namespace);
        // Kubernetes deletes the pods of a node that does not exist.
        static NODES: Once = Once::new();
        NODES.call_once(|| {
            for node in ["good", "bad", "spare"] {
                ns.api.cluster().create(&json!({"kind": "Node", "metadata": {"name": node}}));
            }
        });
        Self { controller: ns.controller("group"), viewer: ns.user_with("view"), ns }
    }

    /// Creates the `job` and runs its members on `good` and on `bad`. Returns the job as stored, and its pods' names.
    fn run(&self, job: &Value, bad: &str) -> (Value, [String; 2]) {
        let job = self.ns.create(job);
        let pods = [(0, "good"), (1, bad)].map(|(index, node)| self.place(&format!("{}-{index}", name(&job)), node));
        (job, pods)
    }

    fn place(&self, host: &str, node: &str) -> String {
        let pod = name(&self.ns.pod_at(host)).to_owned();
        self.ns.bind_pod(&pod, node);
        self.ns.supervise_pod(&pod, "10.0.0.1", Program::Running, Duration::ZERO);
        pod
    }

    /// Reports that the `pod` waits for a restart, with a record in which the member 1 has failed these `attempts`.
    fn crash(&self, pod: &str, attempts: std::ops::Range<i64>, fields: &Value) {
        let (now, last) = (Timestamp::now(), attempts.end - 1);
        let verdict = |attempt: i64| {
            let failed = now.as_millisecond() - last + attempt;
            let verdict = json!({"attempt": attempt, "started": failed - 1, "failed": failed, "cause": "exited"});
            merged(merged(verdict, json!({"candidates": [1], "exitCode": 1})), fields.clone())
        };
        let record =
            json!({"rollcall": 1, "reason": "ProgramFailed", "incidents": Vec::from_iter(attempts.map(verdict))});
        let mut main = self.ns.get("Pod", pod)["status"]["containerStatuses"][0].take();
        let second = format!("{now:.0}");
        let exit = json!({"exitCode": 1, "startedAt": second, "finishedAt": second, "message": record.to_string()});
        main["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let main = merged(main, json!({"lastState": {"terminated": exit}, "started": false, "ready": false}));
        let status = json!({"containerStatuses": [main], "conditions": [{"type": "Ready", "status": "False"}]});
        self.ns.patch("Pod", &format!("{pod}/status"), json!({"status": status}));
    }

    /// The host names of the pods that are terminating once the controller has nothing more to do for these `jobs`.
    fn evicted(&self, jobs: &[&str]) -> Vec<String> {
        jobs.iter().for_each(|job| self.controller.assert_no_more_writes(&self.ns, "Job", job));
        let pods = self.ns.list("Pod", "").into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        pods.map(|pod| text(&pod["spec"]["hostname"]).to_owned()).collect()
    }
}

#[test]
fn a_member_is_evicted_at_its_limit_and_not_again_when_the_failure_follows_it() {
    let scene = Scene::start("bad-node-move");
    let (job, [_, first]) = scene.run(&limited_job("j", Some("2")), "bad");
    scene.crash(&first, 0..1, &json!({}));
    wait_incidents(&scene.viewer, "job/j", &["j-1 Exited"]);
    assert_eq!((scene.evicted(&["j"]), avoided_nodes(&scene.controller, &job)), (vec![], vec![]));

    scene.crash(&first, 1..2, &json!({}));
    scene.ns.wait_event("j", &["EvictedFailingMember", &first, "2 failures on bad"]);
    until_eq(|| avoided_nodes(&scene.controller, &job), ["bad"]);
    assert_eq!(scene.controller.metric(&["rollcall_node_failures_total", "node=\"bad\""]), 2.0);

    let second = scene.place("j-1", "spare");
    scene.crash(&second, 2..5, &json!({}));
    wait_status(&scene.viewer, &["job/j"], 1, &["has moved to spare", "probably not the cause"]);
    assert_eq!(scene.evicted(&["j"]), ["j-1"]);
    assert_eq!(name(&scene.ns.pod_at("j-1")), second);
    until_eq(|| avoided_nodes(&scene.controller, &job), [""; 0]);
}

#[test]
fn a_member_stays_without_a_limit_when_it_is_pinned_and_when_an_eviction_would_fail_its_job() {
    let scene = Scene::start("bad-node-stay");
    let pinned = json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "bad"}}}}});
    for job in [
        limited_job("plain", None),
        merged(limited_job("pinned", Some("2")), pinned),
        merged(limited_job("spent", Some("2")), json!({"spec": {"backoffLimit": 1}})),
    ] {
        if name(&job) == "spent" {
            // This Job has already lost as many pods as it may.
            scene.ns.create(&job);
            scene.ns.fail_pod(name(&scene.ns.pod_at("spent-0")), 1, "");
            scene.ns.wait_for("Job", "spent", |job| job["status"]["failed"] == 1);
            scene.place("spent-0", "good");
            scene.crash(&scene.place("spent-1", "bad"), 0..2, &json!({}));
        } else {
            scene.crash(&scene.run(&job, "bad").1[1], 0..2, &json!({}));
        }
    }
    wait_status(&scene.viewer, &["job/plain"], 1, &["Check node bad"]);
    for (job, reason) in [("job/pinned", "Pinned"), ("job/spent", "BackoffLimit")] {
        until_eq(|| status_json(&scene.viewer, job)["unmovedMembers"][0]["reason"].clone(), reason);
    }
    assert_eq!(scene.evicted(&["plain", "pinned", "spent"]), [""; 0]);
    wait_status(&scene.viewer, &[], 1, &["Check node bad: 3 jobs suspect it, after 6 failures"]);
}

#[test]
fn records_that_name_another_jobs_pod_or_a_healthy_member_cause_no_eviction() {
    let scene = Scene::start("bad-node-forged");
    let (other, [_, other_pod]) = scene.run(&limited_job("other", Some("1")), "bad");
    let (job, [witness, _]) = scene.run(&limited_job("j", Some("1")), "bad");
    let other_uid = uid(&scene.ns.get("Pod", &other_pod)).to_owned();
    for owner in [&other, &job] {
        let failure = json!({"time": Timestamp::now().to_string(), "member": "other-1", "node": "bad"});
        let incident = merged(failure.clone(), json!({"reason": "Exited", "ownFailure": true, "group": "other"}));
        let moves = [merged(failure, json!({"failures": 9, "podUid": other_uid}))];
        let record = json!({"version": 1, "incidents": [incident], "nodes": {"moves": moves}});
        let metadata = json!({
            "name": format!("{}-incidents", name(owner)), "labels": {"rollcall.dev/incidents": "Job"},
            "annotations": {"rollcall.dev/avoided-nodes": "bad,Not A Node"},
            "ownerReferences": [
                {"apiVersion": "batch/v1", "kind": "Job", "name": name(owner), "uid": uid(owner), "controller": true},
            ],
        });
        scene.ns.create(
            &json!({"kind": "ConfigMap", "metadata": metadata, "data": {"incidents.json": record.to_string()}}),
        );
    }
    until_eq(|| avoided_nodes(&scene.controller, &other), ["bad"]);

    scene.crash(&witness, 0..2, &json!({"pod": other_uid}));
    wait_incidents(&scene.viewer, "job/j", &["other-1 Exited", "j-1 Exited", "j-1 Exited"]);
    scene.crash(&witness, 2..4, &json!({}));
    until_eq(|| status_json(&scene.viewer, "job/j")["totals"]["incidents"].take(), 5);
    assert_eq!(scene.evicted(&["j", "other"]), [""; 0]);
}

#[test]
fn a_replica_that_has_lost_the_api_server_still_admits_pods_that_avoid_the_suspect_node() {
    let scene = Scene::start("bad-node-offline");
    let (job, [_, pod]) = scene.run(&limited_job("j", None), "bad");
    scene.crash(&pod, 0..2, &json!({}));
    until_eq(|| avoided_nodes(&scene.controller, &job), ["bad"]);

    // This replica may not hold the Lease, and so never leads.
    let relay = Relay::to(&scene.ns.api.url);
    let args = ["--controllers=group", "--leader-elect", "--watch-namespace", &scene.ns.name];
    let standby = serve_with(&scene.ns.kubeconfig(&relay.url), &args);
    until_eq(|| avoided_nodes(&standby, &job), ["bad"]);
    relay.partition();
    assert_eq!(avoided_nodes(&standby, &job), ["bad"]);
    assert!(!standby.mutate(&admitted_pod(&standby, &job)).patched, "a second admission has changed the pod");
    assert_eq!(avoided_nodes(&ControlPlane::shared().webhook, &job), [""; 0]);

    scene.ns.kubectl(&["delete", "job", "j"], "").success();
    until_eq(|| avoided_nodes(&scene.controller, &job), [""; 0]);
}

#[test]
fn status_tells_a_preemption_from_a_drain_and_says_when_all_members_raise_one_error() {
    let scene = Scene::start("bad-node-causes");
    for (job, reason) in [("preempted", "PreemptionByScheduler"), ("drained", "EvictionByEvictionAPI")] {
        let (_, [_, pod]) = scene.run(&limited_job(job, None), "bad");
        let mut conditions = scene.ns.get("Pod", &pod)["status"]["conditions"].take();
        // Kubernetes withdraws a condition that is not recent.
        let now = format!("{:.0}", Timestamp::now());
        let target = json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": now});
        conditions.as_array_mut().unwrap().push(target);
        scene.ns.patch("Pod", &format!("{pod}/status"), json!({"status": {"conditions": conditions}}));
        scene.ns.api.request("DELETE", &scene.ns.path("Pod", &pod), "application/json", &json!({})).unwrap();
    }
    let (_, [_, pod]) = scene.run(&limited_job("torn", Some("1")), "bad");
    scene.crash(&pod, 0..2, &json!({"candidates": [1, 0], "error": "EOFError at load.py:7"}));

    wait_status(&scene.viewer, &["job/preempted"], 1, &["preempted-1 was preempted", "ongoing"]);
    wait_status(&scene.viewer, &["job/drained"], 1, &["drained-1 was evicted through the Eviction API"]);
    wait_status(&scene.viewer, &["job/torn"], 1, &["2 attempts in a row: EOFError at load.py:7", "all members"]);
    assert_eq!(scene.evicted(&["torn"]), ["drained-1", "preempted-1"]);
}

#[test]
fn the_limit_must_be_a_positive_number() {
    for limit in ["0", "-1", "two", ""] {
        Rollcall::shared().admit(&limited_job("j", Some(limit))).rejects(&["node-failure-limit", "whole number"]);
    }
}
