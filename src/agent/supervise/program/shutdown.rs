//! Stopping a program gracefully, so that its ranks can save a checkpoint.
//!
//! The processes are signalled in rounds, each of them once. The first round signals the rank processes, and the next
//! begins when those have exited. So shells, `tee`, torchrun and DataLoader workers outlive the ranks that need them.

use super::tree::{Process, Tree};
use rustix::process::{Pid, Signal};
use std::{
    collections::HashSet,
    mem,
    time::{Duration, Instant},
};

/// How long a process at the end of a pipeline may take to finish by itself, once nothing else is left to wait for.
const PIPE_TIMEOUT: Duration = Duration::from_secs(5);

/// The progress of a graceful stop.
pub struct Shutdown {
    /// The signal for the next round.
    signal: Signal,
    signalled: HashSet<Pid>,
    /// The processes that the latest round has signalled.
    awaited: Vec<Pid>,
    /// The shells above those processes. They are held with SIGSTOP, so that a script gets its signal before it can go on
    /// to a command that takes the interrupted work for complete.
    held: Vec<Pid>,
    pipes_deadline: Option<Instant>,
}

impl Shutdown {
    /// The rank processes get `signal`, and all others get SIGTERM.
    pub fn new(signal: Signal) -> Self {
        Self { signal, signalled: HashSet::new(), awaited: Vec::new(), held: Vec::new(), pipes_deadline: None }
    }

    /// Whether the latest round is over, given a way to tell whether a process `is_alive`.
    pub fn is_round_over(&mut self, is_alive: impl Fn(Pid) -> bool) -> bool {
        self.awaited.retain(|pid| is_alive(*pid));
        self.awaited.is_empty()
    }

    /// Returns the signals of the next round, in order.
    pub fn next_round(&mut self, tree: &Tree, now: Instant) -> Vec<(Pid, Signal)> {
        let signal = mem::replace(&mut self.signal, Signal::TERM);
        let is_first = self.signalled.is_empty();
        let released = mem::take(&mut self.held);
        self.signalled.extend(&released);
        let is_pending = |process: &Process| !process.stat.is_zombie && !self.signalled.contains(&process.pid);

        let is_draining = !is_first && self.pipes_deadline.is_none_or(|deadline| now < deadline);
        let is_due = |process: &Process| is_pending(process) && !(is_draining && process.reads_pipe);
        let mut targets = tree.rank_processes(signal, is_due);
        let is_above_target =
            |shell: &&Process| targets.iter().any(|target| tree.ancestors(target).any(|above| above.pid == shell.pid));
        self.held = tree
            .0
            .iter()
            .filter(|found| found.is_shell && is_pending(found))
            .filter(is_above_target)
            .map(|shell| shell.pid)
            .collect();
        if targets.is_empty() {
            targets = tree.0.iter().filter(|process| is_due(process)).collect();
        }

        let released = tree.0.iter().filter(|process| released.contains(&process.pid));
        let mut signals = Vec::from_iter(self.held.iter().map(|shell| (*shell, Signal::STOP)));
        for (process, was_held) in
            released.map(|shell| (shell, true)).chain(targets.into_iter().map(|target| (target, false)))
        {
            signals.push((process.pid, signal));
            signals.extend((was_held || process.stat.is_stopped).then_some((process.pid, Signal::CONT)));
            self.signalled.insert(process.pid);
            self.awaited.push(process.pid);
        }
        if self.awaited.is_empty() {
            self.pipes_deadline.get_or_insert(now + PIPE_TIMEOUT);
        }
        signals
    }
}
