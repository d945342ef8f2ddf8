//! Certificates, shutdown, metrics and misbehaving clients.

use crate::support::{objects::*, *};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::json;
use std::{
    fs,
    io::{ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    os::unix::fs::symlink,
    path::Path,
    process::Command,
    sync::Arc,
};

const CURL_TIMED_OUT: i32 = 28;

type Tls = StreamOwned<ClientConnection, TcpStream>;

/// Connects with read and write timeouts, so that a stuck server fails the test instead of hanging it.
fn try_connect_tcp(address: &str) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address.parse().unwrap(), wait_timeout())?;
    socket.set_read_timeout(Some(wait_timeout()))?;
    socket.set_write_timeout(Some(wait_timeout()))?;
    Ok(socket)
}

fn connect_tcp(address: &str) -> TcpStream {
    try_connect_tcp(address).unwrap()
}

/// A connection to the webhook's port, with the handshake done.
fn connect(server: &Rollcall) -> Tls {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(server.certs.file("ca.crt")).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut tls = StreamOwned::new(connection, connect_tcp(&server.address));
    tls.conn.complete_io(&mut tls.sock).unwrap();
    assert!(!tls.conn.is_handshaking(), "the server did not finish the handshake");
    tls
}

/// Shuts a socket down on drop, including during a panic, to unblock any thread that is using the socket.
struct ShutdownOnDrop(TcpStream);

impl Drop for ShutdownOnDrop {
    fn drop(&mut self) {
        // The server may have closed it already.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// The body of an ordinary review, whose answer has a patch.
fn ordinary_review() -> String {
    review(&pod(1, 2, json!({})), None).to_string()
}

/// The start of a request whose body has `length` bytes.
fn headers(length: usize) -> String {
    format!(
        "POST /mutate--v1-pod HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    )
}

/// Reads until the server closes the connection, and fails if it does not.
#[track_caller]
fn read_all(mut stream: impl Read) -> String {
    let mut text = String::new();
    // Any error but a timeout also means that the connection ended: the server may close it without a TLS close_notify.
    if let Err(error) = stream.read_to_string(&mut text) {
        let timed_out = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
        assert!(!timed_out, "the server kept the connection open, after sending {text:?}");
    }
    text
}

/// Asserts that an ordinary pod is admitted with a patch.
fn assert_admits(server: &Rollcall) {
    assert!(server.mutate(&pod(1, 2, json!({}))).patched);
}

/// Runs openssl in `dir`. `args` are separated by spaces.
fn openssl(dir: &Path, args: &str) {
    Output::of(Command::new("openssl").current_dir(dir).args(args.split(' ')), "").success();
}

/// Signs `NAME.key` with the CA in `dir`.
fn sign(dir: &Path, name: &str) {
    let extensions = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    openssl(
        dir,
        &format!("req -x509 -key {name}.key -CA ca.crt -CAkey ca.key -subj /CN={name} {extensions} -out {name}.crt"),
    );
}

#[test]
fn all_three_key_encodings_are_read() {
    for (generate, header) in [
        ("genrsa -traditional -out tls.key 2048", "RSA PRIVATE KEY"),
        ("genrsa -out tls.key 2048", "BEGIN PRIVATE KEY"),
        ("ecparam -name prime256v1 -genkey -out tls.key", "EC PRIVATE KEY"),
    ] {
        let certs = Certs::new();
        openssl(certs.dir(), generate);
        sign(certs.dir(), "tls");
        assert_has(&fs::read_to_string(certs.file("tls.key")).unwrap(), &[header]);
        assert_admits(&Rollcall::from(rollcall().arg("serve"), certs));
    }
}

#[test]
fn a_rotated_certificate_is_served_unless_it_is_invalid() {
    let certs = Certs::new();
    let volume = tempfile::tempdir().unwrap();
    let volume = volume.path();
    // Update the volume as the kubelet does: write a new directory, then atomically replace the `..data` link.
    let publish = |certs: &Certs, version: &str, key: &str| {
        certs.renew();
        fs::create_dir(volume.join(version)).unwrap();
        fs::copy(certs.file("tls.crt"), volume.join(version).join("tls.crt")).unwrap();
        fs::copy(certs.file(key), volume.join(version).join("tls.key")).unwrap();
        symlink(version, volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
        CertificateDer::from_pem_file(certs.file("tls.crt")).unwrap()
    };
    let first = publish(&certs, "..1", "tls.key");
    for file in ["tls.crt", "tls.key"] {
        symlink(format!("..data/{file}"), volume.join(file)).unwrap();
    }
    let server = Rollcall::from(rollcall().args(["serve", "--cert-dir"]).arg(volume), certs);
    let served = || connect(&server).conn.peer_certificates().unwrap()[0].clone();

    publish(&server.certs, "..2", "ca.key");
    server.process.logs("keeping the last good certificate");
    assert_eq!(served(), first);
    assert_eq!(server.metric(&["rollcall_certificate_reload_failures_total"]), 1.0);

    until_eq(served, publish(&server.certs, "..3", "tls.key"));
}

#[test]
fn client_ca_accepts_only_certificates_that_it_signed() {
    let [trusted, other] = [(); 2].map(|()| {
        let ca = Certs::new();
        openssl(ca.dir(), "genrsa -out client.key 2048");
        sign(ca.dir(), "client");
        ca
    });
    let server = Rollcall::start(&["--client-ca", trusted.file("ca.crt").to_str().unwrap()]);
    let can_connect = |client: Option<&Certs>| {
        let mut curl = server.curl();
        curl.arg(format!("https://{}/", server.address));
        if let Some(client) = client {
            curl.arg("--cert").arg(client.file("client.crt")).arg("--key").arg(client.file("client.key"));
        }
        let output = Output::of(&mut curl, "");
        assert_ne!(output.code, Some(CURL_TIMED_OUT), "the server neither answered nor refused");
        output.code == Some(0)
    };
    assert_eq!([Some(&trusted), Some(&other), None].map(can_connect), [true, false, false]);
}

#[test]
fn the_unspecified_ipv6_address_serves_ipv4_too() {
    let mut server = Rollcall::start(&["--listen", "[::]:0"]);
    server.address = format!("127.0.0.1:{}", server.address.rsplit_once(':').unwrap().1);
    assert_admits(&server);
}

#[test]
fn after_sigterm_the_server_is_unready_but_serves_and_closes_connections_cleanly() {
    let server = Rollcall::start(&["--shutdown-delay", "600"]);
    assert_eq!(server.get_admin("/readyz").0, 200);
    server.process.signal(Signal::TERM);
    until_eq(|| server.get_admin("/readyz").0, 503);
    assert_eq!(server.get_admin("/healthz").0, 200);

    let mut tls = connect(&server);
    let body = ordinary_review();
    write!(tls, "{}{body}", headers(body.len())).unwrap();
    assert_has(&read_all(tls), &["200 OK", "connection: close", "JSONPatch"]);
}

#[test]
fn a_request_in_flight_is_finished_before_exit() {
    let mut server = Rollcall::start(&["--shutdown-delay", "0"]);
    let mut tls = connect(&server);
    let body = ordinary_review();
    write!(tls, "{}{}", headers(body.len()), &body[..10]).unwrap();
    until_eq(|| server.metric(&["rollcall_reviews_in_flight"]), 1.0);
    server.process.signal(Signal::TERM);
    until_eq(|| try_connect_tcp(&server.address).is_err(), true);
    write!(tls, "{}", &body[10..]).unwrap();
    assert_has(&read_all(tls), &["200 OK", "JSONPatch"]);
    assert!(server.process.exit().success());
}

#[test]
fn metrics_count_by_route_and_verdict_and_gain_no_series() {
    let server = Rollcall::start(&[]);
    let series = || server.get_admin("/metrics").1.lines().count();
    let before = series();
    assert_admits(&server);
    server.validate(&pod(1, 0, json!({}))).rejects(&["size"]);
    server.post("/mutate--v1-pod", "application/json", "{");
    assert_eq!(server.post("/anything", "application/json", "{}").0, 404);

    let reviews = [("/mutate--v1-pod", "patched"), ("/validate--v1-pod", "denied"), ("/mutate--v1-pod", "unreadable")];
    for (route, verdict) in reviews {
        assert_eq!(server.metric(&["rollcall_reviews_total", route, verdict]), 1.0);
    }
    assert_eq!(server.metric(&["rollcall_review_duration_seconds_count"]), 3.0);
    assert_eq!(server.metric(&["rollcall_build_info", env!("CARGO_PKG_VERSION")]), 1.0);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let days_left = (server.metric(&["rollcall_certificate_expiry_timestamp_seconds"]) - now) / 86_400.0;
    assert_eq!(days_left.round(), 365.0);
    assert_eq!(series(), before);
}

#[test]
fn idle_slow_and_broken_clients_starve_nobody_even_with_few_descriptors() {
    let server = Rollcall::start(&[]);
    assert_admits(&server);
    // Lower the limit after the server has read it, so that accepting a connection really fails.
    let few = Rlimit { current: Some(32), maximum: Some(32) };
    prlimit(Pid::from_raw(server.process.id() as i32), Resource::Nofile, few).unwrap();
    let mut held: Vec<Box<dyn Write>> = Vec::new();
    for _ in 0..40 {
        held.push(Box::new(connect_tcp(&server.address)));
        held.push(Box::new(connect_tcp(&server.admin)));
        connect_tcp(&server.address).write_all(b"not TLS\r\n").unwrap();
        for start in ["POST /mutate".to_owned(), headers(7 << 20) + "{"] {
            let mut tls = connect(&server);
            tls.write_all(start.as_bytes()).unwrap();
            held.push(Box::new(tls));
        }
        let mut tls = connect(&server);
        let body = ordinary_review();
        write!(tls, "{}{body}", headers(body.len()).replace("Host: a", "Connection: close")).unwrap();
        assert_has(&read_all(tls), &["JSONPatch"]);
    }
    server.process.logs("Too many open files");
}

#[test]
fn stalled_uploads_that_hold_the_whole_budget_delay_no_ordinary_review() {
    let server = Rollcall::start(&[]);
    let start = headers(7 << 20) + &" ".repeat((4 << 20) + 1);
    let mut stalled: Vec<_> = (0..3).map(|_| connect(&server)).collect();
    for tls in &mut stalled {
        tls.write_all(start.as_bytes()).unwrap();
    }
    let mut queued = connect(&server);
    std::thread::scope(|scope| {
        // The server has no room for this upload, so its writer blocks, and the scope would wait for it.
        let _shutdown = ShutdownOnDrop(queued.sock.try_clone().unwrap());
        scope.spawn(|| queued.write_all(start.as_bytes()));
        until_eq(|| server.metric(&["rollcall_reviews_in_flight"]), 4.0);
        let large = pod(1, 1024, json!({"example.com/large": "x".repeat(100 << 10)}));
        assert!(server.mutate(&with_limits(large, json!({"google.com/tpu": 4}))).patched);
        assert_eq!(
            server.metric(&["rollcall_reviews_total", "unreadable"]),
            0.0,
            "the review waited for a stalled upload to time out"
        );
    });
}

#[test]
fn a_client_that_stalls_is_disconnected() {
    let server = Rollcall::shared();
    let silent = connect_tcp(&server.address);
    let mut slow = connect(server);
    write!(slow, "{}{{", headers(100)).unwrap();
    assert_has(&read_all(slow), &["408", "10 s to arrive"]);
    assert_eq!(read_all(silent), "");
}

/// A pod whose review is small, and whose reply is over 1 MiB.
fn pod_with_large_reply() -> serde_json::Value {
    let tpu = json!({"resources": {"limits": {"google.com/tpu": "4"}}});
    merged(pod(1, 900, json!({})), json!({"spec": {"containers": vec![tpu; 5]}}))
}

#[test]
fn clients_that_never_read_their_replies_are_disconnected() {
    let server = Rollcall::start(&[]);
    let body = review(&pod_with_large_reply(), None).to_string();
    assert!(server.post("/mutate--v1-pod", "application/json", &body).1.len() > 1 << 20);
    let mut non_readers: Vec<_> = (0..20).map(|_| connect(&server)).collect();
    for tls in &mut non_readers {
        // Enough to fill the kernel's buffers.
        tls.write_all((headers(body.len()) + &body).repeat(12).as_bytes()).unwrap();
    }
    server.process.logs("did not read a reply");
    assert!(server.mutate(&pod_with_large_reply()).patched);
}

/// An HTTP/2 frame.
fn frame(r#type: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[r#type, flags], &stream.to_be_bytes(), payload].concat()
}

/// Begins HTTP/2, and returns the number of streams that the server allows.
fn begin_http2(tls: &mut Tls) -> u32 {
    const MAX_CONCURRENT_STREAMS: [u8; 2] = [0, 3];
    tls.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(4, 0, 0, &[])[..]].concat()).unwrap();
    let mut header = [0; 9];
    tls.read_exact(&mut header).unwrap();
    let mut settings = vec![0; header[2].into()];
    tls.read_exact(&mut settings).unwrap();
    let limit = settings.chunks(6).find(|setting| setting[..2] == MAX_CONCURRENT_STREAMS).unwrap();
    u32::from_be_bytes(limit[2..].try_into().unwrap())
}

#[test]
fn an_http2_client_that_never_extends_its_flow_control_window_is_disconnected() {
    let server = Rollcall::start(&[]);
    let mut tls = connect(&server);
    begin_http2(&mut tls);
    let fields =
        [(":method", "POST"), (":scheme", "https"), (":path", "/mutate--v1-pod"), ("content-type", "application/json")];
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let fields = fields.map(|(name, value)| [vec![0], literal(name), literal(value)].concat()).concat();
    let body = review(&pod_with_large_reply(), None).to_string();
    tls.write_all(&[frame(1, 4, 1, &fields), frame(0, 1, 1, body.as_bytes())].concat()).unwrap();
    server.process.logs("did not read a reply");
    assert_eq!(server.metric(&["rollcall_reviews_total", "patched"]), 1.0);
}

#[test]
fn beyond_32_connections_each_gets_few_http2_streams() {
    let server = Rollcall::start(&[]);
    let mut open = Vec::new();
    let limits: Vec<u32> = (0..40).map(|_| begin_http2(open.push_mut(connect(&server)))).collect();
    assert_eq!(limits, [vec![100; 32], vec![4; 8]].concat());
}

#[test]
fn pod_reviews_do_not_wait_for_slow_parent_reviews() {
    let server = Rollcall::start(&[]);
    let tpu = json!({"name": "c", "image": IMAGE, "resources": {"limits": {"google.com/tpu": "4"}}});
    let template = json!({"spec": {"containers": [tpu], "initContainers": vec![tpu; 6]}});
    let spec = json!({"leaderWorkerTemplate": {"size": 2000, "workerTemplate": template}});
    let roles: Vec<_> = (0..100).map(|number| json!({"name": format!("r{number}"), "spec": spec})).collect();
    let set = review(&json!({"metadata": {"name": "d"}, "spec": {"roles": roles}}), None).to_string();
    assert!(set.len() < 128 << 10);

    // Validating all of these takes far longer than the rest of the test.
    let route = "/validate-disaggregatedset-x-k8s-io-v1-disaggregatedset";
    let mut sets: Vec<_> = (0..20).map(|_| connect(&server)).collect();
    for tls in &mut sets {
        write!(tls, "{}{set}", headers(set.len()).replace("/mutate--v1-pod", route)).unwrap();
    }
    until("the DisaggregatedSet reviews", || server.metric(&["rollcall_reviews_in_flight"]), |count| *count > 10.0);
    assert_admits(&server);
    assert!(server.mutate(&pod(1, 2, json!({"example.com/large": "x".repeat(200 << 10)}))).patched);
    assert!(
        server.metric(&["rollcall_reviews_in_flight"]) > 10.0,
        "the pods were answered after the DisaggregatedSets"
    );
}

#[test]
fn many_large_bodies_at_once_are_all_answered_in_bounded_memory() {
    let server = Rollcall::start(&[]);
    let body = review(&pod(1, 2, json!({"example.com/large": "x".repeat(6 << 20)})), None).to_string();
    // The scope always ends, because each `post` request has a timeout.
    std::thread::scope(|scope| {
        for _ in 0..48 {
            scope.spawn(|| assert_has(&server.post("/mutate--v1-pod", "application/json", &body).1, &["JSONPatch"]));
        }
        assert_admits(&server);
    });
    // The bodies are 288 MiB together.
    let peak = Process::memory_of(server.process.id(), "VmHWM");
    assert!(peak < 96.0, "{peak} MiB");
}
