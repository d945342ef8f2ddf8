//! Accepting connections, serving HTTP on them, and draining them.

use super::{
    connections::{Activity, Connections},
    tls::Certificates,
};
use axum::{BoxError, Router};
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto, graceful},
    service::TowerToHyperService,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{interval, sleep, timeout},
};

/// Enough for several API servers at their busiest, and few enough to bound their buffers' memory.
const MOST_CONNECTIONS: usize = 512;
/// How long requests in flight get to finish: the API server's own default timeout.
const DRAIN: Duration = Duration::from_secs(10);
/// The most that a connection buffers, and so also the limit on a request's headers.
const BUFFER: u32 = 32 << 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; free it, or choose another address with {flag}")]
pub struct Error {
    flag: &'static str,
    address: SocketAddr,
    source: io::Error,
}

/// As many connections as leave half of the process's descriptors for everything else.
fn capacity() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
    let half = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit / 2).ok());
    half.map_or(MOST_CONNECTIONS, |half| half.min(MOST_CONNECTIONS))
}

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    routes: Router,
    tls: Option<Arc<Certificates>>,
}

impl Listener {
    pub fn bind(
        flag: &'static str,
        address: SocketAddr,
        routes: Router,
        tls: Option<Arc<Certificates>>,
    ) -> Result<Self, Error> {
        let bound = open(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|source| Error { flag, address, source })?;
        Ok(Self { address, socket, routes, tls })
    }

    async fn accept(&self) -> (&Self, io::Result<(TcpStream, SocketAddr)>) {
        (self, self.socket.accept().await)
    }
}

/// Serves both listeners until `close` resolves, and then what is in flight. They draw on the same
/// descriptors, so either may take a connection's place from the other.
pub async fn serve(listeners: [Listener; 2], close: impl Future<Output = ()>) {
    let (mut tasks, mut connections, capacity) = (JoinSet::new(), Connections::default(), capacity());
    let draining = graceful::GracefulShutdown::new();
    let (mut sweep, mut close, mut shortage) = (interval(Duration::from_secs(1)), pin!(close), None);
    loop {
        let (listener, accepted) = tokio::select! {
            () = &mut close => break,
            accepted = listeners[0].accept() => accepted,
            accepted = listeners[1].accept() => accepted,
            Some(ended) = tasks.join_next_with_id() => {
                connections.close(ended.map_or_else(|error| error.id(), |(id, ())| id));
                continue;
            }
            _ = sweep.tick() => {
                connections.close_overdue();
                if let Some(error) = shortage.take() {
                    tracing::warn!(error, "closed connections to be able to accept others");
                }
                continue;
            }
        };
        match accepted {
            Ok((stream, peer)) => {
                if connections.len() >= capacity {
                    connections.close_least_useful();
                }
                let activity = Activity::new();
                let talk = converse(
                    stream,
                    listener.tls.clone(),
                    listener.routes.clone(),
                    activity.clone(),
                    draining.watcher(),
                );
                let task = tasks.spawn(async move {
                    if let Err(error) = talk.await {
                        tracing::debug!(%peer, %error, "a connection failed");
                    }
                });
                connections.insert(task, activity);
                // A flood of connections must not keep the accepted ones from their turn.
                tokio::task::yield_now().await;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                shortage = Some(error.to_string());
                connections.close_least_useful();
                sleep(Duration::from_millis(1)).await;
            }
        }
    }
    drop(listeners);
    if timeout(DRAIN, draining.shutdown()).await.is_err() {
        tracing::warn!("closing connections that did not finish in time");
    }
}

fn open(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        // `[::]` means every address, also on a host without IPv6.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            return open((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

async fn converse(
    stream: TcpStream,
    tls: Option<Arc<Certificates>>,
    routes: Router,
    activity: Arc<Activity>,
    draining: graceful::Watcher,
) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |request| {
        activity.request_began();
        routes.call(request)
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(BUFFER as usize).auto_date_header(false);
    http.http2()
        .initial_stream_window_size(2 * BUFFER)
        .initial_connection_window_size(4 * BUFFER)
        .max_concurrent_streams(100);
    match tls {
        Some(tls) => {
            draining.watch(http.serve_connection(TokioIo::new(tls.acceptor().accept(stream).await?), service)).await
        }
        None => draining.watch(http.serve_connection(TokioIo::new(stream), service)).await,
    }
}
