//! The sessions between the agents, and the network that they run over.

use super::{Container, Step, World};
use crate::{
    agent::supervise::group::*,
    contract::protocol::{Order, Report},
};

pub const MEMBER: usize = 0;
pub const HEAD: usize = 1;

/// A session. Each array has an entry for the [`MEMBER`]'s end and one for the [`HEAD`]'s.
pub struct Link {
    /// The containers.
    pub ends: [usize; 2],
    is_open: [bool; 2],
    /// What each end has sent and received.
    sessions: [Session<Message>; 2],
    /// The number of the latest connection.
    connection: u32,
    /// Whether that connection has been reset, so that it delivers nothing, and which ends have noticed.
    is_reset: bool,
    has_noticed: [bool; 2],
    /// When the last message for each end arrives.
    arrival: [u64; 2],
}

#[derive(Clone)]
pub enum Message {
    Order(Order),
    Report(Report),
}

/// Something that happens at one end of a session. A number says to which connection it applies.
pub enum Packet {
    Line(u32, Message),
    Close(u32),
    Reset(u32),
    /// The member tries to resume the session.
    Resume(u32),
    ResumeTimeout(u32),
    HostTimeout,
}

impl World {
    /// What a supervisor does every so often: it reads its barrier, and tries to join.
    pub(super) fn tick(&mut self, id: usize) {
        let pause = 200 + self.random.below(2_000);
        self.schedule(pause, Step::Tick(id));
        if self.pods.iter().any(|pod| pod.has_succeeded) {
            return self.notify(id, Event::GroupFinished);
        }
        let Container { index, pod, link, .. } = self.containers[id];
        if let Some(link) = link {
            if self.containers[self.links[link].ends[HEAD]].pod != self.current[self.scenario.head] {
                self.notify(id, Event::HeadReplaced);
            }
            return;
        }
        let is_listed = self.current[index] == pod && self.containers[id].member.seeks_head();
        let Some(head) = is_listed.then(|| self.answering(id, self.current[self.scenario.head])).flatten() else {
            return;
        };
        let is_abandoned = |link: &Link| link.has_noticed[HEAD] && self.containers[link.ends[MEMBER]].pod == pod;
        if let Some(link) = self.link_to(head, index).filter(|link| is_abandoned(&self.links[*link])) {
            self.lose(link, HEAD, Loss::Closed);
        }
        let (identity, now) = (Identity { pod: pod.to_string(), container: id as u64 }, self.instant());
        if self.containers[head].head.as_mut().unwrap().admit(index, identity, now) {
            self.link_to(head, index).into_iter().for_each(|superseded| self.close(superseded, HEAD));
            self.links.push(Link {
                ends: [id, head],
                is_open: [true; 2],
                sessions: [Session::new(), Session::new()],
                connection: 0,
                is_reset: false,
                has_noticed: [false; 2],
                arrival: [0; 2],
            });
            self.containers[id].link = Some(self.links.len() - 1);
            self.notify(id, Event::Joined);
        }
        self.decide(head);
    }

    /// The session that the container `head` has with the member `index`.
    pub(super) fn link_to(&self, head: usize, index: usize) -> Option<usize> {
        self.links.iter().position(|link| {
            link.is_open[HEAD] && link.ends[HEAD] == head && self.containers[link.ends[MEMBER]].index == index
        })
    }

    pub(super) fn send(&mut self, link: usize, from: usize, message: Message) {
        self.links[link].sessions[from].record(message.clone());
        self.transmit(link, 1 - from, Packet::Line(self.links[link].connection, message));
    }

    pub(super) fn arrive(&mut self, id: usize, end: usize, packet: Packet) {
        let link = &mut self.links[id];
        let (latest, [member, head]) = (link.connection, link.ends);
        match packet {
            _ if !link.is_open[end] => {}
            Packet::Line(connection, message) if connection == latest && !link.is_reset => {
                link.sessions[end].received += 1;
                let (index, now) = (self.containers[member].index, self.instant());
                match message {
                    Message::Order(order) => self.notify(member, Event::Ordered(order)),
                    Message::Report(report) => {
                        self.containers[head].head.as_mut().unwrap().on_report(index, report, now);
                        self.decide(head);
                    }
                }
            }
            Packet::Close(connection) if connection == latest && !link.is_reset => self.lose(id, end, Loss::Closed),
            Packet::Reset(connection) if connection == latest => {
                link.has_noticed[end] = true;
                self.deliver(HOST_TIMEOUT.as_millis() as u64, id, end, Packet::ResumeTimeout(latest));
                if end == MEMBER {
                    let after = self.random.pick(&[0, 200, 5_000]);
                    self.deliver(after, id, end, Packet::Resume(latest));
                }
            }
            Packet::Resume(connection) if connection == latest => self.resume(id),
            Packet::ResumeTimeout(connection) if connection == latest => self.lose(id, end, Loss::Unanswered),
            Packet::HostTimeout => self.lose(id, end, Loss::Unanswered),
            _ => {}
        }
    }

    /// Resets the connections of `pod`. An end that gets no RST notices with its next keepalive probe.
    pub(super) fn reset(&mut self, pod: usize) {
        for link in self.links_of(pod) {
            if !self.links[link].is_reset && self.separated_until(self.links[link].ends).is_none() {
                self.links[link].is_reset = true;
                for (end, after) in self.random.pick(&[[0, 0], [0, 1_000], [1_000, 0]]).into_iter().enumerate() {
                    self.deliver(after, link, end, Packet::Reset(self.links[link].connection));
                }
            }
        }
    }

    /// Each end of a connection times out by itself, a probe early or twice as late.
    pub(super) fn partition(&mut self, pod: usize, length: u64) {
        for link in self.links_of(pod) {
            for end in [MEMBER, HEAD] {
                let after = 29_000 + self.random.below(31_000);
                self.deliver(after, link, end, Packet::HostTimeout);
            }
        }
        self.pods[pod].partition = self.now..self.now + length;
    }

    pub(super) fn close_links_of(&mut self, container: usize) {
        for (link, end) in (0..self.links.len()).flat_map(|link| [(link, MEMBER), (link, HEAD)]) {
            if self.links[link].ends[end] == container {
                self.close(link, end);
            }
        }
    }

    pub(super) fn close(&mut self, link: usize, end: usize) {
        if std::mem::take(&mut self.links[link].is_open[end]) {
            self.transmit(link, 1 - end, Packet::Close(self.links[link].connection));
        }
    }

    fn resume(&mut self, id: usize) {
        let Link { ends: [member, head], is_open, connection, .. } = self.links[id];
        match self.answering(member, self.containers[head].pod) {
            None => return self.deliver(200, id, MEMBER, Packet::Resume(connection)),
            Some(found) if found != head || !is_open[HEAD] => return self.lose(id, MEMBER, Loss::Closed),
            Some(_) => {}
        }
        let link = &mut self.links[id];
        (link.connection, link.is_reset, link.has_noticed) = (connection + 1, false, [false; 2]);
        for end in [MEMBER, HEAD] {
            let sessions = &self.links[id].sessions;
            for message in Vec::from_iter(sessions[1 - end].missed(sessions[end].received).unwrap().cloned()) {
                self.transmit(id, end, Packet::Line(connection + 1, message));
            }
        }
    }

    fn lose(&mut self, link: usize, end: usize, loss: Loss) {
        self.close(link, end);
        let [member, head] = self.links[link].ends;
        if end == MEMBER {
            self.containers[member].link = None;
            return self.notify(member, Event::Lost(loss));
        }
        let (index, now) = (self.containers[member].index, self.instant());
        self.containers[head].head.as_mut().unwrap().on_loss(index, loss, now);
        self.decide(head);
    }

    /// Delivers a packet after those that were sent before it, once the hosts can reach each other.
    fn transmit(&mut self, link: usize, end: usize, packet: Packet) {
        let slowest = self.random.pick(&[2, 2, 50, 2_000]);
        let sent = self.separated_until(self.links[link].ends).unwrap_or(self.now) + self.random.below(slowest);
        let arrival = &mut self.links[link].arrival[end];
        *arrival = sent.max(*arrival);
        let after = *arrival - self.now;
        self.deliver(after, link, end, packet);
    }

    fn deliver(&mut self, after: u64, link: usize, end: usize, packet: Packet) {
        self.schedule(after, Step::Arrive { link, end, packet });
    }

    /// The container of `pod` that would answer the container `caller`.
    fn answering(&self, caller: usize, pod: usize) -> Option<usize> {
        let id = self.containers.iter().position(|found| found.is_alive && found.pod == pod)?;
        (self.separated_until([caller, id]).is_none() && self.containers[id].paused_until <= self.now).then_some(id)
    }

    /// The sessions between `pod` and other pods.
    fn links_of(&self, pod: usize) -> Vec<usize> {
        let leaves = |link: &Link| link.ends.iter().filter(|end| self.containers[**end].pod == pod).count() == 1;
        (0..self.links.len()).filter(|link| leaves(&self.links[*link])).collect()
    }

    /// Until when two containers cannot reach each other.
    fn separated_until(&self, ends: [usize; 2]) -> Option<u64> {
        let pods = ends.map(|end| self.containers[end].pod);
        let partitions = pods.iter().map(|pod| &self.pods[*pod].partition).filter(|range| range.contains(&self.now));
        partitions.map(|range| range.end).max().filter(|_| pods[0] != pods[1])
    }
}
