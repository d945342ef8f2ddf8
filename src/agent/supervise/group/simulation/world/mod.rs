//! Simulated time, in milliseconds, and the agents that run in it. Each module models one part of their environment.

mod fault;
mod kubernetes;
mod network;
mod programs;

pub use fault::Fault;

use super::random::Random;
use crate::contract::stacks::Stack;
use crate::{
    agent::supervise::group::*,
    contract::{protocol::*, termination::FailedAttempt},
};
use kubernetes::Pod;
use network::{HEAD, Link, MEMBER, Message, Packet};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub size: usize,
    pub head: usize,
    /// In seconds.
    pub grace: u64,
    /// Whether the kubelet restarts a failed container. Otherwise its pod is replaced.
    pub restarts_in_place: bool,
    pub restarts_container: bool,
    pub serves: bool,
    pub victims: Victims,
}

/// What a program does when a peer has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victims {
    Hang,
    /// The program fails with an error that the agent recognizes as secondary.
    BlameAPeer,
    FailWithoutAReason,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The number of each attempt.
    pub attempts: Vec<u32>,
    pub last_start: i64,
    /// The index of each member whose failure Kubernetes has counted.
    pub failures: Vec<usize>,
    /// The incidents in the termination messages that Kubernetes has seen, or will see when the containers exit.
    pub records: Vec<FailedAttempt>,
    /// The workers that were told to stop while the head's program ran, and when.
    pub stops_before_head: Vec<(usize, u64)>,
}

/// One run of a main container.
struct Container {
    index: usize,
    pod: usize,
    member: Member,
    head: Option<Head>,
    is_alive: bool,
    /// The start time of the attempt to which its processes belong, if it has any.
    attempt: Option<i64>,
    /// The start time in the latest order to start.
    ordered_attempt: i64,
    /// Whether the program's first process is running, and whether it has been told to stop.
    has_program: bool,
    is_stopping: bool,
    /// The uncaught exception in the program's output.
    error: Option<ProgramFailure>,
    /// The stack at which its rank is stalled.
    stack: Option<Stack>,
    runs: usize,
    link: Option<usize>,
    paused_until: u64,
}

enum Step {
    StartContainer { pod: usize },
    ReportExit { pod: usize, has_succeeded: bool },
    CheckNode { pod: usize, marked: u64 },
    Tick(usize),
    Wake(usize),
    Process { container: usize, run: usize, event: Event },
    PeerError { container: usize, run: usize },
    Arrive { link: usize, end: usize, packet: Packet },
}

pub struct World {
    scenario: Scenario,
    random: Random,
    epoch: Instant,
    now: u64,
    agenda: BTreeMap<(u64, usize), Step>,
    scheduled: usize,
    containers: Vec<Container>,
    pods: Vec<Pod>,
    /// The current pod of each index.
    current: Vec<usize>,
    /// The barrier closes when every index has an unconfirmed old pod, and opens when none is left.
    is_barrier_closed: bool,
    links: Vec<Link>,
    outcome: Outcome,
    /// For each attempt, the members whose programs have exited by themselves with 0.
    finished: BTreeMap<i64, BTreeSet<usize>>,
    /// Whether programs now finish by themselves.
    is_finishing: bool,
}

impl World {
    /// A group whose first attempt is running.
    pub fn running(scenario: Scenario) -> Self {
        let mut world = Self {
            scenario,
            random: Random(scenario.seed),
            epoch: Instant::now(),
            now: 0,
            agenda: BTreeMap::new(),
            scheduled: 0,
            containers: Vec::new(),
            pods: Vec::new(),
            current: (0..scenario.size).collect(),
            is_barrier_closed: false,
            links: Vec::new(),
            outcome: Outcome::default(),
            finished: BTreeMap::new(),
            is_finishing: false,
        };
        (0..scenario.size).for_each(|index| world.create_pod(index, 0));
        world.run_until(Self::is_running);
        world
    }

    pub fn now(&self) -> u64 {
        self.now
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

    /// Lets the group recover. Then a server must be running, and any other group must succeed when its programs finish.
    pub fn finish(mut self) -> Outcome {
        self.run_for(150_000);
        self.run_until(|world| !world.has_outage());
        self.run_for(150_000);
        if self.scenario.serves {
            self.run_until(Self::is_running);
            self.outcome.records.extend(self.current.iter().flat_map(|pod| self.pods[*pod].records.clone()));
        } else {
            self.is_finishing = true;
            (0..self.scenario.size).for_each(|index| self.inflict(Fault::FinishEarly, index));
            self.run_until(|world| world.current.iter().all(|pod| world.pods[*pod].has_succeeded));
        }
        self.outcome
    }

    fn is_running(&self) -> bool {
        self.containers.iter().filter(|found| found.has_program && !found.is_stopping).count() == self.scenario.size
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
            Step::Tick(id) | Step::Wake(id) => Some(id),
            Step::Process { container, .. } | Step::PeerError { container, .. } => Some(container),
            Step::Arrive { link, end, .. } => Some(self.links[link].ends[end]),
            Step::StartContainer { .. } | Step::ReportExit { .. } | Step::CheckNode { .. } => None,
        };
        match agent.map(|id| &self.containers[id]) {
            Some(container) if !container.is_alive => return,
            Some(container) if container.paused_until >= self.now && self.now > 0 => {
                return self.schedule(container.paused_until - self.now + 1, step);
            }
            _ => {}
        }
        match step {
            Step::StartContainer { pod } => self.start_container(pod),
            Step::ReportExit { pod, has_succeeded } => self.report_exit(pod, has_succeeded),
            Step::CheckNode { pod, marked } => self.check_node(pod, marked),
            Step::Tick(id) => self.tick(id),
            Step::Wake(id) => {
                self.decide(id);
                self.notify(id, Event::Timer);
            }
            Step::Process { container, run, event } => self.on_process(container, run, event),
            Step::PeerError { container, run } => self.on_peer_error(container, run),
            Step::Arrive { link, end, packet } => self.arrive(link, end, packet),
        }
    }

    fn decide(&mut self, id: usize) {
        let now = self.instant();
        let Some(head) = &mut self.containers[id].head else { return };
        let (orders, wakes_at) = (head.decide(now), head.wakes_at());
        self.wake(id, wakes_at);
        if let Some((_, Order::Start { attempt, origin: Some(origin) })) = orders.last() {
            assert!(self.outcome.attempts.len() <= self.outcome.failures.len(), "the group restarts at no cost");
            self.outcome.attempts.push(*attempt);
            self.outcome.last_start = origin.started;
        }
        for (index, order) in orders {
            let link = self.link_to(id, index).expect("an order for a member that is connected");
            self.send(link, HEAD, Message::Order(order));
        }
    }

    fn wake(&mut self, id: usize, time: Option<Instant>) {
        if let Some(time) = time {
            // The key is the same each time, so that asking again adds nothing.
            self.agenda.insert(((time - self.epoch).as_millis() as u64, usize::MAX - id), Step::Wake(id));
        }
    }

    fn notify(&mut self, id: usize, event: Event) {
        if let Event::Ordered(Order::Start { origin: Some(origin), .. }) = event {
            self.containers[id].ordered_attempt = origin.started;
        }
        if let Event::Ordered(Order::SendStacks { request }) = event {
            self.send_stack(id, request);
        }
        let now = self.instant();
        for action in self.containers[id].member.on(event, now) {
            self.act(id, action);
        }
        self.wake(id, self.containers[id].member.wakes_at());
    }

    fn act(&mut self, id: usize, action: Action) {
        let Container { link, pod, .. } = self.containers[id];
        match action {
            Action::Report(report) => {
                let report = self.with_error(id, report);
                link.into_iter().for_each(|link| self.send(link, MEMBER, Message::Report(report.clone())));
            }
            Action::Disconnect => self.containers[id].link.take().into_iter().for_each(|link| self.close(link, MEMBER)),
            Action::Start { attempt } => self.start(id, attempt),
            Action::Record(record) => {
                self.pods[pod].records.retain(|known| known.started != record.started);
                self.pods[pod].records.push(record);
            }
            Action::Stop => self.stop(id),
            Action::Kill => self.kill(id),
            Action::Exit { code, .. } => self.exit(id, code),
        }
    }
}
