//! Tests that disrupt the whole cluster: they stop Rollcall, the API server or a node, or need all of the CPU.
//!
//! The `run` script first runs all other tests in parallel, and then the tests in modules named `alone` one at a time.

mod availability;
mod following_files;
mod frozen_kubelet;
mod installing;
mod load;
mod lost_members;
mod ray;
mod restart;

use crate::*;
use std::path::Path;

/// Asserts that tests are running one at a time. Call this before disrupting the whole cluster.
#[track_caller]
pub fn assert_alone() {
    let threads = std::env::var("RUST_TEST_THREADS");
    assert_eq!(threads.as_deref(), Ok("1"), "this disrupts other tests: move the test to a module named `alone`");
}

/// Runs a disruptive subcommand of `tests/e2e/cluster`.
#[track_caller]
pub fn disturb(args: &[&str]) {
    assert_alone();
    Output::of(Command::new(project("tests/e2e/cluster")).args(args), "").success();
}

/// Waits until `rollcall status -o json` exits with `code` and prints a summary of `target` that `is_expected`.
#[track_caller]
fn wait_summary(kubeconfig: &Path, target: &str, code: i32, is_expected: impl Fn(&Value) -> bool) {
    let status = || support::user::status(kubeconfig, &[target, "-o", "json"]);
    until(&format!("the expected status of {target}"), status, |output| {
        output.code == Some(code) && serde_json::from_str(&output.stdout).is_ok_and(|summary| is_expected(&summary))
    });
}

/// Waits until `rollcall status` reports that `target` is `whole`, with all of its `size` members present.
#[track_caller]
fn wait_whole(kubeconfig: &Path, target: &str, size: u32) {
    wait_summary(kubeconfig, target, 0, |summary| {
        summary["state"] == "whole" && summary["present"] == size && summary["size"] == size
    });
}

/// Keeps Rollcall scaled to 0 replicas until dropped.
pub struct Outage;

impl Outage {
    pub fn begin() -> Self {
        assert_alone();
        API.within(SYSTEM).patch("Deployment", "rollcall", json!({"spec": {"replicas": 0}}));
        until_eq(|| API.within(SYSTEM).list("Pod", "").len(), 0);
        Self
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        API.within(SYSTEM).patch("Deployment", "rollcall", json!({"spec": {"replicas": 2}}));
        wait_until_admitting(&API);
    }
}
