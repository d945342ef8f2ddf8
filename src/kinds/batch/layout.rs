//! Writing the layout onto a parent's pod templates.
//!
//! A Job's pod does not record how many other pods there are, and admission never calls the API server. So the parts of
//! the group are written into an annotation on each template, which the pods inherit.

use super::{
    keys,
    parent::{JobTemplate, MAX_PARTS, Parent},
};
use crate::{
    base::names::MAX_LABEL_LENGTH,
    model::{
        group::{self, Part, Parts},
        pod::{Metadata, PatchBuilder},
    },
};
use json_patch::jsonptr::Pointer;
use serde_json::json;
use std::collections::HashMap;

/// Parses the layout annotation. Its size is bounded here because the value may never have passed through admission,
/// and every member's name repeats the name of its part.
pub fn parse(layout: &str) -> Option<Parts> {
    let parts: Vec<Part> = serde_json::from_str(layout).ok()?;
    let is_within_limits = parts.len() <= MAX_PARTS && parts.iter().all(|part| part.name.len() <= MAX_LABEL_LENGTH);
    Parts::new(is_within_limits.then_some(parts)?)
}

/// Sets the layout annotation and the kind label on each template in the group, and removes both from the other
/// templates.
///
/// Pod templates are almost always immutable. So as long as the group is the same as in the `old` version, the
/// templates keep exactly the stored layout. If a client has dropped the layout by replacing the list of templates, it
/// is restored.
pub fn write(parent: &Parent<'_>, old: Option<&Parent<'_>>, patch: &mut PatchBuilder) {
    let parts = parent.parts();
    let current = parts.as_ref().map(|parts| json!(parts.list()).to_string());
    let stored: Option<HashMap<&str, &str>> = old
        .filter(|old| old.lacks_layout() || old.parts() == parts)
        .map(|old| old.templates.iter().filter_map(|template| Some((template.name, template.layout()?))).collect());

    for template in &parent.templates {
        let layout = match &stored {
            _ if template.part().is_none() => None,
            Some(stored) => stored.get(template.name).copied(),
            None => current.as_deref(),
        };
        write_one(template, layout, parent.kind.as_str(), patch);
    }
}

fn write_one(template: &JobTemplate<'_>, layout: Option<&str>, kind: &str, patch: &mut PatchBuilder) {
    let Some(metadata) = &template.pod.metadata else { return };
    let at = template.pod_pointer().with_trailing_token("metadata");
    if template.layout() != layout {
        patch.set_or_remove(&at.with_trailing_token("annotations"), group::keys::LAYOUT, layout);
    }
    write_label(metadata, &at, layout.and(Some(kind)), patch);
}

/// Sets or removes the label [`keys::KIND`] in `metadata`, whose JSON pointer is `at`.
pub fn write_label(metadata: &Metadata<'_>, at: &Pointer, kind: Option<&str>, patch: &mut PatchBuilder) {
    if metadata.labels().get(keys::KIND) != kind {
        let labels = at.with_trailing_token("labels");
        patch.ensure_map(&labels, metadata.has_labels());
        patch.set_or_remove(&labels, keys::KIND, kind);
    }
}
