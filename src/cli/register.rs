//! Registers the webhooks once they are reachable. The Helm chart and `scripts/deploy` both end with a Job that runs
//! this.
//!
//! The webhooks fail closed, so registering them too early would block the creation of every group's pods. An
//! installation therefore creates its two webhook configurations empty, and this module fills them in.

use crate::{
    base::yaml,
    live::{
        cache::{Key, Kind},
        cluster::{self, Cluster},
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The name of both configurations.
const NAME: &str = "00-rollcall";
const PROBE: &str = "probe.rollcall.dev";
/// A pod with this label and nothing else is denied.
const PROBE_LABEL: (&str, &str) = ("rollcall.dev/kind", "probe");
/// How many consecutive probes must succeed. Each may go through a different API server and reach a different replica.
const REQUIRED_SUCCESSES: usize = 10;
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait between registering the mutating and the validating webhooks. A request that passed the mutating
/// phase before the first registration must finish before the second.
const IN_FLIGHT_REQUEST_DELAY: Duration = Duration::from_secs(1);

/// Why the webhooks were not registered.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the webhooks to register: {0}")]
    Unreadable(String),
    #[error("cannot register the webhooks: {0}")]
    Cluster(#[from] cluster::Error),
    #[error("the API server cannot reach Rollcall, so its webhooks are left as they were: {0}")]
    Unreachable(String),
    #[error("the webhooks are registered, but the API server is not using them yet: {0}")]
    NotInEffect(String),
}

/// The webhooks of one configuration. They are kept as JSON, so that no field is lost.
#[derive(Deserialize)]
struct Configuration {
    #[serde(default)]
    webhooks: Vec<Value>,
}

/// Registers `manifests`, the mutating and then the validating configuration, with the CA certificate `ca`. First
/// waits, for up to `timeout`, until the API server can call the Service that they name. On success, the webhooks are
/// in effect.
pub async fn run(cluster: &Cluster, manifests: &str, ca: &[u8], timeout: Duration) -> Result<(), Error> {
    let documents: Vec<Configuration> =
        yaml::documents(manifests).map_err(|error| Error::Unreadable(error.to_string()))?;
    let Ok([mutating, validating]) = <[Configuration; 2]>::try_from(documents) else {
        return Err(Error::Unreadable("expected two configurations".to_owned()));
    };
    let ca_bundle = json!({"clientConfig": {"caBundle": BASE64_STANDARD.encode(ca)}});
    let [mutating, validating] = [mutating, validating].map(|Configuration { mut webhooks }| {
        webhooks.iter_mut().for_each(|webhook| json_patch::merge(webhook, &ca_bundle));
        webhooks
    });
    let Some(pod_webhook) = validating.first() else {
        return Err(Error::Unreadable("the validating configuration has no webhooks".to_owned()));
    };

    let validating_key = Key::new(Kind::of::<ValidatingWebhookConfiguration>(), "", NAME);
    let registered = registered(cluster, &validating_key).await?;
    replace(cluster, &validating_key, &[&registered[..], &[probe(&pod_webhook["clientConfig"])]].concat()).await?;
    // Only a denial proves that the webhook was called: a success may mean that the probe is not in effect yet.
    let denial = format!("\"{PROBE}\" denied the request");
    if let Err(response) = probe_until(cluster, timeout, |response| response.contains(&denial)).await {
        replace(cluster, &validating_key, &registered).await?;
        return Err(Error::Unreachable(response));
    }
    // Register the mutating webhooks first, because the validating webhooks deny a pod that has not been mutated.
    replace(cluster, &Key::new(Kind::of::<MutatingWebhookConfiguration>(), "", NAME), &mutating).await?;
    sleep(IN_FLIGHT_REQUEST_DELAY).await;
    replace(cluster, &validating_key, &validating).await?;
    // The last update removed the probe and added the validating webhooks, so they are in effect once the probe is not.
    probe_until(cluster, timeout, |response| !response.contains(PROBE)).await.map_err(Error::NotInEffect)
}

/// The configuration's current webhooks, without any probe that an interrupted attempt left behind.
async fn registered(cluster: &Cluster, key: &Key) -> Result<Vec<Value>, Error> {
    let found = cluster.get_json(key).await?.unwrap_or_default();
    let webhooks = found["webhooks"].as_array().into_iter().flatten();
    Ok(webhooks.filter(|webhook| webhook["name"] != PROBE).cloned().collect())
}

async fn replace(cluster: &Cluster, key: &Key, webhooks: &[Value]) -> Result<(), Error> {
    cluster.merge(key, None, &json!({"webhooks": webhooks})).await?;
    Ok(())
}

/// A temporary webhook that sends only ConfigMaps with the probe's label to the pod validator.
fn probe(client_config: &Value) -> Value {
    json!({
        "name": PROBE, "clientConfig": client_config,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {PROBE_LABEL.0: PROBE_LABEL.1}},
        "timeoutSeconds": 2, "sideEffects": "None", "admissionReviewVersions": ["v1"],
    })
}

/// Repeats the probe until `is_wanted` accepts the API server's response several times in a row. The error is the last
/// response.
async fn probe_until(cluster: &Cluster, timeout: Duration, is_wanted: impl Fn(&str) -> bool) -> Result<(), String> {
    let metadata = json!({"name": "rollcall-probe", "labels": {PROBE_LABEL.0: PROBE_LABEL.1}});
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let began = Instant::now();
    let mut successes = 0;
    while successes < REQUIRED_SUCCESSES {
        let outcome = cluster.dry_run(Kind::CONFIG_MAP, cluster.default_namespace(), &config_map).await;
        let response = outcome
            .map_or_else(|error| error.to_string(), |()| "the API server made no call to the probe webhook".to_owned());
        successes = if is_wanted(&response) { successes + 1 } else { 0 };
        if successes == 0 && began.elapsed() > timeout {
            return Err(response);
        }
        sleep(PROBE_INTERVAL).await;
    }
    Ok(())
}
