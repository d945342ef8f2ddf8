//! Handles pods on lost nodes. Rollcall never deletes them, because only Kubernetes can know that they have stopped.

use super::plan::{NoPlan, Observed, Relabel};
use crate::{
    kinds::WORKLOADS,
    live::{
        cache::{Kind, NODE_LOST_LABEL, Object},
        job::{LiveGroup, MemberState, REPLACED_LABEL},
    },
};
use k8s_openapi::api::core::v1::Service;
use std::rc::Rc;

/// Labels the `group`'s pods that are on lost nodes, and removes the label from the others. The job's view reads this
/// label and not the Nodes.
pub fn marks(observed: &Observed<'_>, group: &LiveGroup) -> Vec<Relabel> {
    let mark = |object: &Rc<Object>| {
        let pod = object.pod().filter(|pod| !pod.has_ended)?;
        let is_lost = pod.node.as_ref().is_some_and(|node| observed.lost_nodes.contains(node));
        let labels = || [(NODE_LOST_LABEL.to_owned(), is_lost.then_some("true"))].into();
        (is_lost != pod.labels.has(NODE_LOST_LABEL)).then(|| Relabel { pod: object.clone(), labels: labels() })
    };
    let pods =
        group.all_pods().flat_map(|member| member.found.iter().chain(member.predecessors.iter().map(|old| &old.pod)));
    pods.filter_map(mark).collect()
}

/// Removes replaced pods that are stuck terminating from the `group`'s Service, so that each name resolves only to its
/// new pod.
pub fn service_removals(observed: &Observed<'_>, group: &LiveGroup) -> Result<Vec<Relabel>, NoPlan> {
    let replaced = group.members.iter().flat_map(|member| &member.predecessors);
    let mut stuck = replaced.filter(|old| old.state != MemberState::Terminating).peekable();
    let (Some(name), Some(_)) = (&group.subdomain, stuck.peek()) else { return Ok(Vec::new()) };
    let service = observed.get_live_if_possible(observed.root.key.sibling(Kind::SERVICE, name))?;
    let selector = service.and_then(|service| service.view::<Service>()?.spec?.selector).unwrap_or_default();

    // Never remove a workload's pod label, or the pod would leave the cache. Avoid removing `controller-uid`, or the
    // pod would leave its Job, whose deletion must wait for it.
    let keys = selector.into_keys().filter(|key| WORKLOADS.iter().all(|workload| workload.pod_label() != key));
    let Some(key) = keys.min_by_key(|key| key.ends_with("controller-uid")) else { return Ok(Vec::new()) };
    let labels = || [(key.clone(), None), (REPLACED_LABEL.to_owned(), Some("true"))].into();
    Ok(stuck.map(|old| Relabel { pod: old.pod.clone(), labels: labels() }).collect())
}
