//! Which connections to close, so that the API server always gets one.
//!
//! A full server does not stop accepting, which would let idle clients lock everyone out. It makes
//! room, and takes it first from those that have never sent a request.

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
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the API server keeps an idle connection. Were Rollcall the one to
/// close, a request could cross the close and fail.
const NEXT_REQUEST: Duration = Duration::from_secs(120);

/// When a connection last began a request, or else was accepted.
pub struct Activity {
    last: Mutex<Instant>,
    has_requested: AtomicBool,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { last: Mutex::new(Instant::now()), has_requested: AtomicBool::new(false) })
    }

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
}

#[derive(Default)]
pub struct Connections(HashMap<Id, (AbortHandle, Arc<Activity>)>);

impl Connections {
    pub fn insert(&mut self, task: AbortHandle, activity: Arc<Activity>) {
        self.0.insert(task.id(), (task, activity));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn close(&mut self, id: Id) {
        if let Some((task, _)) = self.0.remove(&id) {
            task.abort();
        }
    }

    pub fn close_overdue(&mut self) {
        for (task, activity) in self.0.values() {
            if activity.last().elapsed() > if activity.is_silent() { FIRST_REQUEST } else { NEXT_REQUEST } {
                task.abort();
            }
        }
    }

    pub fn close_least_useful(&mut self) {
        // Were silent connections always the first to go, the newest would never get to speak.
        let many_silent = self.0.values().filter(|(_, activity)| activity.is_silent()).count() > self.len() / 4;
        let candidates = self.0.iter().filter(|(_, (_, activity))| !many_silent || activity.is_silent());
        if let Some((&id, _)) = candidates.min_by_key(|(_, (_, activity))| activity.last()) {
            self.close(id);
        }
    }
}
