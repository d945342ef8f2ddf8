//! Stand-ins for what upstream does with `groupIdentity: Hash`: its pod webhook, and its controller's Deployment.

use super::{Certs, Namespace, eventually, merged, objects::*, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use std::{
    hash::{BuildHasher, RandomState},
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
};

/// What upstream's webhook does to a pod with `Hash`, apart from placement and TPUs.
fn mutate(pod: &Value) -> Value {
    let mut containers = pod["spec"]["containers"].clone();
    let mut env = vec![json!({"name": "LWS_GROUP_SIZE", "value": "from upstream"})];
    env.extend(super::list(&containers[0]["env"]).iter().cloned());
    containers[0]["env"] = env.into();

    let (labels, hostname) = if label(pod, "worker-index") == "0" {
        let key = format!("{:016x}", RandomState::new().hash_one(0));
        (json!({"group-key": key, "group-index": key}), json!(format!("{}-{}", label(pod, "name"), &key[..8])))
    } else {
        (json!({"worker-index": super::name(pod).rsplit('-').next()}), pod["spec"]["hostname"].clone())
    };
    let changes =
        json!({"metadata": {"labels": prefixed(labels)}, "spec": {"hostname": hostname, "containers": containers}});
    merged(pod.clone(), changes)
}

/// Answers one review over HTTP/1.1.
fn answer(stream: impl Read + Write) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut length = 0;
    for line in stream.by_ref().lines() {
        match line?.to_lowercase().split_once(": ") {
            Some(("content-length", value)) => length = value.parse().unwrap(),
            None if length > 0 => break,
            _ => {}
        }
    }
    let review: Value = serde_json::from_reader(stream.by_ref().take(length))?;
    let pod = mutate(&review["request"]["object"]);
    let patch =
        ["metadata", "spec"].map(|field| json!({"op": "add", "path": format!("/{field}"), "value": pod[field]}));
    let reply = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": {
        "uid": review["request"]["uid"], "allowed": true,
        "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(json!(patch).to_string()),
    }});
    let body = reply.to_string();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    write!(stream.get_mut(), "{head}\r\nConnection: close\r\n\r\n{body}")?;
    stream.get_mut().flush()
}

/// Serves the webhook for as long as the tests run, and returns its `clientConfig`.
fn serve() -> Value {
    let certs = Certs::new();
    let chain = vec![CertificateDer::from_pem_file(certs.file("tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(certs.file("tls.key")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(chain, key).unwrap());

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let connection = rustls::ServerConnection::new(config.clone()).unwrap();
            std::thread::spawn(|| answer(rustls::StreamOwned::new(connection, socket)));
        }
    });
    json!({"url": url, "caBundle": BASE64_STANDARD.encode(std::fs::read(certs.file("ca.crt")).unwrap())})
}

/// A leader with `Hash` as its ReplicaSet sends it.
pub fn hash_leader(size: u32, annotations: Value) -> Value {
    let leader = pod(0, size, merged(annotations, json!({"group-identity": "Hash"})));
    merged(leader, json!({"metadata": {"name": null, "generateName": "chat-5d9c7-"}}))
}

impl Namespace {
    /// Has the stand-in webhook run after Rollcall's in this namespace, and waits until it does.
    pub fn add_upstreams_webhook(&self) {
        self.api.cluster().create(&json!({
            "kind": "MutatingWebhookConfiguration", "metadata": {"name": format!("lws-{}", self.name)},
            "webhooks": [{
                "name": "mpod.example.com", "clientConfig": serve(), "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            }],
        }));
        let dry_run = self.path("Pod", "?dryRun=All");
        eventually("the stand-in", || {
            self.api.request("POST", &dry_run, "application/json", &hash_leader(1, json!({})))
        });
    }

    /// Makes the Deployment of a set's leaders, for `groups` groups of `size` pods.
    pub fn create_hash_leaders(&self, set: &str, groups: u32, size: u32, template: Value) {
        let labels = prefixed(json!({"name": set, "worker-index": "0"}));
        let annotations = prefixed(json!({"size": size.to_string(), "group-identity": "Hash"}));
        let added = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"subdomain": set, "terminationGracePeriodSeconds": 0},
        });
        self.create(&json!({
            "kind": "Deployment", "metadata": {"name": set, "labels": prefixed(json!({"name": set}))},
            "spec": {"replicas": groups, "selector": {"matchLabels": labels}, "template": merged(template, added)},
        }));
    }

    /// Makes the StatefulSet of this leader's workers, and returns the leader's host name.
    pub fn create_hash_workers(&self, leader: &Value, template: Value) -> String {
        let host = text(&leader["spec"]["hostname"]);
        let address = format!("{host}.{}.{}", text(&leader["spec"]["subdomain"]), self.name);
        let annotations = prefixed(json!({"group-identity": "Hash", "leader-address": address}));
        self.create_workers(super::name(leader), merged(template, json!({"metadata": {"annotations": annotations}})));
        host.to_owned()
    }
}
