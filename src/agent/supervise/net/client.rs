//! A member's connection to the head.
//!
//! The member connects by the head's DNS name, and only while that resolves to a single pod. So a member that has joined
//! has also checked what its program needs: that the name resolves to the head's current pod. If only ready
//! pods have names, the member takes the head's IP from the start barrier instead.

use super::link::{Link, LinkError, Side};
use crate::{
    agent::{
        barrier::{Pending, dns},
        supervise::{
            config::Config,
            group::{HOST_TIMEOUT, Loss, Session},
        },
    },
    contract::{
        barrier::HeadState,
        pod::PORT_VARIABLE,
        protocol::{Hello, Order, Report, Welcome},
    },
};
use futures::future::LocalBoxFuture;
use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

/// The time for connecting and for the head's welcome together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const RESUME_PAUSE: Duration = Duration::from_millis(200);

/// A session with the head.
pub struct Client {
    caller: Caller,
    /// `None` if the head cannot resume a session.
    secret: Option<String>,
    session: Session<Report>,
    /// The reports that [`Client::send_progress`] has not sent yet.
    held: Vec<Report>,
    state: State,
}

enum State {
    Connected(Link),
    Resuming(LocalBoxFuture<'static, Result<(Link, Welcome), Loss>>),
}

/// Who connects to whom.
#[derive(Clone, Copy)]
struct Caller {
    index: usize,
    container: u64,
    head: SocketAddr,
}

enum HandshakeError {
    /// Something at the head's address has answered, but has not welcomed this member.
    Rejected,
    Network(String),
}

impl Client {
    /// Tries once to join the group. `container` tells this run of the pod's main container from others.
    pub async fn join(config: &Config, container: u64) -> Result<Self, Pending> {
        let (address, port) = (&config.flags.head_address, config.port.get());
        let found = find_head(config).await?;
        let of_family = |own: &IpAddr| Vec::from_iter(found.iter().copied().filter(|ip| ip.is_ipv4() == own.is_ipv4()));
        let Some(&[head]) = config.pod.own_ips.iter().map(of_family).find(|ips| !ips.is_empty()).as_deref() else {
            return Err(Pending::Network(format!("waiting for {address} to resolve only to its current pod")));
        };
        let caller = Caller { index: config.flags.index, container, head: (head, port).into() };
        let cause = match caller.handshake(&config.uid, None).await {
            Ok((link, Welcome { secret, .. })) => {
                let state = State::Connected(link);
                return Ok(Self { caller, secret, session: Session::new(), held: Vec::new(), state });
            }
            Err(HandshakeError::Network(cause)) => cause,
            Err(HandshakeError::Rejected) => format!(
                "the head rejected the connection: this pod is not yet in its member list, an older pod with the same \
                 index is still connected, or another program is using the port, which {PORT_VARIABLE} changes"
            ),
        };
        Err(Pending::Network(format!("waiting for the head, {address}, on port {port}: {cause}")))
    }

    /// The head's IP.
    pub fn head(&self) -> IpAddr {
        self.caller.head.ip()
    }

    /// Sends a report, now or once the session has been resumed. [`Client::receive`] reports any error.
    pub fn send(&mut self, report: Report) {
        self.held.push(report);
        self.flush();
    }

    /// Sends reports about the program's progress, unless the head's host has stopped answering. They are then held until
    /// a later call. A lost head stalls the program, and reporting that would restart the kernel's timeout.
    pub fn send_progress(&mut self, reports: impl IntoIterator<Item = Report>) {
        self.held.extend(reports);
        // The answer to the latest probe may still be on its way.
        let is_silent = |link: &Link| link.outgoing.unanswered_probes() > Some(1);
        if !self.held.is_empty() && !matches!(&self.state, State::Connected(link) if is_silent(link)) {
            self.flush();
        }
    }

    fn flush(&mut self) {
        for report in self.held.drain(..) {
            if let State::Connected(link) = &mut self.state {
                link.outgoing.send(&report);
            }
            self.session.record(report);
        }
    }

    /// Returns the next order, and resumes the session after a reset. No order is lost if this future is dropped.
    pub async fn receive(&mut self) -> Result<Order, Loss> {
        loop {
            match &mut self.state {
                State::Connected(link) => match link.incoming.receive().await {
                    Ok(order) => {
                        self.session.received += 1;
                        if let Some(order) = order {
                            return Ok(order);
                        }
                    }
                    Err(error) => match (link.outgoing.cause_of(error), self.secret.clone()) {
                        (LinkError::Reset, Some(secret)) => {
                            self.state = State::Resuming(Box::pin(self.caller.resume(secret, self.session.received)));
                        }
                        (LinkError::Reset, None) => return Err(Loss::Closed),
                        (LinkError::Lost(loss), _) => return Err(loss),
                    },
                },
                State::Resuming(resuming) => {
                    let (mut link, Welcome { received, .. }) = resuming.await?;
                    self.session.missed(received).ok_or(Loss::Closed)?.for_each(|report| link.outgoing.send(report));
                    self.state = State::Connected(link);
                }
            }
        }
    }
}

/// The IPs that the head may have.
async fn find_head(Config { flags, pod, .. }: &Config) -> Result<Vec<IpAddr>, Pending> {
    let barrier = pod.barrier();
    if !barrier.names_need_readiness() {
        return dns::resolve(&flags.head_address).await;
    }
    match barrier.head() {
        _ if flags.head => Ok(pod.own_ips.clone()),
        HeadState::At(ips) if !ips.is_empty() => Ok(ips),
        _ => Err(Pending::Barrier(format!("waiting for the head, {}", flags.head_address))),
    }
}

impl Caller {
    async fn resume(self, secret: String, received: u64) -> Result<(Link, Welcome), Loss> {
        let retry = async {
            loop {
                match self.handshake(&secret, Some(received)).await {
                    Ok(resumed) => return Ok(resumed),
                    // The head's container has been restarted, and the new one does not know the session.
                    Err(HandshakeError::Rejected) => return Err(Loss::Closed),
                    Err(HandshakeError::Network(_)) => sleep(RESUME_PAUSE).await,
                }
            }
        };
        timeout(HOST_TIMEOUT, retry).await.unwrap_or(Err(Loss::Unanswered))
    }

    async fn handshake(self, key: &str, received: Option<u64>) -> Result<(Link, Welcome), HandshakeError> {
        let Self { index, container, head } = self;
        let exchange = async {
            let connected = TcpStream::connect(head).await.and_then(Link::new);
            let mut link = connected.map_err(|error| HandshakeError::Network(error.kind().to_string()))?;
            let hello =
                Hello { index, container, proof: Side::Member.proof(key, head.ip()), resumable: true, received };
            link.outgoing.send(&hello);
            match link.incoming.receive::<Welcome>().await.map_err(|error| link.outgoing.cause_of(error)) {
                Ok(Some(welcome)) if Side::Head.is_proven(key, head.ip(), &welcome.proof) => Ok((link, welcome)),
                Err(LinkError::Reset) => Err(HandshakeError::Network("connection reset".to_owned())),
                Ok(_) | Err(LinkError::Lost(_)) => Err(HandshakeError::Rejected),
            }
        };
        let no_answer = "no answer: its node may be down, or a NetworkPolicy may block the port";
        timeout(HANDSHAKE_TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| Err(HandshakeError::Network(no_answer.to_owned())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::stacks::Activity;
    use socket2::{SockFilter, SockRef};

    /// The head's host goes silent through a socket filter whose only instruction, `ret #0`, drops every packet.
    #[tokio::test]
    async fn a_stall_is_reported_only_once_the_heads_host_answers_again() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = Caller { index: 1, container: 0, head: listener.local_addr().unwrap() };
        let state = State::Connected(Link::new(TcpStream::connect(caller.head).await.unwrap()).unwrap());
        let mut client = Client { caller, secret: None, session: Session::new(), held: Vec::new(), state };
        let (head, _) = listener.accept().unwrap();
        let wait_for_probes = async |client: &Client, count: u32| {
            let State::Connected(link) = &client.state else { panic!("not connected") };
            let has_count = async {
                while link.outgoing.unanswered_probes().unwrap().min(2) != count {
                    sleep(RESUME_PAUSE).await;
                }
            };
            timeout(HOST_TIMEOUT, has_count).await.unwrap();
        };
        let stalled = Report::Activity { activity: Activity::Stalled };

        SockRef::from(&head).attach_filter(&[SockFilter::new(6, 0, 0, 0)]).unwrap();
        wait_for_probes(&client, 2).await;
        client.send_progress([stalled.clone()]);
        assert_eq!(client.held.len(), 1);

        SockRef::from(&head).detach_filter().unwrap();
        wait_for_probes(&client, 0).await;
        client.send_progress([]);
        head.set_nonblocking(true).unwrap();
        let mut head = Link::new(TcpStream::from_std(head).unwrap()).unwrap();
        assert_eq!(head.incoming.receive().await, Ok(Some(stalled)));
    }
}
