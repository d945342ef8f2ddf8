//! Decides which connections to close, so that the API server can always connect.
//!
//! At its connection limit the server keeps accepting, because otherwise idle clients could lock everyone out. It
//! evicts an existing connection instead, preferring unused ones: those that have never sent a request.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use tokio::task::{AbortHandle, Id};

/// How long a new connection has to complete its TLS handshake and send its first request's headers.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may be idle between requests. This is longer than the 90 s for which the API server keeps an
/// idle connection: if Rollcall closed the connection first, a request already in transit would fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a client may take to read a reply, which holds memory that other requests wait for. The API server reads
/// replies immediately, and times out a review after twice this long.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// How recently a connection was used. The connection's task writes this, and [`Connections`] reads it.
pub struct Activity {
    /// When the latest request began or, before the first, when the connection was accepted.
    last: Mutex<Instant>,
    has_received_request: AtomicBool,
    /// The time at which each reply that is not yet fully sent became ready, oldest first.
    deliveries: Mutex<Vec<Instant>>,
}

/// A guard for a reply that is being sent. Dropping it marks the reply as sent.
pub struct Delivery {
    connection: Arc<Activity>,
    began: Instant,
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let mut deliveries = self.connection.deliveries();
        if let Some(position) = deliveries.iter().position(|began| *began == self.began) {
            deliveries.remove(position);
        }
    }
}

impl Activity {
    /// The activity of a connection that was accepted just now.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            last: Mutex::new(Instant::now()),
            has_received_request: AtomicBool::new(false),
            deliveries: Mutex::default(),
        })
    }

    /// Records that a request's headers have arrived.
    pub fn request_began(&self) {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        self.has_received_request.store(true, Relaxed);
    }

    /// Records that a reply is ready to be sent.
    pub fn begin_delivery(self: Arc<Self>) -> Delivery {
        let began = Instant::now();
        self.deliveries().push(began);
        Delivery { connection: self, began }
    }

    fn deliveries(&self) -> MutexGuard<'_, Vec<Instant>> {
        self.deliveries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_unread_reply(&self) -> bool {
        self.deliveries().first().is_some_and(|began| began.elapsed() > REPLY_TIMEOUT)
    }

    fn last(&self) -> Instant {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_unused(&self) -> bool {
        !self.has_received_request.load(Relaxed)
    }

    fn has_timed_out(&self) -> bool {
        let timeout = if self.is_unused() { FIRST_REQUEST_TIMEOUT } else { IDLE_TIMEOUT };
        self.last().elapsed() > timeout
    }
}

struct Connection {
    /// Aborting the task closes the connection.
    task: AbortHandle,
    activity: Arc<Activity>,
}

/// The open connections, keyed by the ID of the task that serves each.
#[derive(Default)]
pub struct Connections {
    open: HashMap<Id, Connection>,
}

impl Connections {
    /// Adds the connection that `task` serves.
    pub fn insert(&mut self, task: AbortHandle, activity: Arc<Activity>) {
        self.open.insert(task.id(), Connection { task, activity });
    }

    /// How many connections are open.
    pub fn len(&self) -> usize {
        self.open.len()
    }

    /// Removes a connection, and aborts its task if it is still running.
    pub fn close(&mut self, id: Id) {
        if let Some(connection) = self.open.remove(&id) {
            connection.task.abort();
        }
    }

    /// Closes each connection that has been idle for too long, or whose client has not read a reply in time.
    pub fn close_timed_out(&mut self) {
        let mut unread = 0;
        for Connection { task, activity } in self.open.values() {
            let has_unread_reply = activity.has_unread_reply();
            if has_unread_reply || activity.has_timed_out() {
                task.abort();
            }
            unread += usize::from(has_unread_reply);
        }
        if unread > 0 {
            let limit = REPLY_TIMEOUT;
            tracing::warn!(connections = unread, ?limit, "closed connections whose clients did not read a reply");
        }
    }

    /// Closes the least recently used connection. While over a quarter of the connections are unused, only those are
    /// candidates.
    pub fn evict_one(&mut self) {
        // Every connection starts out unused. If unused connections were always evicted first, a new one could be
        // evicted before it had sent its first request.
        let unused = self.open.values().filter(|connection| connection.activity.is_unused()).count();
        let only_unused = unused > self.len() / 4;
        let candidates = self.open.values().filter(|connection| !only_unused || connection.activity.is_unused());
        if let Some(oldest) = candidates.min_by_key(|connection| connection.activity.last()) {
            self.close(oldest.task.id());
        }
    }
}
