//! The errors that prevent a root's objects from reaching their desired state.

use crate::{live::cache::Key, model::custom_resource::State};

/// An error that stops a reconcile. The reconcile is retried with back-off.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0} exists and belongs to something else: delete it, or use another name")]
    NameTaken(Key),
    #[error("waiting for the old {0} to be deleted")]
    Terminating(Key),
    #[error("{0}")]
    Invalid(String),
    #[error("cannot write {key}: {message}")]
    Refused { key: Key, code: u16, message: String },
    /// An error that is expected to clear by itself. Transient errors are logged, and not reported to users.
    #[error("{0}")]
    Transient(String),
}

impl Problem {
    /// The state to show in the root's status, or `None` if the problem is not reported to users.
    pub fn state(&self) -> Option<State> {
        match self {
            Self::NameTaken(_) => Some(State::NameTaken),
            Self::Terminating(_) => Some(State::Terminating),
            Self::Invalid(_) => Some(State::Invalid),
            Self::Refused { .. } => Some(State::Refused),
            Self::Transient(_) => None,
        }
    }

    /// The reason code, for events, metrics and the log.
    pub fn reason(&self) -> String {
        self.state().map_or_else(|| "Retry".to_owned(), |state| state.to_string())
    }
}
