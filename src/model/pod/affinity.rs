//! The view of a pod's required pod affinity and anti-affinity, and of its preferred node affinity.

use crate::base::text::Text;
use serde::Deserialize;

/// A pod's `spec.affinity`.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an affinity")]
pub struct Affinity<'a> {
    pub node_affinity: Option<NodeRules<'a>>,
    pub pod_affinity: Option<Rules<'a>>,
    pub pod_anti_affinity: Option<Rules<'a>>,
}

/// A `nodeAffinity`.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "node affinity rules")]
pub struct NodeRules<'a> {
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Option<Vec<PreferredTerm<'a>>>,
}

/// One preferred term of a node affinity.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a preferred scheduling term")]
pub struct PreferredTerm<'a> {
    preference: Option<Preference<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a node selector term")]
struct Preference<'a> {
    match_fields: Option<Vec<FieldRequirement<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a node selector requirement")]
struct FieldRequirement<'a> {
    values: Option<Vec<Text<'a>>>,
}

impl PreferredTerm<'_> {
    /// Whether the term selects or excludes this `node` by its name.
    pub fn names(&self, node: &str) -> bool {
        let fields = self.preference.iter().flat_map(|preference| &preference.match_fields).flatten();
        fields.flat_map(|field| &field.values).flatten().any(|value| *value == node)
    }
}

/// A `podAffinity` or a `podAntiAffinity`.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "affinity rules")]
pub struct Rules<'a> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<Vec<Term<'a>>>,
}

/// One required term.
#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase", expecting = "an affinity term")]
pub struct Term<'a> {
    pub topology_key: Text<'a>,
    label_selector: Option<Selector<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a label selector")]
struct Selector<'a> {
    match_expressions: Option<Vec<Expression<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a selector's expression")]
struct Expression<'a> {
    #[serde(default)]
    key: Text<'a>,
}

impl Term<'_> {
    /// Whether one of the term's match expressions uses this label.
    pub fn selects_on(&self, label: &str) -> bool {
        let expressions = self.label_selector.iter().flat_map(|selector| &selector.match_expressions);
        expressions.flatten().any(|expression| expression.key == label)
    }
}
