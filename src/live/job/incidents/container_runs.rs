//! When each run of a pod's main container took part in its group, and how the run ended.

use super::{
    deletions::OwnerDeletes,
    incident::{IncidentReason, LogSource},
};
use crate::{
    base::names::digest,
    contract::termination::{ExitReason, FailedAttempt},
    live::cache::{DeletionContext, Disruptor, Kind, Object, PodSummary, Run, Termination},
    model::group::Options,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// Times come from several clocks, in whole seconds. Two times that are no further apart than this have no known order.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(1);

/// One run of a pod's main container. The first run includes the wait at the start barrier.
pub struct ContainerRun<'a> {
    pub pod: &'a Object,
    /// `None` for a pod that is still at the start barrier.
    pub run: Option<Run>,
    pub termination: Option<&'a Termination>,
    pub from: Timestamp,
    pub end: End,
    /// How the pod was ended from outside, if this is its last run. The run may have exited before that.
    pub interruption: Option<End>,
    /// Whether the pod is terminating or deleted.
    pub is_deleted: bool,
    /// In a LeaderWorkerSet, the UID of the pod's leader, which may be the pod itself.
    pub leader: Option<&'a str>,
    /// When that leader was deleted.
    pub leader_deleted: Option<Timestamp>,
    /// See [`Leader::is_recreated`].
    pub is_recreated: bool,
}

/// How a run has ended.
#[derive(Clone, Copy)]
pub enum End {
    NotYet,
    /// The container of a Job's pod has exited with 0. The group stays whole without it.
    Finished(Timestamp),
    /// The run has ended without failing: its own controllers deleted the pod, or its program never started. An
    /// end that the kubelet never reported also counts as this.
    Cancelled(Timestamp),
    /// The time is not always known.
    Failed(IncidentReason, Option<Timestamp>),
}

/// What is known of a pod that is terminating or deleted.
#[derive(Clone, Copy)]
pub struct Deletion {
    pub leaving: DeletionContext,
    pub owner: OwnerDeletes,
}

/// The leader of a LeaderWorkerSet's group. Deleting the leader deletes the whole group.
#[derive(Clone, Copy)]
pub struct Leader<'a> {
    pub uid: &'a str,
    pub deleted: Option<Timestamp>,
    /// Whether the leader was deleted in the foreground, which is how the LeaderWorkerSet controller recreates a group.
    pub is_recreated: bool,
}

/// The runs of the pod `object` that are still known, the latest first.
pub fn of<'a>(object: &'a Object, deletion: Option<Deletion>, leader: Option<Leader<'a>>) -> Vec<ContainerRun<'a>> {
    let Some(pod) = object.pod() else { return Vec::new() };
    let interruption = interruption(object, pod, deletion);
    let group_deleted = leader.filter(|leader| leader.uid != object.uid).and_then(|leader| leader.deleted);
    let new_run = |run, termination, from, end, interruption| ContainerRun {
        pod: object,
        run,
        termination,
        from,
        end: within_group(end, group_deleted),
        interruption,
        is_deleted: deletion.is_some(),
        leader: leader.map(|leader| leader.uid),
        leader_deleted: leader.and_then(|leader| leader.deleted),
        is_recreated: leader.is_some_and(|leader| leader.is_recreated),
    };
    // A supervised pod waits in its main container.
    let arrived = pod.arrived.filter(|_| !Options::of(&pod.annotations).is_supervised());
    if pod.runs.is_empty() {
        let end = interruption.map_or(End::NotYet, |end| End::Cancelled(end.time().unwrap_or(Timestamp::MIN)));
        return Vec::from_iter(arrived.map(|from| new_run(None, None, from, end, interruption)));
    }

    let runs_once = object.owner.as_ref().is_some_and(|owner| owner.has_kind(Kind::JOB));
    let of_run = |(position, run): (usize, &Run)| {
        let termination = pod.known_terminations().find(|found| found.run == run.number);
        if position == 0 && pod.disruption.is_none() && is_placeholder(run, termination, deletion) {
            return None;
        }
        let next_start = || pod.runs.get(position.checked_sub(1)?)?.started;
        let own = termination.map(|found| own_end(found, found.time.or_else(next_start), runs_once));
        let interruption = interruption.filter(|_| position == 0);
        let end = match (own, interruption) {
            (Some(own), Some(interruption)) if came_first(own, interruption, pod, deletion) => own,
            (None, _) if position >= pod.runs.len() => End::Cancelled(next_start()?),
            // A pod that its node has rejected has an end, but has never run.
            (None, _) if run.exit.is_some() && pod.ips.is_empty() => return None,
            (own, interruption) => interruption.or(own).unwrap_or(End::NotYet),
        };
        let from = arrived.filter(|_| run.number == 0).or(run.started).or(object.created);
        Some(new_run(Some(*run), termination, from.unwrap_or(Timestamp::MIN), end, interruption))
    };
    pod.known_runs().enumerate().filter_map(of_run).collect()
}

/// Whether the latest `run` never took place. If a pod is deleted while its container is waiting to start, the kubelet
/// reports that container as killed, with exit code 137 and without any times.
fn is_placeholder(run: &Run, termination: Option<&Termination>, deletion: Option<Deletion>) -> bool {
    let has_no_times = run.started.is_none() && termination.is_some_and(|found| found.time.is_none());
    has_no_times
        && deletion.is_some_and(|Deletion { leaving, .. }| !leaving.was_running && leaving.latest_run != Some(*run))
}

/// The end of a run according to its `termination` alone.
pub fn own_end(termination: &Termination, time: Option<Timestamp>, runs_once: bool) -> End {
    let reason = match termination.record.as_ref().map(|record| record.reason) {
        _ if termination.code == 0 && runs_once => return End::Finished(time.unwrap_or(Timestamp::MAX)),
        Some(ExitReason::WaitTimeout) => return End::Cancelled(time.unwrap_or(Timestamp::MIN)),
        _ if termination.is_out_of_memory => IncidentReason::OOMKilled,
        Some(ExitReason::Silent) => IncidentReason::Silent,
        Some(ExitReason::Hung) => IncidentReason::Hung,
        Some(ExitReason::Partitioned) => IncidentReason::NodeLost,
        _ => IncidentReason::Exited,
    };
    End::Failed(reason, time)
}

/// What has ended the pod from outside, if anything has. An unreachable node alone ends nothing, because the pod's
/// program may still be running.
fn interruption(object: &Object, pod: &PodSummary, deletion: Option<Deletion>) -> Option<End> {
    let deleted = deletion.map(|deletion| deletion.leaving.requested);
    let failed = |reason, time: Option<Timestamp>| {
        let reason = if pod.is_unreachable { IncidentReason::NodeLost } else { reason };
        End::Failed(reason, [time, deleted, pod.unreachable_since].into_iter().flatten().min())
    };
    // Kubernetes marks a pod before evicting it, and may then cancel the eviction.
    if let Some(disruption) = pod.disruption.filter(|_| deletion.is_some() || pod.has_ended) {
        let reason = if disruption.is_of_node { IncidentReason::NodeLost } else { IncidentReason::Evicted };
        // A kubelet that evicts a pod reports the eviction only after it has stopped the pod.
        let stopped =
            pod.latest_termination().filter(|_| disruption.by == Disruptor::Kubelet).and_then(|found| found.time);
        return Some(failed(reason, disruption.time.into_iter().chain(stopped).min()));
    }
    let (Deletion { leaving, owner }, deleted) = deletion.zip(deleted)?;
    let is_unexpected = leaving.was_wanted && !owner.covers(object);
    Some(if is_unexpected { failed(IncidentReason::Deleted, None) } else { End::Cancelled(deleted) })
}

/// Whether a run had come to its `own` end before the `interruption`. Times are in whole seconds.
fn came_first(own: End, interruption: End, pod: &PodSummary, deletion: Option<Deletion>) -> bool {
    let is_earlier = own.time().zip(interruption.time()).is_some_and(|(own, interruption)| own < interruption);
    let had_ended = deletion.is_some_and(|deletion| !deletion.leaving.was_running);
    is_earlier || (had_ended && pod.disruption.is_none())
}

/// A LeaderWorkerSet's worker belongs to no group once its leader is deleted, even if it outlives the next leader's start.
fn within_group(end: End, group_deleted: Option<Timestamp>) -> End {
    let Some(deleted) = group_deleted else { return end };
    match end {
        End::Failed(_, time) if time.is_none_or(|time| time.duration_since(deleted) <= CLOCK_SKEW) => end,
        End::Cancelled(time) => End::Cancelled(time.min(deleted)),
        _ => End::Cancelled(deleted),
    }
}

impl<'a> ContainerRun<'a> {
    /// Identifies the run in the incident record.
    pub fn id(&self) -> String {
        digest(&[&self.pod.uid, &self.number().to_string()])
    }

    pub fn number(&self) -> i32 {
        self.run.map_or(0, |run| run.number)
    }

    pub fn node(&self) -> Option<&'a String> {
        self.pod.pod()?.node.as_ref()
    }

    /// The pod's summary, if this run seems to be going on but its node has stopped reporting.
    pub fn unreachable(&self) -> Option<&'a PodSummary> {
        self.pod.pod().filter(|pod| pod.is_unreachable && self.run.is_some() && matches!(self.end, End::NotYet))
    }

    /// The failed attempts that the run's supervisor has recorded, the earliest first.
    pub fn failed_attempts(&self) -> &'a [FailedAttempt] {
        self.termination.and_then(|found| found.record.as_ref()).map_or(&[], |record| &record.incidents)
    }

    /// The failed attempt that made the run's supervisor exit. A container that was killed could not record one.
    pub fn final_attempt(&self) -> Option<&'a FailedAttempt> {
        use ExitReason::{Error, Finished, Killed, WaitTimeout};
        let reason = self.termination?.record.as_ref()?.reason;
        self.failed_attempts().last().filter(|_| !matches!(reason, Killed | Finished | WaitTimeout | Error))
    }

    /// The text that the container has published in its termination message.
    pub fn output(&self) -> Option<String> {
        Some(self.termination?.message.clone()).filter(|message| !message.is_empty())
    }

    pub fn log(&self) -> LogSource {
        LogSource { pod_uid: self.pod.uid.clone(), restart_count: self.number() }
    }
}

impl End {
    /// When the run ended, if it has and the time is known.
    pub fn time(self) -> Option<Timestamp> {
        match self {
            Self::NotYet => None,
            Self::Finished(time) | Self::Cancelled(time) => Some(time),
            Self::Failed(_, time) => time,
        }
    }
}
