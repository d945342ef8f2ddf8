//! How often each member has failed on each node, and which members have been moved because of that.

use super::incident::{Incident, IncidentReason};
use crate::{base::names::digest, live::cache::Object};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use std::{num::NonZeroU32, rc::Rc};

/// At most this many members of one job are ever moved, each of them once.
pub const MAX_MOVES: usize = 16;
/// The record keeps this many of the latest tallies.
const MAX_TALLIES: usize = 64;
/// A single failure on an earlier node may have been chance, and says nothing about later failures elsewhere.
const MIN_FAILURES_BEFORE_FOLLOWING: u32 = 2;

/// The part of an incident record that is about nodes, and that outlasts the last ten incidents.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeHistory {
    /// The failures in the incidents that the record has dropped, the earliest first.
    forgotten_failures: Vec<Tally>,
    pub moves: Vec<Move>,
}

/// How often one member has failed in one way on one node.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Tally {
    member: String,
    node: String,
    /// See [`symptom`].
    symptom: Option<String>,
    count: u32,
}

/// A member that has reached its `node-failure-limit`. The job's new pods avoid the node from then on.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub time: Time,
    pub member: String,
    pub node: String,
    pub failures: u32,
    /// The UID of the pod to evict. There is none if Kubernetes replaces the failed pod anyway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
}

/// A member that has just failed on a node, and that may be moved if it has reached its `limit` there.
pub struct Movable {
    pub member: String,
    pub node: String,
    pub limit: NonZeroU32,
    /// The pod in which the member has failed, if that pod stays on the node unless it is evicted.
    pub pod: Option<Rc<Object>>,
}

/// A failure that has followed its member from one node to another, and so is not caused by the node.
#[derive(Clone, Serialize)]
pub struct FollowingFailure {
    pub member: String,
    pub from: String,
    pub to: String,
    #[serde(skip)]
    symptom: String,
}

impl FollowingFailure {
    /// Whether the `incident` is an instance of this failure.
    pub(super) fn includes(&self, incident: &Incident) -> bool {
        incident.member == self.member && symptom(incident).is_some_and(|symptom| symptom == self.symptom)
    }
}

impl NodeHistory {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The history within its size limits. Users can edit the ConfigMap that stores it.
    pub(super) fn sanitized(mut self) -> Self {
        self.moves.truncate(MAX_MOVES);
        self.forgotten_failures.drain(..self.forgotten_failures.len().saturating_sub(MAX_TALLIES));
        let of_moves = self.moves.iter_mut().flat_map(|found| [&mut found.member, &mut found.node]);
        let of_tallies = self.forgotten_failures.iter_mut().flat_map(|found| [&mut found.member, &mut found.node]);
        of_moves.chain(of_tallies).for_each(super::incident::sanitize_name);
        self
    }

    /// Keeps count of an `incident` that the record drops.
    pub(super) fn forget(&mut self, incident: &Incident) {
        count(incident, &mut self.forgotten_failures);
        self.forgotten_failures.drain(..self.forgotten_failures.len().saturating_sub(MAX_TALLIES));
    }

    /// How often the `member` has failed on the `node`, given the `incidents` that the record still has.
    pub fn failures(&self, member: &str, node: &str, incidents: &[Incident]) -> u32 {
        let tallies = self.tallies(incidents).into_iter().filter(|tally| tally.member == member && tally.node == node);
        tallies.map(|tally| tally.count).fold(0, u32::saturating_add)
    }

    /// The failures that have followed their members to another node, at most one for each member and symptom.
    pub fn following_failures(&self, incidents: &[Incident]) -> Vec<FollowingFailure> {
        let tallies = self.tallies(incidents);
        let mut found: Vec<FollowingFailure> = Vec::new();
        for (position, Tally { member, node, symptom, count }) in tallies.iter().enumerate() {
            let is_established = *count >= MIN_FAILURES_BEFORE_FOLLOWING
                || self.move_of(member).is_some_and(|found| found.node == *node);
            let mut later = tallies.iter().skip(position + 1);
            if let Some(next) = later.find(|next| (&next.member, &next.symptom) == (member, symptom))
                && let Some(symptom) = symptom.clone().filter(|_| is_established)
                && !found.iter().any(|known| known.member == *member && known.symptom == symptom)
            {
                let (member, from, to) = (member.clone(), node.clone(), next.node.clone());
                found.push(FollowingFailure { member, from, to, symptom });
            }
        }
        found
    }

    /// The move of this `member`, if it has been moved.
    pub fn move_of(&self, member: &str) -> Option<&Move> {
        self.moves.iter().find(|found| found.member == member)
    }

    /// Adds a move for the `candidate` if one is due, and returns whether it was.
    pub(super) fn add_move(&mut self, candidate: &Movable, incidents: &[Incident], now: Timestamp) -> bool {
        let Movable { member, node, limit, pod } = candidate;
        let failures = self.failures(member, node, incidents);
        let is_due = failures >= limit.get()
            && self.moves.len() < MAX_MOVES
            && self.move_of(member).is_none()
            && self.following_failures(incidents).iter().all(|found| found.member != *member);
        self.moves.extend(is_due.then(|| Move {
            time: Time(now),
            member: member.clone(),
            node: node.clone(),
            failures,
            pod_uid: pod.as_ref().map(|pod| pod.uid.clone()),
        }));
        is_due
    }

    fn tallies(&self, incidents: &[Incident]) -> Vec<Tally> {
        let mut tallies = self.forgotten_failures.clone();
        incidents.iter().for_each(|incident| count(incident, &mut tallies));
        tallies
    }
}

fn count(incident: &Incident, tallies: &mut Vec<Tally>) {
    let Some(node) = incident.node.as_ref().filter(|_| incident.is_failure_of_member()) else { return };
    let (member, symptom) = (&incident.member, symptom(incident));
    match tallies.iter_mut().find(|tally| (&tally.member, &tally.node, &tally.symptom) == (member, node, &symptom)) {
        Some(tally) => tally.count = tally.count.saturating_add(1),
        None => tallies.push(Tally { member: member.clone(), node: node.clone(), symptom, count: 1 }),
    }
}

/// A hash that is the same for failures of the same kind. `None` for the loss of a node, which no program causes.
fn symptom(Incident { reason, exit_code, error, .. }: &Incident) -> Option<String> {
    // Which exit code is recorded for an exception or a hang depends on when the program was stopped.
    let code = exit_code.filter(|_| error.is_none() && *reason == IncidentReason::Exited);
    let code = code.map(|code| code.to_string()).unwrap_or_default();
    let error = error.as_deref().unwrap_or_default();
    (*reason != IncidentReason::NodeLost).then(|| digest(&[&format!("{reason:?}"), &code, error]))
}
