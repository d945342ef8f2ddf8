//! `examples/vllm.yaml` with a stand-in engine: no request is lost on a planned stop, and a crash is recovered in place.

use crate::*;
use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

const HEAD: &str = "chat-0";
const FOLLOWER: &str = "chat-0-1";
/// Longer than any wait of the test, so that a restart cannot depend on the end of the grace period.
const GRACE_SECONDS: u32 = 3600;

/// The example's template, with the stand-in and shorter periods. The readiness probe itself never fails often enough,
/// and the liveness probe tolerates no failure, so the agent must get both right.
fn engine_template(example: &Value) -> Value {
    let example = &example["spec"]["leaderWorkerTemplate"]["workerTemplate"];
    let command = ["python", "/engine/vllm", "serve", "model", "$(ROLLCALL_VLLM_ARGS)"];
    let mut template = template("localhost/torch:e2e", &command, json!({}));
    let request = ["wget", "-qO-", "http://localhost:8000/v1/completions?tokens=1"];
    let changes = json!({
        "resources": null,
        "volumeMounts": [{"name": "engine", "mountPath": "/engine"}],
        "startupProbe": {"periodSeconds": 1},
        "readinessProbe": {"failureThreshold": 1000},
        "livenessProbe": {"exec": {"command": request}, "periodSeconds": 3, "failureThreshold": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 1}}},
    });
    let container = merged(example["spec"]["containers"][0].clone(), template["spec"]["containers"][0].take());
    let spec = json!({
        "containers": [merged(container, changes)],
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "volumes": [{"name": "engine", "configMap": {"name": "engine"}}],
    });
    merged(template, json!({"metadata": example["metadata"], "spec": spec}))
}

/// The addresses to which the Service sends requests.
fn endpoints(ns: &Sandbox) -> Vec<String> {
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", ns.name);
    let slices = API.fetch(&format!("{path}?labelSelector=kubernetes.io/service-name%3Dchat-api")).unwrap();
    let all = list(&slices["items"]).iter().flat_map(|slice| list(&slice["endpoints"]));
    all.filter(|found| found["conditions"]["ready"] == true).map(|found| text(&found["addresses"][0]).into()).collect()
}

fn wait_for_endpoint(ns: &Sandbox) -> String {
    until("the head to be in the Service", || endpoints(ns), |ready| ready.len() == 1).remove(0)
}

fn get(address: &str, path: &str) -> impl Iterator<Item = String> + use<> {
    let mut stream = TcpStream::connect((address, 8000)).unwrap();
    stream.set_read_timeout(Some(wait_timeout())).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    BufReader::new(stream).lines().map(Result::unwrap)
}

/// Deletes a `pod` during a request, which must still be completed after the head has left the Service.
fn assert_drains(ns: &Sandbox, pod: &str) {
    let head = wait_for_endpoint(ns);
    let mut response = get(&head, "/v1/completions");
    assert!(response.any(|line| line == "token"));
    ns.kubectl(&["delete", "pod", pod, "--wait=false"], "").success();
    until("the head to leave the Service", || endpoints(ns), Vec::is_empty);
    ns.wait_log(HEAD, "main", "draining");
    assert_eq!(get(&head, "/v1/completions?tokens=20").last().unwrap(), "done");
    get(&head, "/release").for_each(drop);
    assert_eq!(response.last().unwrap(), "done");
}

#[test]
fn a_server_drains_on_a_planned_stop_and_restarts_in_place_after_a_crash() {
    let ns = Sandbox::restricted("serving");
    let example = load("examples/vllm.yaml");
    let template = engine_template(&example[0]);
    let engine = json!({"vllm": include_str!("engine.py")});
    ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": "engine"}, "data": engine}));
    ns.create(&example[1]);
    ns.create_service("chat");
    ns.create_leaders("chat", 1, 2, template.clone());
    let head = ns.create_workers(HEAD, template);

    // The head can never finish this request once its follower has crashed.
    let mut response = get(&wait_for_endpoint(&ns), "/v1/completions");
    assert!(response.any(|line| line == "token"));
    ns.exec(FOLLOWER, &["kill", "-USR1", "1"], "");
    let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].clone();
    for pod in [HEAD, FOLLOWER] {
        ns.wait_for("Pod", pod, |pod| restarts(pod) == 1);
    }
    assert_eq!(jobs::uid(&ns.running(HEAD)), jobs::uid(&head));

    assert_drains(&ns, FOLLOWER);
    ns.wait_for("Pod", HEAD, |pod| restarts(pod) == 2);
    assert_eq!(restarts(&ns.running(HEAD)), 2);
    // A rollout and scaling down both delete the head.
    assert_drains(&ns, HEAD);
}
