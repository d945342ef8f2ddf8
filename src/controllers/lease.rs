//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap on `resourceVersion`, and every interval is measured on this
//! process's monotonic clock, so no two clocks are ever compared. The leader stops once it has failed to
//! renew for `RENEW_DEADLINE`. Another process takes over only once it has seen the Lease unchanged for
//! `LEASE_DURATION`, which is longer, so two never lead at once.
//!
//! Running the controllers may be what crashes a process, and every replica also serves admission. So the Lease counts
//! consecutive lost leaders. Once that looks like a crash loop, a replica that saw the last leader die backs off, and
//! leaves the next attempt to a process that has started since: the restarted leader or its replacement.

use crate::{
    base::objects,
    live::cluster::{Cluster, Error, RETRY_DELAY, within},
};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, ResourceExt, api::PostParams};
use std::{pin::pin, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

const NAME: &str = "rollcall";
const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// The timeout of one attempt to acquire or renew the Lease. After a lost request, there is time for another before the
/// deadline.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);
/// An annotation of the Lease: how many leaders in a row were lost before its holder.
const LOST_LEADERS: &str = "rollcall.dev/lost-leaders";
/// Two consecutive lost leaders are a crash loop if the second was lost within this time.
const SHORT_TENURE: SignedDuration = SignedDuration::from_secs(30);
/// Three consecutive lost leaders are a crash loop if each was lost within this time. Replicas that alternate more
/// slowly are restarted without back-off.
const STABLE_TENURE: SignedDuration = SignedDuration::from_mins(5);
/// How long a replica backs off. The kubelet restarts a container within five minutes.
const CRASH_LOOP_BACKOFF: Duration = Duration::from_secs(7 * 60);

/// Runs `work` whenever this process leads, and drops it the moment that is no longer certain.
/// Once `stop` is cancelled, it releases the Lease and returns.
pub async fn while_leading<F: Future<Output = ()>>(cluster: &Cluster, stop: &CancellationToken, work: impl Fn() -> F) {
    let mut candidate = Candidate::new(cluster);
    stop.run_until_cancelled(async {
        loop {
            let acquired = candidate.acquire().await;
            tracing::info!(identity = candidate.identity, "leading");
            candidate.lead(acquired, work()).await;
            candidate.has_outlived_lease = true;
            tracing::warn!("lost the Lease; the controllers have stopped");
        }
    })
    .await;

    if let Err(error) = within(ATTEMPT_TIMEOUT, candidate.release()).await {
        tracing::warn!(%error, "cannot release the Lease; it will expire");
    }
}

/// This process as a candidate in the election.
struct Candidate {
    leases: Api<Lease>,
    identity: String,
    /// The Lease as it was last seen while another process held it.
    observed: Option<Observation>,
    /// Whether this process has lost the Lease and survived, in which case one of the lost leaders did not crash.
    has_outlived_lease: bool,
}

struct Observation {
    spec: LeaseSpec,
    unchanged_since: Instant,
    /// Whether this process has seen the Lease change, and so was running at the same time as its holder.
    has_changed: bool,
    is_backing_off: bool,
}

/// Who holds the Lease after an attempt to acquire or renew it.
enum Holder {
    /// The deadline for the next renewal counts from `since`, which is when the attempt started.
    ThisProcess {
        since: Instant,
    },
    Another,
}

impl Candidate {
    fn new(cluster: &Cluster) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        let identity = format!("{host}_{:x}", Timestamp::now().as_nanosecond());
        Self { leases: Api::default_namespaced(cluster.client()), identity, observed: None, has_outlived_lease: false }
    }

    /// Retries until this process holds the Lease, and returns the time from which it has held it.
    async fn acquire(&mut self) -> Instant {
        loop {
            match self.attempt().await {
                Ok(Holder::ThisProcess { since }) => return since,
                Ok(Holder::Another) => {}
                // A conflict means that another candidate wrote first.
                Err(error) if error.code() == Some(409) => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot read or acquire the Lease, so the controllers are waiting")
                }
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Runs `work` and renews the Lease, until the Lease is lost, the deadline passes or `work` ends.
    async fn lead(&mut self, acquired: Instant, work: impl Future<Output = ()>) {
        let mut renewed = acquired;
        let mut work = pin!(work);
        loop {
            let renewal = async {
                sleep(RETRY_DELAY).await;
                self.attempt().await
            };
            // The deadline is polled first: after a pause of the whole process, `work` must not run once more.
            tokio::select! {
                biased;
                () = sleep_until(renewed + RENEW_DEADLINE) => return,
                holder = renewal => match holder {
                    Ok(Holder::ThisProcess { since }) => renewed = since,
                    Ok(Holder::Another) => return,
                    Err(error) => tracing::warn!(%error, "cannot renew the Lease"),
                },
                () = &mut work => return,
            }
        }
    }

    async fn attempt(&mut self) -> Result<Holder, Error> {
        within(ATTEMPT_TIMEOUT, self.acquire_or_renew()).await
    }

    async fn acquire_or_renew(&mut self) -> kube::Result<Holder> {
        let began = Instant::now();
        let stored = self.leases.get_opt(NAME).await?;
        let mut spec = stored.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let now = MicroTime(Timestamp::now());

        let mut lost =
            stored.as_ref().and_then(|lease| lease.annotations().get(LOST_LEADERS)?.parse().ok()).unwrap_or(0);

        if !self.holds(&spec) {
            self.observe(&spec);
            // A deleted Lease does not count as released, because its holder may not have noticed yet.
            let is_released = stored.is_some() && !has_holder(&spec);
            if !is_released && (self.another_may_lead() || self.backs_off(lost)) {
                return Ok(Holder::Another);
            }
            lost = lost_with_holder(&spec, lost);
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();

        self.write(stored, spec, lost).await?;
        self.observed = None;
        Ok(Holder::ThisProcess { since: began })
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    /// Restarts the wait for expiry if another process has acquired or renewed the Lease since the last read.
    fn observe(&mut self, spec: &LeaseSpec) {
        let has_changed = self.observed.as_ref().is_none_or(|observed| observed.spec != *spec);
        if has_holder(spec) && has_changed {
            let has_changed = self.observed.is_some();
            let unchanged_since = Instant::now();
            self.observed =
                Some(Observation { spec: spec.clone(), unchanged_since, has_changed, is_backing_off: false });
        }
    }

    /// Whether another holder was seen, whose Lease has not yet expired.
    fn another_may_lead(&self) -> bool {
        self.observed.as_ref().is_some_and(|observed| observed.unchanged_since.elapsed() < LEASE_DURATION)
    }

    /// Whether to leave an expired Lease to another replica. `lost` is the number of leaders lost before its holder.
    fn backs_off(&mut self, lost: u32) -> bool {
        let Some(observed) = &mut self.observed else { return false };
        let killed = lost.saturating_sub(self.has_outlived_lease.into());
        let backs_off = observed.has_changed
            && is_crash_loop(&observed.spec, killed)
            && observed.unchanged_since.elapsed() < CRASH_LOOP_BACKOFF;
        if backs_off && !std::mem::replace(&mut observed.is_backing_off, true) {
            let last = observed.spec.holder_identity.as_deref();
            tracing::warn!(
                last,
                "leaders keep dying, so this replica only serves admission; see the last leader's log"
            );
        }
        backs_off
    }

    /// Replaces the `stored` Lease, or creates one. Either conflicts if another process has written since.
    async fn write(&self, stored: Option<Lease>, spec: LeaseSpec, lost: u32) -> kube::Result<Lease> {
        let params = PostParams::default();
        let exists = stored.is_some();
        let metadata = stored.map_or_else(|| objects::named(NAME), |lease| lease.metadata);
        let mut lease = Lease { metadata, spec: Some(spec) };
        lease.annotations_mut().insert(LOST_LEADERS.to_owned(), lost.to_string());
        if exists {
            self.leases.replace(NAME, &params, &lease).await
        } else {
            self.leases.create(&params, &lease).await
        }
    }

    /// Clears the Lease's holder if that is this process, so that another need not wait for it to expire.
    async fn release(&self) -> kube::Result<()> {
        let Some(mut lease) = self.leases.get_opt(NAME).await? else { return Ok(()) };
        if let Some(spec) = &mut lease.spec
            && self.holds(spec)
        {
            spec.holder_identity = None;
            self.leases.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}

fn has_holder(spec: &LeaseSpec) -> bool {
    spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
}

/// How long the Lease's holder has been the leader. Both timestamps are from the holder's clock.
fn tenure(spec: &LeaseSpec) -> SignedDuration {
    let times = spec.renew_time.as_ref().zip(spec.acquire_time.as_ref());
    times.map(|(renewed, acquired)| renewed.0.duration_since(acquired.0)).unwrap_or_default()
}

/// The number of consecutive lost leaders once this Lease is taken over. `lost` is the number before its holder.
fn lost_with_holder(spec: &LeaseSpec, lost: u32) -> u32 {
    match has_holder(spec) {
        false => 0,
        true if tenure(spec) >= STABLE_TENURE => 1,
        true => lost.saturating_add(1),
    }
}

/// Whether the loss of this Lease's holder, after `lost` others, suggests that being the leader crashes a process.
fn is_crash_loop(spec: &LeaseSpec, lost: u32) -> bool {
    (lost >= 1 && tenure(spec) < SHORT_TENURE) || (lost >= 2 && tenure(spec) < STABLE_TENURE)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For consecutive leaders that are lost after these many seconds, whether each loss indicates a crash loop.
    fn crash_loops<const N: usize>(tenures: [i64; N]) -> [bool; N] {
        let at = |second| Some(MicroTime(Timestamp::from_second(second).unwrap()));
        let mut lost = 0;
        tenures.map(|tenure| {
            let holder_identity = Some("a".to_owned());
            let spec = LeaseSpec { holder_identity, acquire_time: at(0), renew_time: at(tenure), ..Default::default() };
            let is_crash_loop = is_crash_loop(&spec, lost);
            lost = lost_with_holder(&spec, lost);
            is_crash_loop
        })
    }

    #[test]
    fn one_lost_leader_is_not_a_crash_loop_and_a_stable_leader_resets_the_count() {
        assert_eq!(crash_loops([0, 0, 0]), [false, true, true]);
        assert_eq!(crash_loops([9000, 4, 9000, 60]), [false, true, false, false]);
        assert_eq!(crash_loops([60, 60, 60, 400]), [false, false, true, false]);
        assert_eq!(lost_with_holder(&LeaseSpec::default(), 5), 0);
    }
}
