//! One run of the user's program: its processes, and its output.

mod output;
mod proc;
mod python;
mod sampler;
pub mod shared_memory;
mod shutdown;
mod tree;

pub use output::Output;
pub use sampler::{Sample, Sampler};

use super::group::Event;
use crate::agent::child;
use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};
use shutdown::Shutdown;
use std::{fs::File, io, process::Command, time::Instant};
use tree::Tree;

/// The processes of one attempt.
pub struct Program {
    /// The first process, until it has exited.
    first: Option<Pid>,
    phase: Phase,
}

enum Phase {
    Running,
    Stopping(Shutdown),
    Killed,
}

impl Program {
    /// Starts a [`child::command`].
    pub fn start(mut command: Command) -> io::Result<(Self, Output)> {
        // The agent then adopts the program's orphans even if it is not the container's first process.
        process::set_child_subreaper(Some(process::getpid()))?;
        // Shells give their background commands a read-only /dev/null, which can then be told from the inherited one.
        if proc::reads_null(process::getpid())
            && let Ok(null) = File::options().read(true).write(true).open("/dev/null")
        {
            command.stdin(null);
        }
        let output = Output::relay(&mut command)?;
        Ok((Self { first: Some(Pid::from_child(&command.spawn()?)), phase: Phase::Running }, output))
    }

    /// Starts watching the rank processes.
    pub fn sampler(&self) -> Sampler {
        Sampler::start(self.first)
    }

    /// Passes `signal` on to the first process.
    pub fn forward(&self, signal: Signal) {
        self.first.into_iter().for_each(|pid| proc::signal(pid, signal));
    }

    /// Begins a graceful stop, in which the rank processes get `signal`.
    pub fn stop(&mut self, signal: Signal) {
        self.phase = Phase::Stopping(Shutdown::new(signal));
        self.send_signals();
    }

    /// Kills every process, whatever its process group or session.
    pub fn kill(&mut self) {
        self.phase = Phase::Killed;
        self.send_signals();
    }

    /// Whether [`Program::poll`] must be called regularly. The agent gets no SIGCHLD for a process that is not its child.
    pub fn needs_polling(&self) -> bool {
        matches!(self.phase, Phase::Stopping(_))
    }

    /// Reaps the processes that have exited, sends the signals that are due, and returns what has happened.
    pub fn poll(&mut self) -> io::Result<Vec<Event>> {
        let (mut events, mut has_reaped) = (Vec::new(), false);
        let has_children = loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let first = self.first.take_if(|first| *first == pid);
                    events.extend(first.map(|_| Event::ProgramExited(child::exit_status(status))));
                    has_reaped = true;
                }
                Ok(None) => break true,
                Err(Errno::CHILD) => break false,
                Err(error) => return Err(error.into()),
            }
        };
        // The remaining children may not be the program's. One snapshot can miss a process that forks and exits.
        let has_only_foreign = || has_reaped && self.first.is_none() && (0..2).all(|_| Tree::read(None).0.is_empty());
        if !has_children || has_only_foreign() {
            events.push(Event::AllExited);
        } else {
            self.send_signals();
        }
        Ok(events)
    }

    fn send_signals(&mut self) {
        match &mut self.phase {
            Phase::Running => {}
            Phase::Stopping(shutdown) => shutdown.advance(self.first, Instant::now()),
            // This is repeated, because a process may have forked after the previous snapshot.
            Phase::Killed => Tree::read(self.first).0.iter().for_each(|found| proc::signal(found.pid, Signal::KILL)),
        }
    }
}

/// Reaps the orphans of a container in which no program is running.
pub fn reap_orphans() {
    while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
}
