//! The user's programs, and the processes that they start.

use super::{Step, Victims, World};
use crate::{
    agent::supervise::group::*,
    contract::{
        protocol::{ProgramFailure, Report},
        stacks::{Activity, Frame, Stack},
    },
};

impl World {
    pub(super) fn start(&mut self, id: usize, number: u32) {
        let (index, attempt) = (self.containers[id].index, self.containers[id].ordered_attempt);
        for other in self.containers.iter().filter(|other| other.attempt.is_some()) {
            assert!(other.attempt == Some(attempt) && other.index != index, "two attempts run side by side");
        }
        let container = &mut self.containers[id];
        assert!(container.runs == 0 || !self.scenario.restarts_container, "a container is reused");
        assert!(number >= self.pods[container.pod].next_attempt, "a pod repeats an attempt number");
        self.pods[container.pod].next_attempt = number + 1;
        (container.attempt, container.runs) = (Some(attempt), container.runs + 1);
        (container.has_program, container.is_stopping, container.error, container.stack) = (true, false, None, None);
        if self.is_finishing {
            let after = self.random.below(5_000);
            self.end_program(id, after, 0);
        }
    }

    pub(super) fn stop(&mut self, id: usize) {
        let (index, head) = (self.containers[id].index, self.scenario.head);
        if index != head && self.containers.iter().any(|found| found.index == head && found.has_program) {
            self.outcome.stops_before_head.push((index, self.now));
        }
        self.containers[id].is_stopping = true;
        // The program exits at once, or saves its work first, or ignores the signal. It may well exit with 0.
        let (after, code) = (self.random.pick(&[1, 1_500, 25_000, 900_000]), self.random.pick(&[0, 143]));
        self.end_program(id, after, code);
    }

    pub(super) fn kill(&mut self, id: usize) {
        let (run, after) = (self.containers[id].runs, self.random.below(50));
        self.end_program(id, after, 137);
        self.schedule(after, Step::Process { container: id, run, event: Event::AllExited });
    }

    /// Makes the program print an uncaught exception, and exit `after` that.
    pub(super) fn raise(&mut self, id: usize, secondary: bool, after: u64) {
        self.containers[id].error.get_or_insert(ProgramFailure { secondary, ..ProgramFailure::default() });
        // The pod may have other ranks, which then run until they are stopped.
        if self.random.below(3) == 0 {
            let run = self.containers[id].runs;
            self.schedule(after, Step::Process { container: id, run, event: Event::RankFailed(1) });
        } else {
            self.end_program(id, after, 1);
        }
    }

    pub(super) fn on_peer_error(&mut self, id: usize, run: usize) {
        if self.containers[id].runs == run {
            self.set_stack(id, None);
            let after = self.random.below(500);
            self.raise(id, self.scenario.victims == Victims::BlameAPeer, after);
        }
    }

    /// Makes the rank stall in a function of this `file`, or with none make progress.
    pub(super) fn set_stack(&mut self, id: usize, file: Option<&str>) {
        let frame =
            |file: &str| Frame { function: "f".into(), file: file.into(), line: 1, library: file.contains('/') };
        let stack = file.map(|file| Stack { frames: vec![frame(file)], stopped: false });
        if std::mem::replace(&mut self.containers[id].stack, stack).is_some() != file.is_some() {
            let activity = if file.is_some() { Activity::Stalled } else { Activity::Active };
            self.act(id, Action::Report(Report::Activity { activity }));
        }
    }

    pub(super) fn send_stack(&mut self, id: usize, request: u32) {
        let ranks = vec![Some(self.containers[id].index as u32)];
        let stack = Box::new(self.containers[id].stack.clone().unwrap_or_default());
        self.act(id, Action::Report(Report::Stack { request, stack, ranks }));
        self.act(id, Action::Report(Report::StacksSent { request }));
    }

    /// Adds what the supervisor would find in the program's output.
    pub(super) fn with_error(&self, id: usize, report: Report) -> Report {
        let error = self.containers[id].error.clone();
        match report {
            Report::Failed { failure } => Report::Failed { failure: error.unwrap_or(failure) },
            Report::Stopping { failure } => Report::Stopping { failure: failure.and(error) },
            other => other,
        }
    }

    pub(super) fn end_program(&mut self, container: usize, after: u64, code: u8) {
        let run = self.containers[container].runs;
        self.schedule(after, Step::Process { container, run, event: Event::ProgramExited(code) });
    }

    pub(super) fn on_process(&mut self, id: usize, run: usize, event: Event) {
        let container = &mut self.containers[id];
        match event {
            _ if container.runs != run => return,
            Event::ProgramExited(code) if container.has_program => {
                container.has_program = false;
                if let (Some(attempt), 0, false) = (container.attempt, code, container.is_stopping) {
                    self.finished.entry(attempt).or_default().insert(container.index);
                }
                // The processes that the program has started may outlive it.
                let after = self.random.pick(&[0, 0, 700, 900_000]);
                self.schedule(after, Step::Process { container: id, run, event: Event::AllExited });
            }
            Event::RankFailed(_) if container.has_program => {}
            Event::AllExited if container.attempt.is_some() => container.attempt = None,
            _ => return,
        }
        self.notify(id, event);
    }
}
