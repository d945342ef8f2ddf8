//! `restart` in pods with hooks, sidecars, unusual users, volumes and networks.

use crate::{
    restart::{container_run, restarting_containers, supervised},
    support::{agents::STAND_IN, batch::job, jobs::uid, objects::IMAGE},
    *,
};

const HOSTS: [&str; 2] = ["j-0", "j-1"];

/// A `template` with a merge `patch` applied to its first container.
fn with_container(mut template: Value, patch: Value) -> Value {
    let container = &mut template["spec"]["containers"][0];
    *container = merged(container.take(), patch);
    template
}

#[test]
fn a_head_on_the_host_network_waits_for_the_port_of_its_terminating_predecessor() {
    let ns = Sandbox::privileged("shape-host-network");
    let script = "trap 'until [ -e /shared/saved ]; do sleep 0.2; done; exit' TERM
        echo started $ROLLCALL_ATTEMPT; sleep 900 & wait";
    let spec = json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet", "schedulerName": "none"});
    ns.create(&job("j", 2, merged(ns.with_shared_volume(supervised(script, "OnFailure")), json!({"spec": spec}))));
    ns.bind_pod(name(&ns.pod_at("j-0")), NODES[1]);
    ns.bind_pod(name(&ns.pod_at("j-1")), NODES[2]);
    let [head, worker] = ns.wait_all_logged(HOSTS, "started 0");

    ns.evict(name(&head));
    let successor = ns.pod_at("j-0");
    ns.bind_pod(name(&successor), NODES[1]);
    ns.wait_log(name(&successor), "main", "waiting for port 29499");
    fs::write(ns.shared_path("saved"), "").unwrap();
    let after = ns.wait_all_logged(HOSTS, "started 1");
    assert_eq!(after.each_ref().map(container_run), [(uid(&successor).to_owned(), 0), container_run(&worker)]);
    assert_eq!(ns.get("Job", "j")["status"]["failed"], 1);
}

/// Runs a Job whose `postStart` hook waits for the program, through the eviction of its worker. Returns the head's pod.
fn evict_worker_with_post_start_hook(ns: &Sandbox, template: fn(&str) -> Value) -> Value {
    let hook = json!({"exec": {"command": ["sh", "-c", "until [ -e /tmp/up ]; do sleep 0.2; done"]}});
    let pod = template(&format!("touch /tmp/up; {STAND_IN}"));
    ns.create(&job("j", 2, with_container(pod, json!({"lifecycle": {"postStart": hook}}))));
    let [_, worker] = ns.wait_all_logged(HOSTS, "started 0");
    ns.evict(name(&worker));
    let [head, _] = ns.wait_all_logged(HOSTS, "started 1");
    head
}

#[test]
fn a_post_start_hook_may_wait_for_the_program() {
    let ns = Sandbox::restricted("shape-hook");
    let head = evict_worker_with_post_start_hook(&ns, |script| supervised(script, "OnFailure"));
    assert_eq!(container_run(&head).1, 0);
}

#[test]
fn a_post_start_hook_may_wait_for_the_program_in_a_restarted_container() {
    let ns = Sandbox::restricted("shape-hook-containers");
    let head = evict_worker_with_post_start_hook(&ns, restarting_containers);
    // The kubelet does not update the member list during the hook, so the head may need one more restart to get it.
    assert!((1..=2).contains(&container_run(&head).1), "{:?}", container_run(&head));
}

#[test]
fn a_program_that_has_dropped_root_gets_sigterm_without_cap_kill() {
    let ns = Sandbox::baseline("shape-drop-root");
    let entry_point = "import os, sys; os.setgid(1234); os.setuid(1234); os.execvp('sh', sys.argv[1:])";
    let container = json!({
        "image": "localhost/torch:e2e", "command": ["python", "-c", entry_point, "sh", "-c", STAND_IN],
        "securityContext": {"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": ["SETUID", "SETGID"]}},
    });
    ns.create(&job("j", 2, with_container(supervised("", "OnFailure"), container)));
    let [_, survivor] = ns.crash_first(HOSTS);
    assert_has(&ns.logs(name(&survivor), "main"), &["stopped 0"]);
}

#[test]
fn a_root_debug_containers_background_process_does_not_delay_a_restart() {
    let ns = Sandbox::baseline("shape-debug");
    ns.create(&job("j", 2, supervised(STAND_IN, "OnFailure")));
    let [_, survivor] = ns.wait_all_logged(HOSTS, "started 0");
    let debugger = json!({
        "name": "debug", "image": IMAGE, "targetContainerName": "main",
        "command": ["sh", "-c", "(sleep 901 &); echo detached; sleep 900"],
        "securityContext": {"runAsUser": 0, "runAsNonRoot": false},
    });
    let subresource = format!("{}/ephemeralcontainers", name(&survivor));
    ns.patch("Pod", &subresource, json!({"spec": {"ephemeralContainers": [debugger]}}));
    ns.wait_log(name(&survivor), "debug", "detached");
    ns.crash_first(HOSTS);
    assert_has(&ns.exec(name(&survivor), &["ps"], "").success(), &["sleep 901"]);
    ns.kubectl(&["delete", "pod", name(&survivor), "--grace-period=1", "--wait=false"], "").success();
}

#[test]
fn a_pod_with_a_read_only_volume_at_opt_starts_and_its_shared_memory_does_not_accumulate() {
    let ns = Sandbox::restricted("shape-volumes");
    ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"train.sh": STAND_IN}}));
    let script = "touch /dev/shm/segment-$ROLLCALL_ATTEMPT; exec sh /opt/train.sh";
    let container = json!({
        "volumeMounts": [{"name": "code", "mountPath": "/opt", "readOnly": true}],
        "resources": {"limits": {"memory": "256Mi"}},
    });
    let added = json!({
        "metadata": {"annotations": {"rollcall.dev/frameworks": "torch"}},
        "spec": {"volumes": [{"name": "code", "configMap": {"name": "code"}}]},
    });
    ns.create(&job("j", 2, merged(with_container(supervised(script, "OnFailure"), container), added)));
    for pod in ns.crash_first(HOSTS) {
        assert_eq!(ns.exec(name(&pod), &["ls", "/dev/shm"], "").success(), "segment-1\n");
    }
}

#[test]
fn the_container_with_the_gpus_is_supervised_and_not_a_daemon_before_it() {
    let ns = Sandbox::restricted("shape-daemon");
    let gpus = json!({"nvidia.com/gpu": "2"});
    let status = json!({"status": {"capacity": gpus, "allocatable": gpus}});
    API.cluster().patch("Node", &format!("{CONTROL_NODE}/status"), status);
    let mut pod = on_node(CONTROL_NODE, supervised(STAND_IN, "OnFailure"));
    let main = pod["spec"]["containers"][0].take();
    let script = "trap exit TERM; echo up; sleep 900 & wait";
    let daemon = merged(main.clone(), json!({"name": "daemon", "command": ["sh", "-c", script]}));
    pod["spec"]["containers"] = json!([daemon, merged(main, json!({"resources": {"limits": {"nvidia.com/gpu": 1}}}))]);
    ns.create(&job("j", 2, pod));
    for pod in ns.crash_first(HOSTS) {
        assert_eq!(ns.logs(name(&pod), "daemon"), "up\n");
        assert_eq!(container_status(&pod, "daemon")["restartCount"], 0);
    }
}
