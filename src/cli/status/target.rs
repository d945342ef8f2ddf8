//! Naming a job on the command line.

use crate::{
    base::names,
    kinds::{JOB_KINDS, JobKind},
};
use std::{fmt, str::FromStr};

/// One job, as in `lws/chat`.
#[derive(Clone)]
pub struct Target {
    pub kind: &'static JobKind,
    pub name: String,
}

impl Target {
    /// A label selector that matches the job's pods, and possibly other pods.
    pub(super) fn pod_selector(&self) -> String {
        self.kind.pod_label.map(|label| format!("{label}={}", self.name)).unwrap_or_default()
    }
}

/// The kind may also be written as kubectl prints it: in full, in the plural, or with its API group.
impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').unwrap_or((text, ""));
        let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
        let matches_kind = |known: &&str| kind == *known || kind.strip_suffix('s') == Some(known);
        match JOB_KINDS.iter().find(|found| found.names.iter().any(matches_kind)) {
            Some(found) if names::is_dns_subdomain(name) => Ok(Self { kind: found, name: name.to_owned() }),
            _ => {
                let kinds: Vec<&str> = JOB_KINDS.iter().filter_map(|found| found.names.first().copied()).collect();
                Err(format!("expected KIND/NAME, where KIND is one of {}", kinds.join(", ")))
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.names.first().unwrap_or(&self.kind.kind.name), self.name)
    }
}
