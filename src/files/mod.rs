//! Files that follow the job: a tenant's Jinja templates, rendered with the live membership.

mod render;

pub use render::{render, serve_request};

use crate::{
    findings::Findings,
    group::Member,
    launcher::AGENT_CONTAINER,
    pod::{Patch, Spec, Volume},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A ConfigMap must have this label, with the value `true`, to serve as a template.
pub const TEMPLATE_LABEL: &str = "rollcall.dev/template";
const VOLUME: Volume = Volume { name: "rollcall-files", path: "/etc/rollcall" };

/// File names, and their templates or contents.
pub type Files = BTreeMap<String, String>;

pub fn config_name(job: &str) -> String {
    format!("{job}-files")
}

/// Mounts the job's files in each of the user's containers.
pub fn attach(job: &str, spec: &Spec<'_>, patch: &mut Patch, findings: &mut Findings) {
    let containers = spec.all_containers().filter(|(_, container)| container.name.0 != AGENT_CONTAINER);
    VOLUME.attach(json!({"configMap": {"name": config_name(job)}}), spec, containers, patch, findings);
}

/// What a template sees.
#[derive(Debug, Serialize, Deserialize)]
pub struct Roster {
    pub name: String,
    pub namespace: String,
    pub size: usize,
    pub complete: bool,
    pub members: Vec<Entry>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub index: u32,
    pub address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub slots: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subgroup: Option<u32>,
    pub ready: bool,
}

impl Roster {
    pub fn new(name: &str, namespace: &str, members: Vec<Entry>) -> Self {
        let complete = members.iter().all(|member| member.ip.is_some());
        Self { name: name.to_owned(), namespace: namespace.to_owned(), size: members.len(), complete, members }
    }
}

impl Entry {
    /// What is known of a group's pod `index` before it exists.
    pub fn in_group(leader: &Member<'_>, index: u32, slots: u32) -> Self {
        let (name, address, subgroup) = (leader.pod_name(index), leader.address(index), leader.layout.subgroup(index));
        Self { name, index, address, slots, subgroup, ..Self::default() }
    }
}

/// The templates in `config_map`, which is what was found under `name`.
pub fn templates(name: &str, config_map: Option<&Value>) -> Result<Files, String> {
    let Some(found) = config_map.filter(|found| found["metadata"]["labels"][TEMPLATE_LABEL] == "true") else {
        return Err(format!(
            "template {name} is missing: create a ConfigMap of that name, labelled {TEMPLATE_LABEL}=true"
        ));
    };
    if let Some(key) = found["binaryData"].as_object().and_then(|binary| binary.keys().next()) {
        return Err(format!("template {name}, key {key}: a template must be text: move it from binaryData to data"));
    }
    Option::<Files>::deserialize(&found["data"])
        .map(Option::unwrap_or_default)
        .map_err(|error| format!("template {name}: {error}"))
}
