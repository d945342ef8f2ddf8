//! Talking to a cluster's API server as its administrator, over HTTP or through kubectl.

use super::{eventually, list, name, text, until, webhook::client};
use serde_json::{Value, json};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

/// The folder with kubectl and the control plane's programs.
pub static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let found = Output::of(&mut Command::new(super::project("scripts/control-plane")), "");
    found.success().trim().into()
});

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Output {
    /// Runs a program to its end.
    pub fn of(command: &mut Command, stdin: impl AsRef<[u8]>) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A program may end without reading its input.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
        child.wait_with_output().unwrap().into()
    }

    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// A cluster's API, as its administrator.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    ca: PathBuf,
    dir: PathBuf,
    http: ureq::Agent,
}

/// The name of the file with the administrator's token.
pub const ADMIN_TOKEN: &str = "admin-token";

impl Api {
    /// `dir` holds `ca.crt` and the administrator's `token`.
    pub fn new(url: String, dir: &Path) -> Self {
        let ca = dir.join("ca.crt");
        Self { url, http: client(&ca), ca, dir: dir.to_owned() }
    }

    fn token(&self) -> String {
        fs::read_to_string(self.dir.join(ADMIN_TOKEN)).unwrap().trim().to_owned()
    }

    /// Writes a kubeconfig for the administrator.
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.kubeconfig(&self.url, &self.token(), "default")
    }

    /// Writes a kubeconfig. `url` is that of the API server, or of a relay to it.
    pub fn kubeconfig(&self, url: &str, token: &str, namespace: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": self.ca}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        });
        let (mut file, path) = tempfile::NamedTempFile::new_in(&self.dir).unwrap().keep().unwrap();
        file.write_all(config.to_string().as_bytes()).unwrap();
        path
    }

    /// Runs kubectl as the administrator, in the repository's folder.
    pub fn kubectl(&self, args: &[&str], stdin: &str) -> Output {
        let mut command = Command::new(PROGRAMS.join("kubectl"));
        command.env("KUBECONFIG", self.admin_kubeconfig()).env("KUBECACHEDIR", self.dir.join("cache"));
        Output::of(command.current_dir(super::project("")).args(args), stdin)
    }

    /// The reply as JSON, or as a JSON string when it is text; or else the API server's error.
    pub fn request(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value, String> {
        // An API server that has just started answers 429 while it fills its caches.
        let is_too_early = |reply: &Result<_, String>| reply.as_ref().is_err_and(|error| error.starts_with("429"));
        until(
            "the API server to accept a request",
            || self.send(method, path, content_type, body),
            |reply| !is_too_early(reply),
        )
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value, String> {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("Authorization", format!("Bearer {}", self.token()))
            .header("Content-Type", content_type);
        let response = if body.is_null() {
            self.http.run(request.body(()).unwrap())
        } else {
            self.http.run(request.body(body.to_string()).unwrap())
        };
        let mut response = response.map_err(|error| error.to_string())?;
        let body =
            response.body_mut().with_config().limit(1 << 30).read_to_string().map_err(|error| error.to_string())?;
        let body = serde_json::from_str(&body).unwrap_or(Value::String(body));
        if response.status().is_success() { Ok(body) } else { Err(format!("{}: {body}", response.status().as_u16())) }
    }

    /// A GET, with the result of [`Self::request`].
    pub fn fetch(&self, path: &str) -> Result<Value, String> {
        self.request("GET", path, "application/json", &Value::Null)
    }

    /// The requests that ServiceAccounts have sent to the API server, from its audit log.
    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.dir.join("audit.log")).unwrap();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// For objects outside any namespace, and for lists across all of them.
    pub fn cluster(&self) -> Namespace {
        self.within("")
    }

    /// A namespace that something else creates, or has created.
    pub fn within(&self, name: &str) -> Namespace {
        Namespace { api: self.clone(), name: name.to_owned() }
    }

    /// Creates a namespace, and waits until pods can be created in it.
    pub fn namespace(&self, name: &str) -> Namespace {
        self.cluster().create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let namespace = self.within(name);
        namespace.wait("ServiceAccount", "default");
        namespace
    }
}

/// The objects of one namespace, by kind and name. A method panics if its request fails, unless its name starts with `try_`.
pub struct Namespace {
    pub api: Api,
    pub name: String,
}

impl Namespace {
    /// An object's path in the API, or with an empty `name` that of its collection.
    pub fn path(&self, kind: &str, name: &str) -> String {
        let group = match kind {
            "StatefulSet" | "ControllerRevision" | "Deployment" | "ReplicaSet" => "apis/apps/v1",
            "Job" => "apis/batch/v1",
            "NetworkPolicy" => "apis/networking.k8s.io/v1",
            "Lease" => "apis/coordination.k8s.io/v1",
            "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "apis/rbac.authorization.k8s.io/v1",
            "SubjectAccessReview" => "apis/authorization.k8s.io/v1",
            "CustomResourceDefinition" => "apis/apiextensions.k8s.io/v1",
            "MPIJob" | "SparkHistoryServer" | "ClusterPipeline" => "apis/rollcall.dev/v1alpha1",
            "LeaderWorkerSet" => "apis/leaderworkerset.x-k8s.io/v1",
            "Workload" => "apis/kueue.x-k8s.io/v1beta2",
            "JobSet" => "apis/jobset.x-k8s.io/v1alpha2",
            _ if kind.ends_with("WebhookConfiguration") => "apis/admissionregistration.k8s.io/v1",
            _ => "api/v1",
        };
        let scope = if self.name.is_empty() { String::new() } else { format!("/namespaces/{}", self.name) };
        let resource = kind.to_lowercase().replace("policy", "policie");
        format!("/{group}{scope}/{resource}s/{name}").trim_end_matches('/').to_owned()
    }

    pub fn try_create(&self, object: &Value) -> Result<Value, String> {
        self.api.request("POST", &self.path(text(&object["kind"]), ""), "application/json", object)
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.try_create(object).unwrap()
    }

    /// A merge patch. `name` may end in a subresource.
    pub fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value, String> {
        self.api.request("PATCH", &self.path(kind, name), "application/merge-patch+json", &patch)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).unwrap()
    }

    /// Returns at once, and leaves the object's dependents to the garbage collector.
    pub fn try_delete(&self, kind: &str, name: &str) -> Result<Value, String> {
        self.api.request(
            "DELETE",
            &self.path(kind, name),
            "application/json",
            &json!({"propagationPolicy": "Background"}),
        )
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.try_delete(kind, name).unwrap();
    }

    /// `Null` when there is no such object.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        match self.api.fetch(&self.path(kind, name)) {
            Err(error) if error.starts_with("404") => Value::Null,
            reply => reply.unwrap(),
        }
    }

    /// `selector` is a label selector as written in a URL, with `%3D` for `=`. An empty one selects everything.
    pub fn list(&self, kind: &str, selector: &str) -> Vec<Value> {
        let reply = self.api.fetch(&format!("{}?labelSelector={selector}", self.path(kind, ""))).unwrap();
        list(&reply["items"]).to_vec()
    }

    /// The names of what [`Self::list`] returns.
    pub fn names(&self, kind: &str, selector: &str) -> Vec<String> {
        self.list(kind, selector).iter().map(|object| name(object).to_owned()).collect()
    }

    /// Waits until the object exists, and returns it.
    #[track_caller]
    pub fn wait(&self, kind: &str, name: &str) -> Value {
        self.wait_for(kind, name, |_| true)
    }

    /// Waits until the object exists and passes `test`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, kind: &str, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{kind} {name}"), || self.get(kind, name), |object| !object.is_null() && test(object))
    }

    /// Waits until there is no such object.
    #[track_caller]
    pub fn wait_gone(&self, kind: &str, name: &str) {
        until(&format!("{kind} {name} to be deleted"), || self.get(kind, name), Value::is_null);
    }

    /// Waits for an event about the object whose type, reason and message contain all of `fragments`.
    #[track_caller]
    pub fn wait_event(&self, about: &str, fragments: &[&str]) {
        eventually(&format!("an event with {fragments:?}"), || {
            let events = self.list("Event", "");
            let events = events.iter().filter(|event| event["involvedObject"]["name"] == about);
            let lines: Vec<_> =
                events.map(|event| ["type", "reason", "message"].map(|field| text(&event[field])).join(" ")).collect();
            if lines.iter().any(|line| fragments.iter().all(|fragment| line.contains(fragment))) {
                Ok(())
            } else {
                Err(lines)
            }
        });
    }

    pub fn kubectl(&self, args: &[&str], stdin: &str) -> Output {
        self.api.kubectl(&[&["--namespace", &self.name], args].concat(), stdin)
    }
}
