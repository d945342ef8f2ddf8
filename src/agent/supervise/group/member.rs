//! One member's decisions for its program and its container.

use super::{Epoch, FENCE, KILL_TIMEOUT, Loss, PARTITION_GRACE, Settings, verdict};
use crate::{
    agent::child::TERMINATED,
    contract::{
        protocol::{Order, ProgramFailure, Report},
        termination::{ExitReason, FailedAttempt, FailureCause},
    },
};
use std::{
    mem,
    time::{Duration, Instant},
};

/// The kubelet gives a container this long even if its pod's grace period is shorter.
const MIN_KUBELET_GRACE: Duration = Duration::from_secs(2);
/// A server's worker that is still waiting for its head to drain is stopped this long before its grace period ends.
const DRAIN_MARGIN: Duration = Duration::from_secs(2);
/// A program that fails within this time of its start may have failed in its set-up steps.
const EARLY_FAILURE: Duration = Duration::from_mins(1);

/// Something that happens to a member.
#[derive(Clone, Debug)]
pub enum Event {
    /// The head has admitted the member.
    Joined,
    Ordered(Order),
    /// The connection to the head has ended, and cannot be resumed.
    Lost(Loss),
    /// The start barrier names another pod as the head, as when the old head still runs under a dead kubelet.
    HeadReplaced,
    /// The start barrier says that some member has succeeded, and therefore that all programs have.
    GroupFinished,
    /// With `per-slot`, one rank has failed with this code while others are still running.
    RankFailed(u8),
    /// The program's first process has exited with this code. With `per-slot`, those of all ranks have, and this is the
    /// code of the rank that has failed first.
    ProgramExited(u8),
    /// Every process of the program has exited.
    AllExited,
    /// The kubelet is running a server's `preStop` hook, and will then tell the container to stop.
    Terminating,
    /// The kubelet has told the container to stop.
    Terminated,
    /// The time of [`Member::wakes_at`] may have come.
    Timer,
}

/// Something that a member does.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Report(Report),
    /// Close the connection to the head.
    Disconnect,
    Start {
        attempt: u32,
    },
    /// Stop the program gracefully.
    Stop,
    /// Kill every process of the program.
    Kill,
    /// Keep this account of an attempt for the termination message, in place of an earlier one of the same attempt.
    Record(FailedAttempt),
    /// Exit the container.
    Exit {
        code: u8,
        reason: ExitReason,
    },
}

/// What one member knows.
pub struct Member {
    settings: Settings,
    processes: Processes,
    outcome: Outcome,
    /// The latest attempt in this container.
    attempt: Option<Attempt>,
    next_attempt: u32,
    contact: Contact,
    /// Until when a program may still run on the other side of a network partition.
    fenced_until: Option<Instant>,
    /// When to leave a head that has been replaced, if it has not exited by then, because its agent may be frozen.
    leave_head_at: Option<Instant>,
    /// Once this is known, the container exits as soon as it has no processes.
    exit_reason: Option<ExitReason>,
    actions: Vec<Action>,
}

struct Attempt {
    number: u32,
    /// The head's index, and the start by the head's clock. `None` if the head gives no verdicts.
    origin: Option<(usize, Epoch)>,
    started: Instant,
    /// Whether the container has run an attempt before this one.
    is_rerun: bool,
    has_failed: bool,
    /// Why the container restarts, once the head has given its verdict.
    verdict: Option<ExitReason>,
}

#[derive(Clone, Copy, PartialEq)]
enum Processes {
    None,
    Running,
    /// The container is terminating, and the program keeps running until the head has drained.
    Draining {
        stop_at: Instant,
        kill_at: Instant,
    },
    Stopping {
        kill_at: Instant,
    },
    Killed {
        give_up_at: Instant,
    },
}

/// What has become of the first process of the latest program.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// The process is running, or there has been none.
    Open,
    /// The process has succeeded, in an attempt that has not failed.
    Finished,
    /// The process has exited in any other way, and this is the container's exit code.
    Failed(u8),
}

/// The state of the connection to the head.
#[derive(Clone, Copy, PartialEq)]
enum Contact {
    Down,
    /// The head is waiting to hear that this member has no processes.
    Awaited,
    Up,
}

impl Member {
    /// A member whose container has just started. Its pod has taken part in the attempts before `next_attempt`.
    pub fn new(settings: Settings, next_attempt: u32) -> Self {
        Self {
            settings,
            processes: Processes::None,
            outcome: Outcome::Open,
            attempt: None,
            next_attempt,
            contact: Contact::Down,
            fenced_until: None,
            leave_head_at: None,
            exit_reason: None,
            actions: Vec::new(),
        }
    }

    /// Returns the actions that follow from `event`, in order.
    pub fn on(&mut self, event: Event, now: Instant) -> Vec<Action> {
        match event {
            Event::Joined => self.contact = Contact::Awaited,
            Event::Ordered(order) => self.obey(order, now),
            Event::Lost(loss) => self.lose_head(loss, now),
            Event::HeadReplaced => {
                self.leave_head_at.get_or_insert(now + self.settings.grace + KILL_TIMEOUT);
                self.actions.push(Action::Report(Report::HeadReplaced));
            }
            // The head's order has not arrived, or this pod has replaced one that was lost at the very end.
            Event::GroupFinished if self.is_waiting() && !self.settings.serves => self.obey(Order::Finish, now),
            Event::RankFailed(code) => self.on_rank_failure(code, now),
            Event::ProgramExited(code) => self.on_exit(code, now),
            Event::AllExited => self.processes = Processes::None,
            // The kubelet adds its minimum after a hook that has used the whole grace period.
            Event::Terminating => self.leave(now, now + self.settings.grace + MIN_KUBELET_GRACE),
            Event::Terminated => self.leave(now, now + self.settings.grace.max(MIN_KUBELET_GRACE)),
            Event::GroupFinished | Event::Timer => {}
        }
        self.do_what_is_due(now);
        mem::take(&mut self.actions)
    }

    /// Whether it is time to connect to the head.
    pub fn seeks_head(&self) -> bool {
        let is_idle = self.processes == Processes::None && self.fenced_until.is_none();
        self.contact == Contact::Down && is_idle && !self.needs_new_container()
    }

    /// Whether the program is running, and has not been told to stop.
    pub fn is_running(&self) -> bool {
        self.processes == Processes::Running
    }

    /// Whether the program has succeeded, and the member is waiting for the others to succeed too.
    pub fn has_finished(&self) -> bool {
        self.outcome == Outcome::Finished
    }

    /// Whether the member is waiting for an attempt to start.
    pub fn is_waiting(&self) -> bool {
        self.processes == Processes::None && !self.has_finished()
    }

    /// When the member needs [`Event::Timer`].
    pub fn wakes_at(&self) -> Option<Instant> {
        let for_processes = match self.processes {
            _ if self.has_finished() => None,
            Processes::Draining { stop_at: time, .. }
            | Processes::Stopping { kill_at: time }
            | Processes::Killed { give_up_at: time } => Some(time),
            Processes::None | Processes::Running => None,
        };
        [for_processes, self.fenced_until, self.leave_head_at].into_iter().flatten().min()
    }

    fn obey(&mut self, order: Order, now: Instant) {
        let Settings { grace, crash_grace, index, restarts_container, .. } = self.settings;
        match order {
            Order::Hurry => {
                // A member that keeps its container relies on the head's fence. A new head would have none.
                self.fenced_until = self.fenced_until.max(restarts_container.then(|| now + FENCE));
                self.stop(now + grace.min(PARTITION_GRACE));
            }
            Order::Verdict { incident } => {
                let is_culprit = incident.candidates.first() == Some(&index);
                let reason =
                    if is_culprit { exit_reason(verdict::dismissal(&incident)) } else { ExitReason::GroupRestart };
                self.attempt
                    .iter_mut()
                    .for_each(|attempt| (attempt.has_failed, attempt.verdict) = (true, Some(reason)));
                self.actions.push(Action::Record(*incident));
            }
            // The order has crossed the report that this member is leaving.
            Order::Stop { .. } if self.exit_reason.is_some() => self.stop(now + grace),
            _ if self.exit_reason.is_some() => {}
            Order::Start { attempt: number, origin } if self.processes == Processes::None => {
                (self.processes, self.outcome) = (Processes::Running, Outcome::Open);
                self.next_attempt = number.saturating_add(1);
                let origin = origin.map(|origin| (origin.head, Epoch { instant: now, unix_millis: origin.started }));
                let is_rerun = self.attempt.is_some();
                self.attempt =
                    Some(Attempt { number, origin, started: now, is_rerun, has_failed: false, verdict: None });
                self.actions.push(Action::Start { attempt: number });
            }
            Order::Stop { culprit, cause } => {
                self.contact = Contact::Awaited;
                let failure = self.is_running().then(|| self.program_failure(None, now));
                self.actions.push(Action::Report(Report::Stopping { failure }));
                self.fail_attempt(cause, |_| vec![culprit], now);
                let is_crash = matches!(cause, FailureCause::Exited | FailureCause::Disconnected);
                self.stop(now + if is_crash { crash_grace } else { grace });
            }
            Order::Dismiss { cause } => {
                self.exit_reason = Some(exit_reason(cause));
                self.fail_attempt(cause, |_| vec![index], now);
                self.stop(now + grace);
            }
            Order::Finish => self.exit_reason = Some(ExitReason::Finished),
            Order::Start { .. } | Order::Waiting { .. } | Order::SendStacks { .. } => {}
        }
    }

    fn lose_head(&mut self, loss: Loss, now: Instant) {
        let Settings { grace, crash_grace, index, .. } = self.settings;
        (self.contact, self.leave_head_at) = (Contact::Down, None);
        if loss == Loss::Closed {
            self.fail_attempt(FailureCause::Disconnected, |head| vec![head], now);
            self.stop(now + crash_grace);
        } else {
            self.fenced_until = Some(now + FENCE);
            self.fail_attempt(FailureCause::Unreachable, |head| vec![head, index], now);
            self.stop(now + grace.min(PARTITION_GRACE));
        }
    }

    /// The pod's other ranks may save a checkpoint, like those of the other members.
    fn on_rank_failure(&mut self, code: u8, now: Instant) {
        if self.is_running() {
            self.actions.push(Action::Report(Report::Failed { failure: self.program_failure(Some(code), now) }));
        }
        self.stop(now + self.settings.grace);
    }

    fn on_exit(&mut self, code: u8, now: Instant) {
        let is_by_itself = self.is_running();
        self.outcome = match code {
            0 if !is_by_itself => Outcome::Failed(TERMINATED),
            0 if !self.settings.serves => Outcome::Finished,
            _ => Outcome::Failed(code),
        };
        if matches!(self.processes, Processes::Running | Processes::Draining { .. }) {
            // Without the agent the container would exit here, and the remaining processes would be killed.
            self.kill(now);
        }
        if is_by_itself {
            let failure = self.program_failure(Some(code), now);
            let report = if self.has_finished() { Report::Finished } else { Report::Failed { failure } };
            self.actions.push(Action::Report(report));
        }
    }

    /// The supervisor adds what the program's output says.
    fn program_failure(&self, exit_code: Option<u8>, now: Instant) -> ProgramFailure {
        let is_early = |attempt: &Attempt| attempt.is_rerun && now < attempt.started + EARLY_FAILURE;
        let early_in_reused_container = self.attempt.as_ref().is_some_and(is_early);
        ProgramFailure { exit_code, early_in_reused_container, ..ProgramFailure::default() }
    }

    fn leave(&mut self, now: Instant, kill_at: Instant) {
        let Settings { grace, index, serves, .. } = self.settings;
        self.exit_reason = Some(ExitReason::Terminated);
        self.actions.push(Action::Report(Report::Leaving));
        self.fail_attempt(FailureCause::Left, |_| vec![index], now);
        if self.outcome != Outcome::Open {
            // The container is not exiting because of the way in which its program has exited.
            self.outcome = Outcome::Failed(TERMINATED);
        }
        let is_worker = self.attempt.as_ref().and_then(|attempt| attempt.origin).is_some_and(|(head, _)| head != index);
        match self.processes {
            Processes::Running if serves && is_worker => {
                self.processes = Processes::Draining { stop_at: now + grace.saturating_sub(DRAIN_MARGIN), kill_at };
            }
            Processes::Running => self.stop(kill_at),
            _ => {}
        }
    }

    /// Records this member's own view of why its attempt has failed, given the head's index. The first view counts.
    fn fail_attempt(&mut self, cause: FailureCause, candidates: impl FnOnce(usize) -> Vec<usize>, now: Instant) {
        let Some(attempt) = self.attempt.as_mut().filter(|attempt| !attempt.has_failed) else { return };
        attempt.has_failed = true;
        let Some((head, epoch)) = attempt.origin.filter(|_| self.exit_reason != Some(ExitReason::Finished)) else {
            return;
        };
        self.actions.push(Action::Record(FailedAttempt {
            attempt: attempt.number,
            started: epoch.unix_millis,
            failed: epoch.unix_millis_at(now),
            cause,
            candidates: candidates(head),
            unlisted: 0,
            pod: None,
            program: ProgramFailure::default(),
            suspect: None,
            provisional: true,
        }));
    }

    /// Stops the program, which is killed at `deadline` at the latest. A program that has finished must run again.
    fn stop(&mut self, deadline: Instant) {
        let kill_at = match self.processes {
            Processes::Running => Some(deadline),
            Processes::Draining { kill_at, .. } | Processes::Stopping { kill_at } => Some(kill_at.min(deadline)),
            Processes::None | Processes::Killed { .. } => None,
        };
        if let Some(kill_at) = kill_at {
            let before = mem::replace(&mut self.processes, Processes::Stopping { kill_at });
            self.actions.extend((!matches!(before, Processes::Stopping { .. })).then_some(Action::Stop));
        }
        if self.has_finished() {
            self.outcome = Outcome::Failed(TERMINATED);
        }
    }

    fn kill(&mut self, now: Instant) {
        self.processes = Processes::Killed { give_up_at: now + KILL_TIMEOUT };
        self.actions.push(Action::Kill);
    }

    fn needs_new_container(&self) -> bool {
        self.settings.restarts_container && self.attempt.as_ref().is_some_and(|attempt| attempt.has_failed)
    }

    fn do_what_is_due(&mut self, now: Instant) {
        self.fenced_until.take_if(|until| *until <= now);
        if self.leave_head_at.is_some_and(|time| time <= now) {
            self.actions.push(Action::Disconnect);
            self.lose_head(Loss::Closed, now);
        }
        match (self.processes, self.exit_reason) {
            // What a finished program has left behind, such as another user's daemon, ends with the container.
            (_, Some(ExitReason::Finished)) => self.exit(ExitReason::Finished),
            (Processes::Killed { .. }, None) if self.has_finished() => {}
            (Processes::Draining { stop_at, kill_at }, _) if stop_at <= now => self.stop(kill_at),
            (Processes::Stopping { kill_at }, _) if kill_at <= now => self.kill(now),
            (Processes::Killed { give_up_at }, _) if give_up_at <= now => self.exit(ExitReason::Unkillable),
            (Processes::None, Some(reason)) => self.exit(reason),
            (Processes::None, None) => self.become_idle(),
            _ => {}
        }
    }

    /// Tells the head that no process is left, and restarts the container if the next attempt needs a new one.
    fn become_idle(&mut self) {
        let needs_new_container = self.needs_new_container();
        if self.contact == Contact::Awaited {
            self.contact = Contact::Up;
            let report =
                if needs_new_container { Report::Stopped } else { Report::Ready { attempt: self.next_attempt } };
            self.actions.push(Action::Report(report));
        }
        let Some(Attempt { origin, verdict, .. }) = self.attempt.as_ref().filter(|_| needs_new_container) else {
            return;
        };
        let expects_verdict = verdict.is_none() && origin.is_some() && self.contact != Contact::Down;
        if !expects_verdict && self.fenced_until.is_none() {
            self.exit(verdict.unwrap_or(ExitReason::GroupRestart));
        }
    }

    /// A container exits with 0 only if its group has finished, or if it is a server's and that is the server's code.
    fn exit(&mut self, reason: ExitReason) {
        let code = match (reason, self.outcome) {
            (ExitReason::Finished, _) => 0,
            // The program has not failed, whichever code it has chosen on being stopped.
            (ExitReason::Silent | ExitReason::Hung | ExitReason::Partitioned | ExitReason::PeerUnreachable, _) => {
                TERMINATED
            }
            (_, Outcome::Failed(code)) => code,
            (_, Outcome::Open | Outcome::Finished) => TERMINATED,
        };
        self.actions.push(Action::Exit { code, reason });
    }
}

/// Why a container exits that the head has dismissed with this `cause`.
fn exit_reason(cause: FailureCause) -> ExitReason {
    match cause {
        FailureCause::Exited => ExitReason::ProgramFailed,
        FailureCause::Left => ExitReason::Terminated,
        FailureCause::Disconnected => ExitReason::Partitioned,
        FailureCause::Unreachable => ExitReason::PeerUnreachable,
        FailureCause::Replaced => ExitReason::Replaced,
        FailureCause::Silent => ExitReason::Silent,
        FailureCause::Hung => ExitReason::Hung,
    }
}
