//! The faults that can strike a member.

use super::{Step, Victims, World};
use crate::{agent::supervise::group::*, contract::protocol::*};

const FOREVER: u64 = u64::MAX / 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The program raises an exception, and exits with 1.
    Crash,
    /// The container is killed, with its agent.
    Kill,
    Evict,
    /// The node is disconnected for good. That is harder than a real power-off, because the program keeps running.
    PowerOff,
    /// The pod's network is down for a minute, and its node stays healthy.
    Partition,
    /// A partition that is too short to notice.
    BriefPartition,
    /// A firewall resets the member's connections.
    Reset,
    /// The pod is replaced while it keeps running, as when it is deleted by force under a dead kubelet.
    Supersede,
    /// The node is unreachable for less than the toleration, and its pod keeps running.
    FreezeKubelet,
    /// Every node is unreachable for longer than the toleration, and all pods keep running.
    FreezeAllKubelets,
    /// Every program exceeds its silence timeout or its hang timeout.
    Timeout,
    /// The member's rank hangs, and the others wait for it in a collective.
    Stall,
    /// Every rank makes progress again.
    Resume,
    /// The ranks that wait for this member time out by themselves.
    CollectiveTimeout,
    /// The agent is stopped for a minute.
    Pause,
    /// The program finishes before the others.
    FinishEarly,
}

impl Fault {
    /// The faults that may overlap. A pod that runs on under a dead kubelet is left out: only the head knows of it, so
    /// nobody does once the head has failed too.
    pub const COMBINED: [Self; 10] = [
        Self::Crash,
        Self::Kill,
        Self::Evict,
        Self::PowerOff,
        Self::Partition,
        Self::BriefPartition,
        Self::Reset,
        Self::Timeout,
        Self::Stall,
        Self::FinishEarly,
    ];
}

impl World {
    /// A fault has no effect on a member that has no container at that moment.
    pub fn inflict(&mut self, fault: Fault, index: usize) {
        let pod = self.current[index];
        let Some(id) = self.containers.iter().position(|found| found.is_alive && found.pod == pod) else { return };
        let is_healthy = !self.pods[pod].is_deleted && self.pods[pod].partition.end <= self.now;
        match fault {
            Fault::Crash => {
                // A rank closes its connections before its launcher exits, so its victims can exit first.
                let after = self.random.pick(&[0, 500, 5_000]);
                self.fail_victims(id, if self.scenario.victims == Victims::BlameAPeer { 0 } else { after });
                self.raise(id, false, after);
            }
            Fault::FinishEarly => self.end_program(id, 0, 0),
            Fault::Kill => {
                self.fail_victims(id, 0);
                self.exit(id, 137);
            }
            Fault::Pause => self.containers[id].paused_until = self.now + 60_000,
            Fault::Stall | Fault::Resume => {
                for other in 0..self.containers.len() {
                    let file = if other == id { "data.py" } else { "torch/distributed/distributed_c10d.py" };
                    if self.containers[other].is_alive && self.containers[other].member.is_running() {
                        self.set_stack(other, (fault == Fault::Stall).then_some(file));
                    }
                }
            }
            Fault::CollectiveTimeout => self.fail_victims(id, 0),
            Fault::Timeout => {
                for id in 0..self.containers.len() {
                    if self.containers[id].is_alive && self.containers[id].member.is_running() {
                        self.act(id, Action::Report(Report::Output { is_quiet: true }));
                    }
                }
            }
            _ if !is_healthy => {}
            Fault::Evict => {
                self.fail_victims(id, 0);
                self.delete(pod);
                self.notify(id, Event::Terminated);
            }
            Fault::Supersede => {
                self.delete(pod);
                self.replace(pod, 80_000);
            }
            Fault::Reset => self.reset(pod),
            Fault::BriefPartition => self.pods[pod].partition = self.now..self.now + self.random.below(10_000),
            Fault::Partition => self.partition(pod, 61_000),
            Fault::PowerOff => {
                let collective_timeout = self.random.pick(&[1_000, 20_000]);
                self.fail_victims(id, collective_timeout);
                self.partition(pod, FOREVER);
                self.lose_node(pod, FOREVER);
            }
            Fault::FreezeKubelet => self.lose_node(pod, 290_000),
            Fault::FreezeAllKubelets => self.current.clone().into_iter().for_each(|pod| self.lose_node(pod, 500_000)),
        }
    }

    /// Makes the other programs of the `culprit`'s attempt fail, unless they hang instead.
    fn fail_victims(&mut self, culprit: usize, after: u64) {
        let attempt = self.containers[culprit].attempt.filter(|_| self.scenario.victims != Victims::Hang);
        for id in (0..self.containers.len()).filter(|id| *id != culprit) {
            if attempt.is_some() && self.containers[id].attempt == attempt {
                let within = self.random.pick(&[5, 3_000]);
                let after = after + 1 + self.random.below(within);
                self.schedule(after, Step::PeerError { container: id, run: self.containers[id].runs });
            }
        }
    }
}
