//! A user with one of Kubernetes' own roles, who runs `rollcall status`.

use super::{Namespace, Output, list, rollcall, text, until};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

impl Namespace {
    /// Writes the kubeconfig of a new user who has this ClusterRole here, and no other permission.
    pub fn user_with(&self, role: &str) -> PathBuf {
        self.create(&json!({"kind": "ServiceAccount", "metadata": {"name": role}}));
        self.bind(role, "ClusterRole", role);
        until("the role", || self.allows(role, "list", "mpijobs.rollcall.dev", ""), |allows| *allows);
        self.kubeconfig_of(role, &self.api.url)
    }

    /// Sets a quota on the number of pods, and waits until it is in force.
    pub fn limit_pods(&self, pods: u32) {
        self.create(&json!({"kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": {"pods": pods}}}));
        self.wait_for("ResourceQuota", "few", |quota| quota["status"]["used"].is_object());
    }
}

/// Runs `rollcall status`.
pub fn status(kubeconfig: &Path, args: &[&str]) -> Output {
    Output::of(rollcall().env("KUBECONFIG", kubeconfig).arg("status").args(args), "")
}

/// Waits until `rollcall status` exits with `code` and prints all these `fragments`, however it breaks its lines.
#[track_caller]
pub fn wait_status(kubeconfig: &Path, args: &[&str], code: i32, fragments: &[&str]) -> String {
    let matches = |output: &Output| {
        let text = output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        output.code == Some(code) && fragments.iter().all(|fragment| text.contains(fragment))
    };
    until(&format!("the status {code} and {fragments:?}"), || status(kubeconfig, args), matches).stdout
}

/// What `rollcall status -o json` prints for a `job`, or null.
pub fn status_json(kubeconfig: &Path, job: &str) -> Value {
    serde_json::from_str(&status(kubeconfig, &[job, "-o", "json"]).stdout).unwrap_or_default()
}

/// Waits until `rollcall status` has these incidents of a `job`, each as its member and its reason, and returns them.
#[track_caller]
pub fn wait_incidents(kubeconfig: &Path, job: &str, expected: &[&str]) -> Vec<Value> {
    let incidents = || list(&status_json(kubeconfig, job)["incidents"]).to_vec();
    let brief = |incident: &Value| format!("{} {}", text(&incident["member"]), text(&incident["reason"]));
    until(&format!("{expected:?}"), incidents, |found| Vec::from_iter(found.iter().map(brief)) == expected)
}
