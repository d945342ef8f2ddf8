//! Simulated time, in milliseconds, and the agents that run in it. Each module plays one part of what is around them.

mod fault;
mod kubernetes;
mod network;
mod programs;

pub use fault::Fault;

use super::random::Random;
use crate::{agent::supervise::group::*, contract::protocol::*};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

/// Kubernetes marks a node lost after 50 s, evicts its pods 30 s later, and a Job waits 10 s. A heartbeat may be 10 s old.
const REPLACED_AFTER: u64 = 80_000;

pub struct Settings {
    pub size: usize,
    pub head: usize,
    /// In seconds.
    pub grace: u64,
    pub restarts_in_place: bool,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub attempts: usize,
    /// The index of each member whose failure Kubernetes has counted.
    pub failures: Vec<usize>,
}

/// One life of a main container.
struct Container {
    index: usize,
    pod: usize,
    member: Member,
    head: Option<Head>,
    is_alive: bool,
    /// The attempt of its processes, if it has any.
    attempt: Option<u32>,
    /// Whether the program's own process is among them, and whether that has been told to stop.
    has_program: bool,
    is_told: bool,
    runs: usize,
    link: Option<usize>,
    paused_until: u64,
}

#[derive(Default)]
struct Pod {
    cut: Option<std::ops::Range<u64>>,
    /// Whether Kubernetes has counted its failure, and replaces it.
    is_given_up: bool,
    has_succeeded: bool,
}

/// A connection. Its ends are the member's container and the head's.
struct Link {
    ends: [usize; 2],
    is_open: [bool; 2],
    /// When the last message for each end arrives.
    arrival: [u64; 2],
}

const MEMBER: usize = 0;
const HEAD: usize = 1;

enum Step {
    Begin {
        index: usize,
        pod: usize,
    },
    Seek(usize),
    Wake(usize),
    /// An event of the processes of a container's run.
    Process {
        container: usize,
        run: usize,
        event: Event,
    },
    Arrive {
        link: usize,
        end: usize,
        message: Message,
    },
    Evict(usize),
}

enum Message {
    Event(Event),
    Report(Report),
    End(Loss),
}

pub struct World {
    settings: Settings,
    random: Random,
    epoch: Instant,
    now: u64,
    agenda: BTreeMap<(u64, usize), Step>,
    scheduled: usize,
    containers: Vec<Container>,
    pods: Vec<Pod>,
    /// The current pod of each index.
    current: Vec<usize>,
    links: Vec<Link>,
    attempts: usize,
    failures: Vec<usize>,
    /// For each attempt, the members whose programs have ended by themselves with 0.
    finished: BTreeMap<u32, BTreeSet<usize>>,
    /// Whether programs now finish by themselves.
    is_finishing: bool,
}

impl World {
    pub fn new(settings: Settings, random: Random) -> Self {
        let mut world = Self {
            current: (0..settings.size).collect(),
            settings,
            random,
            epoch: Instant::now(),
            now: 0,
            agenda: BTreeMap::new(),
            scheduled: 0,
            containers: Vec::new(),
            pods: Vec::new(),
            links: Vec::new(),
            attempts: 0,
            failures: Vec::new(),
            finished: BTreeMap::new(),
            is_finishing: false,
        };
        (0..world.settings.size).for_each(|index| world.make_pod(index, 0));
        world
    }

    pub fn run_for(&mut self, time: u64) {
        let until = self.now + time;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= until) {
            let ((time, _), step) = entry.remove_entry();
            self.now = time;
            self.take(step);
        }
        self.now = until;
    }

    pub fn run_until_all_work(&mut self) {
        let works = |container: &&Container| container.has_program && !container.is_told;
        self.run_until(|world| world.containers.iter().filter(works).count() == world.settings.size);
    }

    /// Lets the group recover, and then its programs finish. Every member must then succeed.
    pub fn finish(mut self) -> Outcome {
        self.run_for(300_000);
        self.is_finishing = true;
        (0..self.settings.size).for_each(|index| self.inflict(Fault::FinishEarly, index));
        self.run_until(|world| world.current.iter().all(|pod| world.pods[*pod].has_succeeded));
        Outcome { attempts: self.attempts, failures: self.failures }
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            assert!(self.now < 3_600_000, "the group is stuck");
            self.run_for(500);
        }
    }

    fn schedule(&mut self, after: u64, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((self.now + after, self.scheduled), step);
    }

    fn instant(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now)
    }

    fn take(&mut self, step: Step) {
        let agent = match step {
            Step::Seek(id) | Step::Wake(id) | Step::Process { container: id, .. } => Some(id),
            Step::Arrive { link, end, .. } => Some(self.links[link].ends[end]),
            Step::Begin { .. } | Step::Evict(_) => None,
        };
        match agent.map(|id| &self.containers[id]) {
            Some(container) if !container.is_alive => return,
            Some(container) if container.paused_until >= self.now && self.now > 0 => {
                return self.schedule(container.paused_until - self.now + 1, step);
            }
            _ => {}
        }
        match step {
            Step::Begin { index, pod } => self.begin(index, pod),
            Step::Seek(id) => self.seek(id),
            Step::Wake(id) => {
                self.decide(id);
                self.notify(id, Event::Timer);
            }
            Step::Process { container, run, event } => self.on_process(container, run, event),
            Step::Arrive { link, end, message } => self.arrive(link, end, message),
            Step::Evict(id) => {
                let Container { index, pod, .. } = self.containers[id];
                if !self.pods[pod].is_given_up {
                    self.give_up(pod, index);
                    self.make_pod(index, 0);
                }
            }
        }
    }

    fn decide(&mut self, id: usize) {
        let now = self.instant();
        let Some(head) = &mut self.containers[id].head else { return };
        let (orders, wakes_at) = (head.decide(now), head.wakes_at());
        self.wake(id, wakes_at);
        if orders.iter().any(|(_, order)| matches!(order, Order::Start { .. })) {
            assert!(self.attempts <= self.failures.len(), "the group restarts at no cost");
            self.attempts += 1;
        }
        for (index, order) in orders {
            let is_its = |link: &Link| {
                link.is_open[HEAD] && link.ends[HEAD] == id && self.containers[link.ends[MEMBER]].index == index
            };
            let link = self.links.iter().position(is_its).expect("an order for a member that is seated");
            self.send(link, MEMBER, Message::Event(Event::Ordered(order)));
        }
    }

    fn wake(&mut self, id: usize, time: Option<Instant>) {
        if let Some(time) = time {
            // Under one key, so that asking again adds nothing.
            self.agenda.insert(((time - self.epoch).as_millis() as u64, usize::MAX - id), Step::Wake(id));
        }
    }

    fn notify(&mut self, id: usize, event: Event) {
        let now = self.instant();
        for action in self.containers[id].member.on(event, now) {
            self.act(id, action);
        }
        self.wake(id, self.containers[id].member.wakes_at());
    }

    fn act(&mut self, id: usize, action: Action) {
        match action {
            Action::Report(report) => {
                if let Some(link) = self.containers[id].link {
                    self.send(link, HEAD, Message::Report(report));
                }
            }
            Action::Disconnect => unreachable!("no agent here is frozen for that long"),
            Action::Start { attempt } => self.start(id, attempt),
            Action::Record(_) => {}
            Action::Stop => {
                self.containers[id].is_told = true;
                // It ends at once, or saves its work first, or pays no heed. It may well end with 0.
                let (after, status) = (self.random.pick(&[1, 1_500, 25_000, 900_000]), self.random.pick(&[0, 143]));
                self.end_program(id, after, status);
            }
            Action::Kill => {
                let (run, after) = (self.containers[id].runs, self.random.below(50));
                self.end_program(id, after, 137);
                self.schedule(after, Step::Process { container: id, run, event: Event::AllExited });
            }
            Action::Exit { code: status, .. } => self.exit(id, status),
        }
    }
}
