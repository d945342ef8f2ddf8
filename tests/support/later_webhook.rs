//! A third-party mutating webhook for pods, which runs after Rollcall's.

use super::{Certs, Namespace};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
};

/// Returns the mutated pod.
type Mutator = fn(&Value) -> Value;

/// Answers one review over HTTP/1.1.
fn answer(stream: impl Read + Write, mutate: Mutator) -> io::Result<()> {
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
fn serve(mutate: Mutator) -> Value {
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
            std::thread::spawn(move || answer(rustls::StreamOwned::new(connection, socket), mutate));
        }
    });
    json!({"url": url, "caBundle": BASE64_STANDARD.encode(std::fs::read(certs.file("ca.crt")).unwrap())})
}

impl Namespace {
    /// Registers the webhook for this namespace. The API server starts calling it a moment later.
    pub fn add_later_webhook(&self, reinvocation_policy: &str, mutate: Mutator) {
        self.api.cluster().create(&json!({
            "kind": "MutatingWebhookConfiguration", "metadata": {"name": format!("lws-{}", self.name)},
            "webhooks": [{
                "name": "mpod.example.com", "clientConfig": serve(mutate), "sideEffects": "None",
                "admissionReviewVersions": ["v1"], "reinvocationPolicy": reinvocation_policy,
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            }],
        }));
    }
}
