//! When a pod took part in its group, and how that ended.

use super::{dismissal::Dismisses, incident::IncidentReason};
use crate::{
    contract::termination::ExitReason,
    live::cache::{DeletionContext, Kind, Object, PodSummary, Run, Termination},
    model::group::Options,
};
use k8s_openapi::jiff::Timestamp;

/// One run of a pod's main container, with the wait at the barrier before its first.
pub struct ContainerRun<'a> {
    pub pod: &'a Object,
    pub run: Option<Run>,
    pub termination: Option<&'a Termination>,
    pub from: Timestamp,
    pub end: End,
}

/// How a life has ended.
#[derive(Clone, Copy)]
pub enum End {
    NotYet,
    /// With 0, in a Job. The group stays whole without it.
    Finished(Timestamp),
    /// It was sent away, or went or gave up before it had run.
    Dismissed(Timestamp),
    /// The time is not always known.
    Failed(IncidentReason, Option<Timestamp>),
}

/// What is known of a pod that is being deleted, or has been.
#[derive(Clone, Copy)]
pub struct Deletion {
    pub leaving: DeletionContext,
    pub owner: Dismisses,
}

/// The lives of `object`, as far back as its status shows them.
pub fn of(object: &Object, deletion: Option<Deletion>) -> Vec<ContainerRun<'_>> {
    let Some(pod) = object.pod() else { return Vec::new() };
    let interruption = interruption(object, pod, deletion);
    // Under the supervisor, the waiting is done in the main container.
    let arrived = pod.arrived.filter(|_| !Options::of(&pod.annotations).is_supervised());
    if pod.runs.is_empty() {
        let end = interruption.map_or(End::NotYet, |end| End::Dismissed(end.time().unwrap_or(Timestamp::MIN)));
        return Vec::from_iter(arrived.map(|from| ContainerRun {
            pod: object,
            run: None,
            termination: None,
            from,
            end,
        }));
    }

    let runs_once = object.owner.as_ref().is_some_and(|owner| owner.has_kind(Kind::JOB));
    let life = |(position, run): (usize, &Run)| {
        let termination = pod.terminations.iter().find(|found| found.run == run.number);
        let next_start = || pod.runs[..position].last()?.started;
        let own = termination.map(|found| by_itself(found, found.time.or_else(next_start), runs_once));
        let end = match (own, interruption.filter(|_| position == 0)) {
            (Some(own), Some(interruption)) if came_first(own, interruption, pod, deletion) => own,
            // A pod that its node has rejected has an end, but has never run.
            (None, _) if run.exit.is_some() && pod.ips.is_empty() => return None,
            (own, interruption) => interruption.or(own).unwrap_or(End::NotYet),
        };
        let from = arrived.filter(|_| run.number == 0).or(run.started).or(object.created);
        Some(ContainerRun { pod: object, run: Some(*run), termination, from: from.unwrap_or(Timestamp::MIN), end })
    };
    pod.runs.iter().enumerate().filter_map(life).collect()
}

fn by_itself(termination: &Termination, time: Option<Timestamp>, runs_once: bool) -> End {
    let reason = match termination.record.as_ref().map(|record| record.reason) {
        _ if termination.code == 0 && runs_once => return End::Finished(time.unwrap_or(Timestamp::MAX)),
        Some(ExitReason::WaitTimeout) => return End::Dismissed(time.unwrap_or(Timestamp::MIN)),
        _ if termination.is_out_of_memory => IncidentReason::OOMKilled,
        Some(ExitReason::Silent) => IncidentReason::Silent,
        Some(ExitReason::Partitioned) => IncidentReason::NodeLost,
        _ => IncidentReason::Exited,
    };
    End::Failed(reason, time)
}

/// What has ended the pod from outside, if anything has.
fn interruption(object: &Object, pod: &PodSummary, deletion: Option<Deletion>) -> Option<End> {
    let deleted = deletion.map(|deletion| deletion.leaving.requested);
    let earliest = |time: Option<Timestamp>| time.into_iter().chain(deleted).min();
    if pod.is_unreachable {
        return Some(End::Failed(IncidentReason::NodeLost, earliest(pod.unreachable_since)));
    }
    // Kubernetes marks a pod before it evicts it, and may think better of that.
    if let Some(disruption) = pod.disruption.filter(|_| deletion.is_some() || pod.has_ended) {
        let reason = if disruption.is_of_node { IncidentReason::NodeLost } else { IncidentReason::Evicted };
        // A kubelet that evicts a pod says so only once it has stopped it.
        let stopped = pod.latest_termination().filter(|_| disruption.is_by_kubelet).and_then(|found| found.time);
        return Some(End::Failed(reason, earliest(disruption.time.into_iter().chain(stopped).min())));
    }
    let (Deletion { leaving, owner }, deleted) = deletion.zip(deleted)?;
    let is_taken = leaving.was_wanted && !owner.covers(object);
    Some(if is_taken { End::Failed(IncidentReason::Deleted, Some(deleted)) } else { End::Dismissed(deleted) })
}

/// Whether a run had come to its `own` end before the `interruption`. Times are in whole seconds.
fn came_first(own: End, interruption: End, pod: &PodSummary, deletion: Option<Deletion>) -> bool {
    let is_earlier = own.time().zip(interruption.time()).is_some_and(|(own, interruption)| own < interruption);
    let had_ended = deletion.is_some_and(|deletion| !deletion.leaving.was_running);
    is_earlier || (had_ended && pod.disruption.is_none())
}

impl End {
    /// When it came, if it has and that is known.
    pub fn time(self) -> Option<Timestamp> {
        match self {
            Self::NotYet => None,
            Self::Finished(time) | Self::Dismissed(time) => Some(time),
            Self::Failed(_, time) => time,
        }
    }
}
