//! The plans for an MPIJob at each point of its life.

use super::{CONTROLLER, KIND};
use crate::{
    api::State,
    cache::Kind,
    reconcile::{
        plan::{Objects, Plan},
        scene::*,
    },
};
use serde_json::{Value, json};
use std::time::Duration;

fn job(rest: Value) -> Draft {
    let template = json!({"spec": {"containers": [{"name": "main", "image": "mpi"}]}});
    let spec = json!({"numWorkers": 2, "launcherTemplate": template, "workerTemplate": template});
    object(KIND, "j").with(json!({"spec": spec})).with(rest)
}

fn workers() -> Draft {
    object(Kind::STATEFUL_SET, "j-worker").owned_by(&object(KIND, "j"))
}

fn worker(index: u32) -> Draft {
    ready_pod(&format!("j-worker-{index}")).owned_by(&workers())
}

/// The reason of the final condition.
fn final_reason(plan: Plan) -> String {
    plan.report.unwrap().conditions.remove(2).reason
}

#[test]
fn only_live_pods_of_its_own_are_granted() {
    let granted = |pods: &[Draft]| {
        wanted(&plan(&CONTROLLER, &[&[job(json!({})), workers()], pods].concat()), Kind::ROLE)["rules"].take()
    };
    assert_eq!(granted(&[]), json!([]));
    let strangers = worker(0).owned_by(&object(Kind::STATEFUL_SET, "stranger"));
    assert_eq!(granted(&[worker(1), worker(2), strangers])[1]["resourceNames"], json!(["j-worker-1"]));
    assert_eq!(granted(&[worker(0).with(json!({"metadata": {"deletionTimestamp": NOW}}))]), json!([]));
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
fn a_suspension_that_nobody_saw_still_ends_the_old_run_after_recording_that() {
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
