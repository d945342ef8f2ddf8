//! One member's decisions for its program and its container.

use super::{FENCE, Failure, LAST_GRACE, Loss, Order, Report, TEARDOWN};
use crate::agent::child::TERMINATED;
use std::{
    mem,
    time::{Duration, Instant},
};

/// What happens to a member.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The head has welcomed it.
    Joined,
    Ordered(Order),
    /// Its connection to the head has ended.
    Lost(Loss),
    /// Its barrier names another pod as the head, as when the old one runs on under a dead kubelet.
    HeadReplaced,
    /// Its barrier says that some member has succeeded, and so that all programs have finished.
    GroupFinished,
    /// The program's own process has ended, with this status.
    Ended(u8),
    /// So has all that it started.
    Cleared,
    /// The kubelet has told the container to end.
    Terminated,
    /// The time of [`Member::wakes_at`] may have come.
    Woke,
}

/// What a member does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Report(Report),
    Start {
        attempt: u32,
    },
    /// Close the connection to the head.
    Disconnect,
    /// The kubelet's signal, for the program's own process.
    Terminate,
    /// SIGTERM for that process and all that it has started.
    TerminateAll,
    KillAll,
    /// End the container.
    Exit {
        status: u8,
        ending: Ending,
    },
}

/// Why a container ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finished,
    Terminated,
    Dismissed(Failure),
    /// Its processes cannot be stopped in any other way.
    Unkillable,
}

/// What one member knows.
pub struct Member {
    /// From SIGTERM to SIGKILL.
    grace: Duration,
    /// Whether the program is meant to run for ever, so that any end is a failure.
    serves: bool,
    processes: Processes,
    outcome: Outcome,
    next_attempt: u32,
    contact: Contact,
    /// When to leave a head that has been replaced, if that has not ended by then: its agent may be frozen.
    leave_head_at: Option<Instant>,
    /// Once this is known, the container ends as soon as it has no processes.
    ending: Option<Ending>,
    actions: Vec<Action>,
}

#[derive(Clone, Copy, PartialEq)]
enum Processes {
    None,
    Running,
    Terminated { kill_at: Instant },
    Killed { give_up_at: Instant },
}

/// What has become of the latest program's own process.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// It runs, or there has been none.
    Open,
    /// It has done its work, in an attempt that is still on.
    Finished,
    /// It has ended in any other way, and this is the container's status if it is the culprit.
    Failed(u8),
}

/// How it stands with the head.
#[derive(Clone, Copy, PartialEq)]
enum Contact {
    Down,
    /// The head's host is lost, and a program may run there until this time.
    Fenced(Instant),
    /// The head waits to hear that this member is ready.
    Called,
    Up,
}

impl Member {
    /// For a container that has just started.
    pub fn new(grace: Duration, serves: bool) -> Self {
        Self {
            grace,
            serves,
            processes: Processes::None,
            outcome: Outcome::Open,
            next_attempt: 0,
            contact: Contact::Down,
            leave_head_at: None,
            ending: None,
            actions: Vec::new(),
        }
    }

    /// What follows from `event`, in order.
    pub fn on(&mut self, event: Event, now: Instant) -> Vec<Action> {
        match event {
            Event::Joined => self.contact = Contact::Called,
            Event::Ordered(order) => self.obey(order, now),
            Event::Lost(Loss::Closed) => {
                (self.contact, self.leave_head_at) = (Contact::Down, None);
                self.stop(now + self.grace);
            }
            Event::Lost(Loss::Unanswered) => {
                (self.contact, self.leave_head_at) = (Contact::Fenced(now + FENCE), None);
                self.stop(now + self.grace.min(LAST_GRACE));
            }
            Event::HeadReplaced => {
                self.leave_head_at.get_or_insert(now + self.grace + TEARDOWN);
                self.actions.push(Action::Report(Report::HeadReplaced));
            }
            // The head's word has not come through, or this pod has replaced one that was lost at the very end.
            Event::GroupFinished if self.is_waiting() && !self.serves => self.obey(Order::Finish, now),
            Event::Ended(status) => self.on_end(status, now),
            Event::Cleared => self.processes = Processes::None,
            Event::Terminated => self.leave(now),
            Event::GroupFinished | Event::Woke => {}
        }
        self.settle(now);
        mem::take(&mut self.actions)
    }

    /// Whether it is time to connect to the head.
    pub fn seeks_head(&self) -> bool {
        self.contact == Contact::Down && self.processes == Processes::None
    }

    /// Whether its program runs, and has not been told to stop.
    pub fn is_running(&self) -> bool {
        self.processes == Processes::Running
    }

    /// Whether it has no processes, and no attempt is under way in which it has finished.
    pub fn is_waiting(&self) -> bool {
        self.processes == Processes::None && self.outcome != Outcome::Finished
    }

    /// When it needs [`Event::Woke`].
    pub fn wakes_at(&self) -> Option<Instant> {
        let of_processes = match self.processes {
            _ if self.outcome == Outcome::Finished => None,
            Processes::Terminated { kill_at: time } | Processes::Killed { give_up_at: time } => Some(time),
            Processes::None | Processes::Running => None,
        };
        let of_contact = if let Contact::Fenced(until) = self.contact { Some(until) } else { self.leave_head_at };
        of_processes.into_iter().chain(of_contact).min()
    }

    fn obey(&mut self, order: Order, now: Instant) {
        match order {
            Order::Hurry => self.stop(now + self.grace.min(LAST_GRACE)),
            // It has crossed the report that this member is leaving.
            _ if self.ending.is_some() => {}
            Order::Start { attempt } if self.processes == Processes::None => {
                (self.processes, self.outcome) = (Processes::Running, Outcome::Open);
                self.next_attempt = attempt.saturating_add(1);
                self.actions.push(Action::Start { attempt });
            }
            Order::Stop { .. } => {
                self.contact = Contact::Called;
                self.actions.push(Action::Report(Report::Stopping));
                self.stop(now + self.grace);
            }
            Order::Dismiss { failure } => {
                self.ending = Some(Ending::Dismissed(failure));
                self.stop(now + self.grace);
            }
            Order::Finish => self.ending = Some(Ending::Finished),
            Order::Start { .. } | Order::Waiting { .. } => {}
        }
    }

    fn on_end(&mut self, status: u8, now: Instant) {
        let is_by_itself = self.is_running();
        self.outcome = match status {
            0 if !is_by_itself => Outcome::Failed(TERMINATED),
            0 if !self.serves => Outcome::Finished,
            _ => Outcome::Failed(status),
        };
        if is_by_itself {
            let report = if self.outcome == Outcome::Finished { Report::Finished } else { Report::Failed };
            self.actions.push(Action::Report(report));
        }
        // Without the agent the container would end here, and take the rest along.
        if is_by_itself || self.ending == Some(Ending::Terminated) {
            self.kill(now);
        }
    }

    fn leave(&mut self, now: Instant) {
        self.ending = Some(Ending::Terminated);
        self.actions.push(Action::Report(Report::Leaving));
        if self.is_running() {
            self.processes = Processes::Terminated { kill_at: now + self.grace };
            self.actions.push(Action::Terminate);
        } else if self.outcome != Outcome::Open {
            // How the program has ended is not why the container does.
            self.outcome = Outcome::Failed(TERMINATED);
            self.kill(now);
        }
    }

    /// Ends the attempt here: what runs is killed at `kill_at` at the latest, and what has finished is void.
    fn stop(&mut self, kill_at: Instant) {
        match &mut self.processes {
            Processes::Running => {
                self.processes = Processes::Terminated { kill_at };
                self.actions.push(Action::TerminateAll);
            }
            Processes::Terminated { kill_at: earlier } => *earlier = kill_at.min(*earlier),
            Processes::None | Processes::Killed { .. } => {}
        }
        if self.outcome == Outcome::Finished {
            self.outcome = Outcome::Failed(TERMINATED);
        }
    }

    fn kill(&mut self, now: Instant) {
        if matches!(self.processes, Processes::Running | Processes::Terminated { .. }) {
            self.processes = Processes::Killed { give_up_at: now + TEARDOWN };
            self.actions.push(Action::KillAll);
        }
    }

    /// Does what has become due.
    fn settle(&mut self, now: Instant) {
        if matches!(self.contact, Contact::Fenced(until) if until <= now) {
            self.contact = Contact::Down;
        }
        if self.leave_head_at.take_if(|time| *time <= now).is_some() {
            self.contact = Contact::Down;
            self.actions.push(Action::Disconnect);
            self.stop(now + self.grace);
        }
        match (self.processes, self.ending) {
            // What a finished program has left, such as a daemon of another user, goes with the container.
            (_, Some(Ending::Finished)) => self.exit(Ending::Finished),
            (Processes::Killed { .. }, None) if self.outcome == Outcome::Finished => {}
            (Processes::Terminated { kill_at }, _) if kill_at <= now => self.kill(now),
            (Processes::Killed { give_up_at }, _) if give_up_at <= now => self.exit(Ending::Unkillable),
            (Processes::None, Some(ending)) => self.exit(ending),
            (Processes::None, None) if self.contact == Contact::Called => {
                self.contact = Contact::Up;
                self.actions.push(Action::Report(Report::Ready { attempt: self.next_attempt }));
            }
            _ => {}
        }
    }

    /// Only a group that has finished ends with 0, or a server with its own status.
    fn exit(&mut self, ending: Ending) {
        let status = match (ending, self.outcome) {
            (Ending::Finished, _) => 0,
            (_, Outcome::Failed(status)) => status,
            (_, Outcome::Open | Outcome::Finished) => TERMINATED,
        };
        self.actions.push(Action::Exit { status, ending });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(now: Instant) -> Member {
        let mut member = Member::new(Duration::from_secs(30), false);
        member.on(Event::Joined, now);
        member.on(Event::Ordered(Order::Start { attempt: 0 }), now);
        member
    }

    #[test]
    fn a_replaced_head_that_does_not_end_is_left_in_the_end() {
        let now = Instant::now();
        let mut member = running(now);
        assert_eq!(member.on(Event::HeadReplaced, now), [Action::Report(Report::HeadReplaced)]);
        assert_eq!(member.on(Event::Woke, member.wakes_at().unwrap()), [Action::Disconnect, Action::TerminateAll]);
    }

    #[test]
    fn what_a_finished_program_has_left_matters_only_to_a_further_attempt() {
        let now = Instant::now();
        let later = now + 2 * TEARDOWN;
        let after = |order: Order| {
            let mut member = running(now);
            assert_eq!(member.on(Event::Ended(0), now), [Action::Report(Report::Finished), Action::KillAll]);
            assert_eq!((member.wakes_at(), member.on(Event::Woke, later)), (None, Vec::new()));
            member.on(Event::Ordered(order), later).pop().unwrap()
        };
        assert_eq!(after(Order::Finish), Action::Exit { status: 0, ending: Ending::Finished });
        let stop = Order::Stop { culprit: 1, failure: Failure::Exited };
        assert_eq!(after(stop), Action::Exit { status: TERMINATED, ending: Ending::Unkillable });
    }

    #[test]
    fn processes_that_cannot_be_killed_end_the_container() {
        let now = Instant::now();
        let mut member = running(now);
        member.on(Event::Lost(Loss::Closed), now);
        assert_eq!(member.on(Event::Woke, member.wakes_at().unwrap()), [Action::KillAll]);
        let exit = Action::Exit { status: TERMINATED, ending: Ending::Unkillable };
        assert_eq!(member.on(Event::Woke, member.wakes_at().unwrap()), [exit]);
    }
}
