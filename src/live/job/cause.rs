//! Why a job is not whole, and which of several reasons comes first.

use serde::Serialize;

/// Why a job is not whole.
#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub reason: Reason,
    /// The host name of the member, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    pub message: String,
    /// What it costs meanwhile, and how to avoid that. It changes with the time, so no event or barrier repeats it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The kinds of cause. None can be an echo of a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Reason {
    /// The job cannot be read, or not enough of it.
    Unreadable,
    Refused,
    Gated,
    Unschedulable,
    NoImage,
    CannotStart,
    Unreachable,
    /// A pod is still there well after its grace period, and keeps the place of a new one.
    NotDeleted,
    /// The Service is missing, or gives the members no addresses.
    Service,
    TemplateFailed,
    Crashing,
    Failed,
    /// Rollcall cannot make one of the job's objects.
    Objects,
    /// A pod waits for what cannot come, or has shown no sign of coming.
    Stalled,
    Missing,
    Terminating,
    Starting,
    NotReady,
    /// A pod is missing, and so is what would make it. Controllers make that once the earlier members are there.
    NotYetDue,
    Waiting,
    /// Another controller runs the job.
    Delegated,
    /// Kueue keeps the job suspended.
    Queued,
}

impl Cause {
    /// A cause that lies with no member.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, member: None, message: message.into(), note: None }
    }

    /// A cause that lies with the member whose host name this is.
    pub fn of_member(reason: Reason, host: &str, message: String) -> Self {
        Self { member: Some(host.to_owned()), ..Self::new(reason, message) }
    }

    /// Whether it is more than a step of an ordinary start.
    pub fn is_obstacle(&self) -> bool {
        self.reason <= Reason::Stalled
    }
}
