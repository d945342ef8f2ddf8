//! What a Job and the kubelets do with pods and their containers.

use super::{Container, HEAD, MEMBER, Message, Pod, REPLACED_AFTER, Settings, Step, World};
use crate::agent::supervise::group::{Settings as AgentSettings, *};
use std::time::Duration;

impl World {
    pub(super) fn make_pod(&mut self, index: usize, after: u64) {
        self.pods.push(Pod::default());
        let after = after + self.random.below(5_000);
        self.schedule(after, Step::Begin { index, pod: self.pods.len() - 1 });
    }

    pub(super) fn give_up(&mut self, pod: usize, index: usize) {
        self.pods[pod].is_given_up = true;
        self.failures.push(index);
    }

    pub(super) fn begin(&mut self, index: usize, pod: usize) {
        if self.pods[pod].is_given_up {
            return;
        }
        self.current[index] = pod;
        let Settings { size, head, grace, .. } = self.settings;
        let settings =
            AgentSettings { index, size, grace: Duration::from_secs(grace), serves: false, restarts_container: false };
        self.containers.push(Container {
            index,
            pod,
            member: Member::new(settings, 0),
            head: (index == head).then(|| Head::new(settings, Epoch { instant: self.epoch, unix_millis: 0 })),
            is_alive: true,
            attempt: None,
            has_program: false,
            is_told: false,
            runs: 0,
            link: None,
            paused_until: 0,
        });
        self.schedule(0, Step::Seek(self.containers.len() - 1));
    }

    /// The container ends, and Kubernetes does what it does then.
    pub(super) fn exit(&mut self, id: usize, status: u8) {
        let container = &mut self.containers[id];
        (container.is_alive, container.attempt, container.has_program) = (false, None, false);
        let Container { index, pod, .. } = *container;
        for link in 0..self.links.len() {
            for (own, other) in [(MEMBER, HEAD), (HEAD, MEMBER)] {
                if self.links[link].ends[own] == id {
                    self.send(link, other, Message::End(Loss::Closed));
                }
            }
        }
        let cut_for = self.pods[pod].cut.as_ref().map_or(0, |cut| cut.end.saturating_sub(self.now));
        let is_replaced = self.is_replaced(index, pod);
        if status == 0 {
            let is_done = self.finished.values().any(|members| members.len() == self.settings.size);
            assert!(is_done, "a member succeeds although no attempt has finished everywhere");
            self.pods[pod].has_succeeded = true;
        } else if is_replaced || cut_for > REPLACED_AFTER {
            // Kubernetes has moved on, or will before it hears of this.
        } else if self.pods[pod].is_given_up {
            self.make_pod(index, 0);
        } else if self.settings.restarts_in_place {
            self.failures.push(index);
            let after = self.random.below(10_000);
            self.schedule(after, Step::Begin { index, pod });
        } else {
            self.give_up(pod, index);
            self.make_pod(index, cut_for + 10_000);
        }
    }

    /// Whether another pod has taken the place of `pod`, or is about to.
    fn is_replaced(&self, index: usize, pod: usize) -> bool {
        let begins = |step: &Step| matches!(step, Step::Begin { index: found, .. } if *found == index);
        self.current[index] != pod || self.agenda.values().any(begins)
    }
}
