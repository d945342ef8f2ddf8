//! The files that a job would get once all its pods run.

use super::Input;
use crate::files::{self, Entry, Files, Roster};
use std::net::Ipv4Addr;

/// `None` when the template's ConfigMap is not among the inputs.
pub fn render(
    input: &Input,
    template: &str,
    job: &str,
    namespace: &str,
    mut members: Vec<Entry>,
) -> Option<Result<Files, String>> {
    let config_map = input.documents.iter().rev().find(|found| {
        found.object["kind"] == "ConfigMap"
            && found.object["metadata"]["name"] == template
            && found.namespace == namespace
    })?;
    for member in &mut members {
        member.ip = Some(Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits() + member.index).to_string());
        member.node = Some(format!("node-{}", member.index));
        member.ready = true;
    }
    Some(files::templates(template, Some(&config_map.object)).and_then(|templates| {
        files::render(template, &templates, &Roster::new(job, namespace, members)).map_err(|error| error.to_string())?
    }))
}
