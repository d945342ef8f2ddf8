//! Stopping a program gracefully, so that its ranks can save a checkpoint.
//!
//! The processes are signalled in rounds, each of them once. The first round signals the rank processes, and the next
//! begins when those have exited. So shells, `tee`, torchrun and DataLoader workers outlive the ranks that need them.

use super::{
    proc,
    tree::{Process, Tree},
};
use rustix::process::{Pid, Signal};
use std::{
    collections::HashSet,
    mem,
    time::{Duration, Instant},
};

/// How long a process at the end of a pipeline may take to finish by itself, once nothing else is left to wait for.
const PIPE_TIMEOUT: Duration = Duration::from_secs(5);
/// See [`Traps::paused`].
const FORWARD_TIMEOUT: Duration = Duration::from_secs(1);
/// See [`Traps::foreground`].
const FOREGROUND_TIMEOUT: Duration = Duration::from_secs(2);

/// The progress of a graceful stop.
pub struct Shutdown {
    /// The signal for the next round.
    signal: Signal,
    signalled: HashSet<Pid>,
    /// The processes that have been signalled in the latest round, and are still running.
    awaited: Vec<Pid>,
    /// The shells above those processes. They are held with SIGSTOP, so that a script gets its signal before it can go on
    /// to a command that takes the interrupted work for complete.
    held: Vec<Pid>,
    traps: Option<Traps>,
    pipes_deadline: Option<Instant>,
}

/// The commands of the shells whose traps the latest round has triggered.
struct Traps {
    signal: Signal,
    triggered: Instant,
    /// The background commands that handle the signal. A trap may or may not forward it to them. They are paused for a
    /// moment, so that a forwarded signal stays pending, which shows that they need no second one.
    paused: Vec<Pid>,
    /// A shell runs its trap only after its foreground command, which is therefore terminated unless it exits soon.
    foreground: Vec<Pid>,
}

impl Shutdown {
    /// The rank processes get `signal`, and all others get SIGTERM.
    pub fn new(signal: Signal) -> Self {
        let (signalled, awaited, held) = Default::default();
        Self { signal, signalled, awaited, held, traps: None, pipes_deadline: None }
    }

    /// Sends the signals that are due. `first` has the program's first processes that are still running.
    pub fn advance(&mut self, first: &[Pid], now: Instant) {
        self.awaited.retain(|pid| proc::is_alive(*pid));
        self.follow_traps(now);
        if self.awaited.is_empty() {
            self.begin_round(&Tree::read(first), now);
        }
    }

    fn follow_traps(&mut self, now: Instant) {
        let Some(Traps { signal, triggered, paused, foreground }) = &mut self.traps else { return };
        let is_over = self.awaited.is_empty() || now >= *triggered + FORWARD_TIMEOUT;
        paused.retain(|pid| {
            let pending = proc::pending_signals(*pid) & !proc::bit(Signal::CHILD);
            if pending & (proc::bit(*signal) | proc::bit(Signal::TERM)) != 0 && self.signalled.insert(*pid) {
                self.awaited.push(*pid);
            }
            let is_released = is_over || pending != 0;
            if is_released {
                proc::signal(*pid, Signal::CONT);
            }
            !is_released
        });
        foreground.retain(|pid| proc::is_alive(*pid));
        if now >= *triggered + FOREGROUND_TIMEOUT {
            foreground.drain(..).for_each(|pid| proc::signal(pid, Signal::TERM));
        }
    }

    fn begin_round(&mut self, tree: &Tree, now: Instant) {
        let signal = mem::replace(&mut self.signal, Signal::TERM);
        let is_first = self.signalled.is_empty();
        let released = mem::take(&mut self.held);
        self.signalled.extend(&released);
        let is_pending = |process: &Process| !process.stat.is_zombie && !self.signalled.contains(&process.pid);

        let is_draining = !is_first && self.pipes_deadline.is_none_or(|deadline| now < deadline);
        let is_due = |process: &Process| is_pending(process) && !(is_draining && process.reads_pipe);
        let mut targets = tree.rank_processes(|process| process.stat.catches(signal), is_due);
        let is_above_target =
            |shell: &&Process| targets.iter().any(|target| tree.ancestors(target).any(|above| above.pid == shell.pid));
        let shells = tree.0.iter().filter(|found| found.is_shell && is_pending(found));
        self.held = shells.filter(is_above_target).map(|shell| shell.pid).collect();
        let traps = Traps::of(tree, &targets, signal, now, is_pending);
        if targets.is_empty() {
            targets = tree.0.iter().filter(|process| is_due(process)).collect();
        }

        self.held.iter().for_each(|shell| proc::signal(*shell, Signal::STOP));
        proc::pause(&traps.paused);
        self.traps = Some(traps);
        for process in tree.0.iter().filter(|process| released.contains(&process.pid)).chain(targets) {
            proc::signal(process.pid, signal);
            if process.stat.is_stopped || released.contains(&process.pid) {
                proc::signal(process.pid, Signal::CONT);
            }
            self.signalled.insert(process.pid);
            self.awaited.push(process.pid);
        }
        if self.awaited.is_empty() {
            self.pipes_deadline.get_or_insert(now + PIPE_TIMEOUT);
        }
    }
}

impl Traps {
    /// Finds the `eligible` commands of the shells among the `targets`.
    fn of(
        tree: &Tree,
        targets: &[&Process],
        signal: Signal,
        now: Instant,
        eligible: impl Fn(&Process) -> bool,
    ) -> Self {
        let mut traps = Self { signal, triggered: now, paused: Vec::new(), foreground: Vec::new() };
        let is_trapping = |found: &Process| found.is_shell && targets.iter().any(|target| target.pid == found.pid);
        for process in tree.0.iter().filter(|process| eligible(process) && !process.reads_pipe) {
            let Some(depth) = tree.ancestors(process).position(is_trapping) else { continue };
            let between = || tree.ancestors(process).take(depth);
            let is_helper = between().any(|above| !above.is_wrapper && above.stat.catches(signal));
            if !between().last().unwrap_or(process).is_background {
                traps.foreground.push(process.pid);
            } else if process.stat.catches(signal) && !is_helper {
                traps.paused.push(process.pid);
            }
        }
        traps
    }
}
