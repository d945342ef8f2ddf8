//! What a Job, the kubelets and Rollcall's controller do with pods and their containers.

use super::{Container, Scenario, Step, World};
use crate::{agent::supervise::group::*, contract::termination::FailedAttempt};
use std::{ops::Range, time::Duration};

/// Kubernetes marks a node unreachable this long after its last heartbeat.
const NODE_TIMEOUT: u64 = 50_000;
const HEARTBEAT_INTERVAL: u64 = 10_000;
/// Kubernetes evicts a pod whose node has been marked unreachable for this long.
const TOLERATION: u64 = 300_000;
/// A replacement is not released until its predecessor's node has been marked unreachable for this long. By then the old
/// agent has stopped its program. The survivors wait for that too, but forget to if their containers restart.
const FENCE_AFTER_MARKING: u64 = 40_000;
/// How long a Job waits before it replaces a failed pod.
const JOB_BACKOFF: u64 = 10_000;
/// An operator gives up a node that has been unreachable for this long, by deleting it.
const OPERATOR_DELAY: u64 = 900_000;

#[derive(Default)]
pub struct Pod {
    index: usize,
    /// When the pod's network is down.
    pub partition: Range<u64>,
    /// When the kubelet is not in contact with the API server.
    outage: Range<u64>,
    /// Whether the pod has been deleted or has failed, which Kubernetes has counted.
    pub is_deleted: bool,
    is_replaced: bool,
    /// Whether the pod was evicted from an unreachable node, and its kubelet has not confirmed that it has stopped.
    is_unconfirmed: bool,
    pub has_succeeded: bool,
    /// What the agent keeps in its volume.
    pub next_attempt: u32,
    pub records: Vec<FailedAttempt>,
}

impl World {
    pub(super) fn create_pod(&mut self, index: usize, after: u64) {
        self.pods.push(Pod { index, ..Pod::default() });
        let after = after + self.random.below(5_000);
        self.schedule(after, Step::StartContainer { pod: self.pods.len() - 1 });
    }

    pub(super) fn delete(&mut self, pod: usize) {
        self.pods[pod].is_deleted = true;
        self.outcome.failures.push(self.pods[pod].index);
    }

    pub(super) fn replace(&mut self, pod: usize, after: u64) {
        self.pods[pod].is_replaced = true;
        self.create_pod(self.pods[pod].index, after);
    }

    pub(super) fn start_container(&mut self, pod: usize) {
        let Pod { index, next_attempt, is_deleted: false, .. } = self.pods[pod] else { return };
        if self.is_barrier_closed {
            return self.schedule(1_000, Step::StartContainer { pod });
        }
        self.current[index] = pod;
        let Scenario { size, head, grace, serves, restarts_container, .. } = self.scenario;
        let grace = Duration::from_secs(grace);
        let settings = Settings { index, size, grace, crash_grace: grace, serves, restarts_container };
        self.containers.push(Container {
            index,
            pod,
            member: Member::new(settings, next_attempt),
            head: (index == head).then(|| Head::new(settings, Epoch { instant: self.epoch, unix_millis: 0 })),
            is_alive: true,
            attempt: None,
            ordered_attempt: 0,
            has_program: false,
            is_stopping: false,
            error: None,
            stack: None,
            runs: 0,
            link: None,
            paused_until: 0,
        });
        self.schedule(0, Step::Tick(self.containers.len() - 1));
    }

    /// Ends the container. Kubernetes learns of that once the kubelet is in contact.
    pub(super) fn exit(&mut self, id: usize, code: u8) {
        let container = &mut self.containers[id];
        (container.is_alive, container.attempt, container.has_program) = (false, None, false);
        let pod = container.pod;
        self.close_links_of(id);
        let has_succeeded = code == 0 && !self.scenario.serves;
        let has_finished = self.finished.values().any(|members| members.len() == self.scenario.size);
        assert!(has_finished || !has_succeeded, "a member succeeds although no attempt has finished everywhere");
        self.schedule(self.pods[pod].outage.end.saturating_sub(self.now), Step::ReportExit { pod, has_succeeded });
    }

    pub(super) fn report_exit(&mut self, pod: usize, has_succeeded: bool) {
        self.confirm(pod);
        self.outcome.records.extend(self.pods[pod].records.iter().cloned());
        if self.pods[pod].is_replaced {
            return;
        }
        if has_succeeded {
            self.pods[pod].has_succeeded = true;
        } else if self.pods[pod].is_deleted {
            self.replace(pod, 0);
        } else if self.scenario.restarts_in_place {
            self.outcome.failures.push(self.pods[pod].index);
            let after = self.random.below(10_000);
            self.schedule(after, Step::StartContainer { pod });
        } else {
            self.delete(pod);
            self.replace(pod, JOB_BACKOFF);
        }
    }

    /// Takes the pod's kubelet out of contact for `length`.
    pub(super) fn lose_node(&mut self, pod: usize, length: u64) {
        if self.pods[pod].outage.contains(&self.now) {
            return;
        }
        self.pods[pod].outage = self.now..self.now + length;
        let after = NODE_TIMEOUT - self.random.below(HEARTBEAT_INTERVAL);
        self.schedule(after, Step::CheckNode { pod, marked: self.now + after });
    }

    /// Acts on a pod whose node was `marked` unreachable at that time.
    pub(super) fn check_node(&mut self, pod: usize, marked: u64) {
        if !self.pods[pod].outage.contains(&self.now) {
            let running = self.containers.iter().position(|found| found.is_alive && found.pod == pod);
            return running
                .filter(|_| self.pods[pod].is_deleted)
                .into_iter()
                .for_each(|id| self.notify(id, Event::Terminated));
        }
        if self.now >= marked + OPERATOR_DELAY {
            return self.confirm(pod);
        }
        self.schedule(1_000, Step::CheckNode { pod, marked });
        if !self.pods[pod].is_deleted && (self.have_survivors_stopped() || self.now >= marked + TOLERATION) {
            self.delete(pod);
            self.replace(pod, JOB_BACKOFF.max((marked + FENCE_AFTER_MARKING).saturating_sub(self.now)));
            self.pods[pod].is_unconfirmed = true;
        }
        let is_lost = |index| self.pods.iter().any(|pod| pod.index == index && pod.is_unconfirmed);
        self.is_barrier_closed |= (0..self.scenario.size).all(is_lost);
    }

    /// Whether the kubelet of some current pod is out of contact.
    pub(super) fn has_outage(&self) -> bool {
        self.current.iter().any(|pod| self.pods[*pod].outage.contains(&self.now))
    }

    /// Whether there are members on reachable nodes, and the readiness probes of all of them fail.
    fn have_survivors_stopped(&self) -> bool {
        let is_reachable = |pod: &&usize| !self.pods[**pod].outage.contains(&self.now);
        let mut survivors = self.current.iter().filter(is_reachable).peekable();
        let is_ready = |found: &Container| found.is_alive && (found.member.is_running() || found.member.has_finished());
        survivors.peek().is_some()
            && survivors.all(|pod| !self.containers.iter().any(|found| found.pod == *pod && is_ready(found)))
    }

    fn confirm(&mut self, pod: usize) {
        self.pods[pod].is_unconfirmed = false;
        self.is_barrier_closed &= self.pods.iter().any(|pod| pod.is_unconfirmed);
    }
}
