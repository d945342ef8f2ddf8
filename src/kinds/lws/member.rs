//! Derives a pod's position in its group from its name, labels and annotations.

use super::{
    keys,
    lws_webhook::{self, Identity},
};
use crate::{
    base::{
        findings::Findings,
        names::{self, digest},
        tags::{self, Tags},
    },
    model::{
        group::{self, Group, Hosts, Layout, Member, Numbering, Options, Subgroups, parse_count},
        pod::PodMeta,
    },
};
use std::borrow::Cow;

/// A member, with the LeaderWorkerSet and the group that it belongs to.
pub struct LwsMember<'a> {
    pub member: Member<'a>,
    pub lws_name: &'a str,
    pub group_index: Cow<'a, str>,
    pub identity: Identity,
}

impl<'a> LwsMember<'a> {
    /// Returns `None` if the pod is not in a LeaderWorkerSet, or if validation errors leave its position unknown.
    pub fn parse(pod: PodMeta<'a>, findings: &mut Findings) -> Option<Self> {
        let PodMeta { labels, annotations, .. } = pod;
        let lws_name = labels.get(keys::LWS_NAME)?;
        let identity = Identity::of(pod);
        if identity == Identity::Unknown || lws_webhook::is_unnamed_leader(pod) {
            let field = tags::annotation(keys::GROUP_IDENTITY);
            findings.warn(format_args!(
                "{field}: the LeaderWorkerSet webhook names this group, so Rollcall leaves the pod to that webhook"
            ));
            return None;
        }

        // All fields are parsed before any early return, so that one denial lists every validation error.
        let is_leader = keys::is_leader(labels);
        let layout = parse_layout(annotations, findings);
        let options = Options::parse(annotations, findings);
        let name = match identity {
            Identity::Hash if is_leader => Some((pod.hostname, 0)),
            _ => parse_name(pod.name, is_leader, findings),
        };
        let group_index = parse_group_index(labels, name.map(|(_, ordinal)| ordinal), findings);
        let layout = layout?;
        let (prefix, ordinal) = name?;
        let group_index = group_index?;

        let leader = match (identity, annotations.get(keys::LEADER_NAME)) {
            (Identity::Hash, _) => check_hashed_prefix(prefix, pod, findings),
            _ if is_leader => pod.name,
            (_, None | Some("")) => prefix,
            (_, Some(leader)) => leader,
        };
        // A worker already gets its leader's subdomain from its StatefulSet.
        let gets_own_subdomain = is_leader && annotations.get(keys::SUBDOMAIN_POLICY) == Some(keys::UNIQUE_PER_REPLICA);
        let subdomain = if gets_own_subdomain { leader } else { pod.subdomain };
        let hosts = hosts(leader.into(), subdomain, pod.namespace);
        let member = Member {
            group: Group { name: leader, layout, hosts, size_annotation: keys::SIZE },
            index: if is_leader { 0 } else { ordinal },
            options,
            leader_has_tpus: is_leader || annotations.get(keys::LEADER_REQUESTS_TPUS) == Some("true"),
        };
        member.check(findings);
        for exclusive in keys::EXCLUSIVE_TOPOLOGIES.into_iter().filter(|key| annotations.has(key)) {
            member.options.check_no_colocation_with(exclusive, findings);
        }
        Some(Self { member, lws_name, group_index, identity })
    }
}

/// The hosts of the group that `leader` leads.
pub fn hosts<'a>(leader: Cow<'a, str>, subdomain: &'a str, namespace: &'a str) -> Hosts<'a> {
    Hosts { prefix: leader, numbering: Numbering::BareLeader, subdomain, namespace }
}

/// The name of the leader of one group of a LeaderWorkerSet.
pub fn leader_name(lws_name: &str, group_index: &str) -> String {
    [lws_name, group_index].join("-")
}

/// The value of the label `group-key`.
pub fn group_key(namespace: &str, leader: &str) -> String {
    digest(&[namespace, leader])
}

/// Checks and returns `prefix`, the beginning of a pod's name or host name. Every name that Rollcall derives for a
/// group with `Hash` assumes that this prefix is the leader's host name.
fn check_hashed_prefix<'a>(prefix: &'a str, pod: PodMeta<'_>, findings: &mut Findings) -> &'a str {
    let opts_in = pod.annotations.iter().any(|(key, _)| group::keys::opts_in(key));
    if let Some(host) = lws_webhook::leader_host(pod).filter(|host| opts_in && *host != prefix) {
        let problem = format_args!(
            "does not begin with its leader's host name, {host}, so Rollcall cannot derive the names of its peers: \
             upgrade the LeaderWorkerSet controller, or remove the rollcall.dev/ annotations"
        );
        findings.invalid("metadata.name", pod.name, problem);
    }
    prefix
}

fn parse_layout(annotations: &Tags<'_>, findings: &mut Findings) -> Option<Layout> {
    let size = match annotations.get(keys::SIZE) {
        Some(size) => parse_count(keys::SIZE, size, findings),
        None => {
            findings.error(tags::annotation(keys::SIZE), "is missing: set it to the number of pods in the group");
            None
        }
    };
    let subgroups = match annotations.get(keys::SUBGROUP_SIZE) {
        Some(width) => Some(Subgroups {
            width: parse_count(keys::SUBGROUP_SIZE, width, findings)?,
            leader_excluded: annotations.get(keys::SUBGROUP_POLICY) == Some(keys::LEADER_EXCLUDED),
        }),
        None => None,
    };
    Some(Layout::new(size?, subgroups))
}

/// The name of the pod's StatefulSet, and the pod's ordinal in it.
fn parse_name<'a>(name: &'a str, is_leader: bool, findings: &mut Findings) -> Option<(&'a str, u32)> {
    let problem = match names::split_ordinal(name) {
        None => "does not end in a 32-bit ordinal: name the pod <name>-<number>, as a StatefulSet does",
        Some((_, 0)) if !is_leader => {
            "has the leader's ordinal, 0: start the workers at 1 (spec.ordinals.start), or label this pod \
             worker-index=0"
        }
        parts => return parts,
    };
    findings.invalid("metadata.name", name, problem);
    None
}

/// A worker has its group index in a label. For a new leader, the group index is the pod's `ordinal`.
fn parse_group_index<'a>(labels: &'a Tags<'_>, ordinal: Option<u32>, findings: &mut Findings) -> Option<Cow<'a, str>> {
    match labels.get(keys::GROUP_INDEX) {
        None if keys::is_leader(labels) => Some(ordinal?.to_string().into()),
        None | Some("") => {
            findings.error(tags::label(keys::GROUP_INDEX), "is missing: set it to the index of the pod's group");
            None
        }
        Some(index) => Some(index.into()),
    }
}
