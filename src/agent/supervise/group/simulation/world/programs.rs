//! The user's programs, and the processes that they start.

use super::{Step, World};
use crate::agent::supervise::group::*;

impl World {
    pub(super) fn start(&mut self, id: usize, attempt: u32) {
        let index = self.containers[id].index;
        for other in self.containers.iter().filter(|other| other.attempt.is_some()) {
            assert!(other.attempt == Some(attempt) && other.index != index, "two attempts run side by side");
        }
        let container = &mut self.containers[id];
        (container.attempt, container.runs) = (Some(attempt), container.runs + 1);
        (container.has_program, container.is_told) = (true, false);
        if self.is_finishing {
            let after = self.random.below(5_000);
            self.end_program(id, after, 0);
        }
    }

    pub(super) fn end_program(&mut self, container: usize, after: u64, status: u8) {
        let run = self.containers[container].runs;
        self.schedule(after, Step::Process { container, run, event: Event::ProgramExited(status) });
    }

    pub(super) fn on_process(&mut self, id: usize, run: usize, event: Event) {
        let container = &mut self.containers[id];
        match event {
            _ if container.runs != run => return,
            Event::ProgramExited(status) if container.has_program => {
                container.has_program = false;
                if let (Some(attempt), 0, false) = (container.attempt, status, container.is_told) {
                    self.finished.entry(attempt).or_default().insert(container.index);
                }
                // What it has started may outlive it.
                let after = self.random.pick(&[0, 0, 700, 900_000]);
                self.schedule(after, Step::Process { container: id, run, event: Event::AllExited });
            }
            Event::AllExited if container.attempt.is_some() => container.attempt = None,
            _ => return,
        }
        self.notify(id, event);
    }
}
