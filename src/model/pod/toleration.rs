//! The view of a toleration.

use crate::base::text::Text;
use serde::Deserialize;

/// The taint of a node that has stopped reporting.
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
/// The API server adds a toleration of this length to a pod that does not tolerate the taint.
const DEFAULT_SECONDS: i64 = 300;

/// An entry of a pod's `tolerations`. The strings are boxed, so that a long list of empty entries takes little memory.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a toleration")]
pub struct Toleration<'a> {
    key: Option<Box<Text<'a>>>,
    effect: Option<Box<Text<'a>>>,
    toleration_seconds: Option<Box<i64>>,
}

impl Toleration<'_> {
    /// Whether the toleration determines how long the pod stays on an unreachable node, and is not Kubernetes' default.
    pub fn is_own_for_unreachable_node(&self) -> bool {
        let (key, effect) = (text(&self.key), text(&self.effect));
        let is_default = key == UNREACHABLE_TAINT && self.toleration_seconds.as_deref() == Some(&DEFAULT_SECONDS);
        ["", UNREACHABLE_TAINT].contains(&key) && ["", "NoExecute"].contains(&effect) && !is_default
    }
}

fn text<'a>(field: &'a Option<Box<Text<'_>>>) -> &'a str {
    field.as_deref().map_or("", |text| text)
}
