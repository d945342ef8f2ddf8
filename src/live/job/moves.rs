//! Decides from a group's pods which members `node-failure-limit` may move. The incident record decides whether a member
//! has reached the limit.
//!
//! Tenants can edit the record and the termination messages. So a pod is evicted only if its owners tie it to the job,
//! it has the annotation itself, and its kubelet has reported that its container failed.

use super::{
    group::LiveGroup,
    incidents::{CLOCK_SKEW, GroupFailure, Incident, MAX_MOVES, Movable},
    member::LiveMember,
    view::LiveJob,
};
use crate::{
    live::cache::{HOSTNAME_LABEL, Kind, Object, PodSummary},
    model::group::{Options, Restart},
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use std::{collections::HashMap, num::NonZeroU32};

/// A program that has been running again for longer than this is not interrupted. Its next failure is awaited instead.
const EVICTION_WINDOW: SignedDuration = SignedDuration::from_mins(1);

/// A member that has reached its limit on its current node, and that stays there.
#[derive(Serialize)]
pub struct UnmovedMember {
    pub member: String,
    pub node: String,
    pub failures: u32,
    pub reason: MoveObstacle,
}

/// Why a member is not moved.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum MoveObstacle {
    /// The pod's spec or its template allows no other node.
    Pinned,
    /// An eviction would fail the Job.
    BackoffLimit,
    /// The member has been moved before, or [`MAX_MOVES`] members have.
    MoveLimit,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerView {
    spec: OwnerSpec,
    status: OwnerStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerSpec {
    backoff_limit: Option<i64>,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: TemplateSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TemplateSpec {
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerStatus {
    failed: i64,
    uncounted_terminated_pods: Uncounted,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Uncounted {
    failed: Vec<IgnoredAny>,
}

impl LiveGroup {
    /// The members that have caused these `failures` and may be moved. At most one of them needs an eviction, so that
    /// each eviction is checked against the Job's backoff limit after the previous one has been counted.
    pub fn movable(&self, failures: &[GroupFailure], now: Timestamp) -> Vec<Movable> {
        let mut found: Vec<Movable> = Vec::new();
        for GroupFailure { incident, .. } in failures.iter().rev() {
            let is_new = |new: &Movable| {
                found.iter().all(|known| known.member != new.member && (known.pod.is_none() || new.pod.is_none()))
            };
            found.extend(self.movable_after(incident, now).filter(is_new));
        }
        found
    }

    fn movable_after(&self, incident: &Incident, now: Timestamp) -> Option<Movable> {
        let node = incident.node.clone().filter(|_| incident.is_failure_of_member())?;
        let member = self.members.iter().find(|member| member.entry.name == incident.member)?;
        let limit = limit_of(member).filter(|_| !self.is_pinned(member))?;
        let failed = incident.time.0;
        let stays = |object: &Object| {
            object.created <= Some(failed)
                && object.pod().is_some_and(|pod| pod.restarts_in_place && pod.node.as_ref() == Some(&node))
        };
        let pod = member.object().filter(|object| stays(object)).cloned();
        if let Some(pod) = pod.as_ref().and_then(|object| object.pod()) {
            let mut exits = pod.known_terminations().filter(|exit| !exit.is_group_restart());
            let has_failed = exits.any(|exit| exit.time.is_none_or(|time| failed.duration_since(time) <= CLOCK_SKEW));
            let is_recent = !pod.is_running || now.duration_since(failed) <= EVICTION_WINDOW;
            if !has_failed || !is_recent || self.eviction_fails_job(member, pod) {
                return None;
            }
        }
        Some(Movable { member: incident.member.clone(), node, limit, pod })
    }

    fn is_pinned(&self, member: &LiveMember) -> bool {
        let template = member.owner.as_deref().map(view).unwrap_or_default().spec.template;
        let is_pinned = |pod: &PodSummary| {
            let shares_node = Options::of(&pod.annotations).colocate_topology == Some(HOSTNAME_LABEL);
            pod.is_pinned || (shares_node && self.members.len() > 1)
        };
        // Kueue pins a pod some time after its creation, so the member's earlier pods count too.
        template.spec.node_name.is_some() || member.pods.iter().filter_map(|object| object.pod()).any(is_pinned)
    }

    /// Whether evicting the `member`'s `pod` would take a Job of the group to its backoff limit. Kubernetes fails a Job
    /// when its failed pods exceed that limit, and also when the restarts of its containers reach it.
    fn eviction_fails_job(&self, member: &LiveMember, pod: &PodSummary) -> bool {
        let restarts_others = pod.is_running && Options::of(&pod.annotations).restart != Restart::Group;
        let mut jobs: HashMap<&str, (&Object, i64, i64)> = HashMap::new();
        for other in &self.members {
            let Some(job) = other.owner.as_ref().filter(|owner| owner.key.kind == Kind::JOB) else { continue };
            let (_, leaving, restarts) = jobs.entry(&job.uid).or_insert((job, 0, 0));
            let is_evicted = other.entry.index == member.entry.index;
            let is_terminating = |object: &Object| object.is_deleting && object.pod().is_some_and(|pod| !pod.has_ended);
            *leaving += i64::from(is_evicted) + i64::from(other.pods.iter().any(|object| is_terminating(object)));
            let so_far = other.pod().and_then(|pod| pod.runs.first()).map_or(0, |run| run.number);
            *restarts += i64::from(so_far) + i64::from(!is_evicted);
        }
        jobs.into_values().any(|(job, leaving, restarts)| {
            let OwnerView { spec, status } = view(job);
            let uncounted = status.uncounted_terminated_pods.failed.len().try_into().unwrap_or(i64::MAX);
            let failed = status.failed.saturating_add(uncounted).saturating_add(leaving);
            spec.backoff_limit.is_some_and(|limit| failed > limit || (restarts_others && restarts >= limit))
        })
    }
}

impl LiveJob {
    /// The members that have reached their limit on their current node, and that Rollcall leaves there.
    pub fn unmoved_members(&self) -> Vec<UnmovedMember> {
        let history = &self.node_history;
        let following = history.following_failures(&self.incidents);
        let unmoved = |group: &LiveGroup, member: &LiveMember| {
            let name = &member.entry.name;
            self.incidents.iter().find(|incident| incident.member == *name)?;
            let (pod, limit) = (member.pod()?, limit_of(member)?);
            let node = pod.node.clone()?;
            let failures = history.failures(name, &node, &self.incidents);
            let reason = match history.move_of(name) {
                _ if failures < limit.get() || following.iter().any(|found| found.member == *name) => return None,
                Some(earlier) if earlier.node == node => return None,
                Some(_) => MoveObstacle::MoveLimit,
                None if history.moves.len() >= MAX_MOVES => MoveObstacle::MoveLimit,
                None if group.is_pinned(member) => MoveObstacle::Pinned,
                None if pod.restarts_in_place && group.eviction_fails_job(member, pod) => MoveObstacle::BackoffLimit,
                None => return None,
            };
            Some(UnmovedMember { member: name.clone(), node, failures, reason })
        };
        let members = self.groups.iter().flat_map(|group| group.members.iter().map(move |member| (group, member)));
        members.filter_map(|(group, member)| unmoved(group, member)).collect()
    }
}

fn limit_of(member: &LiveMember) -> Option<NonZeroU32> {
    Options::of(&member.found.as_ref()?.pod()?.annotations).node_failure_limit
}

fn view(owner: &Object) -> OwnerView {
    owner.view().unwrap_or_default()
}
