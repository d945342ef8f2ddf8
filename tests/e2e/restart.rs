//! `restart` under real kubelets, with a stub program. `alone/restart.rs` uses a real training program.

use crate::{
    support::{
        agents::STAND_IN,
        batch::*,
        jobs::uid,
        objects::IMAGE,
        user::{wait_incidents, wait_status},
    },
    *,
};

/// A template with `restart: group` that runs a shell `script`. A test fails if a pod uses up its whole grace period.
pub fn supervised(script: &str, restart_policy: &str) -> Value {
    let spec = json!({"restartPolicy": restart_policy, "terminationGracePeriodSeconds": 3600});
    merged(template(IMAGE, &["sh", "-c", script], json!({"rollcall.dev/restart": "group"})), json!({"spec": spec}))
}

/// A [`supervised`] template with `restart: containers`.
pub fn restarting_containers(script: &str) -> Value {
    merged(
        supervised(script, "OnFailure"),
        json!({"metadata": {"annotations": {"rollcall.dev/restart": "containers"}}}),
    )
}

/// The record in the termination message of the previous run of a pod's main container.
#[track_caller]
pub fn last_record(pod: &Value) -> Value {
    let message = text(&container_status(pod, "main")["lastState"]["terminated"]["message"]);
    serde_json::from_str(message.lines().next().unwrap_or_default())
        .unwrap_or_else(|_| panic!("no record: {message:?}"))
}

/// Identifies one run of a pod's main container, by the pod's UID and the restart count.
pub fn container_run(pod: &Value) -> (String, u64) {
    (uid(pod).to_owned(), container_status(pod, "main")["restartCount"].as_u64().unwrap_or(0))
}

impl Sandbox {
    /// Waits until the current pod of each host has logged `message` and is ready, and returns the pods.
    #[track_caller]
    pub fn wait_all_logged<const N: usize>(&self, hosts: [&str; N], message: &str) -> [Value; N] {
        hosts.map(|host| {
            let says_it = |pod: &Value| self.logs(name(pod), "main").contains(message);
            self.running(name(&until(&format!("{message:?} from {host}"), || self.pod_at(host), says_it)))
        })
    }

    /// Sends a signal to the pod's agent, which forwards it to the program.
    pub fn signal(&self, pod: &Value, signal: &str) {
        // The container may exit before `exec` reports the command's result.
        self.exec(name(pod), &["kill", "-s", signal, "1"], "");
    }

    /// Crashes the program of the first of two `hosts`, and returns the pods of the next attempt. The second host's
    /// container must not restart.
    #[track_caller]
    pub fn crash_first(&self, hosts: [&str; 2]) -> [Value; 2] {
        let before = self.wait_all_logged(hosts, "started 0");
        self.signal(&before[0], "USR1");
        let after = self.wait_all_logged(hosts, "started 1");
        assert_eq!(container_run(&after[1]), container_run(&before[1]));
        after
    }
}

#[test]
fn a_crash_costs_one_pod_and_a_suspension_waits_for_no_grace_period() {
    let ns = Sandbox::restricted("restart-never");
    ns.create(&job("j", 2, supervised(STAND_IN, "Never")));
    ns.crash_first(["j-0", "j-1"]);
    assert_eq!(ns.wait_for("Job", "j", |job| job["status"]["ready"] == 2)["status"]["failed"], 1);
    wait_status(&ns.user_with("view"), &["job/j"], 0, &["whole, 2 of 2 present"]);

    ns.patch("Job", "j", json!({"spec": {"suspend": true}}));
    until_eq(|| ns.list("Pod", "").iter().filter(|pod| pod["status"]["phase"] == "Running").count(), 0);
    assert_eq!(ns.get("Job", "j")["status"]["succeeded"], Value::Null);
}

#[test]
fn a_crash_on_every_attempt_ends_the_job_at_its_backoff_limit() {
    let ns = Sandbox::restricted("restart-limit");
    ns.create(&merged(job("j", 3, supervised("exit 42", "Never")), json!({"spec": {"backoffLimit": 1}})));
    assert!(!ns.job_outcome("j"));
    assert_eq!(jobs::condition(&ns.get("Job", "j"), "Failed")["reason"], "BackoffLimitExceeded");
    let exit_code = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].clone();
    until_eq(|| ns.list("Pod", "").iter().map(exit_code).collect::<Vec<_>>(), [42, 42]);
}

#[test]
fn a_group_that_lacks_a_member_starts_no_program_and_its_timeout_says_who_was_missing() {
    let ns = Sandbox::restricted("restart-missing");
    let unplaced =
        json!({"metadata": {"annotations": {"rollcall.dev/wait-timeout": "20s"}}, "spec": {"schedulerName": "none"}});
    ns.create(&job("j", 2, merged(supervised(STAND_IN, "Never"), unplaced)));
    let first = ns.pod_at("j-0");
    ns.bind_pod(name(&first), CONTROL_NODE);
    let why = "gave up after 20s, waiting for 1 of 2 members to be present; j-1";
    let ended = ns.wait_for("Pod", name(&first), |pod| pod["status"]["phase"] == "Failed");
    assert_has(text(&ended["status"]["containerStatuses"][0]["state"]["terminated"]["message"]), &[why]);
    assert!(!ns.logs(name(&first), "main").contains("started"));
}

#[test]
fn a_job_set_restarts_in_place_across_its_jobs_and_ends_together() {
    install_jobset_and_lws_crds();
    let ns = Sandbox::restricted("restart-job-set");
    ns.start_job_set(&job_set("js", &[replicated("a", 2, 1, supervised(STAND_IN, "OnFailure"))]));
    let pods = ns.crash_first(["js-a-1-0", "js-a-0-0"]);
    assert_eq!(container_run(&pods[0]).1, 1);
    pods.iter().for_each(|pod| ns.signal(pod, "USR2"));
    assert!(ns.job_outcome("js-a-0") && ns.job_outcome("js-a-1"));
}

/// Crashes the program of the first of `hosts`, whose script cannot run twice in one container, and lets the next attempt
/// finish.
#[track_caller]
fn assert_every_container_restarts(ns: &Sandbox, hosts: [&str; 3]) {
    let before = ns.wait_all_logged(hosts, "started 0");
    ns.signal(&before[0], "USR1");
    ns.wait_all_logged(hosts, "started 1");
    let after = before.map(|pod| ns.wait_for("Pod", name(&pod), |pod| container_run(pod).1 > 0));
    assert_eq!(after.each_ref().map(|pod| container_run(pod).1), [1; 3]);
    let reasons = after.each_ref().map(|pod| last_record(pod)["reason"].take());
    assert_eq!(reasons, ["ProgramFailed", "GroupRestart", "GroupRestart"]);
    after.iter().for_each(|pod| ns.signal(pod, "USR2"));
}

fn with_set_up_step() -> Value {
    restarting_containers(&format!("set -e; mkdir /tmp/out; {STAND_IN}"))
}

#[test]
fn restart_containers_recovers_a_job_whose_set_up_cannot_run_twice() {
    let ns = Sandbox::restricted("containers-job");
    ns.create(&job("j", 3, with_set_up_step()));
    assert_every_container_restarts(&ns, ["j-2", "j-0", "j-1"]);
    assert!(ns.job_outcome("j"));
    wait_incidents(&ns.user_with("view"), "job/j", &["j-2 Exited"]);
}

#[test]
fn restart_containers_recovers_a_job_set_whose_head_has_crashed() {
    install_jobset_and_lws_crds();
    let ns = Sandbox::restricted("containers-job-set");
    let jobs = [replicated("a", 1, 1, with_set_up_step()), replicated("b", 1, 2, with_set_up_step())];
    ns.start_job_set(&job_set("js", &jobs));
    assert_every_container_restarts(&ns, ["js-a-0-0", "js-b-0-0", "js-b-0-1"]);
    assert!(ns.job_outcome("js-a-0") && ns.job_outcome("js-b-0"));
    wait_incidents(&ns.user_with("view"), "jobset/js", &["js-a-0-0 Exited"]);
}

#[test]
fn a_crash_in_a_leader_worker_set_restarts_every_container_in_its_pod() {
    let ns = Sandbox::restricted("restart-set");
    ns.create_service("s");
    ns.create_leaders("s", 1, 2, supervised(STAND_IN, "Always"));
    ns.create_workers("s-0", supervised(STAND_IN, "Always"));
    let hosts = ["s-0", "s-0-1"];
    let before = ns.wait_all_logged(hosts, "started 0");
    ns.signal(&before[0], "USR1");
    ns.wait_all_logged(hosts, "started 1");
    for pod in before {
        until_eq(|| container_run(&ns.get("Pod", name(&pod))), (uid(&pod).to_owned(), 1));
    }
}

#[test]
fn the_example_job_survives_a_crash_and_records_it() {
    let ns = Sandbox::restricted("restart-example");
    apply_example(&ns, "examples/first-crash.yaml", IMAGE);
    assert!(ns.job_outcome("crash"));
    let message = ["succeeded", "crash-1", "Exited 1", "| rank 1 has run out of luck"];
    wait_status(&ns.user_with("view"), &["job/crash"], 0, &message);
}
