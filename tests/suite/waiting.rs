//! `wait-for`: what admission adds, which pods the controller releases, and what the agent then checks.

use crate::support::{batch::*, jobs::*, objects::*, *};
use serde_json::{Value, json};
use std::{fs, net::TcpListener, time::Duration};

fn webhook() -> &'static Rollcall {
    &ControlPlane::shared().webhook
}

fn start(namespace: &str) -> (Namespace, Rollcall) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let controller = ns.controller("group");
    (ns, controller)
}

fn wait_for(value: &str) -> Value {
    json!({"rollcall.dev/wait-for": value})
}

fn waiting(value: &str) -> Value {
    unscheduled(wait_for(value))
}

fn init_containers(pod: &Value) -> Vec<&str> {
    list(&pod["spec"]["initContainers"]).iter().map(|container| text(&container["name"])).collect()
}

/// The UIDs that the start barrier has released.
fn released(ns: &Namespace, job: &str) -> Vec<String> {
    ns.file(&format!("{job}-wait"), "ready").lines().map(str::to_owned).collect()
}

fn uids(ns: &Namespace, pods: &[&str]) -> Vec<String> {
    pods.iter().map(|pod| uid(&ns.get("Pod", pod)).to_owned()).collect()
}

#[test]
fn a_pod_waits_after_its_own_init_containers_and_pulls_its_main_image_first() {
    let main = json!({"name": "b", "image": "big", "imagePullPolicy": "Always", "securityContext": {"runAsUser": 7}});
    let spec = json!({"containers": [{"name": "a", "image": "small"}, main], "initContainers": [{"name": "own"}]});
    let annotations = json!({
        "rollcall.dev/frameworks": "ray", "rollcall.dev/files": "t", "kubectl.kubernetes.io/default-container": "b",
    });
    let pod = webhook().mutate(&merged(pod(2, 3, annotations), json!({"spec": spec}))).accepts();
    assert!(!webhook().mutate(&pod).patched);
    assert_eq!(init_containers(&pod), ["own", "rollcall-copy", "rollcall-agent"]);

    let agent = &pod["spec"]["initContainers"][2];
    assert_ne!(pod["spec"]["initContainers"][1]["image"], agent["image"]);
    assert_eq!([&agent["image"], &agent["imagePullPolicy"]], ["big", "Always"]);
    assert_eq!(agent["securityContext"]["runAsUser"], 7);
    let args = ["agent", "wait", "--head-address=chat-0.chat.serving", "--own-address=chat-0-2.chat.serving"];
    assert_eq!(agent["args"], json!(args));
    assert_eq!(pod["spec"]["serviceAccountName"], Value::Null);
}

#[test]
fn the_head_a_leader_with_no_rank_and_a_pod_that_opts_out_are_not_held() {
    let is_held = |index: u32, annotations: Value| {
        !init_containers(&webhook().mutate(&pod(index, 3, annotations)).accepts()).is_empty()
    };
    assert_eq!([0, 1, 2].map(|index| is_held(index, wait_for("head:80"))), [false, true, true]);
    let workers = merged(wait_for("head:80"), json!({"rollcall.dev/ranks": "workers"}));
    assert_eq!([0, 1, 2].map(|index| is_held(index, workers.clone())), [false, false, true]);
    assert!(!is_held(1, merged(wait_for("none"), json!({"rollcall.dev/frameworks": "ray"}))));
    assert!(!is_held(1, json!({"rollcall.dev/frameworks": "vllm"})));
}

#[test]
fn a_launcher_waits_at_both_barriers_in_one_container() {
    let launcher = pod(0, 3, merged(wait_for("group"), json!({"rollcall.dev/frameworks": "mpi"})));
    let launcher = webhook().mutate(&launcher).accepts();
    assert!(!webhook().mutate(&launcher).patched);
    assert_eq!(init_containers(&launcher), ["rollcall-copy", "rollcall-agent"]);
    let agent = launcher["spec"]["initContainers"][1].to_string();
    assert_has(&agent, &["install", "--head-address", "\"/etc/mpi\"", "/.rollcall/barrier"]);
    assert_eq!(list(&launcher["spec"]["volumes"]).len(), 4);
}

#[test]
fn a_wait_that_could_never_end_is_rejected() {
    for value in ["", "all", "head", "head:", "head:0", "head:65536", "head:http", "group:80"] {
        webhook().mutate(&pod(1, 2, wait_for(value))).rejects(&["rollcall.dev/wait-for", "head:PORT"]);
    }
    Rollcall::shared().mutate(&pod(1, 2, wait_for("group"))).rejects(&["wait-for", "--agent-image"]);

    let set_with = |policy: &str, leader: Value, worker: Value| {
        let templates = json!({"leaderTemplate": template(leader), "workerTemplate": template(worker)});
        let spec = json!({"startupPolicy": policy, "leaderWorkerTemplate": templates});
        webhook().validate(&merged(leader_worker_set("chat", 2), json!({"spec": spec})))
    };
    let ray = json!({"rollcall.dev/frameworks": "ray"});
    let mpi = json!({"rollcall.dev/frameworks": "mpi"});
    set_with("LeaderReady", ray.clone(), ray).rejects(&["spec.startupPolicy", "frameworks: ray"]);
    set_with("LeaderReady", json!({}), wait_for("group")).accepts();
    set_with("LeaderReady", wait_for("head:80"), wait_for("head:80")).accepts();
    set_with("LeaderCreated", mpi.clone(), wait_for("head:80")).rejects(&["workerTemplate", "MPI launcher"]);
    set_with("LeaderCreated", mpi.clone(), wait_for("group")).accepts();
    webhook().admit(&job("j", 2, template(merged(mpi, wait_for("head:80"))))).rejects(&["MPI launcher"]);

    let members = ["a", "b"].map(|name| replicated(name, 1, 1, waiting("group")));
    let with_spec = |spec: Value| webhook().admit(&merged(job_set("s", &members), json!({"spec": spec})));
    with_spec(json!({})).accepts();
    with_spec(json!({"startupPolicy": {"startupPolicyOrder": "InOrder"}})).rejects(&["wait-for: group"]);
    with_spec(json!({"network": {"publishNotReadyAddresses": false}})).accepts();
}

#[test]
fn the_barrier_opens_once_every_member_is_present_and_again_for_a_replacement() {
    let (ns, controller) = start("barrier");
    // The leader does not wait, so it counts as present once it is running.
    ns.create_leaders("s", 1, 3, waiting("none"));
    ns.create_workers("s-0", waiting("group"));
    let until_reason = |message: &str| {
        until(message, || ns.file("s-0-wait", "waiting"), |reason| reason.contains(message));
        assert_eq!(released(&ns, "s-0"), [""; 0]);
    };
    ns.hold_at_barrier("s-0-1", "10.0.0.2", Duration::ZERO);
    until_reason("waiting for 2 of 3 members to be present; s-0 is starting");
    ns.run_pod("s-0", "10.0.0.1");
    until_reason("1 of 3 members to be present; s-0-2 is starting");
    ns.hold_at_barrier("s-0-2", "10.0.0.3", Duration::ZERO);
    until_eq(|| released(&ns, "s-0"), uids(&ns, &["s-0-1", "s-0-2"]));
    assert_eq!(ns.file("s-0-wait", "head"), "10.0.0.1");

    ns.run_pod("s-0-1", "10.0.0.2");
    ns.run_pod("s-0-2", "10.0.0.3");
    controller.assert_no_more_writes(&ns, "StatefulSet", "s-0");
    let settled = ns.get("Pod", "s-0-1");
    ns.delete("Pod", "s-0-2");
    until_reason("s-0-2 is starting");
    ns.hold_at_barrier("s-0-2", "10.0.0.4", Duration::ZERO);
    until_eq(|| released(&ns, "s-0"), uids(&ns, &["s-0-1", "s-0-2"]));
    controller.assert_no_more_writes(&ns, "StatefulSet", "s-0");
    assert_eq!(ns.get("Pod", "s-0-1"), settled, "a released pod is not patched again");
}

#[test]
fn the_barrier_says_when_a_jobs_own_service_names_only_ready_pods() {
    let (ns, controller) = start("barrier-own-service");
    for (job_name, publishes, expected) in [("plain", false, "ready-pods-only"), ("publishing", true, "")] {
        let service = format!("{job_name}-peers");
        let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": publishes});
        ns.create(&json!({"kind": "Service", "metadata": {"name": service}, "spec": spec}));
        ns.create(&job(job_name, 2, merged(waiting("group"), json!({"spec": {"subdomain": service}}))));
        let pods = [0, 1].map(|index| name(&ns.pod_at(&format!("{job_name}-{index}"))).to_owned());
        let members = || pods.iter().zip(["10.0.0.1", "10.0.0.2"]);
        members().for_each(|(pod, ip)| ns.hold_at_barrier(pod, ip, Duration::ZERO));
        until_eq(|| released(&ns, job_name).len(), 2);
        assert_eq!(ns.file(&format!("{job_name}-wait"), "dns"), expected);

        // The answer stands once no pod is waiting.
        for (pod, ip) in members() {
            ns.run_pod(pod, ip);
        }
        controller.assert_no_more_writes(&ns, "Job", job_name);
        assert_eq!(ns.file(&format!("{job_name}-wait"), "dns"), expected);
    }
}

#[test]
fn a_succeeded_member_does_not_block_the_barrier() {
    let (ns, _controller) = start("barrier-finished");
    ns.create(&job("j", 2, waiting("group")));
    let head = ns.run_host("j-0", "10.0.0.1");
    ns.end_pod(&head, "Succeeded");
    let late = ns.pod_at("j-1");
    ns.hold_at_barrier(name(&late), "10.0.0.2", Duration::ZERO);
    until_eq(|| ns.file("j-wait", "head"), "finished");
    until_eq(|| released(&ns, "j"), [uid(&late)]);
}

#[test]
fn waiting_for_the_head_needs_only_its_current_pod() {
    let (ns, _controller) = start("barrier-head");
    ns.start_job_set(&job_set("s", &[replicated("a", 1, 3, waiting("head:80"))]));
    let workers = ["s-a-0-1", "s-a-0-2"].map(|host| uid(&ns.pod_at(host)).to_owned());
    until_eq(|| ns.file("s-wait", "waiting"), "waiting for the head; s-a-0-0 is starting");
    let head = ns.run_host("s-a-0-0", "10.0.0.1");
    until_eq(|| released(&ns, "s"), workers);

    ns.delete("Pod", &head);
    until_eq(|| ns.file("s-wait", "head"), "");
    assert_eq!(released(&ns, "s"), [""; 0]);
}

#[test]
fn after_half_a_minute_the_leader_and_its_job_get_an_event() {
    let (ns, _controller) = start("barrier-event");
    let leader_of = |job_name: &str| {
        ns.create(&job(job_name, 2, waiting("group")));
        name(&ns.pod_at(&format!("{job_name}-0"))).to_owned()
    };
    let missing = &leader_of("missing");
    let unresolved = &leader_of("unresolved");
    ns.hold_at_barrier(missing, "10.0.0.2", Duration::from_secs(28));
    ns.hold_at_barrier(name(&ns.pod_at("unresolved-1")), "10.0.0.3", Duration::ZERO);
    until("its arrival", || ns.file("unresolved-wait", "waiting"), |reason| reason.contains("1 of 2"));
    ns.hold_at_barrier(unresolved, "10.0.0.4", Duration::from_secs(60));

    ns.wait_event(unresolved, &["Warning Waiting", "every member is present", "unresolved-0", "to resolve"]);

    ns.create(&job("nameless", 1, merged(waiting("group"), json!({"spec": {"subdomain": "absent"}}))));
    ns.hold_at_barrier(name(&ns.pod_at("nameless-0")), "10.0.0.5", Duration::from_secs(60));
    ns.wait_event("nameless", &["Warning Waiting", "Service absent is missing", "headless Service"]);
    for about in ["missing", missing] {
        ns.wait_event(about, &["Warning Waiting", &ns.file("missing-wait", "waiting"), "missing-1 is starting"]);
    }

    let second = |time: &Value| text(time).parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second();
    let agent = ns.get("Pod", missing)["status"]["initContainerStatuses"][1].take();
    let is_of_job = |event: &&Value| event["reason"] == "Waiting" && event["involvedObject"]["name"] == "missing";
    for event in ns.list("Event", "").iter().filter(is_of_job) {
        assert!(second(&event["firstTimestamp"]) - second(&agent["state"]["running"]["startedAt"]) >= 30);
    }
}

#[test]
fn a_start_costs_each_pod_a_few_patches_and_two_names_whatever_the_size() {
    for size in [64, 640] {
        let (ns, controller) = start(&format!("barrier-{size}"));
        ns.create(&job("j", size, waiting("group")));
        let pods = until("every pod", || ns.list("Pod", ""), |pods| pods.len() == size as usize);
        for (number, pod) in pods.iter().enumerate() {
            ns.hold_at_barrier(name(pod), &format!("10.0.{}.{}", number / 250, number % 250 + 1), Duration::ZERO);
            assert_eq!(pod["spec"]["initContainers"][1]["args"].to_string().matches("-address=").count(), 2);
        }
        until_eq(|| released(&ns, "j").len(), size as usize);
        let hashes = || {
            let hash = |pod: &Value| text(&pod["metadata"]["annotations"]["rollcall.dev/config-hash"]).to_owned();
            ns.list("Pod", "").iter().map(hash).collect::<std::collections::BTreeSet<_>>()
        };
        controller.assert_no_more_writes(&ns, "Job", "j");
        until("every pod to be refreshed", hashes, |hashes| hashes.len() == 1 && !hashes.contains(""));

        let patches = ns.pod_patches() as f64 / f64::from(size);
        println!("a waiting group of {size} cost {patches:.1} patches for each pod");
        assert!((1.0..=5.0).contains(&patches), "{patches} patches for each of {size} pods");
        ns.delete("Job", "j");
    }
}

/// The agent of a pod with the UID `me`, waiting at a start barrier whose files the test writes.
struct Agent {
    process: Process,
    barrier: tempfile::TempDir,
}

impl Agent {
    fn start(flags: &[&str]) -> Self {
        let barrier = tempfile::tempdir().unwrap();
        let mut command = rollcall();
        command.args(["agent", "wait", "--await-uid=me", "--barrier"]).arg(barrier.path()).args(flags);
        Self { process: Process::start(&mut command), barrier }
    }

    /// Writes one file of the barrier, and waits until the agent's log contains `logs`.
    #[track_caller]
    fn after(&self, file: &str, text: &str, logs: &str) {
        fs::write(self.barrier.path().join(file), text).unwrap();
        self.process.logs(logs);
    }
}

#[test]
fn the_agent_passes_only_with_its_own_uid_and_names_that_resolve_to_current_pods() {
    // An IP is used in place of a name that resolves to it.
    let mut agent = Agent::start(&["--head-address=127.0.0.1", "--own-address=127.0.0.3", "--own-ips=::1,127.0.0.3"]);
    agent.after("ready", "predecessor\nmember", "waiting for Rollcall's controller");
    agent.after("waiting", "waiting for j-1", "waiting for j-1");
    agent.after("ready", "predecessor\nme", "waiting for the head");
    agent.after("head", "127.0.0.2", "it still resolves to 127.0.0.1");
    agent.after("head", "::1\n127.0.0.1", "every member is present");
    assert!(agent.process.exit().success());

    let mut agent = Agent::start(&["--head-address=127.0.0.1", "--own-address=127.0.0.3", "--own-ips=127.0.0.4"]);
    agent.after("ready", "me", "waiting for the head");
    agent.after("head", "finished", "it still resolves to 127.0.0.3");
    agent.process.signal(rustix::process::Signal::TERM);
    assert_eq!(agent.process.exit().code(), Some(143));
}

#[test]
fn the_agent_gives_up_after_its_timeout_and_says_who_was_missing() {
    let barrier = tempfile::tempdir().unwrap();
    fs::write(barrier.path().join("waiting"), "waiting for j-1").unwrap();
    let flags = ["agent", "wait", "--await-uid=me", "--own-address=127.0.0.1", "--timeout=1s", "--barrier"];
    let output = Output::of(rollcall().args(flags).arg(barrier.path()), "");
    assert_eq!(output.code, Some(1));
    assert_eq!(output.stderr.lines().last(), Some("rollcall: gave up after 1s, waiting for j-1"));
}

#[test]
fn a_timeout_reaches_every_agent_and_must_be_a_duration() {
    let with_timeout = |value: &str, rest: Value| pod(0, 2, merged(json!({"rollcall.dev/wait-timeout": value}), rest));
    for rest in [wait_for("group"), json!({"rollcall.dev/frameworks": "mpi"})] {
        for (value, flag) in [("20m", "--timeout=1200s"), (" 1h30m ", "--timeout=5400s"), ("1.5m", "--timeout=90s")] {
            let admitted = webhook().mutate(&with_timeout(value, rest.clone())).accepts();
            let agent = list(&admitted["spec"]["initContainers"]).last().unwrap();
            assert_eq!(list(&agent["args"]).last().unwrap(), flag);
        }
    }
    for value in ["", "20", "0s", "-5m", "soon", "1d", "99999999999999999999h"] {
        webhook().mutate(&with_timeout(value, wait_for("group"))).rejects(&["wait-timeout", "such as 90s"]);
    }
    webhook().mutate(&with_timeout("20m", json!({}))).warns(&["wait-timeout has no effect", "wait-for"]);
}

#[test]
fn a_job_that_tolerates_a_failed_index_cannot_wait() {
    let with = |annotations: Value, spec: Value| {
        let job = merged(job("j", 2, template(annotations)), json!({"spec": {"backoffLimitPerIndex": 0}}));
        merged(job, json!({"spec": spec}))
    };
    for annotations in [wait_for("group"), wait_for("head:80"), json!({"rollcall.dev/frameworks": "mpi"})] {
        let job = with(annotations.clone(), json!({}));
        webhook().admit(&job).rejects(&["spec.backoffLimitPerIndex", "maxFailedIndexes: 0"]);
        let set = job_set("s", &[json!({"name": "a", "template": {"spec": job["spec"]}})]);
        webhook().admit(&set).rejects(&["replicatedJobs[0].template.spec.backoffLimitPerIndex"]);
        webhook().admit(&with(annotations, json!({"maxFailedIndexes": 0}))).accepts();
    }
    webhook().admit(&with(json!({"rollcall.dev/frameworks": "env"}), json!({}))).accepts();
}

#[test]
fn the_head_address_in_the_barrier_overrides_the_flag() {
    let mut agent = Agent::start(&["--head-address=127.0.0.1", "--own-address=127.0.0.1", "--own-ips=127.0.0.1"]);
    agent.after("head", "127.0.0.2", "waiting for Rollcall's controller");
    agent.after("ready", "me", "it still resolves to 127.0.0.1");
    agent.after("head-address", "127.0.0.2", "every member is present");
    assert!(agent.process.exit().success());
}

#[test]
fn the_agent_waits_until_the_heads_port_listens() {
    // Keep the port bound on another address, so that no other test can listen on it.
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = reserved.local_addr().unwrap().port();
    let mut agent = Agent::start(&["--head-address=127.0.0.2", &format!("--head-port={port}")]);
    agent.after("ready", "me", "waiting for the head");
    agent.after("head", "127.0.0.2", &format!("port {port}: connection refused"));
    let _head = TcpListener::bind(("127.0.0.2", port)).unwrap();
    assert!(agent.process.exit().success());
}
