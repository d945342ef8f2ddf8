//! The time that admission adds to a pod's creation, through a real API server.

use crate::{
    admission::sample,
    load::percentile,
    support::{objects::*, *},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{fs, time::Instant};

const WARM_UP: usize = 200;
const ROUNDS: usize = 2000;

/// Times dry-run creations of one pod, in one namespace per webhook setup. The setups are interleaved, so that all see
/// the same machine load.
pub fn through_the_api_server() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let mut setups = vec!["none", "one-call", "rollcall"];
    let [mutating, validating] = ["Mutating", "Validating"].map(|verb| format!("{verb}WebhookConfiguration"));
    // Restrict Rollcall's installed webhooks to one namespace.
    for kind in [&mutating, &validating] {
        let mut webhooks = api.cluster().get(kind, "00-rollcall")["webhooks"].take();
        for webhook in webhooks.as_array_mut().unwrap() {
            webhook["namespaceSelector"] = namespace_selector("rollcall");
        }
        api.cluster().patch(kind, "00-rollcall", json!({"webhooks": webhooks}));
    }
    let mutator = api.cluster().get(&mutating, "00-rollcall")["webhooks"][0]["clientConfig"].take();
    api.cluster().create(&configuration(&mutating, "one-call", mutator));
    if let Ok(url) = std::env::var("PEER_URL") {
        let ca = fs::read(std::env::var("PEER_CA").expect("PEER_CA, the file with the CA of PEER_URL")).unwrap();
        for (kind, verb) in [(&mutating, "mutate"), (&validating, "validate")] {
            let url = format!("{}/{verb}--v1-pod", url.trim_end_matches('/'));
            api.cluster().create(&configuration(
                kind,
                "peer",
                json!({"url": url, "caBundle": BASE64_STANDARD.encode(&ca)}),
            ));
        }
        setups.push("peer");
    }

    let review: Value = serde_json::from_slice(&fs::read(sample("gpu-leader")).unwrap()).unwrap();
    let pod =
        merged(review["request"]["object"].clone(), json!({"metadata": {"namespace": null, "managedFields": null}}));
    let paths: Vec<_> = setups.iter().map(|setup| api.namespace(setup).path("Pod", "?dryRun=All")).collect();
    let create = |setup: usize| api.request("POST", &paths[setup], "application/json", &pod).unwrap();
    for (setup, name) in setups.iter().enumerate() {
        until(
            name,
            || label(&create(setup), "group-key").is_empty(),
            |is_unmutated| *is_unmutated == (*name == "none"),
        );
    }

    let mut times = vec![Vec::new(); setups.len()];
    for round in 0..WARM_UP + ROUNDS {
        // Rotate the order in each round, so that no setup always pays for the garbage collection that another one
        // caused.
        for setup in (0..setups.len()).map(|turn| (round + turn) % setups.len()) {
            let start = Instant::now();
            create(setup);
            times[setup].extend((round >= WARM_UP).then(|| start.elapsed().as_secs_f64() * 1e3));
        }
    }
    let added = |setup: usize| percentile(&times[setup], 50) - percentile(&times[0], 50);
    println!("| webhooks | p50 ms | p99 ms | added ms | ratio to one call |\n|---|--:|--:|--:|--:|");
    for (setup, name) in setups.iter().enumerate() {
        let [p50, p99] = [50, 99].map(|percent| percentile(&times[setup], percent));
        println!("| {name} | {p50:.2} | {p99:.2} | {:.2} | {:.2} |", added(setup), added(setup) / added(1));
    }
}

/// A selector for one namespace.
fn namespace_selector(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

/// One webhook for every new pod in `namespace`.
fn configuration(kind: &str, namespace: &str, client: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": namespace}, "webhooks": [{
        "name": "pods.example.com", "clientConfig": client, "namespaceSelector": namespace_selector(namespace),
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    }]})
}
