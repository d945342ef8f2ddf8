//! One run of the user's program: its processes, and its output.

mod descendants;
mod output;

pub use output::Output;

use super::group::Event;
use crate::agent::child;
use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};
use std::{io, process::Command};

/// The processes of one attempt.
pub struct Program {
    /// The first, until it has ended.
    own: Option<Pid>,
    is_killed: bool,
}

impl Program {
    /// Starts a [`child::command`].
    pub fn start(mut command: Command) -> io::Result<(Self, Output)> {
        // So that orphans come to this process even where it is not the container's first.
        process::set_child_subreaper(Some(process::getpid()))?;
        let output = Output::relay(&mut command)?;
        Ok((Self { own: Some(Pid::from_child(&command.spawn()?)), is_killed: false }, output))
    }

    /// Sends `signal` to the first process.
    pub fn signal(&self, signal: Signal) {
        self.own.into_iter().for_each(|pid| child::signal(pid, signal));
    }

    /// Sends `signal` to all, whatever their group or session.
    pub fn signal_all(&mut self, signal: Signal) {
        self.is_killed |= signal == Signal::KILL;
        descendants::of(process::getpid()).into_iter().for_each(|pid| child::signal(pid, signal));
    }

    /// Reaps what has ended, and returns what that comes to.
    pub fn reap(&mut self) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    events
                        .extend(self.own.take_if(|own| *own == pid).map(|_| Event::Ended(child::exit_status(status))));
                }
                Ok(None) => break,
                Err(Errno::CHILD) => return Ok([events, vec![Event::Cleared]].concat()),
                Err(error) => return Err(error.into()),
            }
        }
        // One may have been forked after the last look.
        if self.is_killed {
            self.signal_all(Signal::KILL);
        }
        Ok(events)
    }
}

/// Reaps the orphans of a container that has no program.
pub fn reap_orphans() {
    while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
}
