//! `rollcall agent register`, the last step of both the Helm chart and `make deploy`.

use crate::support::*;
use serde_json::{Value, json};
use std::fs;

const KINDS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

#[test]
fn unreachable_webhooks_are_not_registered() {
    let plane = ControlPlane::start();
    let registered = || KINDS.map(|kind| plane.api.cluster().get(kind, "00-rollcall")["webhooks"].take());
    let before = registered();
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("webhooks.yaml");
    // Register only the first webhook of each configuration, so that a successful registration is visible.
    let first = |webhooks: &Value| json!({"webhooks": [webhooks[0]]});
    fs::write(&file, format!("{}\n---\n{}", first(&before[0]), first(&before[1]))).unwrap();
    let register = |certs: &Certs, timeout: &str| {
        let mut command = rollcall();
        command.env("KUBECONFIG", plane.api.admin_kubeconfig()).args(["agent", "register", "--timeout", timeout]);
        Output::of(command.arg("--webhooks").arg(&file).arg("--ca").arg(certs.file("ca.crt")), "")
    };

    let untrusted = Certs::new();
    // With such a short timeout, the probe webhook may not be in effect yet.
    let refused = until("the reason", || register(&untrusted, "1"), |output| !output.stderr.contains("no call"));
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, &["left as they were", "certificate signed by unknown authority"]);
    assert_eq!(registered(), before);

    register(&plane.webhook.certs, "120").success();
    assert_eq!(registered(), before.map(|webhooks| json!([webhooks[0]])));
}
