//! The admission protocol, with its limits and errors.

use crate::support::{objects::*, *};
use serde_json::{Value, json};

const PATH: &str = "/mutate--v1-pod";
const JSON: &str = "application/json";

/// The review of an ordinary pod.
fn sample() -> Value {
    review(&pod(1, 2, json!({})), None)
}

/// Asserts that the response has this status, and one line of text that contains `cause`.
#[track_caller]
fn assert_refused(content_type: &str, body: impl ureq::AsSendBody, status: u16, cause: &str) {
    let (found, message) = Rollcall::shared().post(PATH, content_type, body);
    assert_eq!((found, message.lines().count()), (status, 1), "{message}");
    assert_has(&message, &[cause]);
}

/// Posts the sample review with `change` merged in, and returns the `status.code` of the denial.
fn denial_code(change: Value) -> Value {
    let (status, reply) = Rollcall::shared().post(PATH, JSON, merged(sample(), change).to_string());
    assert_eq!(status, 200, "{reply}");
    let reply: Value = serde_json::from_str(&reply).unwrap();
    assert_eq!(reply["response"]["allowed"], false, "{reply}");
    reply["response"]["status"]["code"].clone()
}

#[test]
fn a_denial_carries_the_status_code_of_its_cause() {
    let code_for = |object: Value| denial_code(json!({"request": {"object": object}}));
    assert_eq!(code_for(json!(null)), 400);
    assert_eq!(code_for(json!({"spec": {"containers": [{"env": 3}]}})), 400);
    assert_eq!(code_for(pod(1, 0, json!({}))), 403);
    assert_eq!(code_for(json!({"spec": {"containers": vec![json!({}); 300_000]}})), 413);
}

#[test]
fn a_malformed_request_gets_an_http_error_and_one_line() {
    assert_refused(JSON, "", 400, "EOF");
    assert_refused(JSON, "{\"request\":\n", 400, "not an AdmissionReview");
    assert_refused(JSON, "{}", 400, "request");
    assert_refused(JSON, r#"{"request": {"uid": 7}}"#, 400, "expected a string");
    assert_refused(JSON, &b"{\"a\": \"\xff\"}"[..], 400, "utf-8");
    assert_refused(JSON, "[".repeat(100_000), 400, "not an AdmissionReview");
    assert_refused("text/plain", sample().to_string(), 415, JSON);
    assert_refused("application/json-patch+json", sample().to_string(), 415, JSON);
}

#[test]
fn the_limit_is_seven_mebibytes_however_the_body_is_sent() {
    let mut body = sample().to_string().into_bytes();
    body.resize(7 << 20, b' ');
    assert_eq!(Rollcall::shared().post(PATH, JSON, &body).0, 200);
    assert_eq!(Rollcall::shared().post(PATH, JSON, ureq::SendBody::from_reader(&mut &body[..])).0, 200);
    body.push(b' ');
    assert_refused(JSON, &body, 413, "7 MiB");
    assert_refused(JSON, ureq::SendBody::from_reader(&mut &body[..]), 413, "7 MiB");
}

#[test]
fn a_bom_and_media_type_parameters_are_accepted() {
    let (status, reply) =
        Rollcall::shared().post(PATH, "Application/JSON; charset=utf-8", format!("\u{feff}{}", sample()));
    assert_eq!(status, 200);
    assert_has(&reply, &["JSONPatch"]);
}

#[test]
fn any_request_with_a_uid_gets_an_admission_response() {
    let send = |change: Value| Rollcall::shared().send(PATH, &merged(sample(), change));
    send(json!({"apiVersion": "admission.k8s.io/v1beta1"})).accepts();
    send(json!({"request": {"object": null}})).rejects(&["no object"]);
    send(json!({"request": {"operation": "PATCH"}})).rejects(&["request.operation", "PATCH"]);
    send(json!({"request": {"operation": 7}})).rejects(&["request.operation"]);
    send(json!({"request": {"object": {"spec": {"containers": [{"env": 3}]}}}}))
        .rejects(&["spec.containers[0].env", "3"]);
    send(json!({"request": {"object": {"spec": {"containers": vec![json!({}); 300_000]}}}}))
        .rejects(&["fields and items"]);
    for list in ["containers", "initContainers"] {
        send(json!({"request": {"object": {"spec": {list: vec![json!({}); 20_001]}}}}))
            .rejects(&[&format!("spec.{list}: the list has more than 20000 containers")]);
    }
    for operation in ["DELETE", "CONNECT"] {
        for object in [json!(null), json!({}), json!({"spec": "unreadable"})] {
            let answer = send(json!({"request": {"operation": operation, "object": object}}));
            assert_eq!((answer.patched, answer.denial), (false, None));
        }
    }
}

#[test]
fn the_object_namespace_takes_precedence_over_the_request_namespace() {
    let own = merged(pod(1, 2, json!({})), json!({"metadata": {"namespace": "own"}}));
    let admitted = Rollcall::shared().mutate(&own).accepts();
    assert_eq!(env(&admitted["spec"]["containers"][0], "LWS_LEADER_ADDRESS"), Some("chat-0.chat.own"));
}

#[test]
fn escaped_keys_and_values_are_read() {
    let escaped = sample().to_string().replace("sigs.k8s.io/", "sigs.k8s.io\\/").replace("chat", "ch\\u0061t");
    assert_eq!(Rollcall::shared().post(PATH, JSON, escaped), Rollcall::shared().post(PATH, JSON, sample().to_string()));
}

#[test]
fn http1_and_http2_are_both_served() {
    let server = Rollcall::shared();
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let mut curl = server.curl();
        curl.args([flag, "--header", "Content-Type: application/json", "--data", "@-"]);
        curl.args(["--write-out", " %{http_version}", &format!("https://{}{PATH}", server.address)]);
        assert_has(&Output::of(&mut curl, sample().to_string()).success(), &["JSONPatch", &format!("}} {version}")]);
    }
}

#[test]
fn the_log_contains_no_field_values() {
    let server = Rollcall::from(rollcall().arg("serve").env("RUST_LOG", "trace"), Certs::new());
    let pod_with_env =
        |env: Value| merged(pod(1, 2, json!({})), json!({"spec": {"containers": [{"name": "main", "env": env}]}}));
    server.mutate(&pod_with_env(json!([{"name": "TOKEN", "value": "hunter2"}]))).accepts();
    server.mutate(&pod_with_env(json!("hunter2"))).rejects(&["env"]);
    server.mutate(&pod(1, 2, json!({"size": "hunter2"}))).rejects(&["size"]);
    assert!(!server.process.logs("sigs.k8s.io/size").contains("hunter2"));
}

#[test]
fn a_denial_is_logged_in_the_span_of_its_review() {
    let server = Rollcall::start(&[]);
    server.mutate(&pod(1, 0, json!({}))).rejects(&["size"]);
    let log = server.process.logs("denied");
    let line: Value = serde_json::from_str(log.lines().find(|line| line.contains("denied")).unwrap()).unwrap();
    assert_eq!(line["span"], json!({"name": "review", "route": PATH}));
}

#[test]
fn an_unknown_path_gets_404_and_one_line() {
    for path in ["/", "/mutate--v1-pod/", "/healthz"] {
        let (status, message) = Rollcall::shared().post(path, JSON, "");
        assert_eq!((status, message.lines().count()), (404, 1), "{path}: {message}");
    }
}

#[test]
fn a_route_takes_only_post() {
    let server = Rollcall::shared();
    let mut curl = server.curl();
    curl.args(["--include", "--http1.1", &format!("https://{}{PATH}", server.address)]);
    assert_has(&Output::of(&mut curl, "").success(), &["405 Method Not Allowed", "allow: POST"]);
}
