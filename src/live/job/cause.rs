//! Why a job is not whole, and which of several reasons comes first.

use serde::Serialize;

/// Why a job is not whole.
#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub reason: Reason,
    /// The hostname of the member at fault, if the cause concerns one member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    pub message: String,
    /// The impact of the problem and how to avoid it. The note changes over time, so it is left out of events and of
    /// the start barrier's ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The kinds of cause, in order of precedence. No reason can be a consequence of a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Reason {
    /// The job cannot be read, or can be read only in part.
    Unreadable,
    /// A pod has Rollcall's annotations, but has missed admission.
    NotWired,
    Refused,
    Gated,
    Unschedulable,
    NoImage,
    /// The controller has stopped reconciling the namespace, which takes too much of its memory.
    OverBudget,
    CannotStart,
    Unreachable,
    /// A pod is still terminating well after its grace period, and blocks its replacement.
    NotDeleted,
    /// The Service is missing, or does not give the members DNS names.
    Service,
    TemplateFailed,
    Crashing,
    Failed,
    /// Rollcall cannot create one of the job's objects.
    Objects,
    /// A pod is waiting for something that cannot happen, or that has made no progress.
    Stalled,
    Missing,
    Terminating,
    Starting,
    NotReady,
    /// A pod and its owner are both missing. Controllers create the owner once the earlier members exist.
    NotYetDue,
    Waiting,
    /// Another controller runs the job.
    Delegated,
    /// Kueue keeps the job suspended.
    Queued,
}

impl Cause {
    /// A cause that concerns no particular member.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, member: None, message: message.into(), note: None }
    }

    /// A cause that concerns the member with hostname `host`.
    pub fn of_member(reason: Reason, host: &str, message: String) -> Self {
        Self { member: Some(host.to_owned()), ..Self::new(reason, message) }
    }

    /// Whether the cause is a real problem, and not a normal step of starting.
    pub fn is_obstacle(&self) -> bool {
        self.reason <= Reason::Stalled
    }
}
