//! Schedules reconciles for a later time.

use crate::live::cache::Key;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use kube::runtime::scheduler::{ScheduleRequest, Scheduler, scheduler};
use std::{
    sync::Arc,
    task::{Wake, Waker},
    time::Duration,
};
use tokio::time::Instant;

/// The scheduler's timers have a limited range. A reconcile that runs too early schedules itself again.
const MAX_WAIT: Duration = Duration::from_secs(3600);

/// Accepts requests for reconciles. If one key has several requests, the earliest applies.
#[derive(Clone)]
pub struct Queue(UnboundedSender<ScheduleRequest<Key>>);

/// A stream that yields each key at its scheduled time.
pub type DueKeys = Scheduler<Key, UnboundedReceiver<ScheduleRequest<Key>>>;

impl Queue {
    /// Both ends of an empty queue.
    pub fn new() -> (Self, DueKeys) {
        let (sender, requests) = mpsc::unbounded();
        (Self(sender), scheduler(requests))
    }

    /// Schedules a reconcile of `key` after `wait`.
    pub fn schedule(&self, key: Key, wait: Duration) {
        let run_at = Instant::now() + wait.min(MAX_WAIT);
        // Sending fails only once the engine has stopped.
        let _ = self.0.unbounded_send(ScheduleRequest { message: key, run_at });
    }

    /// A waker that schedules a reconcile of `key`. Polling a future with it reconciles `key` when the future is ready.
    pub fn waker(&self, key: Key) -> Waker {
        Arc::new(ReconcileWaker(self.clone(), key)).into()
    }
}

struct ReconcileWaker(Queue, Key);

impl Wake for ReconcileWaker {
    fn wake(self: Arc<Self>) {
        self.0.schedule(self.1.clone(), Duration::ZERO);
    }
}
