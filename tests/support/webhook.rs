//! Running `rollcall serve`, and sending it reviews as an API server would.

use super::{Process, assert_has, list, rollcall, text, wait_timeout};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock},
    time::Duration,
};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// A folder written by `rollcall certs`.
pub struct Certs(tempfile::TempDir);

impl Certs {
    pub fn new() -> Self {
        let certs = Self(tempfile::tempdir().unwrap());
        certs.renew();
        certs
    }

    /// Writes a new certificate, signed by the same CA.
    pub fn renew(&self) {
        assert!(rollcall().args(["certs", "--dir"]).arg(self.dir()).output().unwrap().status.success());
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }
}

/// An HTTP client that trusts one CA, and does not treat an HTTP error status as a failure.
pub fn client(ca: &Path) -> ureq::Agent {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&[Certificate::from_pem(&fs::read(ca).unwrap()).unwrap()]));
    let config = ureq::Agent::config_builder().tls_config(tls.build()).http_status_as_error(false).proxy(None);
    config
        .timeout_global(Some(Duration::from_secs(120)))
        .max_idle_connections_per_host(16)
        .max_idle_connections(16)
        .build()
        .into()
}

/// A running `rollcall serve`.
pub struct Rollcall {
    pub process: Process,
    /// The webhook's host and port.
    pub address: String,
    /// The host and port of the probes and the metrics.
    pub admin: String,
    pub certs: Certs,
    http: ureq::Agent,
}

impl Rollcall {
    /// One server for the tests that only send it reviews.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Rollcall> = LazyLock::new(|| Rollcall::start(&[]).kept());
        &SHARED
    }

    /// Starts a server with these arguments and new certificates.
    pub fn start(args: &[&str]) -> Self {
        Self::from(rollcall().arg("serve").args(args), Certs::new())
    }

    /// Starts `command`, a `rollcall serve`, on free ports, and waits until it listens.
    pub fn from(command: &mut Command, certs: Certs) -> Self {
        command.env("ROLLCALL_LISTEN", "127.0.0.1:0").env("ROLLCALL_ADMIN_LISTEN", "127.0.0.1:0");
        let process = Process::start(command.env("ROLLCALL_CERT_DIR", certs.dir()).env("ROLLCALL_LOG_FORMAT", "json"));
        let log = process.logs("listening");
        let line: Value = serde_json::from_str(log.lines().find(|line| line.contains("listening")).unwrap()).unwrap();
        let address = text(&line["webhook"]).to_owned();
        let admin = text(&line["admin"]).to_owned();
        Self { process, address, admin, http: client(&certs.file("ca.crt")), certs }
    }

    /// Arranges for the server's certificates to be deleted when the program ends. For a static, which is never dropped.
    pub fn kept(self) -> Self {
        std::mem::forget(super::process::at_exit("rm -r \"$0\"", self.certs.dir()));
        self
    }

    /// The status and the body of a POST on the webhook's port.
    pub fn post(&self, path: &str, content_type: &str, body: impl ureq::AsSendBody) -> (u16, String) {
        let mut response =
            self.http.post(format!("https://{}{path}", self.address)).content_type(content_type).send(body).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// A curl that trusts this server, and has a timeout.
    pub fn curl(&self) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*", "--max-time", &wait_timeout().as_secs().to_string()]);
        curl.arg("--cacert").arg(self.certs.file("ca.crt"));
        curl
    }

    /// The status and the body of a GET on the port of the probes and the metrics.
    pub fn get_admin(&self, path: &str) -> (u16, String) {
        let mut response = self.http.get(format!("http://{}{path}", self.admin)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// The sum of the series whose line contains all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> f64 {
        let (_, metrics) = self.get_admin("/metrics");
        let lines =
            metrics.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        // Not `sum`, which gives -0 for no series.
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).fold(0.0, |sum, value| sum + value)
    }

    /// Sends a review, checks the reply against the protocol, and applies its patch.
    pub fn send(&self, path: &str, review: &Value) -> Answer {
        let (status, body) = self.post(&format!("{path}?timeout=10s"), "application/json", review.to_string());
        assert_eq!(status, 200, "{body}");
        let reply: Value = serde_json::from_str(&body).unwrap();
        let response = &reply["response"];
        assert_eq!(reply["apiVersion"], review["apiVersion"]);
        assert_eq!(reply["kind"], review["kind"]);
        assert_eq!(response["uid"], review["request"]["uid"]);
        assert_eq!(response["patch"].is_string(), response["patchType"] == "JSONPatch");

        let mut object = review["request"]["object"].clone();
        if let Some(patch) = response["patch"].as_str() {
            let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut object, &patch).unwrap();
        }
        let denial = (response["allowed"] != true).then(|| text(&response["status"]["message"]).to_owned());
        assert!(denial.is_none() || (400..500).contains(&response["status"]["code"].as_u64().unwrap()), "{response}");
        assert!(list(&response["warnings"]).iter().all(|warning| text(warning).len() < 256));
        let warnings = list(&response["warnings"]).iter().map(text).collect::<Vec<_>>().join("\n");
        Answer { object, patched: response["patch"].is_string(), denial, warnings }
    }

    /// Sends an object's creation to the mutator for its kind.
    pub fn mutate(&self, object: &Value) -> Answer {
        self.send(&route("mutate", object), &review(object, None))
    }

    /// Sends an object's creation to the validator for its kind.
    pub fn validate(&self, object: &Value) -> Answer {
        self.send(&route("validate", object), &review(object, None))
    }

    /// Sends an object's update to the validator for its kind.
    pub fn validate_update(&self, old: &Value, object: &Value) -> Answer {
        self.send(&route("validate", object), &review(object, Some(old)))
    }
}

/// The path for an object's kind. `verb` is `mutate` or `validate`.
fn route(verb: &str, object: &Value) -> String {
    let (group, version) = text(&object["apiVersion"]).split_once('/').unwrap_or(("", "v1"));
    format!("/{verb}-{}-{version}-{}", group.replace('.', "-"), text(&object["kind"]).to_lowercase())
}

/// The AdmissionReview of a creation, or with `old` of an update, in the namespace `serving`.
pub fn review(object: &Value, old: Option<&Value>) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "8f6d-\"quoted\"", "name": object["metadata"]["name"], "namespace": "serving",
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" }, "object": object, "oldObject": old,
    }})
}

/// A webhook's response to the review of an object.
#[derive(Debug)]
pub struct Answer {
    /// After the patch.
    pub object: Value,
    pub patched: bool,
    pub denial: Option<String>,
    /// One on each line.
    pub warnings: String,
}

impl Answer {
    /// Admitted, with no warning.
    #[track_caller]
    pub fn accepts(self) -> Value {
        assert_eq!(self.denial, None);
        assert_eq!(self.warnings, "");
        self.object
    }

    /// Admitted, with warnings that contain all of `fragments`.
    #[track_caller]
    pub fn warns(self, fragments: &[&str]) -> Value {
        assert_eq!(self.denial, None);
        assert_has(&self.warnings, fragments);
        self.object
    }

    /// Denied, with a message that contains all of `fragments`.
    #[track_caller]
    pub fn rejects(self, fragments: &[&str]) {
        assert_has(&self.denial.expect("a denial"), fragments);
    }
}
