//! The RBAC objects that let the launcher exec into its workers, and the host files that list the workers.

use super::{config_name, name};
use crate::{
    base::objects::{self, RoleKind},
    contract::barrier::Barrier,
    contract::{
        mpi::{ELASTIC_KEY, PODS_KEY},
        pod::{AGENT_DIR, EARLIER_AGENT_DIR},
    },
};
use k8s_openapi::api::{
    core::v1::ConfigMap,
    rbac::v1::{PolicyRule, Role, RoleBinding},
};

/// A host on which ranks can run.
pub struct Host<'a> {
    pub name: &'a str,
    /// The name of the host's current pod.
    pub pod: Option<&'a str>,
    pub slots: u32,
    pub is_running: bool,
}

/// The Role that allows `get` and `exec` on these pods, and on no others.
pub fn role(job: &str, pods: &[&str]) -> Role {
    let rule = |resource: &str, verbs: &[&str]| PolicyRule {
        api_groups: Some(objects::strings(&[""])),
        resources: Some(objects::strings(&[resource])),
        verbs: objects::strings(verbs),
        resource_names: Some(objects::strings(pods)),
        ..PolicyRule::default()
    };
    let rules = if pods.is_empty() {
        // A rule without `resourceNames` would apply to every pod.
        Vec::new()
    } else {
        // A WebSocket is opened with GET, and newer API servers ask for `create` as well.
        vec![rule("pods", &["get"]), rule("pods/exec", &["get", "create"])]
    };
    Role { metadata: objects::named(&name(job)), rules: Some(rules) }
}

/// The RoleBinding that binds the job's Role to the ServiceAccount `account`.
pub fn binding(job: &str, namespace: &str, account: &str) -> RoleBinding {
    objects::role_binding(&name(job), RoleKind::Role, &name(job), objects::account_subject(namespace, account))
}

/// The ConfigMap that is mounted at `/etc/mpi` in the launcher, whose own host name is `local`.
pub fn host_files(job: &str, local: &str, hosts: &[Host<'_>], barrier: &Barrier<'_>, is_elastic: bool) -> ConfigMap {
    let open_mpi = hosts.iter().map(|host| format!("{} slots={}\n", host.name, host.slots));
    let hydra = hosts.iter().map(|host| format!("{}:{}\n", host.name, host.slots));
    // The names of hosts and jobs hold only letters, digits, dots and dashes, so they are safe in the scripts.
    let running = hosts.iter().filter(|host| host.is_running);
    let running: String = running.map(|host| format!("echo {}:{}\n", host.name, host.slots)).collect();
    let files = [
        ("hostfile", open_mpi.collect()),
        ("hostfile.hydra", hydra.collect()),
        ("kubexec.sh", remote_shell(local)),
        ("discover_hosts.sh", format!("#!/bin/sh\n{running}")),
    ];
    let mut files = objects::map(files);
    files.extend(barrier.files());
    files.extend(is_elastic.then(|| (ELASTIC_KEY.to_owned(), "true".to_owned())));
    if hosts.iter().any(|host| host.pod.is_some_and(|pod| pod != host.name)) {
        let line = |host: &Host<'_>| match host.pod {
            Some(pod) if pod == host.name => String::new(),
            Some(pod) => format!("{} {pod}\n", host.name),
            None => format!("{}\n", host.name),
        };
        files.insert(PODS_KEY.to_owned(), hosts.iter().map(line).collect());
    }
    objects::config_map(&config_name(job), files)
}

/// The script that MPI calls instead of `ssh`. The controller also writes it for launchers of earlier releases.
fn remote_shell(local: &str) -> String {
    format!(
        "#!/bin/sh\ndir={AGENT_DIR}\n[ -d $dir ] || dir={EARLIER_AGENT_DIR}\n\
         exec $dir/rollcall agent shell {local} -- \"$@\"\n"
    )
}

/// How many hosts fit in the ConfigMap when it includes [`PODS_KEY`], given the length of the longest hostname.
pub fn max_hosts_with_pod_names(longest_host: usize) -> usize {
    // A host is in four files, and its pod's name is about as long. The rest is slots, punctuation and `echo`.
    objects::CONFIG_MAP_BYTES / longest_host.saturating_mul(5).saturating_add(40)
}
