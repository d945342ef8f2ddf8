//! The affinity terms that keep a group together, and other groups out.

use super::Subject;
use crate::{
    findings::Findings,
    group::keys,
    names,
    pod::{Patch, Spec, Term},
};
use serde::Serialize;

pub(super) fn place(subject: &Subject<'_>, subgroup_key: Option<&str>, patch: &mut Patch, findings: &mut Findings) {
    let Subject { member, naming, spec, .. } = subject;
    let mut exclusive = |annotation: &str, applies: bool| {
        let topology = naming.annotations.get(annotation).filter(|_| applies)?;
        names::check_topology_key(keys::annotation(annotation), topology, findings);
        Some(topology)
    };
    // Upstream's controller pins the workers to the leader's domain with a node selector.
    let group = exclusive(keys::EXCLUSIVE_TOPOLOGY, member.is_leader());
    let subgroup = exclusive(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY, member.subgroup().is_some());
    let colocated = member.options.colocate_topology;
    if group.or(subgroup).or(colocated).is_none() {
        return;
    }

    if let Some(topology) = group {
        reserve(spec, topology, keys::GROUP_KEY, &member.group_key(), patch);
    }
    // On the group's own topology key there are terms of both kinds by now.
    if let Some((topology, key)) = subgroup.filter(|topology| Some(*topology) != group).zip(subgroup_key) {
        reserve(spec, topology, keys::SUBGROUP_KEY, key, patch);
    }
    if let Some(topology) = colocated
        && !Side::Attract.terms_on(spec, topology).any(|term| term.selects_on(keys::GROUP_KEY))
    {
        Side::Attract.append(spec, topology, &[is_in(keys::GROUP_KEY, &member.group_key())], patch);
    }

    let is_ours = |term: &Term<'_>| term.selects_on(keys::GROUP_KEY) || term.selects_on(keys::SUBGROUP_KEY);
    if !Side::Attract.terms(spec).into_iter().flatten().all(is_ours) {
        findings.warn(
            "spec.affinity.podAffinity has a required term of its own, which either switches exclusive placement off \
             or can leave the pod Pending, as one pod must match every term: make it preferred, or use node affinity",
        );
    }
}

/// Draws the pods with this value of `label` into one domain, and keeps those with any other out.
fn reserve(spec: &Spec<'_>, topology: &str, label: &str, key: &str, patch: &mut Patch) {
    if [Side::Attract, Side::Repel].iter().all(|side| side.terms_on(spec, topology).next().is_some()) {
        return;
    }
    let others = [
        Expression { key: label, operator: "Exists", values: None },
        Expression { operator: "NotIn", ..is_in(label, key) },
    ];
    Side::Attract.append(spec, topology, &[is_in(label, key)], patch);
    Side::Repel.append(spec, topology, &others, patch);
}

#[derive(Clone, Copy)]
enum Side {
    Attract,
    Repel,
}

impl Side {
    /// The outer `None` is a missing `podAffinity` or `podAntiAffinity`, the inner a missing list.
    fn rules<'s>(self, spec: &'s Spec<'s>) -> Option<Option<&'s [Term<'s>]>> {
        let affinity = spec.affinity.as_ref()?;
        let rules = match self {
            Self::Attract => &affinity.pod_affinity,
            Self::Repel => &affinity.pod_anti_affinity,
        };
        Some(rules.as_ref()?.required.as_deref())
    }

    fn terms<'s>(self, spec: &'s Spec<'s>) -> Option<&'s [Term<'s>]> {
        self.rules(spec).flatten()
    }

    fn terms_on<'s>(self, spec: &'s Spec<'s>, topology: &'s str) -> impl Iterator<Item = &'s Term<'s>> {
        self.terms(spec).into_iter().flatten().filter(move |term| term.topology_key.0 == topology)
    }

    fn append(self, spec: &Spec<'_>, topology_key: &str, match_expressions: &[Expression<'_>], patch: &mut Patch) {
        let rules = match self {
            Self::Attract => "/spec/affinity/podAffinity",
            Self::Repel => "/spec/affinity/podAntiAffinity",
        };
        patch.ensure_map("/spec/affinity", spec.affinity.is_some());
        patch.ensure_map(rules, self.rules(spec).is_some());
        let list = [rules, "/requiredDuringSchedulingIgnoredDuringExecution"].concat();
        let term = NewTerm { label_selector: Selector { match_expressions }, topology_key };
        patch.append(&list, self.terms(spec).is_some(), &term);
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NewTerm<'a> {
    label_selector: Selector<'a>,
    topology_key: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Selector<'a> {
    match_expressions: &'a [Expression<'a>],
}

#[derive(Serialize)]
struct Expression<'a> {
    key: &'a str,
    operator: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<[&'a str; 1]>,
}

fn is_in<'a>(label: &'a str, value: &'a str) -> Expression<'a> {
    Expression { key: label, operator: "In", values: Some([value]) }
}
