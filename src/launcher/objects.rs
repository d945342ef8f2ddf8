//! The launcher's permission to reach its workers, and the files that list them.

use super::{AGENT_DIR, READY_KEY, WAITING_KEY, config_name, name};
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A pod on which ranks can run.
pub struct Host<'a> {
    pub pod: &'a str,
    pub slots: u32,
    pub running: bool,
}

pub fn account(job: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name(job)}})
}

pub fn role(job: &str, workers: &[&str]) -> Value {
    let rules = [
        json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": workers}),
        // A WebSocket is opened with GET, and newer API servers ask for `create` as well.
        json!({"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["get", "create"], "resourceNames": workers}),
    ];
    // A rule with no `resourceNames` would be for every pod.
    let rules = if workers.is_empty() { &[][..] } else { &rules };
    json!({"apiVersion": RBAC, "kind": "Role", "metadata": {"name": name(job)}, "rules": rules})
}

pub fn binding(job: &str, namespace: &str, account: &str) -> Value {
    json!({
        "apiVersion": RBAC, "kind": "RoleBinding", "metadata": {"name": name(job)},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name(job)},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    })
}

/// A pod's name holds only letters, digits, dots and dashes, so it is safe in the script.
/// `ready` is the UID that may start, or else the reason to wait.
pub fn host_files(job: &str, hosts: &[Host<'_>], ready: Result<&str, &str>) -> Value {
    let (gate, word) = ready.map_or_else(|reason| (WAITING_KEY, reason), |uid| (READY_KEY, uid));
    let lines = |line: fn(&Host<'_>) -> Option<String>| hosts.iter().filter_map(line).collect::<String>();
    let running = lines(|host| host.running.then(|| format!("echo {}:{}\n", host.pod, host.slots)));
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": config_name(job)}, "data": {
        "hostfile": lines(|host| Some(format!("{} slots={}\n", host.pod, host.slots))),
        "hostfile.hydra": lines(|host| Some(format!("{}:{}\n", host.pod, host.slots))),
        "kubexec.sh": format!("#!/bin/sh\nexec {AGENT_DIR}/rollcall agent shell {job} -- \"$@\"\n"),
        "discover_hosts.sh": format!("#!/bin/sh\n{running}"),
        gate: word,
    }})
}
