//! The data that templates can use. The field names are documented in the user manual.

use crate::model::group::{Group, Hosts};
use serde::{Deserialize, Serialize};

/// A job, and every member that it should have.
#[derive(Debug, Serialize, Deserialize)]
pub struct Roster {
    pub name: String,
    pub namespace: String,
    pub size: usize,
    /// Whether every member has an IP.
    pub complete: bool,
    pub members: Vec<RosterEntry>,
}

/// One member, whether or not its pod exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RosterEntry {
    /// The member's hostname.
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
    /// The roster of the job `name`, whose `members` are in the order of their indices.
    pub fn new(name: &str, namespace: &str, members: Vec<RosterEntry>) -> Self {
        let complete = members.iter().all(|member| member.ip.is_some());
        Self { name: name.to_owned(), namespace: namespace.to_owned(), size: members.len(), complete, members }
    }
}

impl RosterEntry {
    /// What is known of the host `index` before its pod exists.
    pub fn new(hosts: &Hosts<'_>, index: u32, slots: u32) -> Self {
        Self {
            name: hosts.name(index),
            index,
            address: hosts.address(index),
            ip: None,
            node: None,
            slots,
            subgroup: None,
            ready: false,
        }
    }

    /// An entry for a pod that belongs to the job but is not a member, and so has only a `name`.
    pub fn non_member(name: &str) -> Self {
        let name = name.to_owned();
        Self { name, index: 0, address: String::new(), ip: None, node: None, slots: 0, subgroup: None, ready: false }
    }

    /// What is known of a group's member `index` before its pod exists.
    pub fn in_group(group: &Group<'_>, index: u32, slots: u32) -> Self {
        Self { subgroup: group.layout.subgroup(index), ..Self::new(&group.hosts, index, slots) }
    }
}
