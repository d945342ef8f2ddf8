//! Which members a waiting pod is waiting for, and whether its start barrier is open.

use super::{group::LiveGroup, member::LiveMember, root_cause::first_cause};
use crate::{contract::pod::AGENT_CONTAINER, model::group::WaitFor};

/// The condition that a wait requires of the group.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Every member has started as far as it can without the others, or has finished.
    Present,
    /// Every member's main container runs, with or without its program.
    Supervised,
    /// Every worker runs.
    Running,
    /// Every worker is ready.
    Ready,
}

impl LiveGroup {
    /// Describes the members that have not reached `goal`. `None` when all have.
    pub fn waiting_for(&self, goal: Goal) -> Option<String> {
        let (awaited, description) = match goal {
            Goal::Present => (self.members.as_slice(), "members to be present"),
            Goal::Supervised => (self.members.as_slice(), "members to start their containers"),
            Goal::Running => (self.workers(), "workers to be running"),
            Goal::Ready => (self.workers(), "workers to be ready"),
        };
        let has_reached_goal = |member: &LiveMember| match goal {
            Goal::Present => member.is_present(),
            Goal::Supervised => member.is_running() || member.is_gathering(),
            Goal::Running => member.is_running(),
            Goal::Ready => member.entry.ready,
        };
        let late: Vec<_> = awaited.iter().filter(|member| !has_reached_goal(member)).collect();
        let first = late.first()?;
        let example = first_cause(late.iter().copied()).map_or_else(|| first.describe(), |cause| cause.message);
        Some(format!("waiting for {} of {} {description}; {example}", late.len(), awaited.len()))
    }

    /// Why the start barrier is closed to a pod that waits for `wait_for`. `None` when the barrier is open.
    pub fn barrier_closed_to(&self, wait_for: WaitFor) -> Option<String> {
        if let Some(cause) = self.earlier_attempt() {
            return Some(cause.message);
        }
        match wait_for {
            WaitFor::None => None,
            WaitFor::Group => self.waiting_for(Goal::Present),
            WaitFor::Head(_) if self.reachable_head_ips().is_empty() => {
                Some(format!("waiting for the head; {}", self.head()?.describe()))
            }
            WaitFor::Head(_) => None,
        }
    }

    /// Why a start barrier is closed to `waiter`. A launcher has a second barrier, which opens once every worker runs.
    pub fn held_by_barrier(&self, waiter: &LiveMember) -> Option<String> {
        self.barrier_closed_to(waiter.wait_for)
            .or_else(|| self.is_launcher(waiter).then(|| self.waiting_for(Goal::Running))?)
    }

    /// Why `waiter` is waiting, as far as that can be known without reading its agent's log.
    pub fn why_waiting(&self, waiter: &LiveMember) -> String {
        let name = &waiter.entry.name;
        let head = self.head().map_or("", |head| &head.entry.address);
        self.held_by_barrier(waiter).unwrap_or_else(|| match waiter.wait_for {
            WaitFor::None => format!(
                "every worker is running, but {name} has not seen that yet: see the log of its container \
                 {AGENT_CONTAINER}"
            ),
            WaitFor::Head(port) => {
                format!("{name} is waiting for the head, {head}, to resolve and to accept a connection on port {port}")
            }
            WaitFor::Group if waiter.is_gathering() => match self.waiting_for(Goal::Supervised) {
                Some(late) => late,
                None => format!(
                    "every member's container is running, but {name} has not reported that its program runs. Either its \
                     probe is late, or it waits for an attempt, which starts once all the agents have stopped their \
                     programs and can connect to {head}: see the pod's log"
                ),
            },
            WaitFor::Group => format!(
                "every member is present, but {name} is waiting for its name or for {head} to resolve to its current \
                 pod: see the log of its container {AGENT_CONTAINER}"
            ),
        })
    }

    /// The IPs of the head's current pod.
    pub fn head_ips(&self) -> &[String] {
        self.head().and_then(LiveMember::pod).map_or(&[], |pod| &pod.ips)
    }

    /// The head's IPs, or none if its node is lost. If only the kubelet has died, the pod would still accept
    /// connections.
    pub fn reachable_head_ips(&self) -> &[String] {
        if self.head().and_then(LiveMember::pod).is_some_and(|pod| pod.is_unreachable) { &[] } else { self.head_ips() }
    }
}
