//! One TCP connection that carries lines of JSON, and the proofs with which it begins.
//!
//! The member sends a `Hello` and the head answers with a `Welcome`. Each side proves that it knows the UID of the
//! member's pod, which the head reads from its start barrier. So the head rejects a stranger, and a member rejects a
//! stranger that has the head's old IP. Resuming a session takes a secret, because anyone who can read pods knows UIDs.

use crate::{
    agent::supervise::group::{HOST_TIMEOUT, KEEPALIVE_INTERVAL, Loss},
    contract::protocol::MAX_LINE,
};
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use socket2::{SockRef, TcpKeepalive};
use std::{
    fs,
    io::{self, Write},
    net::IpAddr,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
};
use tokio::{
    io::AsyncRead,
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

/// Most lines are shorter than this. The head has one buffer for each member.
const INITIAL_BUFFER: usize = 128;

/// One end of a connection.
#[derive(Clone, Copy)]
pub enum Side {
    Member,
    Head,
}

/// Why a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkError {
    /// The connection was reset. A firewall or a NAT can do that while both agents are healthy.
    Reset,
    Lost(Loss),
}

/// A connection.
pub struct Link {
    pub incoming: Incoming<OwnedReadHalf>,
    pub outgoing: Outgoing,
}

pub struct Incoming<R>(FramedRead<R, LinesCodec>);

pub struct Outgoing {
    half: OwnedWriteHalf,
    /// The first error from sending.
    error: Option<LinkError>,
}

impl Side {
    /// This side's proof that it knows `key`. The proof is valid only for a head with this IP.
    pub fn proof(self, key: &str, head: IpAddr) -> String {
        let side = match self {
            Self::Member => "member",
            Self::Head => "head",
        };
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        BASE64_STANDARD.encode(hmac::sign(&key, format!("{side} {head}").as_bytes()))
    }

    /// Whether `shown` is that proof.
    pub fn is_proven(self, key: &str, head: IpAddr, shown: &str) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(self.proof(key, head).as_bytes(), shown.as_bytes()).is_ok()
    }
}

/// A new secret for a session, unless the system has no randomness to give.
pub fn new_secret() -> Option<String> {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).ok()?;
    Some(BASE64_STANDARD.encode(bytes))
}

impl Link {
    /// Makes the kernel check that the other host still answers.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        // Linux ignores the number of probes if there is a user timeout, but gVisor applies both.
        let probes = HOST_TIMEOUT.div_duration_f32(KEEPALIVE_INTERVAL) as u32;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL).with_interval(KEEPALIVE_INTERVAL);
        socket.set_tcp_keepalive(&keepalive.with_retries(probes))?;
        socket.set_tcp_user_timeout(Some(HOST_TIMEOUT))?;
        let (incoming, outgoing) = stream.into_split();
        Ok(Self { incoming: Incoming::new(incoming), outgoing: Outgoing { half: outgoing, error: None } })
    }
}

impl<R: AsyncRead + Unpin> Incoming<R> {
    fn new(reader: R) -> Self {
        Self(FramedRead::with_capacity(reader, LinesCodec::new_with_max_length(MAX_LINE), INITIAL_BUFFER))
    }

    /// The next line, or `None` if that is not a `T`, such as a message of a later release.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, LinkError> {
        match self.0.next().await {
            Some(Ok(line)) => Ok(serde_json::from_str(&line).ok()),
            Some(Err(LinesCodecError::Io(error))) => Err(LinkError::of(&error)),
            Some(Err(LinesCodecError::MaxLineLengthExceeded)) | None => Err(LinkError::Lost(Loss::Closed)),
        }
    }
}

impl Outgoing {
    /// Sends a line without waiting: all that is sent between two answers of the peer fits in the kernel's buffer.
    pub fn send(&mut self, message: &impl Serialize) {
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        // tokio's own `try_write` would refuse until its reactor has seen that a new socket is writable.
        if let (None, Err(error)) = (self.error, (&*SockRef::from(self.half.as_ref())).write_all(&line)) {
            self.error = Some(LinkError::of(&error));
        }
    }

    /// How many keepalive probes in a row the other host has not answered, if the kernel says so.
    pub fn unanswered_probes(&self) -> Option<u32> {
        let socket = self.half.as_ref();
        let inode = fs::metadata(format!("/proc/self/fd/{}", socket.as_raw_fd())).ok()?.ino().to_string();
        let table = if socket.local_addr().ok()?.is_ipv4() { "/proc/net/tcp" } else { "/proc/net/tcp6" };
        fs::read_to_string(table).ok()?.lines().find_map(|line| {
            // The kernel calls these columns `timeout` and `inode`.
            let mut columns = line.split_whitespace().skip(8);
            let probes = columns.next()?;
            (columns.next()? == inode).then(|| probes.parse().ok())?
        })
    }

    /// Why the connection has ended, given the `error` from reading it. The kernel reports the cause only once, to
    /// whichever half asks first, and the other half then finds the connection closed.
    pub fn cause_of(&self, error: LinkError) -> LinkError {
        self.error.filter(|_| error == LinkError::Lost(Loss::Closed)).unwrap_or(error)
    }
}

impl LinkError {
    /// After a timeout, the kernel reports the last error that a router has sent, if there was one.
    fn of(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::ConnectionAborted => Self::Reset,
            io::ErrorKind::BrokenPipe | io::ErrorKind::InvalidData => Self::Lost(Loss::Closed),
            _ => Self::Lost(Loss::Unanswered),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::{
        protocol::{Hello, Order, ProgramFailure, Report},
        termination::{FailedAttempt, FailureCause, MAX_CANDIDATES},
    };
    use futures::FutureExt;

    /// Every `T` in `bytes`, when those arrive in two pieces.
    fn received<T: DeserializeOwned>(bytes: &[u8], first_piece: usize) -> Vec<T> {
        let (first, second) = bytes.split_at(first_piece);
        let mut incoming = Incoming::new(tokio::io::AsyncReadExt::chain(first, second));
        std::iter::from_fn(|| incoming.receive().now_or_never().unwrap().ok()).flatten().collect()
    }

    #[test]
    fn a_proof_is_valid_only_for_its_key_its_side_and_its_head() {
        let [head, other] = [1, 2].map(|host| IpAddr::from([10, 0, 0, host]));
        let proof = Side::Member.proof("uid", head);
        // Agents of other releases compute this very value.
        assert_eq!(proof, "1+1vqSty592VvrpAXtx02f4Gvxgt9oWn8+nH46PHK3c=");
        assert!(Side::Member.is_proven("uid", head, &proof));
        assert!(!Side::Member.is_proven("another", head, &proof));
        assert!(!Side::Head.is_proven("uid", head, &proof), "a stranger could echo the member's proof");
        assert!(!Side::Member.is_proven("uid", other, &proof), "a stranger could replay it to the real head");
        assert!(!Side::Member.is_proven("uid", head, ""));
    }

    #[test]
    fn the_longest_verdict_fits_in_a_line() {
        let error = Some(format!("{0} at {0}:{1}", "\u{20000}".repeat(48), u32::MAX));
        let incident = Box::new(FailedAttempt {
            attempt: u32::MAX,
            started: i64::MAX,
            failed: i64::MAX,
            cause: FailureCause::Disconnected,
            candidates: vec![4095; MAX_CANDIDATES],
            unlisted: 4095,
            pod: Some("0".repeat(36)),
            program: ProgramFailure {
                exit_code: Some(255),
                error,
                secondary: true,
                rank: Some(u32::MAX),
                early_in_reused_container: true,
            },
            suspect: None,
            provisional: true,
        });
        let verdict = Order::Verdict { incident };
        assert_eq!(received::<Order>(&serde_json::to_vec(&verdict).unwrap(), 0), [verdict]);
    }

    #[tokio::test]
    async fn the_keepalive_probes_alone_do_not_give_a_host_up_early() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Link::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap()).unwrap();
        let socket = SockRef::from(link.outgoing.half.as_ref());
        let probing = socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
        assert_eq!((probing, socket.tcp_user_timeout().unwrap()), (HOST_TIMEOUT, Some(HOST_TIMEOUT)));
        assert_eq!(link.outgoing.unanswered_probes(), Some(0));
    }

    #[test]
    fn an_endless_line_closes_the_connection() {
        let mut incoming = Incoming::new(tokio::io::repeat(b' '));
        assert_eq!(incoming.receive::<Report>().now_or_never(), Some(Err(LinkError::Lost(Loss::Closed))));
    }

    /// Agents of other releases send these very lines.
    #[test]
    fn the_lines_of_other_releases_are_understood_wherever_they_are_split() {
        let orders = br#"{"order":"start","attempt":3,"new":1}
            {"order":"from-a-later-release"}
            {"order":"stop","culprit":2,"failure":"from-a-later-release"}
            {"order":"hurry"}
            {"order":"dismiss","failure":"silent"}
            {"order":"waiting","count":2,"first":1}
            {"order":"finish"}"#;
        let known = [
            Order::Start { attempt: 3, origin: None },
            Order::Stop { culprit: 2, cause: FailureCause::Exited },
            Order::Hurry,
            Order::Dismiss { cause: FailureCause::Silent },
            Order::Waiting { count: 2, first: 1 },
            Order::Finish,
        ];
        (0..orders.len()).for_each(|split| assert_eq!(received::<Order>(orders, split), known));

        let reports = br#"{"report":"ready","attempt":1}
            {"report":"output","is-quiet":true}
            {"report":"finished"}
            {"report":"failed"}
            {"report":"stopping"}
            {"report":"leaving"}
            {"report":"head-replaced"}"#;
        assert_eq!(received::<Report>(reports, 0).len(), 7);
        assert_eq!(received::<Hello>(br#"{"index":1,"life":2,"proof":"p"}"#, 0).len(), 1);
    }
}
