//! What can befall a member.

use super::{HEAD, MEMBER, Message, REPLACED_AFTER, Step, World};
use crate::{agent::supervise::group::*, contract::protocol::*};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The program ends with 1.
    Crash,
    /// The container is killed whole.
    Kill,
    Evict,
    /// Its cable is pulled for good. That is harder than a cut of power, since its program runs on.
    PowerOff,
    CutThatHeals,
    /// A cut too short to notice.
    Blip,
    /// Something between the hosts resets its connections.
    Reset,
    /// Its pod is replaced while it runs on, as under a dead kubelet.
    Supersede,
    /// Every program falls silent.
    Hang,
    /// Its agent is stopped for a minute.
    Pause,
    /// Its program finishes before the others.
    FinishEarly,
}

impl Fault {
    /// Without `Supersede`: only the head knows that such a pod still runs, so nobody does once the head has failed too.
    pub const COMBINED: [Self; 9] = [
        Self::Crash,
        Self::Kill,
        Self::Evict,
        Self::PowerOff,
        Self::CutThatHeals,
        Self::Blip,
        Self::Reset,
        Self::Hang,
        Self::FinishEarly,
    ];
}

impl World {
    /// It has no effect on a member that has no container just then.
    pub fn inflict(&mut self, fault: Fault, index: usize) {
        let pod = self.current[index];
        let Some(id) = self.containers.iter().position(|found| found.is_alive && found.pod == pod) else { return };
        let is_sound = !self.pods[pod].is_given_up && self.pods[pod].cut.as_ref().is_none_or(|cut| cut.end < self.now);
        match fault {
            Fault::Crash => self.end_program(id, 0, 1),
            Fault::FinishEarly => self.end_program(id, 0, 0),
            Fault::Kill => self.exit(id, 137),
            Fault::Pause => self.containers[id].paused_until = self.now + 60_000,
            Fault::Hang => {
                for id in
                    Vec::from_iter((0..self.containers.len()).filter(|id| self.containers[*id].member.is_running()))
                {
                    self.act(id, Action::Report(Report::Output { is_quiet: true }));
                }
            }
            _ if !is_sound => {}
            Fault::Evict => {
                self.give_up(pod, index);
                self.notify(id, Event::Terminated);
            }
            Fault::Supersede => {
                self.give_up(pod, index);
                self.make_pod(index, REPLACED_AFTER);
            }
            Fault::Reset => {
                for link in self.cables_of(pod) {
                    self.send(link, MEMBER, Message::End(Loss::Closed));
                    self.send(link, HEAD, Message::End(Loss::Closed));
                }
            }
            Fault::Blip => self.pods[pod].cut = Some(self.now..self.now + self.random.below(10_000)),
            Fault::CutThatHeals => self.cut(pod, 61_000),
            Fault::PowerOff => {
                self.cut(pod, u64::MAX / 2);
                self.schedule(REPLACED_AFTER, Step::Evict(id));
            }
        }
    }
}
