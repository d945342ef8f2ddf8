//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap on `resourceVersion`, and every interval is measured on this
//! process's monotonic clock, so no two clocks are ever compared. The leader stops once it has failed
//! to renew for `RENEW_DEADLINE`, which is before any other has seen the Lease unchanged for `DURATION`.

use super::{
    RETRY,
    cluster::{Cluster, Error, within},
};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use std::{pin::pin, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

const NAME: &str = "rollcall";
const DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// Short enough that one lost request does not cost the lead.
const ATTEMPT: Duration = Duration::from_secs(4);

/// Runs `work` whenever this process leads, and drops it the moment that is no longer certain.
pub async fn while_leading<F: Future<Output = ()>>(cluster: &Cluster, stop: &CancellationToken, work: impl Fn() -> F) {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
    let identity = format!("{host}_{:x}", Timestamp::now().as_nanosecond());
    let mut candidate = Candidate { leases: Api::default_namespaced(cluster.client()), identity, seen: None };

    stop.run_until_cancelled(async {
        loop {
            let mut renewed = candidate.until_held().await;
            tracing::info!(identity = candidate.identity, "leading");
            let mut work = pin!(work());
            loop {
                // The deadline first: after a pause of the whole process, `work` must not get one more turn.
                tokio::select! {
                    biased;
                    () = sleep_until(renewed + RENEW_DEADLINE) => break,
                    held = async { sleep(RETRY).await; candidate.attempt().await } => match held {
                        Ok(Some(since)) => renewed = since,
                        Ok(None) => break,
                        Err(error) => tracing::warn!(%error, "cannot renew the Lease"),
                    },
                    () = &mut work => break,
                }
            }
            tracing::warn!("lost the Lease; the controllers have stopped");
        }
    })
    .await;

    if let Err(error) = within(ATTEMPT, candidate.release()).await {
        tracing::warn!(%error, "cannot release the Lease; it will expire");
    }
}

struct Candidate {
    leases: Api<Lease>,
    identity: String,
    /// Another's Lease, and when it was first seen so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    async fn until_held(&mut self) -> Instant {
        loop {
            match self.attempt().await {
                Ok(Some(since)) => return since,
                Ok(None) => {}
                Err(error) if error.code() == Some(409) => {}
                Err(error) => tracing::warn!(%error, "cannot read or take the Lease, so the controllers are waiting"),
            }
            sleep(RETRY).await;
        }
    }

    /// The moment from which the Lease is ours, or `None` while it is another's.
    async fn attempt(&mut self) -> Result<Option<Instant>, Error> {
        let began = Instant::now();
        Ok(within(ATTEMPT, self.take()).await?.then_some(began))
    }

    async fn take(&mut self) -> kube::Result<bool> {
        let found = self.leases.get_opt(NAME).await?;
        let mut spec = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let now = Some(MicroTime(Timestamp::now()));

        if spec.holder_identity.as_ref() != Some(&self.identity) {
            if spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
                && self.seen.as_ref().is_none_or(|(seen, _)| *seen != spec)
            {
                self.seen = Some((spec.clone(), Instant::now()));
            }
            // A Lease that was deleted may still have a holder who does not know.
            let released = found.is_some() && spec.holder_identity.as_ref().is_none_or(String::is_empty);
            if !released && self.seen.as_ref().is_some_and(|(_, since)| since.elapsed() < DURATION) {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();

        let (spec, params) = (Some(spec), PostParams::default());
        match found {
            Some(Lease { metadata, .. }) => self.leases.replace(NAME, &params, &Lease { metadata, spec }).await?,
            None => {
                self.leases
                    .create(
                        &params,
                        &Lease { metadata: ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() }, spec },
                    )
                    .await?
            }
        };
        self.seen = None;
        Ok(true)
    }

    async fn release(&self) -> kube::Result<()> {
        if let Some(mut lease) = self.leases.get_opt(NAME).await?
            && lease.spec.as_mut().and_then(|spec| spec.holder_identity.take()).as_ref() == Some(&self.identity)
        {
            self.leases.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
