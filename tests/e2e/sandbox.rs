//! A namespace for one test, and pod templates that its Pod Security level admits.

use crate::*;
use std::os::unix::fs::PermissionsExt;

/// A command that keeps a container running.
pub const SLEEP: &[&str] = &["sleep", "infinity"];

/// A namespace that is deleted when this value is dropped. If the test has failed, its contents are printed first.
pub struct Sandbox(Namespace);

impl Sandbox {
    /// Creates a namespace at the `restricted` Pod Security level.
    pub fn restricted(name: &str) -> Self {
        Self::at_level(name, "restricted")
    }

    /// Creates a namespace at the `baseline` Pod Security level, where a pod may run as root.
    pub fn baseline(name: &str) -> Self {
        Self::at_level(name, "baseline")
    }

    /// Creates a namespace at the `privileged` Pod Security level, where a pod may use the host's network and files.
    pub fn privileged(name: &str) -> Self {
        Self::at_level(name, "privileged")
    }

    fn at_level(name: &str, level: &str) -> Self {
        let ns = API.namespace(name);
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        API.cluster().patch("Namespace", name, json!({"metadata": {"labels": labels}}));
        Self(ns)
    }

    /// Returns a container's log, or the error if the log cannot be fetched.
    pub fn logs(&self, pod: &str, container: &str) -> String {
        let log = self.api.fetch(&self.path("Pod", &format!("{pod}/log?container={container}")));
        log.map_or_else(|error| error, |log| text(&log).to_owned())
    }

    /// Waits until a container's log contains `fragment`.
    #[track_caller]
    pub fn wait_log(&self, pod: &str, container: &str, fragment: &str) {
        until(&format!("{fragment:?} from {pod}"), || self.logs(pod, container), |log| log.contains(fragment));
    }

    /// Waits until one line of a container's log contains all of `fragments`.
    #[track_caller]
    pub fn wait_log_line(&self, pod: &str, container: &str, fragments: &[&str]) {
        let has_line = |log: &String| log.lines().any(|line| fragments.iter().all(|fragment| line.contains(fragment)));
        until(&format!("a line with {fragments:?} from {pod}"), || self.logs(pod, container), has_line);
    }

    /// Waits until the pod is Ready, and returns it.
    #[track_caller]
    pub fn running(&self, pod: &str) -> Value {
        self.wait_for("Pod", pod, |pod| {
            pod["metadata"]["deletionTimestamp"].is_null() && jobs::condition(pod, "Ready")["status"] == "True"
        })
    }

    /// Waits for a Job to finish, and returns whether it succeeded.
    #[track_caller]
    pub fn job_outcome(&self, job: &str) -> bool {
        let has_condition = |job: &Value, condition: &str| jobs::condition(job, condition)["status"] == "True";
        has_condition(
            &self.wait_for("Job", job, |job| has_condition(job, "Complete") || has_condition(job, "Failed")),
            "Complete",
        )
    }

    /// The logs of all pods of a Job.
    pub fn job_logs(&self, job: &str) -> String {
        self.names("Pod", &format!("job-name%3D{job}")).iter().map(|pod| self.logs(pod, "main")).collect()
    }

    /// Evicts a pod, as `kubectl drain` does.
    #[track_caller]
    pub fn evict(&self, pod: &str) {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        API.request("POST", &self.path("Pod", &format!("{pod}/eviction")), "application/json", &eviction).unwrap();
    }

    /// Mounts a directory at `/shared` that is the same on every node and outlives the pods. Needs
    /// [`Sandbox::privileged`].
    pub fn with_shared_volume(&self, mut template: Value) -> Value {
        let directory = self.shared_path("");
        fs::create_dir_all(&directory).unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        template["spec"]["volumes"] = json!([{"name": "shared", "hostPath": {"path": directory}}]);
        template["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "shared", "mountPath": "/shared"}]);
        template
    }

    /// Where the test finds a file of the pods' `/shared`.
    pub fn shared_path(&self, file: &str) -> PathBuf {
        state("shared").join(&self.name).join(file)
    }

    /// The lines of a file in `/shared`. A missing file has none.
    pub fn shared_lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.shared_path(file)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// Runs a command in the pod's container `main`.
    pub fn exec(&self, pod: &str, command: &[&str], stdin: &str) -> Output {
        self.kubectl(&[&["exec", "--stdin", "--container=main", pod, "--"], command].concat(), stdin)
    }
}

impl std::ops::Deref for Sandbox {
    type Target = Namespace;
    fn deref(&self) -> &Namespace {
        &self.0
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl(&["get", "pods,mpijobs,events", "--output=wide"], "").stdout);
            let rollcall = API.within(SYSTEM).kubectl(&["logs", "--selector=app.kubernetes.io/name=rollcall"], "");
            eprintln!("{}", rollcall.stdout);
        }
        let _ = API.cluster().try_delete("Namespace", &self.name);
    }
}

/// The status of a pod's regular container, or null.
pub fn container_status<'a>(pod: &'a Value, container: &str) -> &'a Value {
    list(&pod["status"]["containerStatuses"]).iter().find(|status| status["name"] == container).unwrap_or(&Value::Null)
}

/// A pod template that passes the `restricted` level, as the user 1234. Its job is [`spread`] over the nodes.
pub fn template(image: &str, command: &[&str], annotations: Value) -> Value {
    spread(json!({
        "metadata": {"annotations": objects::prefixed(annotations)},
        "spec": {
            "securityContext": {"runAsNonRoot": true, "runAsUser": 1234, "seccompProfile": {"type": "RuntimeDefault"}},
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "main", "image": image, "command": command,
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    }))
}
