//! The accept loop, which spawns a task for each connection, limits their number and drains them at shutdown.

use super::{
    connections::{Activity, Connections},
    listen::{Accepted, Listener},
};
use hyper_util::server::graceful::GracefulShutdown;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{io, pin::pin, time::Duration};
use tokio::{
    task::JoinSet,
    time::{interval, sleep, timeout},
};

/// Enough for several API servers at their busiest, and few enough to bound their buffers' memory.
const MAX_CONNECTIONS: usize = 512;
/// An HTTP/2 connection that is accepted while fewer than this many are open may have [`MANY_STREAMS`] concurrent
/// requests, and any other connection [`FEW_STREAMS`]. The total is thus bounded at about 5,000 requests. Each client
/// is told its limit, and can safely retry a request that is refused for exceeding it.
const FEW_CONNECTIONS: usize = 32;
const MANY_STREAMS: u32 = 100;
const FEW_STREAMS: u32 = 4;
/// How long requests in flight get to finish at shutdown: the API server's own default timeout.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How often connections are checked for timeouts, and a failure to accept is logged.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Serves both listeners until `close` resolves, and then finishes the requests in flight.
///
/// The listeners use the same pool of file descriptors, so they share one connection limit, and a new connection on
/// either may evict a connection on the other.
pub async fn serve(listeners: [Listener; 2], close: impl Future<Output = ()>) {
    let mut acceptor = Acceptor::new();
    let mut sweep = interval(SWEEP_INTERVAL);
    let mut close = pin!(close);
    loop {
        tokio::select! {
            () = &mut close => break,
            accepted = listeners[0].accept() => acceptor.handle(accepted).await,
            accepted = listeners[1].accept() => acceptor.handle(accepted).await,
            Some(ended) = acceptor.tasks.join_next_with_id() => match ended {
                Ok((id, ())) => acceptor.connections.close(id),
                Err(error) => acceptor.connections.close(error.id()),
            },
            _ = sweep.tick() => acceptor.sweep(),
        }
    }
    drop(listeners);
    if timeout(DRAIN_TIMEOUT, acceptor.graceful.shutdown()).await.is_err() {
        tracing::warn!("closing connections whose requests did not finish within the drain timeout");
    }
}

/// The state of the accept loop.
struct Acceptor {
    tasks: JoinSet<()>,
    connections: Connections,
    connection_limit: usize,
    graceful: GracefulShutdown,
    /// The latest accept error. It is logged at the next sweep, so that a flood of errors cannot fill the log.
    unlogged_error: Option<String>,
}

impl Acceptor {
    fn new() -> Self {
        raise_open_file_limit();
        Self {
            tasks: JoinSet::new(),
            connections: Connections::default(),
            connection_limit: connection_limit(),
            graceful: GracefulShutdown::new(),
            unlogged_error: None,
        }
    }

    async fn handle(&mut self, accepted: io::Result<Accepted>) {
        match accepted {
            Ok(connection) => {
                if self.connections.len() >= self.connection_limit {
                    self.connections.evict_one();
                }
                self.spawn(connection);
                // A flood of new connections must not starve those that are already accepted.
                tokio::task::yield_now().await;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // The likely cause is a lack of file descriptors, so free one.
            Err(error) => {
                self.unlogged_error = Some(error.to_string());
                self.connections.evict_one();
                sleep(Duration::from_millis(1)).await;
            }
        }
    }

    fn spawn(&mut self, connection: Accepted) {
        let peer = connection.peer;
        let activity = Activity::new();
        let streams = if self.connections.len() < FEW_CONNECTIONS { MANY_STREAMS } else { FEW_STREAMS };
        let serving = connection.serve(streams, activity.clone(), self.graceful.watcher());
        let task = self.tasks.spawn(async move {
            if let Err(error) = serving.await {
                tracing::debug!(%peer, %error, "a connection failed");
            }
        });
        self.connections.insert(task, activity);
    }

    fn sweep(&mut self) {
        self.connections.close_timed_out();
        if let Some(error) = self.unlogged_error.take() {
            tracing::warn!(
                error,
                "failed to accept a connection; closed existing connections to free file descriptors"
            );
        }
    }
}

/// Raises the process's soft limit on open files to its hard limit.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// Returns [`MAX_CONNECTIONS`], lowered if necessary to leave half of the file descriptors for other uses.
fn connection_limit() -> usize {
    let Some(open_files) = getrlimit(Resource::Nofile).current else { return MAX_CONNECTIONS };
    usize::try_from(open_files / 2).unwrap_or(usize::MAX).min(MAX_CONNECTIONS)
}
