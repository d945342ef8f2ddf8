//! Whether a pod's spec allows only one node.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorTerm};
use serde::Deserialize;

/// The label whose value is different on every node.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// A pod's `nodeSelector`. Kueue's topology-aware scheduling sets the hostname.
#[derive(Default, Deserialize)]
pub(super) struct NodeLabels {
    #[serde(rename = "kubernetes.io/hostname")]
    hostname: Option<String>,
}

/// A pod's `affinity`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

/// Whether a pod with this node `selector` and this `affinity` can run on only one node.
pub(super) fn is_pinned(selector: &NodeLabels, affinity: &Affinity) -> bool {
    let terms = affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
    let mut nodes = terms.map(only_node);
    selector.hostname.is_some() || nodes.next().flatten().is_some_and(|first| nodes.all(|node| node == Some(first)))
}

/// The node that a `term` names, if it allows no other.
fn only_node(term: &NodeSelectorTerm) -> Option<&String> {
    let by_label = term.match_expressions.iter().flatten().filter(|found| found.key == HOSTNAME_LABEL);
    let mut requirements = by_label.chain(term.match_fields.iter().flatten()).filter(|found| found.operator == "In");
    requirements.find_map(|found| found.values.as_ref().filter(|values| values.len() == 1)?.first())
}
