//! Finds the nodes on which a job's members fail clearly more often than elsewhere.

use super::{
    incident::{Incident, IncidentReason},
    node_history::NodeHistory,
};
use serde::Serialize;
use std::collections::BTreeMap;

/// A suspect node has at least this many more failures than any other node. Chance often gives a lead of one.
const MIN_LEAD: usize = 2;

/// A node that should be checked.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SuspectNode {
    pub node: String,
    /// How many incidents were certainly caused by the node's members.
    pub failures: usize,
}

/// The suspect nodes, by name. Only the record is needed, so the answer outlives the job's pods.
pub fn suspect_nodes(incidents: &[Incident], history: &NodeHistory) -> Vec<SuspectNode> {
    let counted = Vec::from_iter(incidents.iter().filter(|found| counts_against_node(found, incidents, history)));
    let mut by_node: BTreeMap<&String, Vec<&Incident>> = BTreeMap::new();
    for incident in &counted {
        incident.node.iter().for_each(|node| by_node.entry(node).or_default().push(incident));
    }
    let is_suspect = |node: &String, on_node: &[&Incident]| {
        let in_same_groups = counted.iter().filter(|other| on_node.iter().any(|own| own.group == other.group)).count();
        let exceeds_share = |incident: &&Incident| {
            incident.node_share.is_some_and(|share| {
                on_node.len().saturating_mul(share.group_size) > in_same_groups.saturating_mul(share.members)
            })
        };
        let elsewhere = by_node.iter().filter(|(other, _)| **other != node).map(|(_, found)| found.len()).max();
        on_node.len() >= elsewhere.unwrap_or(0) + MIN_LEAD && on_node.iter().all(exceeds_share)
    };
    let suspects = by_node.iter().filter(|(node, on_node)| is_suspect(node, on_node));
    suspects.map(|(node, on_node)| SuspectNode { node: (*node).clone(), failures: on_node.len() }).collect()
}

/// Whether the `incident`, which is one of `all`, is certainly a failure of one member and could be its node's fault.
pub(super) fn counts_against_node(incident: &Incident, all: &[Incident], history: &NodeHistory) -> bool {
    // An error that ranks on other nodes also raise is the program's.
    let is_raised_elsewhere =
        |other: &Incident| other.error == incident.error && (other.node != incident.node || !other.is_certain());
    incident.is_failure_of_member()
        && incident.reason != IncidentReason::Hung
        && !(incident.error.is_some() && all.iter().any(is_raised_elsewhere))
        && !history.following_failures(all).iter().any(|following| following.includes(incident))
}
