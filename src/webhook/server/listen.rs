//! A listening socket, and the HTTP server for each connection that it accepts.

use super::{connections::Activity, tls::Certificates};
use axum::{BoxError, Router};
use hyper::{
    Request,
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto, graceful},
    service::TowerToHyperService,
};
use socket2::{Domain, Socket, Type};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};
use tokio::{
    io::BufReader,
    net::{TcpListener, TcpStream},
};

/// The size of a connection's buffer, which is also the limit on a request's headers.
const BUFFER_BYTES: u32 = 32 << 10;
/// rustls reads 4 KiB at a time. With this buffer below it, reading a whole TLS record takes one system call.
const TLS_READ_BYTES: usize = 16 << 10;

/// An address that could not be bound.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; free the port, or choose another address with {flag}")]
pub struct Error {
    flag: &'static str,
    address: SocketAddr,
    source: io::Error,
}

/// A bound port and the router that serves it.
pub struct Listener {
    /// The bound address. If port 0 was requested, this holds the port that the kernel chose.
    pub address: SocketAddr,
    socket: TcpListener,
    router: Router,
    tls: Option<Arc<Certificates>>,
}

impl Listener {
    /// Binds `address`. `flag` is the command-line flag that an error message tells the user to change.
    pub fn bind(
        flag: &'static str,
        address: SocketAddr,
        router: Router,
        tls: Option<Arc<Certificates>>,
    ) -> Result<Self, Error> {
        let error = |source| Error { flag, address, source };
        let socket = open_socket(address).map_err(error)?;
        Ok(Self { address: socket.local_addr().map_err(error)?, socket, router, tls })
    }

    /// Waits for the next connection. This method is cancel safe.
    pub async fn accept(&self) -> io::Result<Accepted> {
        let (stream, peer) = self.socket.accept().await?;
        Ok(Accepted { peer, stream, router: self.router.clone(), tls: self.tls.clone() })
    }
}

fn open_socket(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        // `[::]` means every address, also on a host without IPv6.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            return open_socket((Ipv4Addr::UNSPECIFIED, address.port()).into());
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

/// A connection from which nothing has been read yet.
pub struct Accepted {
    pub peer: SocketAddr,
    stream: TcpStream,
    router: Router,
    tls: Option<Arc<Certificates>>,
}

impl Accepted {
    /// Serves requests until the client closes the connection or the server shuts down. `streams` limits the number of
    /// concurrent HTTP/2 streams.
    pub async fn serve(
        self,
        streams: u32,
        activity: Arc<Activity>,
        shutdown: graceful::Watcher,
    ) -> Result<(), BoxError> {
        self.stream.set_nodelay(true)?;
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: Request<Incoming>| {
            activity.request_began();
            request.extensions_mut().insert(activity.clone());
            router.call(request)
        });
        let http = http_builder(streams);
        match self.tls {
            Some(tls) => {
                let stream = tls.acceptor().accept(BufReader::with_capacity(TLS_READ_BYTES, self.stream)).await?;
                shutdown.watch(http.serve_connection(TokioIo::new(stream), service)).await
            }
            None => shutdown.watch(http.serve_connection(TokioIo::new(self.stream), service)).await,
        }
    }
}

/// HTTP/1.1 and HTTP/2, with small buffers.
fn http_builder(streams: u32) -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(BUFFER_BYTES as usize).auto_date_header(false);
    http.http2()
        .initial_stream_window_size(2 * BUFFER_BYTES)
        .initial_connection_window_size(4 * BUFFER_BYTES)
        .max_concurrent_streams(streams);
    http
}
