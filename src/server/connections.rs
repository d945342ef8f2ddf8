//! Which connections to close, so that the API server always gets one.
//!
//! A full server does not stop accepting, which would let idle clients lock everyone out. It evicts a
//! connection instead, and prefers the silent ones: those that have never sent a request.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use tokio::task::{AbortHandle, Id};

/// How long a new connection may take over its handshake and its first request's headers.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may go from one request to the next. This is longer than the 90 s for which the API
/// server keeps an idle connection: if Rollcall closed first, a request could be on its way, and would fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// How recently a connection was used. Its task writes this, and [`Connections`] reads it.
pub struct Activity {
    /// When the latest request began or, before the first, when the connection was accepted.
    last: Mutex<Instant>,
    has_requested: AtomicBool,
}

impl Activity {
    /// The activity of a connection that was accepted just now.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { last: Mutex::new(Instant::now()), has_requested: AtomicBool::new(false) })
    }

    /// Records that a request's headers have arrived.
    pub fn request_began(&self) {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        self.has_requested.store(true, Relaxed);
    }

    fn last(&self) -> Instant {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_silent(&self) -> bool {
        !self.has_requested.load(Relaxed)
    }

    fn has_timed_out(&self) -> bool {
        let timeout = if self.is_silent() { FIRST_REQUEST_TIMEOUT } else { IDLE_TIMEOUT };
        self.last().elapsed() > timeout
    }
}

struct Connection {
    /// Aborting the task closes the connection.
    task: AbortHandle,
    activity: Arc<Activity>,
}

/// The open connections, each known by the ID of the task that serves it.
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

    /// Forgets a connection, and ends its task if that still runs.
    pub fn close(&mut self, id: Id) {
        if let Some(connection) = self.open.remove(&id) {
            connection.task.abort();
        }
    }

    /// Ends the task of each connection that has gone too long without a request.
    pub fn close_timed_out(&mut self) {
        for connection in self.open.values() {
            if connection.activity.has_timed_out() {
                connection.task.abort();
            }
        }
    }

    /// Closes the least recently used connection. While over a quarter are silent, it chooses among those alone.
    pub fn evict_one(&mut self) {
        // Every connection is silent at first. If the silent always went first, a new one would be evicted
        // before it could send a request.
        let silent = self.open.values().filter(|connection| connection.activity.is_silent()).count();
        let only_silent = silent > self.len() / 4;
        let candidates = self.open.values().filter(|connection| !only_silent || connection.activity.is_silent());
        if let Some(oldest) = candidates.min_by_key(|connection| connection.activity.last()) {
            self.close(oldest.task.id());
        }
    }
}
