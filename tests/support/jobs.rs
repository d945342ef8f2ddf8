//! Running the controllers under their own RBAC, and checking what they have done.

use super::{objects::*, *};
use serde_json::{Value, json};
use std::{collections::BTreeSet, path::PathBuf};

/// The label selector for the objects that Rollcall has created.
pub const MANAGED: &str = "app.kubernetes.io/managed-by%3Drollcall";
/// The image of a launcher's init container. Only the end-to-end tests run it.
pub const AGENT_IMAGE: &str = "localhost/rollcall:e2e";
/// Every controller's name, which is also that of its folder in `manifests/components`.
pub const CONTROLLERS: [&str; 4] = ["mpijob", "group", "spark-history", "pipeline"];
/// The account that the manifests install, as the API server names it.
pub const ROLLCALL_USER: &str = "system:serviceaccount:rollcall-system:rollcall";

/// A template that runs until the renderer's time limit.
pub const SLOW_TEMPLATE: &str = "{% set n=new_namespace(a=[1],b=[1]) %}{% for i in range(40) %}\
    {% set n.a=[n.a,n.a] %}{% set n.b=[n.b,n.b] %}{% endfor %}{{ n.a == n.b }}";

/// A Job of one pod, with the files of the templates `source`.
pub fn job_with_files(name: &str, source: &str) -> Value {
    batch::job(name, 1, unscheduled(json!({"rollcall.dev/files": source})))
}

/// A ServiceAccount that is labelled as the group controller's, with this many pull secrets.
pub fn forged_account(name: &str, secrets: usize) -> Value {
    let labels = json!({"app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/controller": "group"});
    let secrets = vec![json!({"name": "s"}); secrets];
    json!({"kind": "ServiceAccount", "metadata": {"name": name, "labels": labels}, "imagePullSecrets": secrets})
}

/// The smallest MPIJob.
pub fn mpijob(name: &str, workers: u32) -> Value {
    json!({"apiVersion": "rollcall.dev/v1alpha1", "kind": "MPIJob", "metadata": {"name": name},
        "spec": {"numWorkers": workers, "launcherTemplate": template(json!({})),
            "workerTemplate": template(json!({}))}})
}

/// A ConfigMap of templates for `rollcall.dev/files`.
pub fn template_map(name: &str, data: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {"rollcall.dev/template": "true"}}, "data": data,
    })
}

/// The object's condition of the type `wanted`, or null.
pub fn condition<'a>(object: &'a Value, wanted: &str) -> &'a Value {
    list(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == wanted).unwrap_or(&Value::Null)
}

/// An object's UID.
pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// Starts `rollcall serve` as the user of a kubeconfig.
pub fn serve_with(kubeconfig: &Path, args: &[&str]) -> Rollcall {
    serve_with_agent(kubeconfig, AGENT_IMAGE, args)
}

fn serve_with_agent(kubeconfig: &Path, agent_image: &str, args: &[&str]) -> Rollcall {
    let mut command = rollcall();
    command.args(["serve", "--agent-image", agent_image, "--shutdown-delay", "0"]).args(args);
    Rollcall::from(command.env("KUBECONFIG", kubeconfig), Certs::new())
}

fn role_binding(role: &str, kind: &str, account: &str) -> Value {
    json!({
        "kind": "RoleBinding", "metadata": {"name": role},
        "roleRef": {"kind": kind, "name": role}, "subjects": [{"kind": "ServiceAccount", "name": account}],
    })
}

impl Api {
    /// Lets the account `rollcall` of a namespace watch the Nodes, as any installation does.
    fn authorize_nodes(&self, namespace: &str) {
        for mut object in load("manifests/components/controllers/rbac.yaml") {
            if object["kind"] == "ClusterRoleBinding" {
                object["metadata"]["name"] = format!("nodes-{namespace}").into();
                object["subjects"][0]["namespace"] = namespace.into();
            }
            // Another test or controller may have created it already.
            if name(&object).contains("nodes") {
                let _ = self.cluster().try_create(&object);
            }
        }
    }

    /// Gives [`ROLLCALL_USER`] a controller's permissions in the whole cluster, with the binding from its manifests.
    pub fn authorize_everywhere(&self, controller: &str) {
        self.authorize_nodes("rollcall-system");
        for object in load(&format!("manifests/components/{controller}/rbac.yaml")) {
            if object["kind"] == "ClusterRoleBinding" {
                self.cluster().create(&object);
            }
        }
    }

    /// Starts every controller for the whole cluster, as an installation does. Not for the shared control plane.
    pub fn all_controllers(&self, agent_image: &str) -> Rollcall {
        for controller in CONTROLLERS {
            self.authorize_everywhere(controller);
        }
        let kubeconfig = self.within("rollcall-system").kubeconfig(&self.url);
        serve_with_agent(&kubeconfig, agent_image, &["--controllers", &CONTROLLERS.join(",")])
    }
}

impl Namespace {
    /// Creates the ServiceAccount `rollcall` here, with this controller's ClusterRole in this namespace alone.
    pub fn authorize(&self, controller: &str) {
        self.api.authorize_nodes(&self.name);
        // Both exist already when a test starts its controller for a second time.
        let _ = self.try_create(&json!({"kind": "ServiceAccount", "metadata": {"name": "rollcall"}}));
        let _ = self.try_create(&role_binding(&format!("rollcall-{controller}-controller"), "ClusterRole", "rollcall"));
    }

    /// Gives an account of this namespace a role. `kind` is `Role` or `ClusterRole`.
    pub fn bind(&self, role: &str, kind: &str, account: &str) {
        self.create(&role_binding(role, kind, account));
    }

    /// Writes a kubeconfig for the account `rollcall` of this namespace.
    pub fn kubeconfig(&self, url: &str) -> PathBuf {
        self.kubeconfig_of("rollcall", url)
    }

    /// Writes a kubeconfig for an account of this namespace.
    pub fn kubeconfig_of(&self, account: &str, url: &str) -> PathBuf {
        let token = self
            .api
            .request("POST", &self.path("ServiceAccount", &format!("{account}/token")), "application/json", &json!({}))
            .unwrap();
        self.api.kubeconfig(url, text(&token["status"]["token"]), &self.name)
    }

    /// Starts one controller for this namespace alone, and waits until it is watching.
    pub fn controller(&self, controller: &str) -> Rollcall {
        self.authorize(controller);
        let server = serve_with(
            &self.kubeconfig(&self.api.url),
            &["--controllers", controller, "--watch-namespace", &self.name],
        );
        server.process.logs("watching");
        server
    }

    /// Waits for the pod of an MPIJob's launcher, and returns it.
    #[track_caller]
    pub fn launcher_pod(&self, job: &str) -> Value {
        let selector = format!("rollcall.dev/job%3D{job},rollcall.dev/role%3Dlauncher");
        eventually("a launcher", || {
            self.list("Pod", &selector).pop().ok_or_else(|| self.get("MPIJob", job)["status"].take())
        })
    }

    /// Creates the job and brings it to `Running`.
    pub fn start_job(&self, job: &Value) {
        self.create(job);
        self.run_workers(name(job), job["spec"]["numWorkers"].as_u64().unwrap() as u32);
        self.run_pod(name(&self.launcher_pod(name(job))), "10.0.1.1");
        self.wait_state("MPIJob", name(job), "Running");
    }

    /// Waits until one of Rollcall's own kinds reports `state` for its current spec, and returns the object.
    #[track_caller]
    pub fn wait_state(&self, kind: &str, name: &str, state: &str) -> Value {
        let is_current = |object: &Value| object["status"]["observedGeneration"] == object["metadata"]["generation"];
        eventually(&format!("{kind} {name} to be {state}"), || {
            let object = self.get(kind, name);
            if object["status"]["state"] == state && is_current(&object) {
                Ok(object)
            } else {
                Err(object["status"].clone())
            }
        })
    }

    /// Asks the API server whether `account`, a ServiceAccount here or a full user name, may do something.
    /// `resource` has the form `plural[.group][/subresource]`. An empty `name` asks about all its objects.
    pub fn allows(&self, account: &str, verb: &str, resource: &str, name: &str) -> bool {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let asked = json!({
            "namespace": self.name, "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "name": name,
        });
        let user = if account.contains(':') {
            account.to_owned()
        } else {
            format!("system:serviceaccount:{}:{account}", self.name)
        };
        let review = json!({"kind": "SubjectAccessReview", "spec": {"user": user, "resourceAttributes": asked}});
        self.api.cluster().create(&review)["status"]["allowed"] == true
    }

    /// Waits until the account can exec in these pods, in no other, and not in pods at large.
    #[track_caller]
    pub fn wait_exec_allowed(&self, account: &str, expected: &[&str]) {
        let reachable = || {
            let mut pods = self.names_to_probe();
            pods.retain(|pod| ["get", "create"].iter().any(|verb| self.allows(account, verb, "pods/exec", pod)));
            Vec::from_iter(pods)
        };
        until_eq(reachable, expected);
    }

    /// Every pod, every name that a Role mentions even if no such pod exists, a name that nothing mentions, and the
    /// empty name, which stands for all pods.
    fn names_to_probe(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::from([String::new(), "absent".to_owned()]);
        names.extend(self.names("Pod", ""));
        for role in self.list("Role", "") {
            let mentioned = list(&role["rules"]).iter().flat_map(|rule| list(&rule["resourceNames"]));
            names.extend(mentioned.map(|name| text(name).to_owned()));
        }
        names
    }

    /// How often Rollcall has patched a pod here.
    pub fn pod_patches(&self) -> usize {
        let is_patch = |request: &&Value| {
            request["verb"] == "patch"
                && request["objectRef"]["resource"] == "pods"
                && request["objectRef"]["namespace"] == self.name
        };
        self.api.requests().iter().filter(is_patch).count()
    }

    /// One entry of a ConfigMap. Empty if either is missing.
    pub fn file(&self, config_map: &str, key: &str) -> String {
        text(&self.get("ConfigMap", config_map)["data"][key]).to_owned()
    }

    /// The objects that Rollcall has created here, including pods. Incident records are left out, because
    /// they outlast the job.
    pub fn managed_objects(&self) -> Vec<String> {
        let kinds = ["ConfigMap", "Job", "Pod", "Role", "RoleBinding", "Service", "ServiceAccount", "StatefulSet"];
        let selector = format!("{MANAGED},!rollcall.dev/incidents");
        kinds
            .iter()
            .flat_map(|kind| self.names(kind, &selector).into_iter().map(move |name| format!("{kind} {name}")))
            .collect()
    }
}

impl Rollcall {
    /// Waits until the series of `rollcall_jobs` that are not 0 are these, each written as `kind state count`.
    #[track_caller]
    pub fn wait_counts(&self, expected: &[&str]) {
        let counts = || {
            let metrics = self.get_admin("/metrics").1;
            let series = metrics.lines().filter_map(|line| line.strip_prefix("rollcall_jobs{kind=\""));
            let mut counts: Vec<_> = series.map(|line| line.replace("\",state=\"", " ").replace("\"}", "")).collect();
            counts.retain(|line| !line.ends_with(" 0"));
            counts.sort();
            counts
        };
        until_eq(counts, expected);
    }

    /// Checks that a settled object causes no writes, by triggering reconciles that must find nothing to do.
    #[track_caller]
    pub fn assert_no_more_writes(&self, ns: &Namespace, kind: &str, object: &str) {
        let reconciles = || self.metric(&["rollcall_reconciles_total"]);
        let writes = || self.metric(&["rollcall_api_writes_total"]);
        // Causes a reconcile, and returns the count of writes after it.
        let trigger_reconcile = |round: usize| {
            let before = reconciles();
            let new_value = format!("{}-{round}", self.process.id());
            ns.patch(kind, object, json!({"metadata": {"annotations": {"example.com/prod": new_value}}}));
            until("a reconcile", reconciles, |now| *now > before);
            writes()
        };
        // Some writes may still be pending at first. A controller that writes forever never has five
        // reconciles without a write.
        let mut rounds = 0..;
        let five_reconciles = || rounds.by_ref().take(6).map(trigger_reconcile).collect::<Vec<_>>();
        until("five reconciles with no write", five_reconciles, |writes| {
            writes.iter().all(|count| *count == writes[0])
        });
    }
}
