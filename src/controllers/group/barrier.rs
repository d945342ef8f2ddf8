//! The controller's part of `wait-for`: decides which pods the start barrier releases.

use crate::{
    base::objects,
    contract::barrier::{self, Barrier, HeadState},
    controllers::{
        job_view::NAMES_NEED_READINESS,
        plan::{Milestone, Wanted},
    },
    live::job::{LiveGroup, LiveMember, MemberState},
    model::group::WaitFor,
};
use std::{collections::HashMap, mem::discriminant};

/// The ConfigMap with the barrier of `group`.
pub fn config_map(group: &LiveGroup) -> Wanted {
    let head = group.head();
    let head_address = head.map(|head| head.entry.address.as_str());
    let mut barrier = Barrier { head_address, names_need_readiness: group.names_need_readiness, ..Barrier::default() };
    let has_succeeded = |member: &LiveMember| member.state == MemberState::Succeeded;
    let mut has_finished = head.is_some_and(has_succeeded);
    if group.members.iter().find(|member| member.found.is_some()).is_some_and(LiveMember::is_supervised) {
        barrier.members = group.members.iter().map(|member| member.object().map_or("", |pod| &pod.uid)).collect();
        // A supervised member succeeds only after all members have finished. A member whose Job is terminating belongs
        // to an earlier attempt of a JobSet. A pod that is older than its Job has been adopted from an earlier Job,
        // which takes a manual selector.
        let is_current = |member: &&LiveMember| {
            member
                .owner
                .as_ref()
                .is_some_and(|owner| !owner.is_deleting && member.found.iter().all(|pod| pod.created >= owner.created))
        };
        has_finished = group.members.iter().filter(is_current).any(has_succeeded);
    }
    barrier.head =
        if has_finished { HeadState::Finished } else { HeadState::at(group.head_ips().iter().map(String::as_str)) };
    // The result is cached for each kind of `wait-for`, because computing it can visit every member.
    let mut closed_to = HashMap::new();
    for member in group.members.iter().filter(|member| member.wait_for != WaitFor::None) {
        match closed_to
            .entry(discriminant(&member.wait_for))
            .or_insert_with(|| group.barrier_closed_to(member.wait_for))
        {
            None => barrier.ready.extend(member.object().map(|pod| pod.uid.as_str())),
            Some(reason) if barrier.waiting.is_none() => barrier.waiting = Some(reason.clone()),
            Some(_) => {}
        }
    }
    let mut config_map = objects::config_map(&barrier::config_name(&group.name), barrier.files());
    config_map.metadata.annotations =
        group.names_need_readiness.then(|| objects::map([(NAMES_NEED_READINESS, "true")]));
    Wanted::new(config_map)
}

/// Adds to `milestone` the facts that open or close the barrier for all pods with the same kind of `wait-for`.
pub fn add_to_milestone(group: &LiveGroup, milestone: &mut Milestone) {
    let members = || group.members.iter();
    milestone.names_need_readiness = group.names_need_readiness;
    milestone.all_present = members().all(LiveMember::is_present) && group.earlier_attempt().is_none();
    if members().any(|member| matches!(member.wait_for, WaitFor::Head(_))) {
        milestone.head = Some((group.reachable_head_ips().to_vec(), members().all(|member| member.pod().is_some())));
    }
}
