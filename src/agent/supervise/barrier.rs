//! What the supervisor remembers of its barrier.

use super::group::Event;
use crate::contract::barrier::{HeadState, MountedBarrier};
use std::{mem, net::IpAddr, time::SystemTime};

/// The current pod of each index.
pub struct Members {
    barrier: MountedBarrier,
    written: Option<SystemTime>,
    uids: Vec<String>,
}

impl Members {
    /// Those that the `barrier` lists.
    pub fn new(barrier: MountedBarrier) -> Self {
        Self { barrier, written: None, uids: Vec::new() }
    }

    /// The UID of the member `index`. A barrier that has been deleted leaves the last list in force.
    pub fn uid(&mut self, index: usize) -> Option<&str> {
        let written = self.barrier.members_modified();
        if written != self.written
            && let Some(uids) = self.barrier.members()
        {
            (self.written, self.uids) = (written, uids);
        }
        self.uids.get(index).map(String::as_str).filter(|uid| !uid.is_empty())
    }

    /// Whether the barrier is open to this pod: it is current, and Kubernetes takes every member to be there.
    pub fn is_present(&self, uid: &str) -> bool {
        self.barrier.check(uid).is_ok()
    }
}

/// Follows what a barrier says of the head.
#[derive(Default)]
pub struct HeadWatch {
    /// The head that this member has joined, once the barrier has listed it. Until then it is the barrier that is behind.
    confirmed: Option<IpAddr>,
}

impl HeadWatch {
    /// What the barrier's `entry` now means for a member that has `joined` the head with this IP.
    pub fn news(&mut self, entry: HeadState, joined: Option<IpAddr>) -> Option<Event> {
        let HeadState::At(listed) = entry else { return Some(Event::GroupFinished) };
        if listed.is_empty() {
            return None;
        }
        let before = mem::replace(&mut self.confirmed, joined.filter(|head| listed.contains(head)));
        (joined.is_some() && before == joined && self.confirmed.is_none()).then_some(Event::HeadReplaced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_replaced_only_once_the_barrier_has_moved_on_from_it() {
        let mut watch = HeadWatch::default();
        let is_replaced = ["10.0.0.1", "", "10.0.0.2", "", "10.0.0.3", "10.0.0.3"].map(|listed| {
            watch.news(HeadState::At(Vec::from_iter(listed.parse().ok())), "10.0.0.2".parse().ok()).is_some()
        });
        assert_eq!(is_replaced, [false, false, false, false, true, false]);
    }
}
