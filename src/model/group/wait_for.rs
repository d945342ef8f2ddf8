//! The values of `rollcall.dev/wait-for`.

use std::{
    fmt::{self, Display},
    num::NonZeroU16,
};

/// What a pod waits for before its containers start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitFor {
    None,
    /// Wait until every member is present.
    Group,
    /// Wait until the head accepts a connection on this port.
    Head(NonZeroU16),
}

impl WaitFor {
    /// Reads the annotation's value.
    pub(super) fn parse(value: &str) -> Option<Self> {
        match value.split_once(':').map(|(target, port)| (target.trim(), port.trim())) {
            Some(("head", port)) => port.parse().ok().map(Self::Head),
            Some(_) => None,
            None => [Self::None, Self::Group].into_iter().find(|known| known.to_string() == value.trim()),
        }
    }
}

impl Display for WaitFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Group => f.write_str("group"),
            Self::Head(port) => write!(f, "head:{port}"),
        }
    }
}
