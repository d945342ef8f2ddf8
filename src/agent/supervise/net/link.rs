//! One connection, which carries lines of JSON, and how it begins.
//!
//! The member says [`Hello`] and the head answers [`Welcome`]. Each proves that it knows the UID of the member's pod,
//! which the head has from its barrier. So neither a stranger at the port nor one with the head's old IP is believed.

use crate::agent::supervise::group::{LOST_AFTER, Loss, PROBE_EVERY};
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use socket2::{SockRef, TcpKeepalive};
use std::{io, net::IpAddr};
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

/// A longer line ends the connection.
const LONGEST_LINE: usize = 1024;
/// No line of this release is longer. The head has a buffer for each member.
const USUAL_LINE: usize = 128;

/// A member's first line.
#[derive(Deserialize, Serialize)]
pub struct Hello {
    pub index: usize,
    /// Differs between the lives of the pod's main container.
    pub life: u64,
    pub proof: String,
}

/// The head's first line.
#[derive(Deserialize, Serialize)]
pub struct Welcome {
    pub proof: String,
}

/// An end of a connection.
#[derive(Clone, Copy)]
pub enum Side {
    Member,
    Head,
}

/// A connection.
pub struct Link {
    pub incoming: Incoming<OwnedReadHalf>,
    pub outgoing: Outgoing,
}

pub struct Incoming<R>(FramedRead<R, LinesCodec>);

pub struct Outgoing(OwnedWriteHalf);

impl Side {
    /// What this side shows for the pod with this `uid`. It is of no use to a head with another IP.
    pub fn proof(self, uid: &str, head: IpAddr) -> String {
        let side = match self {
            Self::Member => "member",
            Self::Head => "head",
        };
        let key = hmac::Key::new(hmac::HMAC_SHA256, uid.as_bytes());
        BASE64_STANDARD.encode(hmac::sign(&key, format!("{side} {head}").as_bytes()))
    }

    /// Whether `shown` is that.
    pub fn is_proven(self, uid: &str, head: IpAddr, shown: &str) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(self.proof(uid, head).as_bytes(), shown.as_bytes()).is_ok()
    }
}

impl Link {
    /// Has the kernel watch the other host.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY))?;
        // This takes the place of the number of probes.
        socket.set_tcp_user_timeout(Some(LOST_AFTER))?;
        let (incoming, outgoing) = stream.into_split();
        Ok(Self { incoming: Incoming::new(incoming), outgoing: Outgoing(outgoing) })
    }
}

impl<R: AsyncRead + Unpin> Incoming<R> {
    fn new(reader: R) -> Self {
        Self(FramedRead::with_capacity(reader, LinesCodec::new_with_max_length(LONGEST_LINE), USUAL_LINE))
    }

    /// The next line, if it is a `T`.
    pub async fn expect<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.line().await.ok()?).ok()
    }

    /// The next line that is a `T`. Any before it are another release's, and are skipped.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Loss> {
        loop {
            if let Ok(message) = serde_json::from_str(&self.line().await?) {
                return Ok(message);
            }
        }
    }

    async fn line(&mut self) -> Result<String, Loss> {
        match self.0.next().await {
            Some(Ok(line)) => Ok(line),
            Some(Err(LinesCodecError::Io(error))) => Err(loss_of(&error)),
            Some(Err(LinesCodecError::MaxLineLengthExceeded)) | None => Err(Loss::Closed),
        }
    }
}

impl Outgoing {
    /// The kernel reports a connection's end once, and to whichever half asks first.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), Loss> {
        let mut line = serde_json::to_vec(message).map_err(|_| Loss::Closed)?;
        line.push(b'\n');
        self.0.write_all(&line).await.map_err(|error| loss_of(&error))
    }
}

/// When it times out, the kernel gives the last error that a router has sent, if there was one.
fn loss_of(error: &io::Error) -> Loss {
    match error.kind() {
        io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe | io::ErrorKind::InvalidData => Loss::Closed,
        _ => Loss::Unanswered,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::supervise::group::{Failure, Order, Report};
    use futures::FutureExt;
    use proptest::{collection::vec, prelude::*};

    /// All that is taken for a `T`, when `bytes` come in two pieces.
    fn received<T: DeserializeOwned>(bytes: &[u8], first_piece: usize) -> Vec<T> {
        let (first, second) = bytes.split_at(first_piece.min(bytes.len()));
        let mut incoming = Incoming::new(tokio::io::AsyncReadExt::chain(first, second));
        std::iter::from_fn(|| incoming.receive().now_or_never().unwrap().ok()).collect()
    }

    fn report() -> impl Strategy<Value = Report> {
        prop_oneof![
            any::<u32>().prop_map(|attempt| Report::Ready { attempt }),
            any::<bool>().prop_map(|is_quiet| Report::Output { is_quiet }),
            proptest::sample::select(&[Report::Finished, Report::Failed, Report::Stopping, Report::Leaving]),
        ]
    }

    fn text() -> impl Strategy<Value = String> {
        vec(any::<char>().prop_filter("one line", |character| *character != '\n'), 0..40).prop_map(String::from_iter)
    }

    proptest! {
        #![proptest_config(crate::base::test_settings::proptest_config())]

        #[test]
        fn reports_come_through_between_lines_that_mean_nothing(lines in vec((text(), report()), 0..8), split in 0..600_usize) {
            let line = |(noise, report): &(String, Report)| format!("{noise}\n{}\n", serde_json::json!(report));
            let stream: String = lines.iter().map(line).collect();
            prop_assert_eq!(received::<Report>(stream.as_bytes(), split), Vec::from_iter(lines.iter().map(|line| line.1)));
        }

        #[test]
        fn garbage_is_no_message(bytes in vec(any::<u8>(), 0..3000), split in 0..3000_usize) {
            prop_assert!(received::<Hello>(&bytes, split).is_empty() && received::<Order>(&bytes, split).is_empty());
        }

        #[test]
        fn a_damaged_hello_proves_nothing_that_the_sound_one_does_not(position in 0..80_usize, byte: u8) {
            let head = IpAddr::from([10, 0, 0, 1]);
            let sound = Side::Member.proof("uid", head);
            let mut line = serde_json::to_vec(&Hello { index: 1, life: 2, proof: sound.clone() }).unwrap();
            let position = position % line.len();
            line[position] = byte;
            for hello in received::<Hello>(&line, position) {
                prop_assert_eq!(Side::Member.is_proven("uid", head, &hello.proof), hello.proof == sound);
            }
        }
    }

    #[test]
    fn an_endless_line_ends_the_connection_after_a_kibibyte() {
        let mut incoming = Incoming::new(tokio::io::repeat(b' '));
        assert_eq!(incoming.receive::<Report>().now_or_never(), Some(Err(Loss::Closed)));
    }

    /// Agents of other releases send and expect these very lines.
    #[test]
    fn the_lines_stay_as_they_are_and_additions_are_skipped() {
        let orders = br#"{"order":"start","attempt":3,"new":1}
            {"order":"from-a-later-release"}
            {"order":"stop","culprit":2,"failure":"from-a-later-release"}
            {"order":"hurry"}
            {"order":"dismiss","failure":"silent"}
            {"order":"waiting","count":2,"first":1}
            {"order":"finish"}"#;
        let known = [
            Order::Start { attempt: 3 },
            Order::Stop { culprit: 2, failure: Failure::Exited },
            Order::Hurry,
            Order::Dismiss { failure: Failure::Silent },
            Order::Waiting { count: 2, first: 1 },
            Order::Finish,
        ];
        assert_eq!(received::<Order>(orders, 0), known);

        let reports = br#"{"report":"ready","attempt":1}
            {"report":"output","is-quiet":true}
            {"report":"finished"}
            {"report":"failed"}
            {"report":"stopping"}
            {"report":"leaving"}
            {"report":"head-replaced"}"#;
        assert_eq!(received::<Report>(reports, 0).len(), 7);
        assert_eq!(received::<Hello>(br#"{"index":1,"life":2,"proof":"p"}"#, 0).len(), 1);
        assert_eq!(
            Side::Member.proof("uid", IpAddr::from([10, 0, 0, 1])),
            "1+1vqSty592VvrpAXtx02f4Gvxgt9oWn8+nH46PHK3c="
        );
    }
}
