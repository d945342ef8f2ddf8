//! The plans for an MPIJob at each point of its lifecycle.

use super::{CONTROLLER, KIND};
use crate::{
    controllers::{
        plan::{Objects, Plan},
        testing::*,
    },
    live::cache::Kind,
    model::custom_resource::State,
};
use serde_json::{Value, json};
use std::time::Duration;

fn job(rest: Value) -> TestObject {
    let template = json!({"spec": {"containers": [{"name": "main", "image": "mpi"}]}});
    let spec = json!({"numWorkers": 2, "launcherTemplate": template, "workerTemplate": template});
    object(KIND, "j").with(json!({"spec": spec})).with(rest)
}

fn workers() -> TestObject {
    object(Kind::STATEFUL_SET, "j-worker").owned_by(&object(KIND, "j"))
}

fn worker(index: u32) -> TestObject {
    ready_pod(&format!("j-worker-{index}")).owned_by(&workers())
}

/// The reason of the final condition.
fn final_reason(plan: Plan) -> String {
    plan.report.unwrap().conditions.remove(2).reason
}

#[test]
fn the_role_names_only_the_jobs_own_live_pods() {
    let granted = |pods: &[TestObject]| {
        wanted(&plan(&CONTROLLER, &[&[job(json!({})), workers()], pods].concat()), Kind::ROLE)["rules"].take()
    };
    assert_eq!(granted(&[]), json!([]));
    let foreign = worker(0).owned_by(&object(Kind::STATEFUL_SET, "foreign"));
    assert_eq!(granted(&[worker(1), worker(2), foreign])[1]["resourceNames"], json!(["j-worker-1"]));
    assert_eq!(granted(&[worker(0).with(json!({"metadata": {"deletionTimestamp": NOW}}))]), json!([]));
}

#[test]
fn a_missing_worker_is_removed_from_the_role_even_if_live_reads_fail() {
    let fixture = [job(json!({"status": {"startTime": at(0, 0)}})), workers(), worker(1)];
    let role = wanted(&plan_with_live(&CONTROLLER, &fixture, None), Kind::ROLE);
    assert_eq!(role["rules"][1]["resourceNames"], json!(["j-worker-1"]));
}

#[test]
fn the_launcher_starts_when_every_worker_is_ready() {
    assert!(wanted(&plan(&CONTROLLER, &[job(json!({})), workers(), worker(0)]), Kind::JOB).is_null());
    let launcher = wanted(&plan(&CONTROLLER, &[job(json!({})), workers(), worker(0), worker(1)]), Kind::JOB);
    let pod = &launcher["spec"]["template"]["spec"];
    assert_eq!(
        [&pod["restartPolicy"], &pod["serviceAccountName"], &pod["initContainers"][0]["image"]],
        ["Never", "j-launcher", "agent"]
    );
}

#[test]
fn a_field_that_is_newer_than_rollcall_reaches_the_pods() {
    let job = job(json!({"spec": {"workerTemplate": {"spec": {"newField": 1}}}}));
    assert_eq!(wanted(&plan(&CONTROLLER, &[job]), Kind::STATEFUL_SET)["spec"]["template"]["spec"]["newField"], 1);
}

#[test]
fn the_deadline_counts_from_the_start_and_is_recorded_before_any_clean_up() {
    let started = |seconds: i64| {
        let job =
            job(json!({"spec": {"activeDeadlineSeconds": seconds}, "status": {"startTime": "2026-01-01T11:59:00Z"}}));
        plan(&CONTROLLER, &[job])
    };
    assert_eq!(started(70).recheck, Some(Duration::from_secs(10)));
    assert_eq!(started(i64::MAX).report.unwrap().state, State::Waiting);
    assert!(matches!(started(60).objects, Objects::Untouched));
    assert_eq!(final_reason(started(60)), "DeadlineExceeded");
}

#[test]
fn a_launcher_that_vanished_is_not_started_again() {
    let plan = plan(&CONTROLLER, &[job(json!({"status": {"launchTime": NOW}})), workers(), worker(0), worker(1)]);
    assert_eq!(final_reason(plan), "LauncherDeleted");
}

#[test]
fn an_unobserved_suspension_is_recorded_and_then_ends_the_old_run() {
    let first = plan(&CONTROLLER, &[job(json!({"status": {"revision": "earlier", "launchTime": NOW}})), workers()]);
    assert!(matches!(first.objects, Objects::Untouched));
    assert_eq!(first.report.unwrap().details.get("launchTime"), Some(&Value::Null));

    let second = plan(&CONTROLLER, &[job(json!({"status": {"revision": "earlier"}})), workers()]);
    assert!(wanted(&second, Kind::STATEFUL_SET).is_null());
    assert_eq!(second.report.unwrap().details.get("revision"), Some(&Value::Null));
}

/// A different hash would restart every running job at an upgrade.
#[test]
fn the_revision_of_a_stored_job_never_changes() {
    let report = plan(&CONTROLLER, &[job(json!({}))]).report.unwrap();
    assert_eq!(report.details["revision"], "e7dc1e6bfa475a91c27f5512d2226f05e8aee0bf");
}

/// A time in the hour before `NOW`.
fn at(minute: u32, second: u32) -> String {
    format!("2026-01-01T11:{minute:02}:{second:02}Z")
}

fn running(since: String) -> Value {
    json!({"running": {"startedAt": since}})
}

fn ended(since: String, until: String) -> Value {
    json!({"terminated": {"startedAt": since, "finishedAt": until, "exitCode": 0}})
}

fn killed(time: String, reason: &str) -> Value {
    json!({"terminated": {"startedAt": at(0, 0), "finishedAt": time, "exitCode": 137, "reason": reason}})
}

fn with_container(pod: &TestObject, restarts: u32, state: Value, last_state: Value) -> TestObject {
    let status = json!({"name": "main", "restartCount": restarts, "state": state, "lastState": last_state});
    pod.with(json!({"spec": {"containers": [{"name": "main"}]}, "status": {"containerStatuses": [status]}}))
}

/// The second worker as it was when the launcher was created.
fn original() -> TestObject {
    with_container(&worker(1), 0, running(at(0, 0)), json!({}))
}

/// The second worker, whose first run ended at `time`.
fn restarted(time: String) -> TestObject {
    with_container(&worker(1), 1, running(time.clone()), ended(at(0, 0), time))
}

fn replacement(since: String) -> TestObject {
    with_container(&worker(1), 0, running(since), json!({})).with(json!({"metadata": {"uid": "new"}}))
}

/// The second worker, with a grace period of a minute that ends at `time`.
fn deleted(time: String) -> TestObject {
    original().with(json!({"metadata": {"deletionTimestamp": time, "deletionGracePeriodSeconds": 60}}))
}

/// The objects of a job whose launcher ran from 11:10 to 11:20 and exited with 0, and whose Job was complete at
/// `completed`. The caller adds the second worker.
fn after_launch(spec: Value, completed: &str) -> Vec<TestObject> {
    let made = wanted(&plan(&CONTROLLER, &[job(json!({})), workers(), worker(0), original()]), Kind::JOB);
    let complete = json!({"type": "Complete", "status": "True", "lastTransitionTime": completed});
    let launcher = object(Kind::JOB, "j-launcher").owned_by(&object(KIND, "j")).with(json!({
        "metadata": {"annotations": made["metadata"]["annotations"]},
        "status": {"conditions": [complete], "completionTime": completed, "succeeded": 1},
    }));
    let pod = with_container(&pod("j-launcher-a").owned_by(&launcher), 0, ended(at(10, 0), at(20, 0)), json!({}));
    let status = json!({"startTime": at(0, 0), "launchTime": at(9, 0)});
    vec![job(json!({"spec": spec, "status": status})), workers(), worker(0), launcher, pod]
}

/// `Succeeded`, or else the worker whose loss the plan records.
fn outcome(plan: Plan) -> String {
    let report = plan.report.unwrap();
    report.details["workerLoss"]["worker"].as_str().map_or_else(|| report.state.to_string(), str::to_owned)
}

fn outcome_with(second_worker: &[TestObject]) -> String {
    outcome(plan(&CONTROLLER, &[&after_launch(json!({}), &at(20, 2)), second_worker].concat()))
}

#[test]
fn a_worker_that_did_not_last_through_the_attempt_is_lost() {
    let conditions = json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
    let cases = [
        ("replaced", replacement(at(15, 0))),
        ("replaced only after the end, as when a quota blocked its pod", replacement(at(50, 0))),
        ("replaced too close to the start to tell", replacement(at(9, 59))),
        ("restarted", restarted(at(15, 0))),
        ("restarted too close to the end to tell", restarted(at(20, 1))),
        ("killed, and slow to be torn down", with_container(&worker(1), 0, killed(at(20, 4), "Error"), json!({}))),
        ("out of memory at some time", with_container(&worker(1), 0, killed(at(20, 30), "OOMKilled"), json!({}))),
        ("restarted twice", with_container(&worker(1), 2, running(at(40, 0)), ended(at(15, 0), at(40, 0)))),
        ("crashed", with_container(&worker(1), 0, json!({"waiting": {}}), ended(at(0, 0), at(15, 0)))),
        ("still terminating", deleted(at(20, 30))),
        ("evicted", worker(1).with(json!({"status": {"phase": "Failed"}}))),
        ("on an unreachable node", original().with(json!({"status": {"conditions": conditions}}))),
        ("found dead after a reboot", with_container(&worker(1), 1, running(at(30, 0)), killed(at(30, 0), "Unknown"))),
    ];
    for (case, worker) in cases {
        assert_eq!(outcome_with(&[worker]), "j-worker-1", "{case}");
    }
    assert_eq!(outcome_with(&[]), "j-worker-1");
}

#[test]
fn a_disruption_before_or_after_the_attempt_is_not_a_loss() {
    let unready = json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "False"}]);
    let cases = [
        ("undisturbed", original()),
        ("failing its readiness probe", original().with(json!({"status": {"conditions": unready}}))),
        ("replaced before", replacement(at(9, 30))),
        ("restarted before", restarted(at(9, 30))),
        ("restarted after", restarted(at(20, 10))),
        ("killed after", with_container(&worker(1), 0, killed(at(20, 10), "Error"), json!({}))),
        ("deleted after", deleted(at(21, 10))),
    ];
    for (case, worker) in cases {
        assert_eq!(outcome_with(&[worker]), "Succeeded", "{case}");
    }
    assert_eq!(outcome(plan(&CONTROLLER, &after_launch(json!({"elastic": true}), NOW))), "Succeeded");
    let scaled_down_before_the_marks_are_updated = after_launch(json!({"numWorkers": 1}), &at(20, 2));
    assert_eq!(outcome(plan(&CONTROLLER, &scaled_down_before_the_marks_are_updated)), "Succeeded");
}

#[test]
fn success_waits_for_the_kubelets_and_is_confirmed_by_the_api_server() {
    let just_now = plan(&CONTROLLER, &[after_launch(json!({}), NOW), vec![original()]].concat());
    assert_eq!(just_now.recheck, Some(Duration::from_secs(3)));
    assert_eq!(outcome(just_now), "Running");

    let fixture = |worker: TestObject| [after_launch(json!({}), &at(20, 2)), vec![worker]].concat();
    assert_eq!(
        outcome(plan_with_live(&CONTROLLER, &fixture(original()), Some(&fixture(restarted(at(15, 0)))))),
        "j-worker-1"
    );
}

#[test]
fn a_launcher_that_hangs_after_a_loss_is_given_a_minute() {
    let seen_at = |time: String, backoff_limit: u32| {
        let loss = json!({"worker": "j-worker-1", "time": time, "launcherUID": "Job j-launcher", "attempts": 1});
        let status = json!({"startTime": at(0, 0), "launchTime": at(9, 0), "workerLoss": loss});
        let job = job(json!({"spec": {"backoffLimit": backoff_limit}, "status": status}));
        let launcher = object(Kind::JOB, "j-launcher").owned_by(&job);
        plan(
            &CONTROLLER,
            &[job, workers(), worker(0), worker(1), ready_pod("j-launcher-a").owned_by(&launcher), launcher],
        )
    };
    assert_eq!(seen_at(at(59, 10), 1).recheck, Some(Duration::from_secs(10)));
    assert_eq!(seen_at(at(59, 0), 1).report.unwrap().details["launchTime"], Value::Null);
    assert_eq!(final_reason(seen_at(at(59, 0), 0)), "WorkerLost");
}

#[test]
fn a_launcher_that_has_restarted_in_place_since_the_loss_is_replaced_at_once() {
    let loss = json!({"worker": "j-worker-1", "time": at(59, 50), "launcherUID": "Job j-launcher", "attempts": 1});
    let job = job(json!({"status": {"startTime": at(0, 0), "launchTime": at(9, 0), "workerLoss": loss}}));
    let launcher = object(Kind::JOB, "j-launcher").owned_by(&job);
    let pod = with_container(&ready_pod("j-launcher-a").owned_by(&launcher), 1, running(at(59, 55)), json!({}));
    let plan = plan(&CONTROLLER, &[job, workers(), worker(0), launcher, pod]);
    assert_eq!(plan.report.unwrap().details["launchTime"], Value::Null);
}
