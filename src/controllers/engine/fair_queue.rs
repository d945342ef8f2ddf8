//! Fair queueing between namespaces, for reconciles and for the renderer.
//!
//! Items are queued under a key, such as their namespace. The key that was served least recently goes next, so a key
//! with a long backlog delays another by one item and not by all of them. Items with the same key keep their order.

use futures::channel::oneshot;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
};

/// A keyed queue that limits how many items run at a time, in total and for each key.
pub struct FairQueue<K, T> {
    total_limit: usize,
    key_limit: fn(&K) -> usize,
    /// Every key that has been used since the queue was last idle.
    entries: BTreeMap<K, Entry<T>>,
    /// The keys that have waiting items, by [`Entry::rank`].
    order: BTreeMap<i64, K>,
    running: usize,
    /// Counts pushes and starts, to give each key a distinct rank.
    clock: i64,
}

struct Entry<T> {
    waiting: VecDeque<T>,
    running: usize,
    /// The lowest rank goes next. A key's rank is the time of its last start, or the negated time of its arrival if it
    /// has had none. The newest key therefore goes first, and does not wait for slow items under many other keys.
    rank: i64,
}

impl<K: Ord + Clone, T> FairQueue<K, T> {
    /// An empty queue that runs at most `total_limit` items at a time, and at most `key_limit` under one key.
    pub const fn new(total_limit: usize, key_limit: fn(&K) -> usize) -> Self {
        Self { total_limit, key_limit, entries: BTreeMap::new(), order: BTreeMap::new(), running: 0, clock: 0 }
    }

    /// Queues `item` behind the other items of `key`.
    pub fn push(&mut self, key: K, item: T) {
        self.clock += 1;
        let new = Entry { waiting: VecDeque::new(), running: 0, rank: -self.clock };
        let entry = self.entries.entry(key.clone()).or_insert(new);
        entry.waiting.push_back(item);
        self.order.insert(entry.rank, key);
    }

    /// Takes the next item that the limits allow. The item counts as running until [`finish`](Self::finish) is called.
    pub fn start(&mut self) -> Option<(K, T)> {
        if self.running >= self.total_limit {
            return None;
        }
        let has_room = |key: &&K| self.entries.get(key).is_some_and(|entry| entry.running < (self.key_limit)(key));
        let key = self.order.values().find(has_room)?.clone();
        let entry = self.entries.get_mut(&key)?;
        let item = entry.waiting.pop_front()?;
        self.order.remove(&entry.rank);
        self.clock += 1;
        self.running += 1;
        entry.running += 1;
        entry.rank = self.clock;
        if !entry.waiting.is_empty() {
            self.order.insert(entry.rank, key.clone());
        }
        Some((key, item))
    }

    /// Records that a running item of `key` has finished.
    pub fn finish(&mut self, key: &K) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.running -= 1;
            self.running -= 1;
        }
        if self.running == 0 && self.order.is_empty() {
            self.entries.clear();
        }
    }

    /// Removes the waiting items for which `keep` returns false. Their keys keep their ranks.
    fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.order.retain(|_, key| {
            self.entries.get_mut(key).is_some_and(|entry| {
                entry.waiting.retain(&keep);
                !entry.waiting.is_empty()
            })
        });
    }
}

type Waiters = FairQueue<String, oneshot::Sender<Permit>>;

/// A semaphore whose waiters are in a [`FairQueue`], keyed by namespace.
pub struct FairSemaphore(Mutex<Waiters>);

/// Dropping a permit passes it to the next waiter.
pub struct Permit {
    semaphore: &'static FairSemaphore,
    namespace: String,
}

impl FairSemaphore {
    /// A semaphore with `total` permits, of which one namespace may hold `per_namespace`.
    pub const fn new(total: usize, per_namespace: fn(&String) -> usize) -> Self {
        Self(Mutex::new(FairQueue::new(total, per_namespace)))
    }

    /// Requests a permit for `namespace`. Dropping the receiver cancels the request.
    pub fn acquire(&'static self, namespace: &str) -> oneshot::Receiver<Permit> {
        let (sender, receiver) = oneshot::channel();
        self.update(|waiters| waiters.push(namespace.to_owned(), sender));
        receiver
    }

    /// Applies a `change`, which can make at most one more permit available, and hands that permit out.
    fn update(&'static self, change: impl FnOnce(&mut Waiters)) {
        let mut waiters = self.lock();
        waiters.retain(|waiter| !waiter.is_canceled());
        change(&mut waiters);
        let next = waiters.start();
        drop(waiters);
        if let Some((namespace, waiter)) = next {
            // If the waiter has just cancelled, the permit is dropped here and so passes to the next waiter.
            let _ = waiter.send(Permit { semaphore: self, namespace });
        }
    }

    fn lock(&self) -> MutexGuard<'_, Waiters> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.update(|waiters| waiters.finish(&self.namespace));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which `jobs` get a semaphore's only permit. The first letter of a job is its namespace, and a job
    /// with a capital letter cancels its request.
    fn order(jobs: &str) -> String {
        let semaphore = Box::leak(Box::new(FairSemaphore::new(1, |_| 1)));
        let mut waiting: Vec<_> =
            jobs.split(' ').map(|job| (job, semaphore.acquire(&job[..1].to_lowercase()))).collect();
        waiting.retain(|(job, _)| job.to_lowercase() == *job);
        let mut order = Vec::new();
        while !waiting.is_empty() {
            let holders: Vec<_> =
                waiting.iter_mut().filter_map(|(job, permit)| Some((*job, permit.try_recv().unwrap()?))).collect();
            assert_eq!(holders.len(), 1);
            waiting.retain(|(job, _)| *job != holders[0].0);
            order.push(holders[0].0);
        }
        assert!(semaphore.lock().entries.is_empty());
        order.join(" ")
    }

    #[test]
    fn namespaces_alternate_and_their_jobs_keep_their_order() {
        assert_eq!(order("a1 a2 a3 a4 b1 b2"), "a1 b1 a2 b2 a3 a4");
    }

    #[test]
    fn a_new_namespace_waits_for_one_job_however_many_others_are_queued() {
        assert_eq!(order("a1 b1 c1 b2 d1"), "a1 d1 c1 b1 b2");
    }

    #[test]
    fn a_cancelled_request_neither_blocks_others_nor_costs_its_namespace_a_turn() {
        assert_eq!(order("A1 a2 B1 a3"), "a2 a3");
        assert_eq!(order("a1 a2 B1 b2"), "a1 b2 a2");
    }

    #[test]
    fn a_namespace_at_its_limit_waits_for_its_own_permits_and_blocks_no_other() {
        let semaphore = Box::leak(Box::new(FairSemaphore::new(usize::MAX, |_| 2)));
        let mut requests = ["a", "a", "a", "b"].map(|namespace| semaphore.acquire(namespace));
        let [first, second, third, other] = requests.each_mut().map(|request| request.try_recv().unwrap());
        assert!(first.is_some() && second.is_some() && third.is_none() && other.is_some());
        drop(other);
        assert!(requests[2].try_recv().unwrap().is_none());
        drop(first);
        assert!(requests[2].try_recv().unwrap().is_some());
    }
}
