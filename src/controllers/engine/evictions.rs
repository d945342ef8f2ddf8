//! Carries out a plan's evictions, and reports each with an event.

use super::{events::Notice, writer::Writer};
use crate::{controllers::plan::Eviction, live::cache::Object};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use std::time::{Duration, Instant};

/// After a failed eviction, none is tried for this long, however often the job is reconciled. A PodDisruptionBudget
/// can refuse for as long as the group's pods are not ready.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const EVICTIONS_PER_RECONCILE: usize = 64;
const CONCURRENT_EVICTIONS: usize = 8;

/// The state of one root's evictions.
#[derive(Default)]
pub struct Evictor {
    retry_at: Option<Instant>,
    refusal: Option<String>,
}

impl Evictor {
    /// Evicts these pods of `root`, and returns when to try again.
    pub async fn evict(
        &mut self,
        writer: &Writer<'_>,
        root: &Object,
        evictions: &[Eviction],
        now: Timestamp,
    ) -> Option<Duration> {
        let wait = self.retry_at.and_then(|time| time.checked_duration_since(Instant::now()));
        if wait.is_some() && !evictions.is_empty() {
            return wait;
        }
        let requests = evictions.iter().take(EVICTIONS_PER_RECONCILE).map(async |Eviction { pod, reason, message }| {
            match writer.evict(pod).await {
                Ok(()) => Notice::warning(*reason, message).record(writer, root, now).await,
                // The pod has been deleted or replaced in the meantime.
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => return Err(format!("cannot evict {} from its node: {error}", pod.key.name)),
            }
            Ok(())
        });
        let outcomes: Vec<_> = stream::iter(requests).buffered(CONCURRENT_EVICTIONS).collect().await;
        self.refusal = outcomes.into_iter().find_map(Result::err);
        self.retry_at = self.refusal.as_ref().map(|_| Instant::now() + RETRY_INTERVAL);
        (!evictions.is_empty()).then_some(RETRY_INTERVAL)
    }

    /// The warning that an eviction has failed, for as long as the eviction is wanted.
    pub fn warning(&self) -> Option<Notice> {
        self.refusal.as_ref().map(|refusal| Notice::warning("EvictionRefused", refusal))
    }
}
