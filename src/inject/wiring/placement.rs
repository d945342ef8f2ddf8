//! The affinity terms that keep a group together, other groups out, and new pods off the job's suspect nodes.
//!
//! A *topology* is a node label, and a *domain* the nodes that share one value of it, such as a rack.

use super::{Label, NewPod};
use crate::{
    base::findings::Findings,
    model::pod::{
        PatchBuilder, Spec,
        affinity::{Rules, Term},
    },
};
use json_patch::jsonptr::Pointer;
use k8s_openapi::{
    api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, PreferredSchedulingTerm},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};

const AFFINITY: &Pointer = Pointer::from_static("/spec/affinity");
const NODE_AFFINITY: &Pointer = Pointer::from_static("/spec/affinity/nodeAffinity");
/// The highest weight that Kubernetes allows.
const MAX_WEIGHT: i32 = 100;

/// Makes the pod prefer any node to those that the record of the user's object named `job` lists. This is only a
/// preference, so that a job still runs in a full cluster.
pub fn avoid_suspect_nodes(pod: &NewPod<'_>, job: &str, patch: &mut PatchBuilder) {
    let nodes = pod.settings.records.avoided_nodes(pod.member.group.hosts.namespace, job).unwrap_or_default();
    let rules = pod.spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let terms = rules.and_then(|rules| rules.preferred.as_ref());
    // A pod is admitted again after another webhook has changed it.
    for node in nodes.into_iter().filter(|node| !terms.into_iter().flatten().any(|term| term.names(node))) {
        // A node's hostname label need not equal its name.
        let (key, operator) = ("metadata.name".to_owned(), "NotIn".to_owned());
        let match_fields = Some(vec![NodeSelectorRequirement { key, operator, values: Some(vec![node]) }]);
        let preference = NodeSelectorTerm { match_fields, match_expressions: None };
        patch.ensure_map(AFFINITY, pod.spec.affinity.is_some());
        patch.ensure_map(NODE_AFFINITY, rules.is_some());
        let list = NODE_AFFINITY.with_trailing_token("preferredDuringSchedulingIgnoredDuringExecution");
        patch.append(&list, terms.is_some(), PreferredSchedulingTerm { preference, weight: MAX_WEIGHT });
    }
}

/// `rollcall.dev/colocate-topology`: schedules the group into one domain, which it may share with other groups.
pub(super) fn colocate(pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    let Some(topology) = pod.member.options.colocate_topology else { return };
    let label = pod.group_label;
    if !Side::Affinity.terms_on(pod.spec, topology).any(|term| term.selects_on(label.key)) {
        Side::Affinity.append(pod.spec, topology, vec![requirement(label, "In")], patch);
    }
    warn_about_user_affinity(pod, findings);
}

/// Schedules the pods with `label` into one domain, and keeps out pods that have another value of that label. A pod
/// that already has both affinity and anti-affinity terms for this topology is left unchanged.
pub fn reserve_domain(spec: &Spec<'_>, topology: &str, label: Label<'_>, patch: &mut PatchBuilder) {
    let has_terms = |side: Side| side.terms_on(spec, topology).next().is_some();
    if has_terms(Side::Affinity) && has_terms(Side::AntiAffinity) {
        return;
    }
    let has_label = LabelSelectorRequirement { key: label.key.to_owned(), operator: "Exists".to_owned(), values: None };
    Side::Affinity.append(spec, topology, vec![requirement(label, "In")], patch);
    Side::AntiAffinity.append(spec, topology, vec![has_label, requirement(label, "NotIn")], patch);
}

/// Warns if a pod that Rollcall places also has a required pod affinity term from the user.
pub fn warn_about_user_affinity(pod: &NewPod<'_>, findings: &mut Findings) {
    let is_ours = |term: &Term<'_>| pod.placement_labels.iter().any(|label| term.selects_on(label));
    if !Side::Affinity.terms(pod.spec).unwrap_or_default().iter().all(is_ours) {
        findings.warn(
            "spec.affinity.podAffinity has a required term, which either disables exclusive placement or can leave \
             the pod Pending, because one pod must match all terms: make it preferred, or use node affinity",
        );
    }
}

fn requirement(label: Label<'_>, operator: &str) -> LabelSelectorRequirement {
    LabelSelectorRequirement {
        key: label.key.to_owned(),
        operator: operator.to_owned(),
        values: Some(vec![label.value.to_owned()]),
    }
}

#[derive(Clone, Copy)]
enum Side {
    Affinity,
    AntiAffinity,
}

impl Side {
    fn pointer(self) -> &'static Pointer {
        match self {
            Self::Affinity => const { Pointer::from_static("/spec/affinity/podAffinity") },
            Self::AntiAffinity => const { Pointer::from_static("/spec/affinity/podAntiAffinity") },
        }
    }

    fn rules<'s>(self, spec: &'s Spec<'s>) -> Option<&'s Rules<'s>> {
        let affinity = spec.affinity.as_ref()?;
        match self {
            Self::Affinity => affinity.pod_affinity.as_ref(),
            Self::AntiAffinity => affinity.pod_anti_affinity.as_ref(),
        }
    }

    /// The required terms, or `None` when the pod has no such list.
    fn terms<'s>(self, spec: &'s Spec<'s>) -> Option<&'s [Term<'s>]> {
        self.rules(spec)?.required.as_deref()
    }

    fn terms_on<'s>(self, spec: &'s Spec<'s>, topology: &'s str) -> impl Iterator<Item = &'s Term<'s>> {
        self.terms(spec).into_iter().flatten().filter(move |term| term.topology_key == topology)
    }

    fn append(self, spec: &Spec<'_>, topology: &str, selects: Vec<LabelSelectorRequirement>, patch: &mut PatchBuilder) {
        let term = PodAffinityTerm {
            label_selector: Some(LabelSelector { match_expressions: Some(selects), match_labels: None }),
            topology_key: topology.to_owned(),
            ..PodAffinityTerm::default()
        };
        patch.ensure_map(AFFINITY, spec.affinity.is_some());
        patch.ensure_map(self.pointer(), self.rules(spec).is_some());
        let list = self.pointer().with_trailing_token("requiredDuringSchedulingIgnoredDuringExecution");
        patch.append(&list, self.terms(spec).is_some(), term);
    }
}
