//! What `rollcall preview` needs from a kind.

use crate::model::group::Layout;
use serde_json::Value;

/// Which pods a parent would have.
pub trait Planning {
    /// Whether the webhooks' match conditions exclude this parent, so that it never reaches Rollcall.
    fn is_skipped(&self, parent: &Value) -> bool;

    /// The groups to show for `parent`, an admitted object of a `kind` that one of the routes handles.
    fn planned_groups<'a>(
        &self,
        kind: &str,
        parent: &'a Value,
        namespace: &'a str,
    ) -> serde_json::Result<Vec<Box<dyn PlannedGroup + 'a>>>;
}

/// A group that a parent would have, before any of its pods exists.
pub trait PlannedGroup {
    /// A heading, such as `2 groups of 8 pods`.
    fn title(&self) -> String;

    /// A line to print below the heading.
    fn note(&self) -> Option<String> {
        None
    }

    /// `None` when the parent gives no usable size.
    fn layout(&self) -> Option<Layout>;

    /// The path of the parent's field that gives the size.
    fn size_field(&self) -> String;

    /// The pod `index` as its controller would send it to the API server.
    fn pod(&self, index: u32) -> Option<Value>;

    /// The slots of the pod `index`.
    fn slots(&self, index: u32) -> u32;
}
