//! The rules for a LeaderWorkerSet's pod templates and claim templates: the rules that all kinds share, and checks of
//! the labels and annotations that the LeaderWorkerSet project reserves.

use super::resolved::{ResolvedLws, Template};
use crate::{
    base::{findings::Findings, tags},
    inject::rules::{self, OwnerKind},
    kinds::{
        lws::{keys, member::LwsMember, pod},
        planned_pod::PlannedPod,
    },
    model::group::Layout,
};
use std::collections::BTreeSet;

/// The annotations that the LeaderWorkerSet controller writes onto pods, derived from the spec.
const CONTROLLER_ANNOTATIONS: [&str; 8] = [
    keys::SIZE,
    keys::LEADER_NAME,
    keys::LEADER_ADDRESS,
    keys::LEADER_REQUESTS_TPUS,
    keys::SUBDOMAIN_POLICY,
    keys::SUBGROUP_SIZE,
    keys::SUBGROUP_POLICY,
    keys::GROUP_IDENTITY,
];

pub fn check(lws: &ResolvedLws<'_>, layout: &Layout, is_new: bool, findings: &mut Findings) {
    check_claims(lws, findings);
    let indices = BTreeSet::from([0, layout.last_index().min(1), layout.last_index()]).into_iter();
    let pods: Vec<(u32, Template<'_>, Option<PlannedPod<'_>>)> =
        indices.filter_map(|index| Some((index, lws.template(index)?, lws.pod(0, index)))).collect();

    let mut templates = Vec::new();
    for (index, template, pod) in &pods {
        check_reserved_keys(lws, *template, *index, findings);
        let parsed = pod.as_ref().and_then(|pod| LwsMember::parse(pod.meta(), &mut Findings::default()));
        let member = parsed.map(|parsed| parsed.member);
        let values = [
            member.as_ref().map(|member| member.group.hosts.address(0)),
            Some(layout.size.to_string()),
            Some(index.to_string()),
        ];
        templates.push(rules::Template {
            field: lws.field(format_args!("spec.leaderWorkerTemplate.{}", template.field)),
            name: lws.field(template.field),
            pod: template.pod,
            owner: OwnerKind::StatefulSet,
            claims: lws.claims().iter().map(|claim| claim.name()).collect(),
            variables: pod::VARIABLES.into_iter().zip(values).collect(),
            is_launcher: member.as_ref().is_some_and(|member| member.is_launcher()),
            has_rank: member.as_ref().is_some_and(|member| member.rank().is_some()),
            member,
        });
    }
    rules::check(
        &rules::Job { templates, size: layout.size.get(), own_slots: None, is_new, may_be_running: !is_new },
        findings,
    );
}

/// With an incomplete claim template, the StatefulSet would be stored but could not create any pods.
fn check_claims(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    for (position, claim) in lws.claims().iter().enumerate() {
        let field =
            |path: &str| lws.field(format_args!("spec.leaderWorkerTemplate.volumeClaimTemplates[{position}].{path}"));
        if !claim.has_access_mode() {
            findings.error(field("spec.accessModes"), "is missing: list one, such as ReadWriteOnce");
        }
        if !claim.has_size() {
            findings.error(field("spec.resources.requests.storage"), "is missing: give a size, such as 10Gi");
        }
    }
}

/// Warns of reserved labels and annotations on `template`. `index` is the index of one of the template's pods.
fn check_reserved_keys(lws: &ResolvedLws<'_>, template: Template<'_>, index: u32, findings: &mut Findings) {
    let name = lws.field(template.field);
    for (key, value) in template.pod.labels().iter() {
        // These values match what the controller sets, so they are harmless. Users add them for a Service to select by.
        let matches_controller =
            (key == keys::LWS_NAME && value == lws.name) || (key, value, index) == (keys::WORKER_INDEX, "0", 0);
        if keys::EXCLUSIVE_TOPOLOGIES.contains(&key) {
            let label = tags::label(key);
            findings.warn(format_args!("{name}: {label} has no effect: make it an annotation of the LeaderWorkerSet"));
        }
        if keys::IDENTITY.contains(&key) && !matches_controller {
            let label = tags::label(key);
            findings.warn(format_args!(
                "{name}: {label}: {value:?} will be overwritten, or will give several pods the same identity: remove it"
            ));
        }
    }
    for (key, _) in template.pod.annotations().iter() {
        let advice = match key {
            keys::EXCLUSIVE_TOPOLOGY if !lws.annotations.has(key) => {
                "on a pod template places only the leader and not the workers: it belongs on the LeaderWorkerSet itself"
            }
            keys::SUBGROUP_EXCLUSIVE_TOPOLOGY if lws.subgroup_policy().is_none() && !lws.has_unknown_subgroups() => {
                "has no effect without subgroups: set subGroupPolicy, and move it to the LeaderWorkerSet's own metadata"
            }
            _ if CONTROLLER_ANNOTATIONS.contains(&key) => {
                "is set by the LeaderWorkerSet controller, from the spec: remove it"
            }
            _ => continue,
        };
        findings.warn(format_args!("{name}: {} {advice}", tags::annotation(key)));
    }
}
