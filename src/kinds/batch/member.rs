//! Derives a pod's position in its group from its host name, labels and layout.

use super::{keys, layout, parent::ParentKind};
use crate::{
    base::{findings::Findings, names, tags},
    model::{
        group::{self, Group, Hosts, Layout, Member, Numbering, Options, Parts},
        pod::PodMeta,
    },
};

/// Returns `None` if the pod belongs to neither a Job nor a JobSet, or if validation errors leave its position unknown.
pub fn parse<'a>(pod: PodMeta<'a>, findings: &mut Findings) -> Option<Member<'a>> {
    let options = Options::parse(pod.annotations, findings);
    let kind = pod.labels.get(keys::KIND).and_then(ParentKind::named);
    let parts = pod.annotations.get(group::keys::LAYOUT).and_then(layout::parse);
    let position = kind.zip(parts).and_then(|(kind, parts)| match kind {
        ParentKind::Job => position_in_job(pod, &parts),
        ParentKind::JobSet => position_in_job_set(pod, parts),
    });
    let Some((group, index)) = position else {
        let problem = "is reserved for the pods of a Job or JobSet that Rollcall has admitted, and this pod's host \
             name, labels and layout do not match such a pod: remove the label";
        findings.error(tags::label(keys::KIND), problem);
        return None;
    };

    let member = Member { group, index, options, leader_has_tpus: true };
    member.check(findings);
    if keys::is_placed_by_first_pod(pod.annotations) {
        member.options.check_no_colocation_with(keys::EXCLUSIVE_TOPOLOGY, findings);
    }
    Some(member)
}

/// Kubernetes builds the host name from the Job's name and the completion index. No label gives those two as reliably.
fn position_in_job<'a>(pod: PodMeta<'a>, parts: &Parts) -> Option<(Group<'a>, u32)> {
    let (job, index) = names::split_ordinal(pod.hostname)?;
    let subdomain = if pod.subdomain.is_empty() { job } else { pod.subdomain };
    let hosts = Hosts { prefix: job.into(), numbering: Numbering::FromZero, subdomain, namespace: pod.namespace };
    let layout = Layout::new(parts.size(), None);
    Some((Group { name: job, layout, hosts, size_annotation: group::keys::LAYOUT }, index))
}

fn position_in_job_set(pod: PodMeta<'_>, parts: Parts) -> Option<(Group<'_>, u32)> {
    let job_set = pod.labels.get(keys::JOB_SET_NAME)?;
    let job_index = pod.labels.get(keys::JOB_INDEX)?.parse().ok()?;
    let (_, completion_index) = names::split_ordinal(pod.hostname)?;
    let index = parts.index(pod.labels.get(keys::REPLICATED_JOB)?, job_index, completion_index)?;
    let numbering = Numbering::ByPart(parts.clone());
    let hosts = Hosts { prefix: job_set.into(), numbering, subdomain: pod.subdomain, namespace: pod.namespace };
    Some((Group { name: job_set, layout: Layout::of_parts(parts), hosts, size_annotation: group::keys::LAYOUT }, index))
}
