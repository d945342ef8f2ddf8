//! Admission's metrics. Every label's values are fixed at start-up.

use crate::admission::{Outcome, Route};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};
use std::time::Instant;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    reviews: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    in_flight: Gauge,
    pub certificate: CertificateMetrics,
}

#[derive(Clone, Default)]
pub struct CertificateMetrics {
    pub expiry: Gauge,
    pub failed_reloads: Counter,
}

/// One route's series, looked up once so that a review pays for no hashing.
pub struct RouteMetrics {
    allowed: Counter,
    patched: Counter,
    denied: Counter,
    panicked: Counter,
    unreadable: Counter,
    latency: Histogram,
    in_flight: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reviews: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_025, 4.0, 10))),
            in_flight: Gauge::default(),
            certificate: CertificateMetrics::default(),
        };
        let CertificateMetrics { expiry, failed_reloads } = metrics.certificate.clone();
        registry.register("build", "The running version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register("reviews", "Requests to an admission route", metrics.reviews.clone());
        registry.register(
            "review_duration_seconds",
            "Time from a request's headers to its reply",
            metrics.latency.clone(),
        );
        registry.register("reviews_in_flight", "Requests being read or judged", metrics.in_flight.clone());
        registry.register("certificate_expiry_timestamp_seconds", "When the certificate in use expires", expiry);
        registry.register(
            "certificate_reload_failures",
            "Changes of the certificate files that were unusable",
            failed_reloads,
        );
        metrics
    }

    pub fn of(&self, route: &Route) -> RouteMetrics {
        let counter =
            |verdict: &'static str| self.reviews.get_or_create_owned(&[("route", route.path), ("verdict", verdict)]);
        RouteMetrics {
            allowed: counter("allowed"),
            patched: counter("patched"),
            denied: counter("denied"),
            panicked: counter("panicked"),
            unreadable: counter("unreadable"),
            latency: self.latency.get_or_create_owned(&[("route", route.path)]),
            in_flight: self.in_flight.clone(),
        }
    }
}

impl RouteMetrics {
    pub fn begin(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight { metrics: self, since: Instant::now(), outcome: None }
    }
}

/// Counts a request when it is dropped, so also when its client goes away.
pub struct InFlight<'a> {
    metrics: &'a RouteMetrics,
    since: Instant,
    pub outcome: Option<Outcome>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let metrics = self.metrics;
        let counter = match self.outcome {
            Some(Outcome::Allowed) => &metrics.allowed,
            Some(Outcome::Patched) => &metrics.patched,
            Some(Outcome::Denied) => &metrics.denied,
            Some(Outcome::Panicked) => &metrics.panicked,
            None => &metrics.unreadable,
        };
        counter.inc();
        metrics.latency.observe(self.since.elapsed().as_secs_f64());
        metrics.in_flight.dec();
    }
}
