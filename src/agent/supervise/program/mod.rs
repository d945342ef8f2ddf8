//! One run of the user's program: its processes, and its output.

mod lines;
mod output;
mod proc;
mod python;
mod sampler;
pub mod shared_memory;
mod shutdown;
mod slots;
mod torchrun;
mod tree;

pub use output::Output;
pub use sampler::{Sample, Sampler};

use super::{group::Event, log};
use crate::{agent::child, contract::supervisor::SupervisorFlags};
use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};
use shutdown::Shutdown;
use std::{
    fs::File,
    io,
    process::Command,
    time::{Duration, Instant},
};
use tree::Tree;

/// A rank closes its connections before it exits, so its victims can exit first. A victim's failure is therefore held
/// back for this long, in case another rank of the same pod is the culprit.
const CULPRIT_TIMEOUT: Duration = Duration::from_secs(3);
/// torchrun's exit code, whichever way it has failed.
const TORCHRUN_FAILED: u8 = 1;

/// The processes of one attempt.
pub struct Program {
    /// The first process of each slot, until it has exited. Without `per-slot` there is one.
    first: Vec<Option<Pid>>,
    /// Whether an exit with 0 is a failure too.
    serves: bool,
    failure: Option<Failure>,
    phase: Phase,
}

/// The exit of a first process that stands for the whole program.
struct Failure {
    slot: usize,
    code: u8,
    /// See [`CULPRIT_TIMEOUT`]. `None` once this failure is final.
    held_until: Option<Instant>,
}

enum Phase {
    Running,
    Stopping(Shutdown),
    Killed,
}

impl Program {
    /// Starts a [`child::command`], once or for each slot.
    pub fn start(command: impl Fn() -> io::Result<Command>, flags: &SupervisorFlags) -> io::Result<(Self, Output)> {
        // The agent then adopts the program's orphans even if it is not the container's first process.
        process::set_child_subreaper(Some(process::getpid()))?;
        let mut commands = Vec::new();
        for local_rank in 0..flags.slots.map_or(1, |slots| slots.count) {
            let mut command = command()?;
            // Shells give their background commands a read-only /dev/null, which can then be told from the inherited one.
            if proc::reads_null(process::getpid())
                && let Ok(null) = File::options().read(true).write(true).open("/dev/null")
            {
                command.stdin(null);
            }
            commands.push((flags.slots.map(|all| slots::assign(all, local_rank, &mut command)), command));
        }
        let watches_torchrun = !flags.trust_exit_code && !flags.serves && flags.slots.is_none();
        let output = Output::relay(&mut commands, watches_torchrun)?;
        let first = commands.into_iter().map(|(_, mut command)| Ok(Some(Pid::from_child(&command.spawn()?))));
        let first = first.collect::<io::Result<_>>()?;
        Ok((Self { first, serves: flags.serves, failure: None, phase: Phase::Running }, output))
    }

    /// Starts watching the rank processes.
    pub fn sampler(&self) -> Sampler {
        Sampler::start(self.running())
    }

    /// Passes `signal` on to the first processes.
    pub fn forward(&self, signal: Signal) {
        self.running().into_iter().for_each(|pid| proc::signal(pid, signal));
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
        matches!(self.phase, Phase::Stopping(_)) || self.is_failure_held()
    }

    /// Reaps the processes that have exited, sends the signals that are due, and returns what has happened.
    pub fn poll(&mut self, output: &mut Output) -> io::Result<Vec<Event>> {
        let (was_running, was_final) = (!self.running().is_empty(), self.final_failure().is_some());
        let mut has_reaped = false;
        let has_children = loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    self.on_exit(pid, child::exit_status(status), output);
                    has_reaped = true;
                }
                Ok(None) => break true,
                Err(Errno::CHILD) => break false,
                Err(error) => return Err(error.into()),
            }
        };
        let is_running = !self.running().is_empty();
        if let Some(failure) = &mut self.failure {
            failure.held_until.take_if(|until| !is_running || *until <= Instant::now());
        }
        let code = self.final_failure().inspect(|failure| output.blame(failure.slot)).map(|failure| failure.code);
        let mut events = Vec::from_iter(match code {
            _ if was_running && !is_running => Some(Event::ProgramExited(code.unwrap_or(0))),
            Some(code) if !was_final => Some(Event::RankFailed(code)),
            _ => None,
        });
        // The remaining children may not be the program's. One snapshot can miss a process that forks and exits.
        let has_only_foreign = || has_reaped && !is_running && (0..2).all(|_| Tree::read(&[]).0.is_empty());
        if !has_children || has_only_foreign() {
            events.push(Event::AllExited);
        } else {
            self.send_signals();
        }
        Ok(events)
    }

    fn on_exit(&mut self, pid: Pid, mut code: u8, output: &Output) {
        let Some(slot) = self.first.iter_mut().position(|first| first.take_if(|first| *first == pid).is_some()) else {
            return;
        };
        let is_by_itself = matches!(self.phase, Phase::Running);
        if code == 0 && is_by_itself && output.has_torchrun_failed() {
            log::line(log::TORCHRUN_FAILED);
            code = TORCHRUN_FAILED;
        }
        if (code == 0 && !(self.serves && is_by_itself)) || self.final_failure().is_some() {
            return;
        }
        let is_victim = is_by_itself && self.first.len() > 1 && output.is_victim(slot);
        if self.failure.is_none() || (is_by_itself && !is_victim) {
            self.failure =
                Some(Failure { slot, code, held_until: is_victim.then(|| Instant::now() + CULPRIT_TIMEOUT) });
        }
    }

    fn is_failure_held(&self) -> bool {
        self.failure.is_some() && self.final_failure().is_none()
    }

    fn final_failure(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|failure| failure.held_until.is_none())
    }

    fn running(&self) -> Vec<Pid> {
        self.first.iter().flatten().copied().collect()
    }

    fn send_signals(&mut self) {
        let first = self.running();
        match &mut self.phase {
            Phase::Running => {}
            Phase::Stopping(shutdown) => shutdown.advance(&first, Instant::now()),
            // This is repeated, because a process may have forked after the previous snapshot.
            Phase::Killed => Tree::read(&first).0.iter().for_each(|found| proc::signal(found.pid, Signal::KILL)),
        }
    }
}

/// Reaps the orphans of a container in which no program is running.
pub fn reap_orphans() {
    while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
}
