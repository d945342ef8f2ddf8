//! Tracks how much cache memory each namespace uses, and which namespaces are over their budget.
//!
//! An engine caches nothing of a namespace that is over its budget. The engine makes no plan there, since any plan
//! would be wrong, and deletes nothing. Launchers keep their Roles, because a running launch needs its Role to reconnect
//! to its workers.

use crate::{
    controllers::metrics::{GaugeGuard, Metrics},
    live::cache::{Key, Kind},
};
use std::{cell::RefCell, collections::HashMap, rc::Rc, time::Duration};
use tokio::time::Instant;

const MIB: usize = 1 << 20;
/// A namespace is named in the log when it reaches this many MiB, and whenever it has doubled.
const LOG_THRESHOLD_MIB: usize = 4;
/// The minimum delay before a namespace that is over its budget is listed again.
const MIN_RELIST_DELAY: Duration = Duration::from_secs(5);
/// The delay is this multiple of the last list's duration, if that is longer.
const RELIST_DELAY_FACTOR: u32 = 4;

/// The memory that each namespace uses in the caches of all engines together.
pub struct Budgets {
    /// The budget of one namespace, in bytes.
    limit: usize,
    totals: RefCell<HashMap<String, Total>>,
    metrics: Metrics,
}

#[derive(Default)]
struct Total {
    bytes: usize,
    logged_mib: usize,
}

impl Budgets {
    /// Gives each namespace a budget of this many MiB.
    pub fn new(mib: u32, metrics: Metrics) -> Self {
        let limit = MIB.saturating_mul(mib as usize);
        metrics.set_budget(limit);
        Self { limit, totals: RefCell::default(), metrics }
    }

    fn total(&self, namespace: &str) -> usize {
        self.totals.borrow().get(namespace).map_or(0, |total| total.bytes)
    }

    fn replace(&self, namespace: &str, old: usize, new: usize) {
        let mut totals = self.totals.borrow_mut();
        let total = totals.entry(namespace.to_owned()).or_default();
        let mib_before = total.bytes / MIB;
        total.bytes = (total.bytes + new).saturating_sub(old);
        let mib = total.bytes / MIB;
        if mib != mib_before {
            self.metrics.set_cached(namespace, mib * MIB);
        }
        // Log the growth too, because the log survives an OOM kill and the metric does not.
        if mib >= LOG_THRESHOLD_MIB.max(2 * total.logged_mib) {
            tracing::info!(namespace, mib, "a namespace's cache memory usage has grown");
            total.logged_mib = mib;
        }
        if total.bytes == 0 {
            totals.remove(namespace);
        }
    }
}

/// One engine's share of the [`Budgets`]. Dropping the share releases its memory from the totals.
pub struct Share {
    budgets: Rc<Budgets>,
    controller: &'static str,
    bytes: HashMap<String, usize>,
    over: HashMap<String, Evicted>,
}

/// A namespace that this engine has evicted from its cache.
struct Evicted {
    /// When the namespace may be listed again.
    due: Instant,
    /// Whether anything in the namespace has changed since the last list started.
    has_changed: bool,
    /// How many bytes the other engines cached for the namespace when it was evicted.
    used_by_others: usize,
    _in_metric: GaugeGuard,
}

impl Share {
    /// The share of an empty cache.
    pub fn new(budgets: Rc<Budgets>, controller: &'static str) -> Self {
        Self { budgets, controller, bytes: HashMap::new(), over: HashMap::new() }
    }

    /// Records that an object's size has changed from `old` to `new` bytes. An object that is not cached has size 0.
    pub fn replace(&mut self, namespace: &str, old: usize, new: usize) {
        match (self.own(namespace) + new).saturating_sub(old) {
            0 => self.bytes.remove(namespace),
            bytes => self.bytes.insert(namespace.to_owned(), bytes),
        };
        self.budgets.replace(namespace, old, new);
    }

    /// Whether all engines together cache more of `namespace` than its budget allows.
    pub fn is_exceeded(&self, namespace: &str) -> bool {
        self.budgets.total(namespace) > self.budgets.limit
    }

    /// Whether all engines together use more than this many `percent` of the budget of `namespace`.
    pub fn uses_over(&self, namespace: &str, percent: usize) -> bool {
        self.budgets.total(namespace) > self.budgets.limit / 100 * percent
    }

    /// Whether this engine has evicted `namespace`.
    pub fn is_over(&self, namespace: &str) -> bool {
        self.over.contains_key(namespace)
    }

    /// Marks `namespace` as evicted, after a list of it that `took` this long.
    pub fn set_over(&mut self, namespace: &str, took: Duration) {
        let due = Instant::now() + MIN_RELIST_DELAY.max(took * RELIST_DELAY_FACTOR);
        let used_by_others = self.used_by_others(namespace);
        let has_changed = self.over.get(namespace).is_some_and(|over| over.has_changed);
        let _in_metric = self.budgets.metrics.count_over_budget(self.controller, namespace);
        self.over.insert(namespace.to_owned(), Evicted { due, has_changed, used_by_others, _in_metric });
    }

    /// Marks `namespace` as within its budget again.
    pub fn set_within(&mut self, namespace: &str) {
        self.over.remove(namespace);
    }

    /// Records a change in `namespace`. If the namespace is evicted, it may now fit its budget.
    pub fn note_change(&mut self, namespace: &str) {
        if let Some(over) = self.over.get_mut(namespace) {
            over.has_changed = true;
        }
    }

    /// Of the evicted namespaces that may now fit their budget, the one that has waited longest.
    pub fn take_due(&mut self) -> Option<String> {
        let is_due = |(namespace, over): &(&String, &Evicted)| {
            over.due <= Instant::now() && (over.has_changed || self.used_by_others(namespace) < over.used_by_others)
        };
        let namespace = self.over.iter().filter(is_due).min_by_key(|(_, over)| over.due)?.0.clone();
        self.over.get_mut(&namespace)?.has_changed = false;
        Some(namespace)
    }

    /// The [`notice_key`] of each evicted namespace.
    pub fn notice_keys(&self) -> Vec<Key> {
        self.over.keys().map(|namespace| notice_key(namespace)).collect()
    }

    /// The message of the event for a namespace that is over its budget.
    pub fn explanation(&self) -> String {
        format!(
            "this namespace uses more than its budget of {} MiB of Rollcall's memory, so the {} controller has stopped \
             reconciling it. Running pods are not affected, but new jobs cannot start. Delete large objects and jobs \
             that you no longer need, or ask an administrator to raise --namespace-budget",
            self.budgets.limit / MIB,
            self.controller
        )
    }

    fn own(&self, namespace: &str) -> usize {
        self.bytes.get(namespace).copied().unwrap_or(0)
    }

    fn used_by_others(&self, namespace: &str) -> usize {
        self.budgets.total(namespace).saturating_sub(self.own(namespace))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        for (namespace, bytes) in &self.bytes {
            self.budgets.replace(namespace, *bytes, 0);
        }
    }
}

/// The key that is reconciled to emit events about the budget of `namespace`. The key is inside the namespace, so that
/// the namespace's users can see the events.
pub fn notice_key(namespace: &str) -> Key {
    Key::new(Kind::NAMESPACE, namespace, namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn engines_share_one_budget_and_can_use_memory_that_another_frees() {
        let metrics = Metrics::register(&mut Default::default());
        let budgets = Rc::new(Budgets::new(3, metrics));
        let [mut first, mut second] = ["first", "second"].map(|name| Share::new(budgets.clone(), name));
        first.replace("a", 0, 2 * MIB);
        second.replace("b", 0, 3 * MIB);
        second.replace("a", 0, 2 * MIB);
        assert!(second.is_exceeded("a") && !second.is_exceeded("b"));

        second.replace("a", 2 * MIB, 0);
        second.set_over("a", Duration::ZERO);
        second.over.get_mut("a").unwrap().due = Instant::now();
        assert_eq!(second.take_due(), None);
        drop(first);
        assert_eq!(second.take_due().as_deref(), Some("a"));
        drop(second);
        assert!(budgets.totals.borrow().is_empty());
    }
}
