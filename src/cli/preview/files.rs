//! The files that a job would get once all its pods run.

use crate::inject::files::{self, Rendered, Roster, RosterEntry};
use serde_json::Value;
use std::net::Ipv4Addr;

const FIRST_IP: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

/// The member with a placeholder IP address and node.
pub fn as_if_running(member: RosterEntry) -> RosterEntry {
    RosterEntry {
        ip: Some(Ipv4Addr::from_bits(FIRST_IP.to_bits() + member.index).to_string()),
        node: Some(format!("node-{}", member.index)),
        ready: true,
        ..member
    }
}

/// Renders the templates in `config_map`, or returns what is wrong with them.
pub fn render(name: &str, config_map: &Value, roster: &Roster) -> Result<Rendered, String> {
    let templates = files::templates(name, Some(config_map))?;
    files::render(name, &templates, roster).map_err(|error| error.to_string())?
}
