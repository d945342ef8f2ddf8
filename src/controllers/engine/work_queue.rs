//! Chooses which of the due keys is reconciled next, and never reconciles one key twice at the same time.
//!
//! Each namespace has three classes in a [`FairQueue`]. Their limits add up to less than the total, so one namespace's
//! backlog always leaves room for another namespace.

use super::fair_queue::FairQueue;
use crate::live::cache::Key;
use std::collections::{HashMap, HashSet};

/// How many roots are reconciled at the same time.
const CONCURRENCY: usize = 12;

/// Roots of different classes do not queue behind each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Roles and RoleBindings, and the roots that own one.
    Rbac,
    /// Roots whose plan needs a lot of memory.
    Large,
    Ordinary,
}

impl Class {
    /// How many reconciles of this class a namespace may run at a time. At most two can be waiting for the renderer.
    fn limit(self) -> usize {
        if self == Self::Large { 1 } else { 3 }
    }
}

/// The keys that are due, and those that are being reconciled.
pub struct WorkQueue {
    queue: FairQueue<(String, Class), Key>,
    queued: HashSet<Key>,
    running: HashMap<Key, Running>,
}

struct Running {
    class: Class,
    /// Set if the key became due again during its reconcile.
    requeue_as: Option<Class>,
}

impl WorkQueue {
    /// An empty queue.
    pub fn new() -> Self {
        let queue = FairQueue::new(CONCURRENCY, |(_, class): &(String, Class)| class.limit());
        Self { queue, queued: HashSet::new(), running: HashMap::new() }
    }

    /// Adds a key that is due, unless it is already queued.
    pub fn push(&mut self, key: Key, class: Class) {
        if let Some(running) = self.running.get_mut(&key) {
            running.requeue_as = Some(class);
        } else if self.queued.insert(key.clone()) {
            self.queue.push((key.namespace.clone(), class), key);
        }
    }

    /// The key to reconcile now, if any. The key counts as running until [`finish`](Self::finish) is called.
    pub fn start(&mut self) -> Option<Key> {
        let ((_, class), key) = self.queue.start()?;
        self.queued.remove(&key);
        self.running.insert(key.clone(), Running { class, requeue_as: None });
        Some(key)
    }

    /// Records that the reconcile of `key` has ended.
    pub fn finish(&mut self, key: &Key) {
        let Some(Running { class, requeue_as }) = self.running.remove(key) else { return };
        self.queue.finish(&(key.namespace.clone(), class));
        if let Some(class) = requeue_as {
            self.push(key.clone(), class);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::cache::Kind;

    /// The first letter of `name` is the key's namespace.
    fn key(name: &str) -> Key {
        Key::new(Kind::JOB, &name[..1], name)
    }

    /// Adds the keys, and returns those that can start.
    fn started(work: &mut WorkQueue, class: Class, names: &str) -> String {
        names.split_whitespace().for_each(|name| work.push(key(name), class));
        Vec::from_iter(std::iter::from_fn(|| work.start()).map(|key| key.name)).join(" ")
    }

    #[test]
    fn namespaces_alternate_and_none_uses_all_the_concurrency() {
        let work = &mut WorkQueue::new();
        assert_eq!(started(work, Class::Ordinary, "a1 a2 a3 a4 a5 b1 b2"), "b1 a1 b2 a2 a3");
        assert_eq!(started(work, Class::Large, "a6 a7"), "a6");
        assert_eq!(started(work, Class::Rbac, "a8 a9 aa ab"), "a8 a9 aa");
        assert_eq!(started(work, Class::Ordinary, "c1 d1 e1 f1"), "f1 e1 d1");
        work.finish(&key("a1"));
        assert_eq!(started(work, Class::Ordinary, ""), "c1");
        work.finish(&key("c1"));
        assert_eq!(started(work, Class::Ordinary, ""), "a4");
    }

    #[test]
    fn a_key_that_becomes_due_while_running_runs_once_more_afterwards() {
        let work = &mut WorkQueue::new();
        assert_eq!(started(work, Class::Ordinary, "a1 a1"), "a1");
        assert_eq!(started(work, Class::Rbac, "a1 a1"), "");
        work.finish(&key("a1"));
        assert_eq!(started(work, Class::Ordinary, ""), "a1");
        work.finish(&key("a1"));
        assert!(work.start().is_none() && work.queued.is_empty() && work.running.is_empty());
    }
}
