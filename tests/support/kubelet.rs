//! A fake kubelet: the test control plane has no node, so tests report their pods' status themselves.

use super::{Namespace, eventually, list, name};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

/// The state of the program in a supervised container that is running.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    NotStarted,
    Running,
    Stopped,
}

impl Namespace {
    /// Reports a pod as running and ready. A pod that was already running keeps its start time.
    pub fn try_run_pod(&self, pod: &str, ip: &str) -> Result<Value, String> {
        let pod = self.api.fetch(&self.path("Pod", pod))?;
        let status = json!({
            "phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}],
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        self.report(&pod, status, |started_at| json!({"running": {"startedAt": started_at}}))
    }

    /// Waits for a pod to exist, and puts it on `node` as a scheduler would.
    #[track_caller]
    pub fn bind_pod(&self, pod: &str, node: &str) {
        self.wait("Pod", pod);
        let binding = json!({"kind": "Binding", "metadata": {"name": pod}, "target": {"name": node}});
        self.api.request("POST", &self.path("Pod", &format!("{pod}/binding")), "application/json", &binding).unwrap();
    }

    /// Waits for a pod to exist, and reports it as running and ready.
    #[track_caller]
    pub fn run_pod(&self, pod: &str, ip: &str) {
        eventually(pod, || self.try_run_pod(pod, ip));
    }

    /// Waits for a pod to exist, and reports that its last init container, the agent, has been running for this long.
    #[track_caller]
    pub fn hold_at_barrier(&self, pod: &str, ip: &str, waited: Duration) {
        let since = format!("{:.0}", Timestamp::now() - waited);
        let found = self.wait("Pod", pod);
        let (agent, earlier) = list(&found["spec"]["initContainers"]).split_last().unwrap();
        let mut statuses: Vec<_> =
            earlier.iter().map(|container| completed_init_container(container, &since)).collect();
        statuses.push(container_status(agent, json!({"running": {"startedAt": since}})));
        let status = json!({"podIP": ip, "podIPs": [{"ip": ip}], "initContainerStatuses": statuses});
        self.patch("Pod", &format!("{pod}/status"), json!({"status": status}));
    }

    /// Waits for a supervised pod to exist, and reports that its container runs, and that its `program` has been in this
    /// state for a `duration`. The probes' results are those of Rollcall's own probes.
    pub fn supervise_pod(&self, pod: &str, ip: &str, program: Program, duration: Duration) {
        let found = self.wait("Pod", pod);
        let since = format!("{:.0}", Timestamp::now() - duration);
        let mut main = container_status(&found["spec"]["containers"][0], json!({"running": {"startedAt": since}}));
        main["started"] = (program != Program::NotStarted).into();
        main["ready"] = (program == Program::Running).into();
        let ready = if program == Program::Running { "True" } else { "False" };
        let conditions = ["Ready", "ContainersReady"]
            .map(|kind| json!({"type": kind, "status": ready, "lastTransitionTime": since}));
        let init_containers = list(&found["spec"]["initContainers"]).iter();
        let status = json!({
            "phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions,
            "containerStatuses": [main],
            "initContainerStatuses": Vec::from_iter(init_containers.map(|one| completed_init_container(one, &since))),
        });
        self.patch("Pod", &format!("{pod}/status"), json!({"status": status}));
    }

    /// Waits for a pod to exist, and reports that its container has crashed and is to be restarted.
    pub fn crash_pod(&self, pod: &str) {
        let found = self.wait("Pod", pod);
        let back_off = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let mut main = container_status(&found["spec"]["containers"][0], back_off);
        main["lastState"] = terminated(3, &now());
        main["restartCount"] = 2.into();
        let conditions = json!([{"type": "Ready", "status": "False"}]);
        let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": [main]});
        self.patch("Pod", &format!("{pod}/status"), json!({"status": status}));
    }

    /// Runs an MPIJob's first `count` workers, at 10.0.0.1 and up.
    pub fn run_workers(&self, job: &str, count: u32) {
        for index in 0..count {
            self.run_pod(&format!("{job}-worker-{index}"), &format!("10.0.0.{}", index + 1));
        }
    }

    /// Waits for an MPIJob's launcher, and reports that it has ended in `phase`: `Succeeded` or `Failed`.
    pub fn end_launcher(&self, job: &str, phase: &str) {
        self.end_pod(name(&self.launcher_pod(job)), phase);
    }

    /// Reports that a pod has ended in `phase`: `Succeeded` or `Failed`.
    pub fn end_pod(&self, pod: &str, phase: &str) {
        let exit_code = match phase {
            "Succeeded" => 0,
            "Failed" => 1,
            _ => panic!("a pod does not end in the phase {phase}"),
        };
        let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]});
        self.report(&self.get("Pod", pod), status, |started_at| terminated(exit_code, started_at)).unwrap();
    }

    /// Reports that a pod has failed with this exit `code` and this error `output`.
    pub fn fail_pod(&self, pod: &str, code: i32, output: &str) {
        let status = json!({"phase": "Failed", "conditions": [{"type": "Ready", "status": "False"}]});
        let state =
            |started_at: &str| super::merged(terminated(code, started_at), json!({"terminated": {"message": output}}));
        self.report(&self.get("Pod", pod), status, state).unwrap();
    }

    /// Writes `status` with an entry for each container. `state` turns a container's start time into its state.
    fn report(&self, pod: &Value, mut status: Value, state: impl Fn(&str) -> Value) -> Result<Value, String> {
        // The containers start together with their pod.
        let started_at = pod["status"]["startTime"].as_str().map_or_else(now, str::to_owned);
        let of_container = |container: &Value| container_status(container, state(&started_at));
        let of_init_container = |container: &Value| {
            let is_sidecar = container["restartPolicy"] == "Always";
            if is_sidecar { of_container(container) } else { completed_init_container(container, &started_at) }
        };
        status["containerStatuses"] = list(&pod["spec"]["containers"]).iter().map(of_container).collect();
        status["initContainerStatuses"] = list(&pod["spec"]["initContainers"]).iter().map(of_init_container).collect();
        status["startTime"] = started_at.into();

        // With the UID, so that a replacement pod with the same name does not get this pod's status.
        let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
        self.try_patch("Pod", &format!("{}/status", name(pod)), patch)
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// The state of a container that has ended just now.
fn terminated(exit_code: i32, started_at: &str) -> Value {
    let reason = if exit_code == 0 { "Completed" } else { "Error" };
    json!({"terminated": {"exitCode": exit_code, "reason": reason, "startedAt": started_at, "finishedAt": now()}})
}

fn container_status(container: &Value, state: Value) -> Value {
    let is_running = state["running"].is_object();
    json!({
        "name": container["name"], "image": container["image"], "imageID": "",
        "restartCount": 0, "started": is_running, "ready": is_running, "state": state,
    })
}

/// An init container that is not a sidecar has ended before its pod runs, and from then on counts as ready.
fn completed_init_container(container: &Value, started_at: &str) -> Value {
    let mut status = container_status(container, terminated(0, started_at));
    status["state"]["terminated"]["finishedAt"] = started_at.into();
    status["ready"] = true.into();
    status
}
