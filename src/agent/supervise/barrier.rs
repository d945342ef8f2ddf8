//! What a supervisor learns from its start barrier after its pod has started.

use super::group::Event;
use crate::contract::barrier::{HeadState, MountedBarrier};
use std::{mem, net::IpAddr, time::SystemTime};

/// The current pod of each index.
pub struct MemberList {
    barrier: MountedBarrier,
    modified: Option<SystemTime>,
    uids: Vec<String>,
}

impl MemberList {
    pub fn new(barrier: MountedBarrier) -> Self {
        Self { barrier, modified: None, uids: Vec::new() }
    }

    /// The UID of the member `index`. If the barrier has been deleted, the last list stays in force.
    pub fn uid(&mut self, index: usize) -> Option<&str> {
        let modified = self.barrier.members_modified();
        if modified != self.modified
            && let Some(uids) = self.barrier.members()
        {
            (self.modified, self.uids) = (modified, uids);
        }
        self.uids.get(index).map(String::as_str).filter(|uid| !uid.is_empty())
    }

    /// Whether the barrier is open to this pod, which means that Kubernetes finds every member present.
    pub fn is_released(&self, uid: &str) -> bool {
        self.barrier.check(uid).is_ok()
    }
}

/// Whether the `barrier` says that the group of the pod with this `uid` has finished. A barrier that an earlier job of
/// the same name has left behind does not list the pod.
pub fn has_group_finished(barrier: &MountedBarrier, uid: &str) -> bool {
    let is_finished = || barrier.head() == HeadState::Finished;
    // The head is read again, because the kubelet may have replaced the files just before the members were read.
    is_finished()
        && barrier.members().is_some_and(|members| members.iter().any(|member| member == uid))
        && is_finished()
}

/// Notices when the barrier names another pod as the head.
#[derive(Default)]
pub struct HeadWatch {
    /// The head that this member has joined, once the barrier has listed it. Until then, the barrier is out of date.
    confirmed: Option<IpAddr>,
}

impl HeadWatch {
    /// What the barrier's `state` means for a member that has `joined` the head with this IP.
    pub fn check(&mut self, state: HeadState, joined: Option<IpAddr>) -> Option<Event> {
        let HeadState::At(listed) = state else { return None };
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
    fn a_head_counts_as_replaced_only_after_the_barrier_has_listed_it() {
        let mut watch = HeadWatch::default();
        let is_replaced = ["10.0.0.1", "", "10.0.0.2", "", "10.0.0.3", "10.0.0.3"]
            .map(|listed| watch.check(HeadState::at([listed]), "10.0.0.2".parse().ok()).is_some());
        assert_eq!(is_replaced, [false, false, false, false, true, false]);
    }
}
