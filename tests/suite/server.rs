//! Certificates, shutdown, metrics, and clients that behave badly.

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

/// A connection on which no read or write can block for ever, so that a stuck server fails a test and does not hang it.
fn try_connect_tcp(address: &str) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address.parse().unwrap(), patience())?;
    socket.set_read_timeout(Some(patience()))?;
    socket.set_write_timeout(Some(patience()))?;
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

/// Shuts a socket down when it is dropped, as in a panic. That frees a thread that is blocked on the socket.
struct HangUp(TcpStream);

impl Drop for HangUp {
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

/// What the server sends until it ends the connection, which it must do.
#[track_caller]
fn read_all(mut stream: impl Read) -> String {
    let mut text = String::new();
    // Any other error is an end too: the server may close a connection without TLS's goodbye.
    if let Err(error) = stream.read_to_string(&mut text) {
        let timed_out = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
        assert!(!timed_out, "the server kept the connection open, after sending {text:?}");
    }
    text
}

/// An ordinary pod gets its patch.
fn assert_admits(server: &Rollcall) {
    assert!(server.mutate(&pod(1, 2, json!({}))).patched);
}

/// Runs openssl in `dir`. `args` are separated by spaces.
fn openssl(dir: &Path, args: &str) {
    Output::of(Command::new("openssl").current_dir(dir).args(args.split(' ')), "").success();
}

/// Signs `NAME.key` with the folder's CA.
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
fn a_swapped_secret_is_served_unless_it_is_broken() {
    let certs = Certs::new();
    let volume = tempfile::tempdir().unwrap();
    let volume = volume.path();
    // As the kubelet does it: a new folder, and one rename of the link above the files.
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
fn a_client_ca_shuts_out_all_but_its_own() {
    let [trusted, other] = [(); 2].map(|()| {
        let ca = Certs::new();
        openssl(ca.dir(), "genrsa -out client.key 2048");
        sign(ca.dir(), "client");
        ca
    });
    let server = Rollcall::start(&["--client-ca", trusted.file("ca.crt").to_str().unwrap()]);
    let gets_in = |client: Option<&Certs>| {
        let mut curl = server.curl();
        curl.arg(format!("https://{}/", server.address));
        if let Some(client) = client {
            curl.arg("--cert").arg(client.file("client.crt")).arg("--key").arg(client.file("client.key"));
        }
        let output = Output::of(&mut curl, "");
        assert_ne!(output.code, Some(CURL_TIMED_OUT), "the server neither answered nor refused");
        output.code == Some(0)
    };
    assert_eq!([Some(&trusted), Some(&other), None].map(gets_in), [true, false, false]);
}

#[test]
fn the_unspecified_ipv6_address_serves_ipv4_too() {
    let mut server = Rollcall::start(&["--listen", "[::]:0"]);
    server.address = format!("127.0.0.1:{}", server.address.rsplit_once(':').unwrap().1);
    assert_admits(&server);
}

#[test]
fn after_sigterm_it_is_unready_but_serves_and_ends_connections_cleanly() {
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
fn a_request_in_flight_is_finished_before_the_end() {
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
    // Lowered behind its back, so that accepting really fails.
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
        let _hang_up = HangUp(queued.sock.try_clone().unwrap());
        scope.spawn(|| queued.write_all(start.as_bytes()));
        until_eq(|| server.metric(&["rollcall_reviews_in_flight"]), 4.0);
        let large = pod(1, 1024, json!({"example.com/large": "x".repeat(100 << 10)}));
        assert!(server.mutate(&with_limits(large, json!({"google.com/tpu": 4}))).patched);
        assert_eq!(server.metric(&["rollcall_reviews_total", "unreadable"]), 0.0, "it waited for one to be sent away");
    });
}

#[test]
fn a_client_that_stalls_is_sent_away() {
    let server = Rollcall::shared();
    let silent = connect_tcp(&server.address);
    let mut slow = connect(server);
    write!(slow, "{}{{", headers(100)).unwrap();
    assert_has(&read_all(slow), &["408", "10 s to arrive"]);
    assert_eq!(read_all(silent), "");
}

#[test]
fn many_large_bodies_at_once_are_all_answered_in_bounded_memory() {
    let server = Rollcall::start(&[]);
    let body = review(&pod(1, 2, json!({"example.com/large": "x".repeat(6 << 20)})), None).to_string();
    // The scope always ends, since each request of `post` has a time limit.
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
