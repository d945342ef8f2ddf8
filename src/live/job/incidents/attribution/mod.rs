//! Finds a group's incidents, and the member that failed first in each.
//!
//! There are two sources. In a supervised group the agents record a verdict, which `verdicts` reads. For every other
//! failure, `inference` compares the members' container runs, and `ranking` names one member only if no other can have
//! failed first.

mod inference;
mod ranking;
mod verdicts;

pub use ranking::first_to_crash;

use super::{
    container_runs::{self, ContainerRun, Deletion, End, Leader},
    deletions::{OwnerDeletes, leaving},
    incident::{Incident, IncidentReason, NodeShare},
};
use crate::live::{
    cache::{Cache, Kind, Object},
    job::{group::LiveGroup, member::LiveMember},
};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, rc::Rc};

/// Kubelets report, and owners explain a deletion, within this long of the second in which something happened.
const REPORT_DELAY: SignedDuration = SignedDuration::from_secs(3);
/// A killed container's exit is recorded up to this much later, after its processes have released their memory.
pub const KILL_REPORT_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// Kubernetes marks a node as unreachable after this long, by default.
pub const NODE_GRACE: SignedDuration = SignedDuration::from_secs(50);
/// A member that has failed can be back before the consequences of its failure are over. They get this long.
const AFTERMATH: SignedDuration = SignedDuration::from_secs(10);
/// Each source gives at most this many failures, the latest. Pod statuses are tenant input.
const MAX_FAILURES: usize = 32;

/// An incident as the pods show it now, with what the record needs to recognize it again.
pub struct GroupFailure {
    pub incident: Incident,
    /// The time after which the kubelets' reports are expected to be complete.
    pub settled: Timestamp,
    pub(super) basis: Basis,
    /// The ID of the failed run of the incident's `member`, if a pod still shows that run.
    pub(super) run: Option<String>,
    /// The IDs of all runs that have ended in this incident.
    pub(super) runs: Vec<String>,
    /// When the failed attempt started, if the agents have recorded it, or else when the failed run started.
    pub(super) began: Timestamp,
    /// The failure is only secondary if the group has had another incident since this time.
    pub(super) secondary_since: Option<Timestamp>,
}

/// What an attribution is based on, from the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize, Serialize)]
pub enum Basis {
    PodStatus,
    /// What single agents have seen, in an attempt whose verdict is not known.
    MemberViews,
    #[serde(other)]
    Verdict,
}

/// The loss of an MPIJob's worker, as the marks on its launcher prove it. They do so even when no pod shows it.
pub struct ProvenLoss<'a> {
    pub member: &'a str,
    pub seen: Timestamp,
}

/// What a group's failures are found from, in addition to its view.
pub struct Evidence<'a> {
    pub cache: &'a Cache,
    pub namespace: &'a str,
    /// The UID of the user's object. Only the pods that it owns, directly or not, count.
    pub parent: &'a str,
    pub loss: Option<ProvenLoss<'a>>,
    pub now: Timestamp,
}

/// A member, with the runs of its current and recently deleted pods.
struct Participant<'a> {
    member: &'a LiveMember,
    runs: Vec<ContainerRun<'a>>,
}

/// Everything that the pods of one group show.
struct GroupHistory<'a> {
    group: &'a LiveGroup,
    /// The members by index, after the launcher if the group has a separate one.
    participants: Vec<Participant<'a>>,
    /// Whether a Job whose containers have restarted too often is deleting its pods.
    is_out_of_restarts: bool,
    evidence: &'a Evidence<'a>,
}

impl GroupFailure {
    /// Changes whenever the record could learn something new from this failure. The time is left out, because the time
    /// that is assumed for a failure without one changes with every view.
    pub fn fingerprint(&self) -> String {
        let Incident { attempt, member, candidates, reason, exit_code, output, .. } = &self.incident;
        format!("{:?}", (self.basis, &self.run, attempt, member, candidates, reason, exit_code, output.is_some()))
    }
}

impl LiveGroup {
    /// The failures that the group's current and recently deleted pods show, the earliest first.
    pub(in crate::live::job) fn breaks(&self, evidence: &Evidence<'_>) -> Vec<GroupFailure> {
        let mut owners = HashMap::new();
        let participant = |member| Participant { member, runs: evidence.runs_of(member, &mut owners) };
        let participants = Vec::from_iter(self.participants().map(participant));
        let has_restarts = participants.iter().flat_map(|found| &found.runs).any(|run| run.number() > 0);
        let is_out_of_restarts = has_restarts && owners.values().any(|owner| *owner == OwnerDeletes::Survivors);
        let history = GroupHistory { group: self, participants, is_out_of_restarts, evidence };

        let mut failures = verdicts::failures(&history);
        let inferred = inference::failures(&history, &failures);
        failures.extend(inferred);
        failures.sort_by_key(|failure| failure.incident.time.0);
        failures
    }
}

impl<'a> Evidence<'a> {
    /// The runs of all pods of the `member`. `owners` caches what the owners of deleted pods are doing, by UID.
    fn runs_of(&self, member: &'a LiveMember, owners: &mut HashMap<&'a str, OwnerDeletes>) -> Vec<ContainerRun<'a>> {
        let cache = self.cache;
        let departed =
            cache.recently_deleted.of_member(self.namespace, &member.entry.name).filter(|pod| !cache.has_uid(&pod.uid));
        let pods = member.pods.iter().map(|pod| (pod, pod.is_deleting)).chain(departed.map(|pod| (pod, true)));
        let mut runs = Vec::new();
        for (pod, is_deleted) in pods.filter(|(pod, is_deleted)| !is_deleted || self.belongs_to_parent(pod)) {
            let deletion = is_deleted.then(|| {
                let leaving = cache.recently_deleted.leaving(pod).unwrap_or_else(|| leaving(pod, pod, cache, self.now));
                // A change of the owner's spec can be seen after the deletion that it has caused.
                let owner = cache
                    .owner_including_deleted(pod)
                    .filter(|owner| owner.is_deleting || owner.generation == leaving.owners_generation);
                let owner = owner.map(|owner| *owners.entry(&owner.uid).or_insert_with(|| OwnerDeletes::of(owner)));
                Deletion { leaving, owner: owner.unwrap_or(OwnerDeletes::Any) }
            });
            runs.extend(container_runs::of(pod, deletion, self.leader_of(pod)));
        }
        runs
    }

    /// A terminating or deleted pod may belong to an earlier job with the same name.
    fn belongs_to_parent(&self, pod: &Rc<Object>) -> bool {
        self.cache
            .chain_including_deleted(pod)
            .any(|link| link.owner.as_ref().is_some_and(|owner| owner.uid == self.parent))
    }

    /// The leader of a LeaderWorkerSet's `pod`. A leader owns the StatefulSet of its workers.
    fn leader_of(&self, pod: &'a Rc<Object>) -> Option<Leader<'a>> {
        pod.owner.as_ref().filter(|owner| !pod.is_managed && !owner.has_kind(Kind::JOB))?;
        let leader = self.cache.chain_including_deleted(pod).filter(|link| link.key.kind == Kind::POD).last()?;
        let (seen, summary) = (self.cache.recently_deleted.leaving(leader), leader.pod());
        Some(Leader {
            uid: &leader.uid,
            deleted: seen.map(|seen| seen.requested).or_else(|| summary?.deletion_requested),
            is_recreated: seen.is_some_and(|seen| seen.was_in_foreground)
                || summary.is_some_and(|pod| pod.is_deleted_in_foreground),
        })
    }
}

impl GroupHistory<'_> {
    /// The incident of these `candidates`, of which the first has failed in this `run` for this `reason`.
    fn incident(
        &self,
        candidates: &[&LiveMember],
        run: Option<&ContainerRun<'_>>,
        reason: IncidentReason,
        time: Timestamp,
    ) -> Option<Incident> {
        let names = Vec::from_iter(candidates.iter().map(|member| member.entry.name.clone()));
        let disruption = run.and_then(|run| run.pod.pod()?.disruption).filter(|_| reason == IncidentReason::Evicted);
        let mut incident = Incident {
            time: Time(Timestamp::from_second(time.as_second()).ok()?),
            resumed: None,
            group: self.group.name.clone(),
            attempt: None,
            member: names.first()?.clone(),
            candidates: if names.len() > 1 { names } else { Vec::new() },
            unlisted_candidates: None,
            node: None,
            node_share: None,
            reason,
            evicted_by: disruption.map(|found| found.by),
            exit_code: run.and_then(|run| run.termination).map(|found| found.code),
            error: None,
            rank: None,
            stack: Vec::new(),
            own_failure: false,
            early_in_reused_container: false,
            output: run.and_then(ContainerRun::output),
            output_of: None,
            log: run.map(ContainerRun::log),
        };
        self.set_node(&mut incident, run.and_then(ContainerRun::node));
        let launcher = self.launcher().filter(|found| found.member.entry.name != incident.member);
        if let (None, Some(Participant { member, runs })) = (&incident.output, launcher)
            && let Some(launch) = runs.iter().find(|run| self.covers(member, run, time))
        {
            incident.output_of = Some(member.entry.name.clone());
            (incident.output, incident.log) = (launch.output(), Some(launch.log()));
        }
        Some(incident)
    }

    fn set_node(&self, incident: &mut Incident, node: Option<&String>) {
        let is_on_node = |found: &&Participant<'_>| found.runs.iter().any(|run| run.node() == node);
        incident.node = node.cloned();
        incident.node_share = node.map(|_| NodeShare {
            members: self.participants.iter().filter(is_on_node).count(),
            group_size: self.participants.len(),
        });
    }

    fn launcher(&self) -> Option<&Participant<'_>> {
        self.participants.first().filter(|first| self.group.is_launcher(first.member))
    }

    /// The time to assume for a failure that has none: as recent as it can be without waiting for further reports.
    fn lately(&self) -> Timestamp {
        self.evidence.now - REPORT_DELAY
    }

    /// Until when a `run` keeps the group whole. The group's work ends with its launcher.
    fn end_of(&self, member: &LiveMember, run: &ContainerRun<'_>) -> Timestamp {
        match run.end {
            End::Finished(time) if self.group.is_launcher(member) => time,
            End::NotYet | End::Finished(_) => Timestamp::MAX,
            End::Cancelled(time) => time,
            End::Failed(_, time) => time.unwrap_or_else(|| self.lately()),
        }
    }

    fn covers(&self, member: &LiveMember, run: &ContainerRun<'_>, time: Timestamp) -> bool {
        (run.from..=self.end_of(member, run)).contains(&time)
    }
}
