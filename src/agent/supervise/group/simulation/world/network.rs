//! Connections between the agents, and the cables that they run over.

use super::{Container, HEAD, Link, MEMBER, Message, Step, World};
use crate::agent::supervise::group::*;

impl World {
    /// What a supervisor does every so often: it reads its barrier, and tries to join.
    pub(super) fn seek(&mut self, id: usize) {
        let pause = 200 + self.random.below(2_000);
        self.schedule(pause, Step::Seek(id));
        if self.pods.iter().any(|pod| pod.has_succeeded) {
            return self.notify(id, Event::GroupFinished);
        }
        let head_pod = self.current[self.settings.head];
        let Container { index, pod, link, .. } = self.containers[id];
        if let Some(link) = link {
            if self.containers[self.links[link].ends[HEAD]].pod != head_pod {
                self.notify(id, Event::HeadReplaced);
            }
            return;
        }
        let head = self.containers.iter().position(|found| found.is_alive && found.pod == head_pod);
        let is_listed = self.current[index] == pod && self.containers[id].member.seeks_head();
        let is_reachable =
            |head: &usize| self.apart_until([id, *head]).is_none() && self.containers[*head].paused_until < self.now;
        let Some(head) = head.filter(is_reachable).filter(|_| is_listed) else { return };
        let identity = Identity { pod: pod.to_string(), container: id as u64 };
        let now = self.instant();
        if self.containers[head].head.as_mut().unwrap().admit(index, identity, now) {
            self.links.push(Link { ends: [id, head], is_open: [true; 2], arrival: [0; 2] });
            self.containers[id].link = Some(self.links.len() - 1);
            self.notify(id, Event::Joined);
        }
        self.decide(head);
    }

    pub(super) fn send(&mut self, link: usize, end: usize, message: Message) {
        let slowest = self.random.pick(&[2, 2, 50, 2_000]);
        let sent = self.apart_until(self.links[link].ends).unwrap_or(self.now) + self.random.below(slowest);
        let arrival = &mut self.links[link].arrival[end];
        *arrival = sent.max(*arrival);
        let after = *arrival - self.now;
        self.schedule(after, Step::Arrive { link, end, message });
    }

    pub(super) fn arrive(&mut self, link: usize, end: usize, message: Message) {
        let Link { ends, is_open, .. } = self.links[link];
        if !is_open[end] {
            return;
        }
        let (index, now) = (self.containers[ends[MEMBER]].index, self.instant());
        if let Message::End(_) = message {
            self.links[link].is_open[end] = false;
        }
        match (message, self.containers[ends[HEAD]].head.as_mut().unwrap()) {
            (Message::Event(event), _) => return self.notify(ends[MEMBER], event),
            (Message::End(loss), _) if end == MEMBER => {
                self.containers[ends[MEMBER]].link = None;
                return self.notify(ends[MEMBER], Event::Lost(loss));
            }
            (Message::End(loss), head) => head.on_loss(index, loss, now),
            (Message::Report(report), head) => head.on_report(index, report, now),
        }
        self.decide(ends[HEAD]);
    }

    /// Each end of a connection gives up by itself, a probe early or twice as late.
    pub(super) fn cut(&mut self, pod: usize, length: u64) {
        for link in self.cables_of(pod) {
            for end in [MEMBER, HEAD] {
                let after = 29_000 + self.random.below(31_000);
                self.schedule(after, Step::Arrive { link, end, message: Message::End(Loss::Unanswered) });
            }
        }
        self.pods[pod].cut = Some(self.now..self.now + length);
    }

    /// The connections between `pod` and other pods.
    pub(super) fn cables_of(&self, pod: usize) -> Vec<usize> {
        let leaves = |link: &Link| link.ends.iter().filter(|end| self.containers[**end].pod == pod).count() == 1;
        (0..self.links.len()).filter(|link| leaves(&self.links[*link])).collect()
    }

    /// Until when two containers cannot reach each other.
    pub(super) fn apart_until(&self, ends: [usize; 2]) -> Option<u64> {
        let pods = ends.map(|end| self.containers[end].pod);
        let cuts = pods.iter().filter_map(|pod| self.pods[*pod].cut.as_ref()).filter(|cut| cut.contains(&self.now));
        cuts.map(|cut| cut.end).max().filter(|_| pods[0] != pods[1])
    }
}
