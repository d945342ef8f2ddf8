//! The view of a toleration.

use crate::base::text::Text;
use serde::Deserialize;

/// The taints that mark a lost node, and that make Kubernetes evict its pods.
pub const NODE_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// An entry of a pod's `tolerations`. The strings are boxed, so that a long list of empty entries takes little memory.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a toleration")]
pub struct Toleration<'a> {
    key: Option<Box<Text<'a>>>,
    effect: Option<Box<Text<'a>>>,
    toleration_seconds: Option<Box<i64>>,
}

impl Toleration<'_> {
    /// Whether the toleration determines how long the pod stays on a node with this `taint`.
    pub fn delays_eviction_for(&self, taint: &str) -> bool {
        ["", taint].contains(&text(&self.key)) && ["", "NoExecute"].contains(&text(&self.effect))
    }

    /// Whether this equals the default that the API server adds to a pod that does not tolerate one of the
    /// [`NODE_TAINTS`].
    pub fn is_like_default(&self) -> bool {
        NODE_TAINTS.contains(&text(&self.key)) && self.toleration_seconds.as_deref() == Some(&300)
    }
}

fn text<'a>(field: &'a Option<Box<Text<'_>>>) -> &'a str {
    field.as_deref().map_or("", |text| text)
}
