//! The controllers' metrics.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use std::time::Duration;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    reconciles: Family<Labels<2>, Counter>,
    duration: Family<Labels<1>, Histogram>,
    writes: Family<Labels<1>, Counter>,
    watch_errors: Family<Labels<2>, Counter>,
    leader: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reconciles: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            writes: Family::default(),
            watch_errors: Family::default(),
            leader: Gauge::default(),
        };
        registry.register("reconciles", "Passes over one object", metrics.reconciles.clone());
        registry.register("reconcile_duration_seconds", "How long a pass took", metrics.duration.clone());
        registry.register("api_writes", "Requests that asked the API server for a change", metrics.writes.clone());
        registry.register("watch_errors", "Failures to list or watch", metrics.watch_errors.clone());
        registry.register("leader", "1 while this replica runs the controllers", metrics.leader.clone());
        metrics
    }

    pub fn reconciled(&self, controller: &'static str, result: &'static str, took: Duration) {
        self.reconciles.get_or_create(&[("controller", controller), ("result", result)]).inc();
        self.duration.get_or_create(&[("controller", controller)]).observe(took.as_secs_f64());
    }

    pub fn writes(&self, controller: &'static str) -> Counter {
        self.writes.get_or_create_owned(&[("controller", controller)])
    }

    pub fn watch_failed(&self, controller: &'static str, kind: &'static str) {
        self.watch_errors.get_or_create(&[("controller", controller), ("kind", kind)]).inc();
    }

    /// Shows this replica as the leader until the result is dropped.
    pub fn lead(&self) -> Leading<'_> {
        self.leader.set(1);
        Leading(&self.leader)
    }
}

pub struct Leading<'a>(&'a Gauge);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.set(0);
    }
}
