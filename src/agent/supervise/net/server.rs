//! The sockets around the [`Head`].

use super::link::{Hello, Incoming, Link, Outgoing, Side, Welcome};
use crate::{
    agent::supervise::{
        barrier::Members,
        clock::{self, sleep_until},
        group::{Absent, Head, Identity, Loss, Order, Report},
    },
    contract::pod::PORT_VARIABLE,
};
use futures::{StreamExt, stream};
use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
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
/// Of the connections that have yet to say hello, only this many are kept: the latest. A member says it at once.
const MOST_STRANGERS: usize = 256;
/// How often the members are told for whom they wait, if that has changed.
const NOTICE_EVERY: Duration = Duration::from_secs(5);
/// After a failure to accept, such as for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The head's end of every connection.
pub struct Server {
    head: Head,
    members: Members,
    /// Those of the seated members, by index.
    links: HashMap<usize, Seated>,
    last_notice: Option<Absent>,
    news: mpsc::Sender<News>,
}

struct Seated {
    /// Tells its news from that of an older pod, whose seat it has taken.
    life: u64,
    outgoing: Outgoing,
    /// How the connection has ended, where sending has found that out.
    loss: Option<Loss>,
}

enum News {
    /// With the head's IP that it was said to. It is large, and each member's task has room for one `News`.
    Hello(Box<(Hello, IpAddr, Link)>),
    Line {
        index: usize,
        life: u64,
        report: Result<Report, Loss>,
    },
}

impl Server {
    /// Listens on each of the pod's `ips`, and returns the work of leading the group from there.
    pub fn listen(
        head: Head,
        members: Members,
        ips: &[IpAddr],
        port: u16,
    ) -> io::Result<impl Future<Output = Infallible> + use<>> {
        let listeners = ips.iter().map(|ip| listen((*ip, port).into())).collect::<io::Result<Vec<_>>>()?;
        let (news, inbox) = mpsc::channel(BACKLOG as usize);
        task::spawn(accept(listeners, news.clone()));
        Ok(Self { head, members, links: HashMap::new(), last_notice: None, news }.lead(inbox))
    }

    async fn lead(mut self, mut inbox: mpsc::Receiver<News>) -> Infallible {
        let mut notices = clock::ticks(NOTICE_EVERY);
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut batch, BACKLOG as usize) => {}
                () = sleep_until(self.head.wakes_at()) => {}
                _ = notices.tick() => {
                    self.head.check_lasting_cut(Instant::now(), |pod| self.members.is_present(pod));
                    self.give_notice().await;
                }
            }
            for news in batch.drain(..) {
                self.take(news).await;
            }
            for (index, order) in self.head.decide(Instant::now()) {
                self.send(index, &order).await;
            }
        }
    }

    async fn take(&mut self, news: News) {
        match news {
            News::Hello(said) => {
                let (hello, own_ip, link) = *said;
                self.admit(&hello, own_ip, link).await;
            }
            News::Line { index, life, .. } if self.links.get(&index).is_none_or(|link| link.life != life) => {}
            News::Line { index, report: Ok(report), .. } => self.head.hear(index, report),
            News::Line { index, report: Err(loss), .. } => {
                let found_earlier = self.links.remove(&index).and_then(|link| link.loss);
                self.head.lose(index, found_earlier.filter(|_| loss == Loss::Closed).unwrap_or(loss), Instant::now());
            }
        }
    }

    /// Whoever is not let in is told nothing.
    async fn admit(&mut self, hello: &Hello, own_ip: IpAddr, link: Link) {
        let Hello { index, life, ref proof } = *hello;
        let Some(uid) = self.members.uid(index).filter(|uid| Side::Member.is_proven(uid, own_ip, proof)) else {
            return;
        };
        let welcome = Welcome { proof: Side::Head.proof(uid, own_ip) };
        if self.head.admit(index, Identity { pod: uid.to_owned(), life }, Instant::now()) {
            self.links.insert(index, Seated { life, outgoing: link.outgoing, loss: None });
            self.last_notice = None;
            self.send(index, &welcome).await;
            task::spawn(listen_to(index, life, link.incoming, self.news.clone()));
        }
    }

    async fn give_notice(&mut self) {
        let absent = self.head.absent();
        if let Some(Absent { count, first }) = absent.filter(|_| absent != self.last_notice) {
            for index in Vec::from_iter(self.links.keys().copied()) {
                self.send(index, &Order::Waiting { count, first }).await;
            }
        }
        self.last_notice = absent;
    }

    /// It does not wait for the member: all that is sent between two of its answers fits in the kernel's buffers.
    async fn send(&mut self, index: usize, message: &impl serde::Serialize) {
        let Some(link) = self.links.get_mut(&index) else { return };
        if let Err(loss) = link.outgoing.send(message).await {
            link.loss.get_or_insert(loss);
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).and_then(|()| socket.listen(BACKLOG)).map_err(|error| {
        io::Error::other(format!("cannot listen on {address}: {error}. {PORT_VARIABLE} changes the port"))
    })
}

async fn accept(listeners: Vec<TcpListener>, news: mpsc::Sender<News>) {
    let connections = |listener: TcpListener| stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
    let mut connections = stream::select_all(listeners.into_iter().map(connections));
    let mut strangers: VecDeque<JoinHandle<Option<()>>> = VecDeque::new();
    while let Some(connection) = connections.next().await {
        let Ok((stream, _)) = connection else {
            time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        strangers.retain(|stranger| !stranger.is_finished());
        if strangers.len() == MOST_STRANGERS {
            strangers.pop_front().inspect(JoinHandle::abort);
        }
        strangers.push_back(task::spawn(await_hello(stream, news.clone())));
        // So that one that has said hello is heard before later ones push it out.
        task::yield_now().await;
    }
}

async fn await_hello(stream: TcpStream, news: mpsc::Sender<News>) -> Option<()> {
    let own_ip = stream.local_addr().ok()?.ip();
    let mut link = Link::new(stream).ok()?;
    let hello = link.incoming.expect().await?;
    news.send(News::Hello(Box::new((hello, own_ip, link)))).await.ok()
}

async fn listen_to(index: usize, life: u64, mut incoming: Incoming<OwnedReadHalf>, news: mpsc::Sender<News>) {
    loop {
        let report = incoming.receive().await;
        if news.send(News::Line { index, life, report }).await.is_err() || report.is_err() {
            return;
        }
    }
}
