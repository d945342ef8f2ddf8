//! One incident, as it is stored and shown.

use crate::{
    base::{findings::truncate, text::strip_control_sequences},
    contract::error_output,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

/// The most bytes of last words.
const MOST_OUTPUT: usize = 4096;
/// That of any name in Kubernetes.
const LONGEST_NAME: usize = 253;

/// The failure of a running group, by the member that failed first.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    pub time: Time,
    #[serde(default)]
    pub group: String,
    /// The host name of the culprit.
    pub member: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub reason: IncidentReason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The launcher, if the `output` is its own. What an MPI worker's ranks print goes there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_of: Option<String>,
}

/// How a member has failed. Within one second, each is more likely a cause than those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum IncidentReason {
    NodeLost,
    Evicted,
    Deleted,
    OOMKilled,
    Silent,
    Exited,
}

impl IncidentReason {
    pub const ALL: [Self; 6] =
        [Self::NodeLost, Self::Evicted, Self::Deleted, Self::OOMKilled, Self::Silent, Self::Exited];
}

impl Incident {
    /// Says what happened, with none of the output.
    pub fn describe(&self) -> String {
        let Self { member, node, .. } = self;
        let place = node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        match (self.reason, self.exit_code) {
            (IncidentReason::NodeLost, _) => format!("{member}{place} was lost with its node"),
            (IncidentReason::Evicted, _) => format!("{member}{place} was evicted"),
            (IncidentReason::Deleted, _) => format!("{member}{place} was deleted"),
            (IncidentReason::OOMKilled, _) => format!("{member}{place} ran out of memory"),
            (IncidentReason::Silent, _) => format!("{member}{place} ended the attempt, as no member wrote any output"),
            (IncidentReason::Exited, Some(code)) => format!("{member}{place} exited with {code}"),
            (IncidentReason::Exited, None) => format!("{member}{place} exited"),
        }
    }

    /// The line of the output that says most about the failure.
    pub fn headline(&self) -> Option<String> {
        error_output::headline(self.output.as_ref()?)
    }

    /// The same within its limits, and with nothing that would steer a terminal. Users write both logs and ConfigMaps.
    pub(super) fn sanitized(self) -> Self {
        let name = |name: String| truncate(name.replace(char::is_control, " "), LONGEST_NAME);
        let output = self.output.map(|output| {
            let output = strip_control_sequences(&output);
            output[output.ceil_char_boundary(output.len().saturating_sub(MOST_OUTPUT))..].to_owned()
        });
        let (node, output_of) = (self.node.map(name), self.output_of.map(name));
        Self { group: name(self.group), member: name(self.member), node, output, output_of, ..self }
    }
}
