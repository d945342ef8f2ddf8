//! The controllers' metrics.

use super::plan::JobSummary;
use crate::live::job::IncidentReason;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

/// The label is not called `namespace`, because Prometheus uses that for the namespace of the scraped pod.
const NAMESPACE: &str = "watched_namespace";
/// The counters of a namespace are removed once it has had no job for this long.
const IDLE_SERIES_RETENTION: Duration = Duration::from_hours(1);

/// A kind of job, and a namespace.
type JobScope = (&'static str, String);
type Labels<const N: usize> = [(&'static str, &'static str); N];

/// The series of all controllers.
#[derive(Clone)]
pub struct Metrics {
    reconciles: Family<[(&'static str, String); 2], Counter>,
    duration: Family<Labels<1>, Histogram>,
    writes: Family<Labels<1>, Counter>,
    watch_errors: Family<Labels<2>, Counter>,
    leader: Gauge,
    jobs: Family<[(&'static str, String); 2], Gauge>,
    incidents: Family<[(&'static str, String); 3], Counter>,
    downtime: Family<[(&'static str, String); 2], Counter>,
    node_failures: Family<[(&'static str, String); 1], Counter>,
    /// When a job was last reconciled, for each scope that has series of `incidents` and `downtime`.
    scopes: Arc<Mutex<HashMap<JobScope, Instant>>>,
    budget: Gauge,
    cached: Family<[(&'static str, String); 1], Gauge>,
    over_budget: Family<[(&'static str, String); 2], Gauge>,
}

impl Metrics {
    /// Adds the series to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reconciles: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            writes: Family::default(),
            watch_errors: Family::default(),
            leader: Gauge::default(),
            jobs: Family::default(),
            incidents: Family::default(),
            downtime: Family::default(),
            node_failures: Family::default(),
            scopes: Arc::default(),
            budget: Gauge::default(),
            cached: Family::default(),
            over_budget: Family::default(),
        };
        registry.register("reconciles", "Reconciles of one object", metrics.reconciles.clone());
        registry.register("reconcile_duration_seconds", "How long a reconcile took", metrics.duration.clone());
        registry.register("api_writes", "Write requests sent to the API server", metrics.writes.clone());
        registry.register("watch_errors", "Failures to list or watch", metrics.watch_errors.clone());
        registry.register("leader", "1 while this replica runs the controllers", metrics.leader.clone());
        registry.register("jobs", "Jobs that this replica's controllers manage", metrics.jobs.clone());
        registry.register("incidents", "Failures of a running group", metrics.incidents.clone());
        registry.register(
            "downtime_seconds",
            "Time from an incident until all programs ran again",
            metrics.downtime.clone(),
        );
        registry.register(
            "node_failures",
            "Incidents that a member on the node has caused by failing",
            metrics.node_failures.clone(),
        );
        registry.register("namespace_budget_bytes", "Cache memory that one namespace may use", metrics.budget.clone());
        registry.register(
            "namespace_cache_bytes",
            "Cache memory that a namespace uses, rounded down to whole MiB",
            metrics.cached.clone(),
        );
        registry.register(
            "namespace_over_budget",
            "1 while a namespace is over its memory budget and is not reconciled",
            metrics.over_budget.clone(),
        );
        metrics
    }

    /// Counts one reconcile. `result` is one of a few fixed reason codes.
    pub fn reconciled(&self, controller: &'static str, result: String, took: Duration) {
        self.reconciles.get_or_create(&[("controller", controller.to_owned()), ("result", result)]).inc();
        self.duration.get_or_create(&[("controller", controller)]).observe(took.as_secs_f64());
    }

    /// Counts one write request.
    pub fn wrote(&self, controller: &'static str) {
        self.writes.get_or_create(&[("controller", controller)]).inc();
    }

    /// Counts one failure to list or watch.
    pub fn watch_failed(&self, controller: &'static str, kind: &'static str) {
        self.watch_errors.get_or_create(&[("controller", controller), ("kind", kind)]).inc();
    }

    /// Reports the cache memory budget of a namespace.
    pub fn set_budget(&self, bytes: usize) {
        self.budget.set(bytes.try_into().unwrap_or(i64::MAX));
    }

    /// Reports the cache memory that `namespace` uses. A value of 0 removes the series.
    pub fn set_cached(&self, namespace: &str, bytes: usize) {
        let labels = [(NAMESPACE, namespace.to_owned())];
        if bytes == 0 {
            self.cached.remove(&labels);
        } else {
            self.cached.get_or_create(&labels).set(bytes.try_into().unwrap_or(i64::MAX));
        }
    }

    /// Reports `namespace` as over its budget until the result is dropped.
    pub fn count_over_budget(&self, controller: &'static str, namespace: &str) -> GaugeGuard {
        let labels = [("controller", controller.to_owned()), (NAMESPACE, namespace.to_owned())];
        GaugeGuard::increment(self.over_budget.get_or_create_owned(&labels))
    }

    /// Reports this replica as the leader until the result is dropped.
    pub fn lead(&self) -> GaugeGuard {
        GaugeGuard::increment(self.leader.clone())
    }

    /// Counts incidents with these `reasons`, and downtime, for a job of this `kind`.
    pub fn count_incidents(
        &self,
        kind: &'static str,
        namespace: &str,
        reasons: impl Iterator<Item = IncidentReason>,
        downtime_seconds: u64,
    ) {
        let scope = (kind, namespace.to_owned());
        self.keep_series(&scope);
        reasons.for_each(|reason| _ = self.incidents.get_or_create(&incident_labels(&scope, reason)).inc());
        self.downtime.get_or_create(&scope_labels(&scope)).inc_by(downtime_seconds);
    }

    /// Creates the counters of a `scope` at 0, because Prometheus sees no increase in a series that starts at 1.
    fn keep_series(&self, scope: &JobScope) {
        let mut scopes = self.scopes.lock().unwrap_or_else(PoisonError::into_inner);
        if scopes.insert(scope.clone(), Instant::now()).is_some() {
            return;
        }
        IncidentReason::ALL
            .into_iter()
            .for_each(|reason| drop(self.incidents.get_or_create(&incident_labels(scope, reason))));
        drop(self.downtime.get_or_create(&scope_labels(scope)));
        for (idle, _) in scopes.extract_if(|_, used| used.elapsed() > IDLE_SERIES_RETENTION) {
            IncidentReason::ALL
                .into_iter()
                .for_each(|reason| _ = self.incidents.remove(&incident_labels(&idle, reason)));
            self.downtime.remove(&scope_labels(&idle));
        }
    }

    /// The counter of the failures on a `node`, which this creates at 0 if it is new.
    pub fn node_failures(&self, node: &str) -> Counter {
        self.node_failures.get_or_create_owned(&[("node", node.to_owned())])
    }

    /// Removes the series of a `node` that has been deleted.
    pub fn forget_node(&self, node: &str) {
        self.node_failures.remove(&[("node", node.to_owned())]);
    }

    /// Counts one job of a `namespace` until the result is dropped.
    pub fn count(&self, job: JobSummary, namespace: &str) -> GaugeGuard {
        self.keep_series(&(job.kind, namespace.to_owned()));
        let labels = [("kind", job.kind.to_owned()), ("state", job.state.to_string())];
        GaugeGuard::increment(self.jobs.get_or_create_owned(&labels))
    }
}

/// `namespace` is the job's. The ServiceMonitor has `honorLabels`, so that Prometheus does not rename this label.
fn scope_labels((kind, namespace): &JobScope) -> [(&'static str, String); 2] {
    [("kind", (*kind).to_owned()), ("namespace", namespace.clone())]
}

fn incident_labels(scope: &JobScope, reason: IncidentReason) -> [(&'static str, String); 3] {
    let [kind, namespace] = scope_labels(scope);
    [kind, namespace, ("reason", format!("{reason:?}"))]
}

/// A guard that adds 1 to a gauge until it is dropped.
pub struct GaugeGuard(Gauge);

impl GaugeGuard {
    fn increment(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
