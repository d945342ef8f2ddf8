//! The sockets around the [`Head`].

use super::{
    link::{self, Incoming, Link, LinkError, Outgoing, Side},
    query::Queries,
};
use crate::{
    agent::supervise::{
        barrier::MemberList,
        clock::{self, sleep_until},
        group::{Absent, HOST_TIMEOUT, Head, Identity, Loss, Session},
        log,
    },
    contract::{
        protocol::{Hello, Order, Report, Welcome},
        stacks::{STALL_REPEAT_SECONDS, Stall},
    },
};
use futures::{StreamExt, stream};
use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, tcp::OwnedReadHalf},
    sync::mpsc,
    task::{self, JoinHandle},
    time,
};

/// Room for a whole group that connects at once.
const BACKLOG: u32 = 4096;
/// Of the connections that have not sent their first line, only this many are kept: the latest. A member sends it at once.
const MAX_UNIDENTIFIED: usize = 256;
/// How often the members are told whom they are waiting for, if that has changed.
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a failure to accept, as when there are no file descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The head's end of every connection.
pub struct Server {
    head: Head,
    members: MemberList,
    /// The admitted members, by index.
    peers: HashMap<usize, Peer>,
    /// The number of connections that have been given to a peer.
    connections: u64,
    /// The indices and connection numbers of the peers whose connections were reset, each with its deadline, in order.
    resets: VecDeque<(Instant, usize, u64)>,
    last_notice: Option<Absent>,
    /// The stall that the log last reported, and when it did.
    logged_stall: Option<(Stall, Instant)>,
    queries: Queries,
    /// Counts the connections from pods that are not in the member list.
    unlisted: Arc<AtomicU32>,
    inputs: mpsc::Sender<Input>,
}

struct Peer {
    identity: Identity,
    /// `None` if the member cannot resume a session.
    secret: Option<String>,
    session: Session<Order>,
    /// The number of the latest connection. Lines from an earlier one are ignored, and the member sends them again.
    connection: u64,
    /// `None` after a reset.
    outgoing: Option<Outgoing>,
}

enum Input {
    /// A connection's first line, and the head's IP at which it has arrived. The box keeps each member's task small.
    Hello(Box<(Hello, IpAddr, Link)>),
    Line {
        index: usize,
        connection: u64,
        line: Result<Option<Report>, LinkError>,
    },
}

impl Server {
    /// Listens on each of the pod's `ips`, and returns the task that coordinates the group.
    pub fn listen(
        head: Head,
        members: MemberList,
        uid: &str,
        ips: &[IpAddr],
        port: u16,
        unlisted: Arc<AtomicU32>,
    ) -> io::Result<impl Future<Output = Infallible> + use<>> {
        let listeners = ips.iter().map(|ip| listen((*ip, port).into())).collect::<io::Result<Vec<_>>>()?;
        let queries = Queries::listen(uid)?;
        let (inputs, inbox) = mpsc::channel(BACKLOG as usize);
        task::spawn(accept(listeners, inputs.clone()));
        let (peers, resets) = Default::default();
        Ok(Self {
            head,
            members,
            peers,
            connections: 0,
            resets,
            last_notice: None,
            logged_stall: None,
            queries,
            unlisted,
            inputs,
        }
        .run(inbox))
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Input>) -> Infallible {
        let mut notices = clock::ticks(NOTICE_INTERVAL);
        let mut batch = Vec::new();
        loop {
            let wakes_at = self.head.wakes_at().into_iter().chain(self.resets.front().map(|reset| reset.0)).min();
            tokio::select! {
                _ = inbox.recv_many(&mut batch, BACKLOG as usize) => {}
                () = sleep_until(wakes_at) => {}
                () = self.queries.next() => self.head.request_stacks(),
                _ = notices.tick() => {
                    self.head.check_partition(Instant::now(), |pod| self.members.is_released(pod));
                    self.send_notice();
                }
            }
            for input in batch.drain(..) {
                match input {
                    Input::Hello(greeting) => self.on_hello(*greeting),
                    Input::Line { index, connection, line } => self.on_line(index, connection, line),
                }
            }
            while let Some((_, index, connection)) = self.resets.pop_front_if(|reset| reset.0 <= Instant::now()) {
                self.on_line(index, connection, Err(LinkError::Lost(Loss::Unanswered)));
            }
            for (index, order) in self.head.decide(Instant::now()) {
                self.peers.get_mut(&index).into_iter().for_each(|peer| peer.send(order.clone()));
            }
            self.head.take_stacks().inspect(|stacks| self.queries.answer(stacks));
            self.log_stall();
        }
    }

    fn on_line(&mut self, index: usize, connection: u64, line: Result<Option<Report>, LinkError>) {
        let Some(peer) = self.peers.get_mut(&index).filter(|peer| peer.connection == connection) else { return };
        match line.map_err(|error| peer.outgoing.take().map_or(error, |outgoing| outgoing.cause_of(error))) {
            Ok(report) => {
                peer.session.received += 1;
                report.into_iter().for_each(|report| self.head.on_report(index, report, Instant::now()));
            }
            Err(LinkError::Reset) if peer.secret.is_some() => {
                self.resets.push_back((Instant::now() + HOST_TIMEOUT, index, connection));
            }
            Err(LinkError::Reset) => self.lose(index, Loss::Closed),
            Err(LinkError::Lost(loss)) => self.lose(index, loss),
        }
    }

    fn lose(&mut self, index: usize, loss: Loss) {
        self.peers.remove(&index);
        self.head.on_loss(index, loss, Instant::now());
    }

    /// A connection that is not accepted is closed with no answer.
    fn on_hello(&mut self, (hello, own_ip, Link { incoming, mut outgoing }): (Hello, IpAddr, Link)) {
        let is_accepted = match hello.received {
            Some(received) => self.resume(&hello, received, own_ip, &mut outgoing),
            None => self.admit(&hello, own_ip, &mut outgoing),
        };
        if let Some(peer) = is_accepted.and_then(|()| self.peers.get_mut(&hello.index)) {
            self.connections += 1;
            (peer.connection, peer.outgoing) = (self.connections, Some(outgoing));
            task::spawn(read_reports(hello.index, self.connections, incoming, self.inputs.clone()));
        }
    }

    fn admit(&mut self, hello: &Hello, own_ip: IpAddr, outgoing: &mut Outgoing) -> Option<()> {
        let Hello { index, container, resumable, ref proof, .. } = *hello;
        let Some(uid) = self.members.uid(index).filter(|uid| Side::Member.is_proven(uid, own_ip, proof)) else {
            self.unlisted.fetch_add(1, Ordering::Relaxed);
            return None;
        };
        let identity = Identity { pod: uid.to_owned(), container };
        // A pod that starts a new session will not resume its old one.
        if self.peers.get(&index).is_some_and(|peer| peer.outgoing.is_none() && peer.identity.pod == identity.pod) {
            self.lose(index, Loss::Closed);
        }
        self.head.admit(index, identity.clone(), Instant::now()).then_some(())?;
        let secret = resumable.then(link::new_secret).flatten();
        outgoing.send(&Welcome { proof: Side::Head.proof(&identity.pod, own_ip), secret: secret.clone(), received: 0 });
        self.peers.insert(index, Peer { identity, secret, session: Session::new(), connection: 0, outgoing: None });
        self.last_notice = None;
        Some(())
    }

    fn resume(&self, hello: &Hello, received: u64, own_ip: IpAddr, outgoing: &mut Outgoing) -> Option<()> {
        let Peer { secret, session, .. } = self.peers.get(&hello.index)?;
        let secret = secret.as_ref().filter(|secret| Side::Member.is_proven(secret, own_ip, &hello.proof))?;
        let missed = session.missed(received)?;
        outgoing.send(&Welcome { proof: Side::Head.proof(secret, own_ip), secret: None, received: session.received });
        missed.for_each(|order| outgoing.send(order));
        Some(())
    }

    fn log_stall(&mut self) {
        let (stall, logged) = (self.head.stall(), self.logged_stall.as_ref());
        let is_due = logged.is_some_and(|(_, time)| time.elapsed().as_secs() >= STALL_REPEAT_SECONDS);
        if is_due || stall != logged.map(|(stall, _)| stall) {
            log::stall(stall);
            self.logged_stall = stall.map(|stall| (stall.clone(), Instant::now()));
        }
    }

    fn send_notice(&mut self) {
        let absent = self.head.absent();
        if let Some(Absent { count, first }) = absent.filter(|_| absent != self.last_notice) {
            self.peers.values_mut().for_each(|peer| peer.send(Order::Waiting { count, first }));
        }
        self.last_notice = absent;
    }
}

impl Peer {
    fn send(&mut self, order: Order) {
        // An agent that cannot resume knows no verdicts, and would close the connection on a long one.
        if self.secret.is_none() && matches!(order, Order::Verdict { .. }) {
            return;
        }
        self.outgoing.iter_mut().for_each(|outgoing| outgoing.send(&order));
        self.session.record(order);
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    let listener = socket.bind(address).and_then(|()| socket.listen(BACKLOG));
    listener.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
}

async fn accept(listeners: Vec<TcpListener>, inputs: mpsc::Sender<Input>) {
    let connections = |listener: TcpListener| stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
    let mut connections = stream::select_all(listeners.into_iter().map(connections));
    let mut unidentified: VecDeque<JoinHandle<Option<()>>> = VecDeque::new();
    while let Some(connection) = connections.next().await {
        let Ok((stream, _)) = connection else {
            time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        unidentified.retain(|task| !task.is_finished());
        if unidentified.len() == MAX_UNIDENTIFIED {
            unidentified.pop_front().inspect(JoinHandle::abort);
        }
        unidentified.push_back(task::spawn(read_hello(stream, inputs.clone())));
        // A first line that has already arrived is then read before later connections can push its own out.
        task::yield_now().await;
    }
}

async fn read_hello(stream: TcpStream, inputs: mpsc::Sender<Input>) -> Option<()> {
    let own_ip = stream.local_addr().ok()?.ip();
    let mut link = Link::new(stream).ok()?;
    let hello = link.incoming.receive().await.ok()??;
    inputs.send(Input::Hello(Box::new((hello, own_ip, link)))).await.ok()
}

async fn read_reports(
    index: usize,
    connection: u64,
    mut incoming: Incoming<OwnedReadHalf>,
    inputs: mpsc::Sender<Input>,
) {
    loop {
        let line = incoming.receive().await;
        let is_last = line.is_err();
        if inputs.send(Input::Line { index, connection, line }).await.is_err() || is_last {
            return;
        }
    }
}
