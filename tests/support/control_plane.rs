//! A real Kubernetes control plane with no node, started from the programs that `scripts/control-plane` finds.

use super::{
    Api, Certs, Process, Rollcall,
    api::{ADMIN_TOKEN, PROGRAMS},
    eventually,
    jobs::{AGENT_IMAGE, CONTROLLERS},
    list, load, merged, objects, process, stored, text, webhook,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{fs, net::TcpListener, process::Command, sync::LazyLock};

/// What is installed in every control plane.
const MANIFESTS: &[&str] = &[
    "manifests/base/namespace.yaml",
    "manifests/base/webhooks.yaml",
    "manifests/components/mpijob/crd.yaml",
    "manifests/components/mpijob/rbac.yaml",
    "manifests/components/group/rbac.yaml",
    "manifests/components/spark-history/crd.yaml",
    "manifests/components/spark-history/rbac.yaml",
    "manifests/components/pipeline/crd.yaml",
    "manifests/components/pipeline/rbac.yaml",
    "manifests/components/pipeline/fence.yaml",
    "tests/fixtures/upstream-crds.yaml",
];

/// etcd, the API server, the controller manager and the scheduler on loopback, with Rollcall as their webhook.
pub struct ControlPlane {
    pub api: Api,
    pub webhook: Rollcall,
    api_server: Option<Process>,
    api_server_command: Command,
    /// etcd, the controller manager and the scheduler.
    others: Vec<Process>,
    /// The folder in which they all run, with their certificates, data and audit log.
    state: Certs,
}

/// A port below the range from which the kernel hands them out, so that no client takes it before its server does.
fn free_port() -> u16 {
    use std::hash::{BuildHasher, RandomState};
    let ports = std::iter::repeat_with(|| 12_000 + (RandomState::new().hash_one(0) % 20_000) as u16);
    ports.take(100).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl ControlPlane {
    /// One control plane for all the tests that keep to a namespace of their own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<ControlPlane> = LazyLock::new(|| {
            let plane = ControlPlane::start();
            // A static is never dropped. The pause lets the processes be killed first.
            for dir in [plane.state.dir(), plane.webhook.certs.dir()] {
                std::mem::forget(process::at_exit("sleep 1; rm -r \"$0\"", dir));
            }
            plane
        });
        &SHARED
    }

    /// An empty control plane, for a test that disturbs it or needs the whole cluster.
    pub fn start() -> Self {
        Self::start_from(&[])
    }

    /// A control plane that holds these objects, UIDs and status included, before any controller can act on them.
    pub fn start_from(objects: &[Value]) -> Self {
        let state = Certs::new();
        write_admin_token(&state);
        fs::write(state.file("audit.json"), audit_policy().to_string()).unwrap();

        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let etcd = Process::start(&mut etcd_command(&state, &etcd_url));
        stored::restore(&webhook::client(&state.file("ca.crt")), &etcd_url, objects);

        // This server has no cluster and reconciles nothing. Naming the controllers only avoids the warning that they are off.
        let webhook = Rollcall::start(&["--agent-image", AGENT_IMAGE, "--controllers", &CONTROLLERS.join(",")]);
        let port = free_port();
        let mut plane = Self {
            api: Api::new(format!("https://127.0.0.1:{port}"), state.dir()),
            webhook,
            api_server: None,
            api_server_command: api_server_command(&state, &etcd_url, port),
            others: vec![etcd],
            state,
        };
        plane.start_api_server();
        // Before the controller manager, whose garbage collector looks for new kinds only every 30 s.
        plane.install();
        plane.start_controller_manager_and_scheduler();
        plane
    }

    fn start_controller_manager_and_scheduler(&mut self) {
        let client = format!(
            "--kubeconfig {} --leader-elect=false --secure-port 0 --kube-api-qps 1000 --kube-api-burst 2000",
            self.api.admin_kubeconfig().display()
        );
        // Without the node lifecycle controller, the Nodes that tests create keep their status.
        let manager = format!("{client} --controllers *,-node-lifecycle-controller --feature-gates JobManagedBy=true");
        self.others.push(Process::start(&mut command(&self.state, "kube-controller-manager", &manager)));
        self.others.push(Process::start(&mut command(&self.state, "kube-scheduler", &client)));
    }

    /// Lets anything else on this machine run first, as if the control plane had machines of its own.
    pub fn lower_priority(&self) {
        for process in self.others.iter().chain(&self.api_server) {
            let mut chrt = Command::new("chrt");
            chrt.args(["--all-tasks", "--idle", "--pid", "0", &process.id().to_string()]);
            super::Output::of(&mut chrt, "").success();
        }
    }

    /// Kills the API server. etcd keeps its objects.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server, always on the same port, and waits until it is ready.
    pub fn start_api_server(&mut self) {
        let process = self.api_server.insert(Process::start(&mut self.api_server_command));
        eventually("the API server", || {
            self.api.fetch("/readyz").map_err(|error| (error, process.log().lines().last().map(str::to_owned)))
        });
    }

    /// Applies the project's own manifests, with the webhooks pointed at the process beside the API server.
    fn install(&self) {
        let ca = BASE64_STANDARD.encode(fs::read(self.webhook.certs.file("ca.crt")).unwrap());
        let mut objects: Vec<_> = MANIFESTS.iter().flat_map(|file| load(file)).collect();
        // Each test binds just the role that it needs, so that one cannot hide a permission that another lacks.
        objects.retain(|object| object["kind"] != "ClusterRoleBinding");
        for webhook in objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()).flatten() {
            let url = format!("https://{}{}", self.webhook.address, text(&webhook["clientConfig"]["service"]["path"]));
            webhook["clientConfig"] = json!({"url": url, "caBundle": ca});
        }
        let all = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.api.kubectl(&["apply", "--server-side", "--filename", "-"], &all.to_string()).success();

        self.wait_for_webhooks();
    }

    /// The API server loads the mutating and the validating configuration separately.
    fn wait_for_webhooks(&self) {
        let path = format!("{}?dryRun=All", self.api.within("default").path("LeaderWorkerSet", ""));
        let try_set = |set: &Value| self.api.request("POST", &path, "application/json", set);
        let set = objects::leader_worker_set("probe", 1);
        eventually("the mutator", || {
            try_set(&set).ok().filter(|set| set["spec"]["networkConfig"].is_object()).ok_or("not yet")
        });
        eventually("the validator", || {
            try_set(&merged(set.clone(), json!({"spec": {"replicas": -1}}))).err().ok_or("not yet")
        });
    }
}

/// One of the control plane's programs, to be run in the folder `state`.
fn command(state: &Certs, program: &str, args: &str) -> Command {
    let mut command = Command::new(PROGRAMS.join(program));
    command.current_dir(state.dir()).args(args.split_whitespace());
    command
}

fn etcd_command(state: &Certs, url: &str) -> Command {
    let peer = format!("http://127.0.0.1:{}", free_port());
    let args =
        format!("--listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peer} --unsafe-no-fsync");
    command(state, "etcd", &args)
}

fn api_server_command(state: &Certs, etcd_url: &str, port: u16) -> Command {
    let args = format!(
        "--etcd-servers {etcd_url} --bind-address 127.0.0.1 --secure-port {port} --advertise-address 127.0.0.1 \
         --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 \
         --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv \
         --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
         --service-account-issuer https://kubernetes.default.svc --authorization-mode RBAC \
         --feature-gates JobManagedBy=true --enable-admission-plugins OwnerReferencesPermissionEnforcement \
         --audit-policy-file audit.json --audit-log-path audit.log --audit-log-maxsize 2000"
    );
    command(state, "kube-apiserver", &args)
}

/// The token is cut from the middle of the throwaway CA's key, which is a convenient source of random bytes.
fn write_admin_token(state: &Certs) {
    let token = BASE64_STANDARD.encode(&fs::read(state.file("ca.key")).unwrap()[76..124]);
    fs::write(state.file(ADMIN_TOKEN), &token).unwrap();
    fs::write(state.file("tokens.csv"), format!("{token},admin,admin,system:masters\n")).unwrap();
}

/// Logs every request of a ServiceAccount, and with each write of a Role also what the Role became.
fn audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [
            {
                "level": "RequestResponse", "userGroups": ["system:serviceaccounts"], "verbs": ["patch"],
                "resources": [{"group": "rbac.authorization.k8s.io", "resources": ["roles"]}],
            },
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        ],
    })
}
