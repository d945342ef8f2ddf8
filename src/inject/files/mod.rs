//! Generated files: a tenant's Jinja templates, rendered with the job's current members.

mod render;
mod roster;

pub use render::{Rendered, Renderer, render, serve_request};
pub use roster::{Roster, RosterEntry};

use crate::{
    base::{findings::Findings, objects},
    inject::barrier,
    model::pod::{Mount, PatchBuilder, Spec},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use std::collections::BTreeMap;

/// A ConfigMap must have this label, with the value `true`, to serve as a template.
pub const TEMPLATE_LABEL: &str = "rollcall.dev/template";
/// The name of the volume with the rendered files.
pub const VOLUME: &str = "rollcall-files";
/// The directory with the rendered files.
pub const DIR: &str = "/etc/rollcall";
const MOUNT: Mount = Mount { name: VOLUME, path: DIR };

/// File names, and their templates or contents.
pub type Files = BTreeMap<String, String>;

/// The name of the ConfigMap with a job's rendered files.
pub fn config_name(job: &str) -> String {
    format!("{job}-files")
}

/// Mounts the job's files in each of the user's containers.
pub fn attach(job: &str, spec: &Spec<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    let containers = spec.all_containers().filter(|container| !barrier::is_own(*container));
    MOUNT.attach(objects::config_map_volume(&config_name(job)), spec, containers, patch, findings);
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TemplateView {
    metadata: Option<MetadataView>,
    data: Option<Files>,
    binary_data: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
struct MetadataView {
    labels: Option<BTreeMap<String, Value>>,
}

/// The error message for a template ConfigMap that does not exist.
pub fn missing(name: &str) -> String {
    format!("template {name} is missing: create a ConfigMap of that name, labelled {TEMPLATE_LABEL}=true")
}

/// Returns the templates in `config_map`, the result of looking up `name`, or an error message for the user.
pub fn templates(name: &str, config_map: Option<&Value>) -> Result<Files, String> {
    let found = TemplateView::deserialize(config_map.ok_or_else(|| missing(name))?)
        .map_err(|error| format!("template {name}: {error}"))?;
    let labels = found.metadata.and_then(|metadata| metadata.labels).unwrap_or_default();
    if labels.get(TEMPLATE_LABEL).is_none_or(|value| value != "true") {
        return Err(missing(name));
    }
    if let Some(key) = found.binary_data.unwrap_or_default().keys().next() {
        return Err(format!("template {name}, key {key}: a template must be text: move it from binaryData to data"));
    }
    Ok(found.data.unwrap_or_default())
}
