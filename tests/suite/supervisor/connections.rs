//! The head's port, and connections that are reset.

use super::finish;
use crate::support::{agents::*, *};
use rustix::process::Signal;
use serde_json::{Value, json};
use socket2::SockRef;
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

const PORT: u16 = 29499;
const MEMBER: usize = 0;
const HEAD: usize = 1;

/// A worker's connection to the head, by way of a firewall that the test operates.
struct Firewall {
    /// The sockets towards [`MEMBER`] and [`HEAD`], unless they have been reset.
    ends: [Option<BufReader<TcpStream>>; 2],
}

impl Firewall {
    /// Accepts the worker's next connection, and passes on the handshake. Also returns the worker's first line.
    fn accept(listener: &TcpListener) -> (Self, String) {
        let head = eventually("the head to listen", || TcpStream::connect((listener.local_addr()?.ip(), PORT)));
        listener.set_nonblocking(true).unwrap();
        let ends = [eventually("the worker to connect", || listener.accept()).0, head].map(|stream| {
            stream.set_read_timeout(Some(wait_timeout())).unwrap();
            Some(BufReader::new(stream))
        });
        let mut firewall = Self { ends };
        let hello = firewall.pass(MEMBER, "proof");
        firewall.pass(HEAD, "proof");
        (firewall, hello)
    }

    fn read(&mut self, from: usize) -> String {
        let mut line = String::new();
        assert_ne!(self.ends[from].as_mut().unwrap().read_line(&mut line).unwrap(), 0, "the connection is closed");
        line
    }

    /// Passes on the lines `from` one end up to the one that contains `needle`, and returns that line.
    fn pass(&mut self, from: usize, needle: &str) -> String {
        loop {
            let line = self.read(from);
            self.ends[1 - from].as_mut().unwrap().get_mut().write_all(line.as_bytes()).unwrap();
            if line.contains(needle) {
                return line;
            }
        }
    }

    /// Drops the lines `from` one end up to the one that contains `needle`.
    fn lose(&mut self, from: usize, needle: &str) {
        while !self.read(from).contains(needle) {}
    }

    fn reset(&mut self, ends: &[usize]) {
        for end in ends {
            SockRef::from(self.ends[*end].take().unwrap().get_ref()).set_linger(Some(Duration::ZERO)).unwrap();
        }
    }
}

/// Starts a group of two whose worker connects through the listener. Also returns the worker's first line.
fn start_with_firewall(group: &Agents) -> ([Process; 2], TcpListener, Firewall, String) {
    let listener = TcpListener::bind((group.head, PORT + 1)).unwrap();
    let members = [group.start(0, &[], STAND_IN), group.start(1, &[&format!("--port={}", PORT + 1)], STAND_IN)];
    let (mut firewall, hello) = Firewall::accept(&listener);
    firewall.pass(MEMBER, "ready");
    firewall.pass(HEAD, "start");
    all_log(&members, "started 0");
    (members, listener, firewall, hello)
}

#[test]
fn a_reset_changes_nothing_and_the_messages_that_it_loses_are_sent_again() {
    for ends in [&[MEMBER][..], &[MEMBER, HEAD], &[HEAD, MEMBER]] {
        let group = Agents::new(2);
        let (mut members, listener, mut first, _) = start_with_firewall(&group);
        members.iter().for_each(|member| member.signal(Signal::USR2));
        first.lose(MEMBER, "finished");
        first.reset(ends);

        let (mut second, _) = Firewall::accept(&listener);
        second.pass(MEMBER, "finished");
        second.pass(HEAD, "finish");
        assert_eq!(members.each_mut().map(|member| member.exit().code()), [Some(0); 2]);
        assert!(members.iter().all(|member| !member.log().contains("stop")));
    }
}

#[test]
fn an_order_that_a_reset_loses_is_sent_again() {
    let group = Agents::new(2);
    let (members, listener, mut first, _) = start_with_firewall(&group);
    members[0].signal(Signal::USR1);
    first.lose(HEAD, "stop");
    first.reset(&[HEAD, MEMBER]);
    let (mut second, _) = Firewall::accept(&listener);
    second.pass(HEAD, "stop");
    assert_has(&members[1].logs("stopped 0"), &["the program of member 0 has failed"]);
}

#[test]
fn the_pods_uid_is_not_enough_to_resume_a_session() {
    let group = Agents::new(2);
    let (members, listener, mut first, hello) = start_with_firewall(&group);
    first.reset(&[HEAD]);
    let resuming = merged(serde_json::from_str::<Value>(&hello).unwrap(), json!({"received": 1}));
    let (mut stream, mut answer) = (TcpStream::connect((group.head, PORT)).unwrap(), String::new());
    stream.write_all(format!("{resuming}\n").as_bytes()).unwrap();
    BufReader::new(stream).read_line(&mut answer).unwrap();
    assert_eq!(answer, "");

    first.reset(&[MEMBER]);
    let _second = Firewall::accept(&listener);
    assert!(members.iter().all(|member| !member.log().contains("stop")));
}

#[test]
fn a_head_waits_for_a_port_that_is_in_use() {
    let group = Agents::new(1);
    let predecessor = TcpListener::bind((group.head, PORT)).unwrap();
    let mut members = [group.start(0, &[], STAND_IN)];
    assert_has(&members[0].logs("in use"), &["ROLLCALL_PORT"]);
    drop(predecessor);
    members[0].logs("started 0");
    finish(&mut members);
}

#[test]
fn strangers_and_garbage_on_the_port_change_nothing() {
    let group = Agents::new(2);
    let mut members = group.start_all(&[]);
    let connect = || TcpStream::connect((group.head, PORT)).unwrap();
    let _idle: Vec<_> = (0..300).map(|_| connect()).collect();
    let forged = br#"{"index":1,"life":1,"proof":"guess"}
        {"report":"failed"}
    "#;
    let outside = br#"{"index":18446744073709551615,"life":1,"proof":""}
    "#;
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 20_000], b"{\"report\":\"leaving\"}\n", forged, outside] {
        let (mut stream, mut answer) = (connect(), Vec::new());
        let _ = stream.write_all(garbage).and_then(|()| stream.read_to_end(&mut answer));
        assert_eq!(answer, b"");
    }
    assert!(members.iter().all(|member| member.log() == "started 0\n"));

    // The idle connections do not keep a member from coming back either.
    members[1].signal(Signal::USR1);
    members[1].exit();
    members[1] = group.start(1, &[], STAND_IN);
    all_log(&members, "started 1");
    finish(&mut members);
}

#[test]
fn a_stranger_at_the_heads_address_is_not_obeyed_and_the_timeout_says_so() {
    let group = Agents::new(2);
    let stranger = TcpListener::bind((group.head, PORT)).unwrap();
    let mut worker = group.start(1, &["--wait-timeout=2s"], STAND_IN);
    let mut stream = stranger.accept().unwrap().0;
    let mut hello = String::new();
    BufReader::new(&stream).read_line(&mut hello).unwrap();
    assert!(!hello.contains(&group.uid(1, 0)));
    stream.write_all(format!("{hello}{{\"order\":\"finish\"}}\n").as_bytes()).unwrap();
    assert_eq!(worker.exit().code(), Some(1));
    assert_has(&group.message(1), &["gave up after 2s, waiting for"]);
}

#[test]
fn the_port_can_be_changed_and_a_service_link_does_not_change_it() {
    for (value, port) in [("29123", 29123), ("tcp://10.96.0.7:443", PORT)] {
        let group = Agents::new(1);
        let head = Process::start(group.command(0, 0, &[]).args(["sh", "-c", STAND_IN]).env("ROLLCALL_PORT", value));
        head.logs("started 0");
        TcpStream::connect((group.head, port)).unwrap();
    }
}

#[test]
fn a_head_restarts_if_its_post_start_hook_keeps_the_member_list_out_of_date() {
    let group = Agents::new(2);
    let mut head = group.start(0, &["--post-start-hook"], STAND_IN);
    // A worker that is not in the list would take minutes to try this often.
    for _ in 0..100 {
        let mut stream = eventually("the head to listen", || TcpStream::connect((group.head, PORT)));
        stream.write_all(b"{\"index\":1,\"life\":1,\"proof\":\"of a newer pod\"}\n").unwrap();
    }
    assert_eq!(head.exit().code(), Some(1));
    assert_has(&group.message(0), &["postStart"]);
}
