//! Handles pods on lost nodes. Rollcall may evict such a pod, but never force-deletes it, because only Kubernetes can
//! know that it has stopped.

use super::plan::{Eviction, NoPlan, Observed, Relabel};
use crate::{
    kinds::WORKLOADS,
    live::{
        cache::{Kind, NODE_LOST_LABEL, Object},
        job::{ATTEMPT_LABEL, LiveGroup, LiveMember, MemberState, REPLACED_LABEL},
    },
};
use k8s_openapi::api::core::v1::Service;
use std::{collections::BTreeMap, rc::Rc};

/// Labels the `group`'s pods that are on lost nodes, and removes the label from the others. The job's view reads this
/// label and not the Nodes.
pub fn marks(observed: &Observed<'_>, group: &LiveGroup) -> Vec<Relabel> {
    let mark = |object: &Rc<Object>| {
        let pod = object.pod().filter(|pod| !pod.has_ended)?;
        let is_lost = pod.node.as_ref().is_some_and(|node| observed.lost_nodes.contains(node));
        let labels = || [(NODE_LOST_LABEL.to_owned(), is_lost.then_some("true"))].into();
        (is_lost != pod.labels.has(NODE_LOST_LABEL)).then(|| Relabel { pod: object.clone(), labels: labels() })
    };
    let pods = group.all_pods().flat_map(|member| member.found.iter().chain(earlier_pods(member)));
    let pods: BTreeMap<&str, &Rc<Object>> = pods.map(|pod| (pod.uid.as_str(), pod)).collect();
    pods.into_values().filter_map(mark).collect()
}

fn earlier_pods(member: &LiveMember) -> impl Iterator<Item = &Rc<Object>> {
    member.predecessors.iter().map(|old| &old.pod).chain(member.unconfirmed.iter().map(|old| &old.pod))
}

/// Makes the plan depend on the `group`'s terminating pods that belong to an earlier job, which the root does not own.
pub fn follow_earlier_pods(observed: &Observed<'_>, group: &LiveGroup) {
    for member in &group.members {
        let is_foreign = |pod: &&Rc<Object>| !member.owner.as_ref().is_some_and(|owner| pod.is_owned_by(owner));
        earlier_pods(member).filter(is_foreign).for_each(|pod| _ = observed.follow(pod.key.clone()));
    }
}

/// Labels the `group`'s pods that are stuck terminating with what is known about their attempt.
pub fn attempt_labels(group: &LiveGroup) -> impl Iterator<Item = Relabel> {
    let labels = |value| [(ATTEMPT_LABEL.to_owned(), Some(value))].into();
    group.attempt_labels().into_iter().map(move |(pod, value)| Relabel { pod: pod.clone(), labels: labels(value) })
}

/// Evicts the supervised members that are on unreachable nodes, once the other members have stopped their programs.
/// Until then only a kubelet may be down, while every program keeps running.
pub fn evictions(observed: &Observed<'_>, group: &LiveGroup) -> Vec<Eviction> {
    let evict = |member: &LiveMember| {
        let (object, pod) = member.object().zip(member.pod())?;
        let node = pod.node.as_ref().filter(|node| observed.lost_nodes.contains(*node))?;
        (pod.is_unreachable && pod.supervision.is_some() && !pod.has_own_toleration).then(|| Eviction {
            pod: object.clone(),
            reason: "EvictedLostMember",
            message: format!(
                "evicted {}, because its node {node} is unreachable and the other members have stopped their programs",
                object.key.name
            ),
        })
    };
    let evictions: Vec<_> = group.members.iter().filter_map(evict).collect();
    if evictions.is_empty() || group.have_survivors_stopped() { evictions } else { Vec::new() }
}

/// Removes replaced pods that are stuck terminating from the `group`'s Service, so that each name resolves only to its
/// new pod.
pub fn service_removals(observed: &Observed<'_>, group: &LiveGroup) -> Result<Vec<Relabel>, NoPlan> {
    let replaced = group.members.iter().flat_map(|member| &member.predecessors);
    let mut stuck = replaced.filter(|old| old.state != MemberState::Terminating).peekable();
    let (Some(name), Some(_)) = (&group.subdomain, stuck.peek()) else { return Ok(Vec::new()) };
    // The pods stay visible as predecessors for as long as they block the job.
    if group.earlier_attempt().is_some_and(|cause| cause.is_obstacle()) {
        return Ok(Vec::new());
    }
    let service = observed.get_live_if_possible(observed.root.key.sibling(Kind::SERVICE, name))?;
    let selector = service.and_then(|service| service.view::<Service>()?.spec?.selector).unwrap_or_default();

    // Never remove a workload's pod label, or the pod would leave the cache. Avoid removing `controller-uid`, or the
    // pod would leave its Job, whose deletion must wait for it.
    let keys = selector.into_keys().filter(|key| WORKLOADS.iter().all(|workload| workload.pod_label() != key));
    let Some(key) = keys.min_by_key(|key| key.ends_with("controller-uid")) else { return Ok(Vec::new()) };
    let labels = || [(key.clone(), None), (REPLACED_LABEL.to_owned(), Some("true"))].into();
    Ok(stuck.map(|old| Relabel { pod: old.pod.clone(), labels: labels() }).collect())
}
