//! Finds an error that another restart or another node will not fix, such as that of a corrupt checkpoint.

use super::incident::{Incident, IncidentReason};
use serde::Serialize;
use std::collections::BTreeSet;

/// An error with which a group's latest attempts have failed, on different nodes or on all members at once.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RepeatedError {
    pub group: String,
    /// The error's type and location.
    pub error: String,
    /// How many consecutive attempts have failed with the error.
    pub attempts: usize,
    /// The nodes on which the error was raised first.
    pub nodes: BTreeSet<String>,
    /// Whether all members failed at once in one of these attempts, and none of them in reaction to another.
    pub all_members: bool,
}

/// The repeated error of each group that has one.
pub fn repeated_errors(incidents: &[Incident]) -> Vec<RepeatedError> {
    let groups = BTreeSet::from_iter(incidents.iter().map(|incident| &incident.group));
    groups.into_iter().filter_map(|group| of_group(group, incidents)).collect()
}

fn of_group(group: &str, incidents: &[Incident]) -> Option<RepeatedError> {
    // An attempt that was interrupted from outside says nothing about the error.
    let is_interruption = |found: &Incident| matches!(found.reason, IncidentReason::Evicted | IncidentReason::Deleted);
    let mut latest_first =
        incidents.iter().rev().filter(|found| found.group == group && !is_interruption(found)).peekable();
    let error = latest_first.peek()?.error.clone()?;
    let same =
        Vec::from_iter(latest_first.take_while(|found| found.own_failure && found.error.as_ref() == Some(&error)));
    let nodes = BTreeSet::from_iter(same.iter().filter_map(|found| found.node.clone()));
    let all_members = same.iter().any(|found| {
        let failed = found.candidates.len().saturating_add(found.unlisted_candidates.unwrap_or(0));
        found.node_share.is_some_and(|share| share.group_size == failed)
    });
    let repeated = RepeatedError { group: group.to_owned(), error, attempts: same.len(), nodes, all_members };
    (all_members || repeated.nodes.len() > 1).then_some(repeated)
}
