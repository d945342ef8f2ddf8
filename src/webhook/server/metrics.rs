//! Admission's metrics. Every label's values are fixed at start-up.

use crate::model::review::{Outcome, Route};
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

/// The metrics of all routes, and of the certificate.
pub struct Metrics {
    reviews: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    in_flight: Gauge,
    pub certificate: CertificateMetrics,
}

/// The metrics of the serving certificate.
#[derive(Clone, Default)]
pub struct CertificateMetrics {
    /// In seconds since the Unix epoch.
    pub expiry: Gauge,
    pub failed_reloads: Counter,
}

/// The time series of one route. They are looked up once, so that a review does not have to hash their labels.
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
    /// Creates the metrics, and adds them to `registry`.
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
        registry.register(
            "reviews_in_flight",
            "Admission requests currently being read or evaluated",
            metrics.in_flight.clone(),
        );
        registry.register("certificate_expiry_timestamp_seconds", "When the certificate in use expires", expiry);
        registry.register(
            "certificate_reload_failures",
            "Certificate reloads that failed because the new files were invalid",
            failed_reloads,
        );
        metrics
    }

    /// Creates a route's series, so that they are exported before its first request.
    pub fn for_route(&self, route: &Route) -> RouteMetrics {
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
    /// Starts timing a request.
    pub fn begin(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight { metrics: self, since: Instant::now(), outcome: None }
    }
}

/// A guard for a request in flight. The request is counted on drop, so it is counted even if the client disconnects.
pub struct InFlight<'a> {
    metrics: &'a RouteMetrics,
    since: Instant,
    /// A request that ends without an outcome counts as unreadable.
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
