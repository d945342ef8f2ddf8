//! A server's probes and `preStop` hook: what admission makes of them, and what real agents then do with the result.

use crate::{
    mistakes::{assert_found, assert_quiet, main_with, set_of},
    support::{agents::*, objects::*, *},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    sync::mpsc,
    thread,
};

const SERVER: [&str; 2] = ["--serves", "--restart-container"];

fn server(annotations: Value, fields: Value) -> Value {
    let template = merged(template(annotations), main_with(merged(json!({"command": ["serve"]}), fields)));
    merged(set_of(template.clone(), template), json!({"spec": {"leaderWorkerTemplate": {"restartPolicy": "None"}}}))
}

/// The main containers of the head and the follower, which must be admitted without a warning.
fn admitted(annotations: Value, fields: Value) -> [Value; 2] {
    let pods = yaml(&preview(&["--strict", "-o", "json", "-"], server(annotations, fields).to_string()).success());
    [0, 1].map(|index| pods[0]["items"][index]["spec"]["containers"][0].clone())
}

fn restart() -> Value {
    json!({"rollcall.dev/restart": "group"})
}

/// The head's probe or hook at this JSON `pointer`, as the kubelet would run it in the member `index` of the `group`.
fn as_kubelet(group: &Agents, index: usize, fields: Value, pointer: &str) -> impl Fn() -> Command + use<> {
    let [head, _] = admitted(restart(), fields);
    let words = list(&head.pointer(pointer).unwrap()["exec"]["command"]);
    let mut words: Vec<String> = words.iter().skip(1).map(|word| text(word).to_owned()).collect();
    if words[1] == "check" {
        words.insert(2, "--state-dir=.".to_owned());
    }
    let (folder, uid, ip) = (group.path(""), group.uid(index, 0), group.head.to_string());
    move || {
        let mut command = rollcall();
        command.args(&words).current_dir(&folder).env("ROLLCALL_POD_UID", &uid).env("ROLLCALL_OWN_IPS", &ip);
        command
    }
}

fn probe(group: &Agents, field: &str, probe: Value) -> impl Fn() -> Command + use<> {
    as_kubelet(group, 0, json!({field: probe}), &format!("/{field}"))
}

fn passes(mut command: Command) -> bool {
    Output::of(&mut command, "").code == Some(0)
}

fn script(text: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", text]}})
}

#[test]
fn readiness_keeps_the_users_thresholds_and_fails_at_once_with_the_group() {
    let group = Agents::new(2);
    let members = group.start_all(&SERVER);
    let thresholds = json!({"periodSeconds": 1, "successThreshold": 2, "failureThreshold": 2});
    let ready = probe(&group, "readinessProbe", merged(script("test -e healthy"), thresholds));
    fs::write(group.path("healthy"), "").unwrap();
    assert_eq!([(); 2].map(|()| passes(ready())), [false, true]);
    fs::remove_file(group.path("healthy")).unwrap();
    assert_eq!([(); 2].map(|()| passes(ready())), [true, false]);
    fs::write(group.path("healthy"), "").unwrap();
    assert_eq!([(); 2].map(|()| passes(ready())), [false, true]);

    let mut waiting =
        Process::start(&mut probe(&group, "readinessProbe", merged(script("true"), json!({"periodSeconds": 3600})))());
    members[1].signal(Signal::USR1);
    assert_eq!(waiting.exit().code(), Some(1));
}

#[test]
fn startup_and_liveness_probes_do_not_count_the_wait_for_other_members() {
    let group = Agents::new(2);
    let _head = group.start(0, &SERVER, "touch started; sleep 900");
    let dead = probe(&group, "livenessProbe", script("false"));
    let mut startup = Process::start(&mut probe(&group, "startupProbe", script("test -e started"))());
    assert!(passes(dead()));

    let _worker = group.start(1, &SERVER, STAND_IN);
    assert_eq!(startup.exit().code(), Some(0));
    assert!(!passes(dead()));
    assert!(!passes(probe(&group, "livenessProbe", script("sleep 900"))()));
    assert!(passes(probe(&group, "livenessProbe", merged(script("false"), json!({"initialDelaySeconds": 3600})))()));
    // The kubelet ignores a probe whose command cannot be started.
    assert!(passes(probe(&group, "livenessProbe", json!({"exec": {"command": ["/missing"]}}))()));
}

#[test]
fn http_and_tcp_probes_have_the_kubelets_results() {
    let group = Agents::new(1);
    let _members = group.start_all(&SERVER);
    let listener = TcpListener::bind((group.head, 0)).unwrap();
    let (port, (sender, requests)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    // The path is the status, and the query is the location.
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let Some(target) = request.split(' ').nth(1) else { continue };
            let (status, location) = target[1..].split_once('?').unwrap_or((&target[1..], ""));
            let _ = write!(stream, "HTTP/1.1 {status} X\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n");
            let _ = sender.send(request);
        }
    });
    let is_alive = |action: Value| {
        let probe = merged(action, json!({"timeoutSeconds": 60}));
        let fields = json!({"ports": [{"name": "http", "containerPort": port}], "livenessProbe": probe});
        passes(as_kubelet(&group, 0, fields, "/livenessProbe")())
    };

    let headers = json!([{"name": "X-Key", "value": "$(HOME) $$"}, {"name": "Host", "value": "chat"}]);
    assert!(is_alive(json!({"httpGet": {"port": "http", "path": "200", "httpHeaders": headers}})));
    assert_has(&requests.recv().unwrap(), &["GET /200 ", "X-Key: $(HOME) $$", "Host: chat", "User-Agent: kube-probe/"]);
    for (path, expected) in [
        ("/399", true),
        ("/400", false),
        ("/503", false),
        ("/302?/200", true),
        ("/302?500", false),
        (&format!("/307?http://{}:{port}/500", group.head), false),
        ("/302?http://localhost:1/500", true),
        ("/302", false),
    ] {
        assert_eq!(is_alive(json!({"httpGet": {"port": port, "path": path}})), expected, "{path}");
    }
    assert!(is_alive(json!({"tcpSocket": {"port": "http"}})));
    assert!(!is_alive(json!({"tcpSocket": {"port": 1}})));
}

#[test]
fn https_and_grpc_probes_reach_real_servers() {
    let group = Agents::new(1);
    let _members = group.start_all(&SERVER);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let [tls, grpc] = [(); 2].map(|()| runtime.block_on(tokio::net::TcpListener::bind((group.head, 0))).unwrap());
    let [tls_port, grpc_port] = [&tls, &grpc].map(|listener| listener.local_addr().unwrap().port());
    thread::spawn(move || runtime.block_on(futures::future::join(serve_https(tls), serve_grpc(grpc))));

    let is_alive = |action| passes(probe(&group, "livenessProbe", merged(action, json!({"timeoutSeconds": 60})))());
    assert!(is_alive(json!({"httpGet": {"port": tls_port, "scheme": "HTTPS"}})));
    assert!(!is_alive(json!({"httpGet": {"port": grpc_port, "scheme": "HTTPS"}})));
    assert!(is_alive(json!({"grpc": {"port": grpc_port, "service": "up"}})));
    assert!(!is_alive(json!({"grpc": {"port": grpc_port, "service": "down"}})));
}

/// Answers with a certificate for another name, and closes each connection without `close_notify`.
async fn serve_https(listener: tokio::net::TcpListener) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let issued = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key.into()).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config));
    while let Ok((stream, _)) = listener.accept().await {
        let mut stream = acceptor.accept(stream).await.unwrap();
        assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nhealthy").await.unwrap();
        stream.flush().await.unwrap();
    }
}

/// A gRPC health service for which only the service `up` is serving.
async fn serve_grpc(listener: tokio::net::TcpListener) {
    use http_body_util::{BodyExt, Full};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    let check = hyper::service::service_fn(|request: hyper::Request<hyper::body::Incoming>| async {
        assert_eq!(request.uri().path(), "/grpc.health.v1.Health/Check");
        let is_up = request.collect().await?.to_bytes() == b"\0\0\0\0\x04\x0a\x02up"[..];
        let status = hyper::body::Bytes::from(vec![0, 0, 0, 0, 2, 8, if is_up { 1 } else { 2 }]);
        Ok::<_, hyper::Error>(hyper::Response::new(Full::new(status)))
    });
    while let Ok((stream, _)) = listener.accept().await {
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(stream), check));
    }
}

/// A hook that runs until the file `drained` exists, and a running group of two that has it.
fn group_with_hook(group: &Agents) -> (Value, Vec<Process>) {
    let hook = script("touch \"hook-$(echo ran)\"; until [ -e drained ]; do sleep 0.05; done");
    let fields = json!({"lifecycle": {"preStop": hook}});
    let [head, _] = admitted(restart(), fields.clone());
    let flag = list(&head["command"]).iter().map(text).find(|word| word.starts_with("--pre-stop=")).unwrap();
    assert!(!flag.contains('$'), "the kubelet would expand {flag}");
    let script = STAND_IN.replace("echo \"stopped", "[ -e drained ] || echo early; echo \"stopped");
    let members: Vec<_> = (0..2).map(|index| group.start(index, &[SERVER[0], SERVER[1], flag], &script)).collect();
    all_log(&members, "started 0");
    (fields, members)
}

#[test]
fn on_a_planned_stop_of_either_pod_the_head_is_unready_at_once_and_gets_no_signal_before_its_hook_has_run() {
    for leaving in [0, 1] {
        let group = Agents::new(2);
        let (fields, mut members) = group_with_hook(&group);
        let ready = as_kubelet(&group, 0, json!({}), "/readinessProbe");
        let mut hook = Process::start(&mut as_kubelet(&group, leaving, fields, "/lifecycle/preStop")());
        until_eq(|| passes(ready()), false);
        assert!(passes(probe(&group, "livenessProbe", script("false"))()));

        fs::write(group.path("drained"), "").unwrap();
        assert_eq!(hook.exit().code(), Some(0));
        members[leaving].signal(Signal::TERM);
        for member in &mut members {
            member.exit();
            assert!(member.log().contains("stopped 0") && !member.log().contains("early"), "{}", member.log());
        }
    }
}

#[test]
fn the_agent_runs_the_heads_hook_for_a_worker_that_leaves_but_not_for_one_that_crashes() {
    let group = Agents::new(2);
    let (_, members) = group_with_hook(&group);
    members[1].signal(Signal::TERM);
    until_eq(|| group.path("hook-ran").exists(), true);
    fs::write(group.path("drained"), "").unwrap();
    all_log(&members, "stopped 0");

    let group = Agents::new(2);
    let (_, mut members) = group_with_hook(&group);
    members[1].signal(Signal::USR1);
    members[0].exit();
    assert!(members[0].log().contains("early") && !group.path("hook-ran").exists());
}

#[test]
fn a_probe_of_the_engines_port_is_for_the_head_alone_where_followers_have_no_port() {
    let is_kept = |frameworks: &str, line: &str, probe: Value| {
        let fields = json!({
            "command": Vec::from_iter(line.split(' ')), "ports": [{"name": "http", "containerPort": 81}],
            "livenessProbe": probe,
        });
        let [head, follower] = admitted(json!({"rollcall.dev/frameworks": frameworks}), fields);
        assert_eq!(head["livenessProbe"], probe);
        follower["livenessProbe"] == probe
    };
    let of_port = |port: Value| json!({"httpGet": {"port": port}});
    let vllm = "vllm serve m $(ROLLCALL_VLLM_ARGS)";
    assert!(!is_kept("vllm", vllm, of_port(json!(8000))));
    assert!(!is_kept("vllm", &format!("{vllm} --port 81"), of_port(json!("http"))));
    assert!(!is_kept("vllm", vllm, script("curl -f localhost:8000/health")));
    for form in ["curl -f localhost:8000/ || exit 1", "set -e; curl localhost:8000", "timeout 5 curl $POD_IP:8000/"] {
        assert!(!is_kept("vllm", vllm, script(form)), "{form}");
    }
    assert!(!is_kept("ray,vllm", &format!("ray symmetric-run $(ROLLCALL_RAY_ARGS) -- {vllm}"), of_port(json!(8000))));
    assert!(is_kept("vllm", vllm, of_port(json!(81))));
    assert!(is_kept("vllm", vllm, script("curl -f localhost:8000/health || pgrep vllm")));
    assert!(is_kept("vllm", &format!("{vllm} -dp 2 --data-parallel-hybrid-lb"), of_port(json!(8000))));
    assert!(is_kept("sglang", "sglang serve $(ROLLCALL_SGLANG_ARGS)", of_port(json!(30000))));

    // Under restart the follower is still ready only while its program runs.
    let fields = json!({"command": Vec::from_iter(vllm.split(' ')), "readinessProbe": of_port(json!(8000))});
    let [_, follower] = admitted(merged(restart(), json!({"rollcall.dev/frameworks": "vllm"})), fields);
    assert_eq!(follower["readinessProbe"], admitted(restart(), json!({}))[1]["readinessProbe"]);
}

#[test]
fn the_api_server_accepts_the_wrapped_probes_and_they_are_wrapped_once() {
    let plane = ControlPlane::shared();
    let example = load("examples/vllm.yaml").remove(0)["spec"]["leaderWorkerTemplate"]["workerTemplate"].take();
    for index in [0, 1] {
        let pod = plane.webhook.admit(&merged(pod(index, 2, json!({})), example.clone())).accepts();
        assert!(!plane.webhook.mutate(&pod).patched);
        let main = &pod["spec"]["containers"][0];
        assert_eq!([&main["readinessProbe"]["periodSeconds"], &main["readinessProbe"]["failureThreshold"]], [1, 1]);
        let ns = plane.api.namespace(&format!("wrapped-{index}"));
        let plain = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": pod["spec"]});
        ns.kubectl(&["create", "--dry-run=server", "--filename=-"], &plain.to_string()).success();
    }
}

#[test]
fn a_server_gets_a_warning_for_a_silence_timeout_and_for_a_probe_of_another_host() {
    let silent = merged(restart(), json!({"rollcall.dev/silence-timeout": "5m"}));
    assert_found(&server(silent, json!({})).to_string(), "warning", &["silence-timeout", "livenessProbe"]);
    let probed = |host: &str| server(restart(), json!({"readinessProbe": {"tcpSocket": {"port": 1, "host": host}}}));
    assert_found(&probed("127.0.0.1").to_string(), "warning", &["readinessProbe"]);
    assert_quiet(&probed("").to_string());
}
