//! The head's decisions for its group.
//!
//! An attempt starts only if some container has exited since the previous attempt started. If none has, the head orders
//! the culprit's container to exit. So Kubernetes counts every incident as a failure, and counts it once.

use super::{
    Epoch, FENCE, Identity, KILL_TIMEOUT, Loss, Settings,
    stall::StallWatch,
    verdict::{self, Attempt, Failures, MemberFailure},
};
use crate::contract::{
    protocol::{Order, Origin, ProgramFailure, Report},
    stacks::{Activity, GroupStacks, Stall},
    termination::{FailedAttempt, FailureCause},
};
use std::{
    mem,
    time::{Duration, Instant},
};

/// If a node were down, Kubernetes would have marked it unreachable long before its host had been lost for this long.
const PARTITION_TIMEOUT: Duration = Duration::from_mins(5);
/// While every failure only says that a peer has failed, the head waits this long for that peer's own report. Stopping
/// the peer at once would hide whether it was already failing.
const CULPRIT_TIMEOUT: Duration = Duration::from_secs(3);

/// What the head knows about its group.
pub struct Head {
    settings: Settings,
    epoch: Epoch,
    /// The connected member of each index.
    peers: Vec<Option<Peer>>,
    phase: Phase,
    /// The latest attempt.
    attempt: Attempt,
    next_attempt: u32,
    /// When a host was last found lost.
    last_loss: Option<Instant>,
    /// Until when a program may still run on that host.
    fenced_until: Option<Instant>,
    /// Whether a newer pod has the head's own index.
    is_replaced: bool,
    stalls: StallWatch,
    orders: Vec<(usize, Order)>,
}

struct Peer {
    identity: Identity,
    state: State,
    /// Since when a newer pod has been asking for this index.
    superseded: Option<Instant>,
    /// Whether the member took part in the latest attempt, and has not been sent a verdict on it.
    needs_verdict: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The member has not yet answered its welcome, or the order to stop.
    Unanswered,
    Stopping,
    /// The member has no processes, and its container is about to restart.
    Stopped,
    Ready,
    Running,
    Quiet,
    Finished,
    /// The member's container is terminating, and its program may still be waiting for the order to stop.
    Draining,
    Leaving,
}

/// The states of a member that has not been told that its attempt is over.
const IN_ATTEMPT: [State; 3] = [State::Running, State::Quiet, State::Finished];

enum Phase {
    /// This head has not started an attempt.
    New,
    Running,
    Failed(Incident),
    Finished,
}

struct Incident {
    failures: Failures,
    /// Until when the order to stop may be held back. See [`CULPRIT_TIMEOUT`].
    wait_until: Option<Instant>,
    verdict: Option<FailedAttempt>,
}

/// The members for which the others are waiting.
#[derive(Clone, Copy, PartialEq)]
pub struct Absent {
    pub count: usize,
    pub first: usize,
}

impl Head {
    pub fn new(settings: Settings, epoch: Epoch) -> Self {
        Self {
            settings,
            epoch,
            peers: (0..settings.size).map(|_| None).collect(),
            phase: Phase::New,
            attempt: Attempt::default(),
            next_attempt: 0,
            last_loss: None,
            fenced_until: None,
            is_replaced: false,
            stalls: StallWatch::default(),
            orders: Vec::new(),
        }
    }

    /// Admits the current pod of `index`, unless an older pod is still connected. The older pod is told to exit, and
    /// is dropped after the longest time that exiting can take, because its agent may be frozen.
    pub fn admit(&mut self, index: usize, identity: Identity, now: Instant) -> bool {
        let Some(slot) = self.peers.get_mut(index) else { return false };
        if let Some(peer) = slot {
            if peer.identity.pod == identity.pod {
                return false;
            }
            if now < *peer.superseded.get_or_insert(now) + self.settings.grace + KILL_TIMEOUT {
                self.dismiss(index, FailureCause::Replaced, now);
                return false;
            }
        }
        let needs_verdict = self.attempt.members.get(index) == Some(&identity);
        *slot = Some(Peer { identity, state: State::Unanswered, superseded: None, needs_verdict });
        true
    }

    /// Handles a report from the member `index`.
    pub fn on_report(&mut self, index: usize, report: Report, now: Instant) {
        if report == Report::Leaving {
            self.note_failure(index, FailureCause::Left, ProgramFailure::default(), now);
        }
        let Some(Some(peer)) = self.peers.get_mut(index) else { return };
        match (peer.state, report) {
            (_, Report::HeadReplaced) => {
                self.is_replaced = true;
                self.note_failure(self.settings.index, FailureCause::Replaced, ProgramFailure::default(), now);
            }
            (state, Report::Leaving) if IN_ATTEMPT.contains(&state) => peer.state = State::Draining,
            (State::Draining, Report::Leaving) => {}
            (_, Report::Leaving) => peer.state = State::Leaving,
            (State::Unanswered | State::Stopping, Report::Ready { attempt }) => {
                peer.state = State::Ready;
                self.next_attempt = self.next_attempt.max(attempt);
            }
            (State::Stopping, Report::Stopped) => peer.state = State::Stopped,
            (State::Unanswered, Report::Stopping { failure }) => {
                if let Some(failure) = failure {
                    self.note_failure(index, FailureCause::Exited, failure, now);
                }
                self.set_state(index, State::Stopping);
            }
            (State::Running | State::Quiet, Report::Output { is_quiet }) => {
                peer.state = if is_quiet { State::Quiet } else { State::Running };
            }
            (State::Running | State::Quiet, Report::Finished) => {
                peer.state = State::Finished;
                self.stalls.on_activity(index, Activity::Active, now);
            }
            (State::Running | State::Quiet, Report::Activity { activity }) => {
                self.stalls.on_activity(index, activity, now)
            }
            (_, Report::Stack { request, stack, ranks }) => self.stalls.on_stack(index, request, *stack, ranks),
            (_, Report::StacksSent { request }) => self.stalls.on_stacks_sent(index, request),
            (_, Report::Failed { failure }) => self.note_failure(index, FailureCause::Exited, failure, now),
            // The report has crossed an order on its way.
            _ => {}
        }
    }

    /// Handles the end of the connection with the member `index`.
    pub fn on_loss(&mut self, index: usize, loss: Loss, now: Instant) {
        let cause = if loss == Loss::Closed { FailureCause::Disconnected } else { FailureCause::Unreachable };
        self.note_failure(index, cause, ProgramFailure::default(), now);
        self.peers.get_mut(index).and_then(Option::take);
        if loss == Loss::Unanswered {
            if self.fenced_until.is_none() && matches!(self.phase, Phase::Failed(_)) {
                let connected = self.peers.iter().enumerate().filter(|(_, peer)| peer.is_some());
                self.orders.extend(connected.map(|(index, _)| (index, Order::Hurry)));
            }
            (self.last_loss, self.fenced_until) = (Some(now), Some(now + FENCE));
        }
    }

    /// Returns the orders that follow from everything the head has heard, each with its member's index.
    pub fn decide(&mut self, now: Instant) -> Vec<(usize, Order)> {
        self.fenced_until.take_if(|until| *until <= now);
        let is_running =
            |peer: &Option<Peer>| peer.as_ref().is_some_and(|peer| matches!(peer.state, State::Running | State::Quiet));
        let running = self.peers.iter().enumerate().filter(|(_, peer)| is_running(peer)).map(|(index, _)| index);
        self.orders.extend(self.stalls.decide(running, self.epoch, now));
        if matches!(self.phase, Phase::Running) {
            if self.all_are(&[State::Finished]) {
                self.phase = Phase::Finished;
            } else if self.all_are(&[State::Quiet, State::Finished]) {
                self.note_failure(self.settings.index, FailureCause::Silent, ProgramFailure::default(), now);
            }
        }
        self.stop_programs(now);
        self.give_verdict(now);
        if matches!(self.phase, Phase::Finished) {
            self.order_all(&[State::Finished, State::Ready], &Order::Finish, State::Leaving);
        } else if self.is_replaced {
            // The next head cannot know about these members, so this one stays until their programs have stopped.
            if self.have_all_stopped() {
                self.dismiss(self.settings.index, FailureCause::Replaced, now);
            }
        } else if self.fenced_until.is_none() && self.all_are(&[State::Ready]) {
            self.start(now);
        }
        // An order to the head's own member may end this process, so it comes last.
        self.orders.sort_by_key(|(index, _)| *index == self.settings.index);
        mem::take(&mut self.orders)
    }

    /// When to call [`Head::decide`] again, even if nothing has happened.
    pub fn wakes_at(&self) -> Option<Instant> {
        let for_culprit = if let Phase::Failed(incident) = &self.phase { incident.wait_until } else { None };
        for_culprit.into_iter().chain(self.fenced_until).chain(self.stalls.wakes_at()).min()
    }

    /// The stall that is going on.
    pub fn stall(&self) -> Option<&Stall> {
        self.stalls.current()
    }

    /// Asks the members for their stacks on behalf of a user.
    pub fn request_stacks(&mut self) {
        self.stalls.request_stacks();
    }

    /// Those stacks, once they have been collected.
    pub fn take_stacks(&mut self) -> Option<GroupStacks> {
        self.stalls.take_collected()
    }

    /// The members that are not ready for the next attempt or, once a program has finished, that are still running.
    pub fn absent(&self) -> Option<Absent> {
        let awaited = match self.phase {
            Phase::New | Phase::Failed(_) => State::Ready,
            Phase::Running if self.any_is(&[State::Finished]) => State::Finished,
            Phase::Running | Phase::Finished => return None,
        };
        let is_absent = |peer: &Option<Peer>| peer.as_ref().is_none_or(|peer| peer.state != awaited);
        let first = self.peers.iter().position(is_absent)?;
        Some(Absent { count: self.peers.iter().filter(|peer| is_absent(peer)).count(), first })
    }

    /// Makes the head's own container exit if a member has long been unreachable although Kubernetes finds its pod
    /// healthy, as when only the pod network is down. Otherwise no container would exit, and nothing would report why.
    pub fn check_partition(&mut self, now: Instant, is_healthy: impl Fn(&str) -> bool) {
        let Phase::Failed(Incident { failures, .. }) = &self.phase else { return };
        let still_lost = failures.unreachable().find(|lost| matches!(self.peers.get(lost.index), Some(None)));
        let member = still_lost.and_then(|lost| self.attempt.members.get(lost.index));
        let has_timed_out = self.last_loss.is_some_and(|time| time + PARTITION_TIMEOUT <= now);
        if has_timed_out && member.is_some_and(|member| is_healthy(&member.pod)) {
            self.dismiss(self.settings.index, FailureCause::Unreachable, now);
        }
    }

    fn start(&mut self, now: Instant) {
        let (number, started) = (self.next_attempt, self.epoch.unix_millis_at(now));
        self.attempt =
            Attempt { number, started, members: self.connected().map(|peer| peer.identity.clone()).collect() };
        self.peers.iter_mut().flatten().for_each(|peer| peer.needs_verdict = true);
        let origin = Some(Origin { head: self.settings.index, started });
        self.order_all(&[State::Ready], &Order::Start { attempt: number, origin }, State::Running);
        self.next_attempt = number.saturating_add(1);
        self.stalls.end_attempt(now);
        self.phase = Phase::Running;
    }

    /// Records a failure of the member `index`, unless that member has already acknowledged the end of its attempt.
    fn note_failure(&mut self, index: usize, cause: FailureCause, program: ProgramFailure, now: Instant) {
        if matches!(self.phase, Phase::Running) {
            let failures = Failures::new(self.epoch.unix_millis_at(now), self.stalls.end_attempt(now));
            self.phase = Phase::Failed(Incident { failures, wait_until: Some(now + CULPRIT_TIMEOUT), verdict: None });
        }
        let is_unaware = |peer: &Peer| peer.state == State::Unanswered || IN_ATTEMPT.contains(&peer.state);
        if let Phase::Failed(Incident { failures, verdict: None, .. }) = &mut self.phase
            && let Some(Some(peer)) = self.peers.get(index)
            && peer.needs_verdict
            && is_unaware(peer)
        {
            failures.add(MemberFailure { index, cause, program });
        }
    }

    fn stop_programs(&mut self, now: Instant) {
        let Phase::Failed(Incident { failures, wait_until, .. }) = &mut self.phase else { return };
        wait_until.take_if(|until| *until <= now || !failures.is_cause_outstanding(self.settings.size));
        let (None, Some((culprit, cause))) = (wait_until, failures.first()) else { return };

        // A server's workers keep running while its head finishes the requests that it has accepted.
        let own = self.settings.index;
        let head_runs =
            matches!(self.peers.get(own), Some(Some(peer)) if !matches!(peer.state, State::Stopped | State::Ready));
        let is_head_first = self.settings.serves && cause == FailureCause::Left && head_runs;
        for (index, peer) in self.peers.iter_mut().enumerate().filter(|(index, _)| !is_head_first || *index == own) {
            let Some(peer) = peer else { continue };
            peer.state = match peer.state {
                State::Running | State::Quiet | State::Finished => State::Unanswered,
                State::Draining => State::Leaving,
                _ => continue,
            };
            self.orders.push((index, Order::Stop { culprit, cause }));
        }
    }

    fn give_verdict(&mut self, now: Instant) {
        // A member that has not answered may be gone, and may be what the first member to fail has run into.
        let is_complete = !self.any_is(&IN_ATTEMPT) && !self.any_is(&[State::Unanswered]);
        let Settings { index: own, restarts_container, .. } = self.settings;
        // The head's container restarts once it has the verdict, and a new head would not know who is still leaving.
        let holds_own = restarts_container && self.any_is(&[State::Leaving]);
        // A member that restarts would join the new head, which would not know who is still stopping.
        let holds_all = restarts_container && self.is_replaced && !self.have_all_stopped();
        let Phase::Failed(Incident { failures, verdict, .. }) = &mut self.phase else { return };
        if holds_all || (verdict.is_none() && !is_complete) {
            return;
        }
        let verdict = verdict.get_or_insert_with(|| failures.verdict(&self.attempt, own));
        for (index, peer) in self.peers.iter_mut().enumerate().filter(|(index, _)| !holds_own || *index != own) {
            if peer.as_mut().is_some_and(|peer| mem::take(&mut peer.needs_verdict)) {
                self.orders.push((index, Order::Verdict { incident: Box::new(verdict.clone()) }));
            }
        }

        let (culprit, cause) = (verdict.candidates.first().copied().unwrap_or(own), verdict::dismissal(verdict));
        let has_none_exited = || self.connected().map(|peer| &peer.identity).eq(&self.attempt.members);
        if !restarts_container
            && !self.is_replaced
            && self.all_are(&[State::Stopping, State::Ready])
            && has_none_exited()
        {
            self.dismiss(culprit, cause, now);
        }
    }

    fn dismiss(&mut self, index: usize, cause: FailureCause, now: Instant) {
        if matches!(self.peers.get(index), Some(Some(peer)) if !matches!(peer.state, State::Draining | State::Leaving))
        {
            self.note_failure(index, cause, ProgramFailure::default(), now);
            self.set_state(index, State::Leaving);
            self.orders.push((index, Order::Dismiss { cause }));
        }
    }

    fn set_state(&mut self, index: usize, state: State) {
        if let Some(Some(peer)) = self.peers.get_mut(index) {
            peer.state = state;
        }
    }

    /// Gives the `order` to every member that is in one of these `states`, and moves it to the `next` state.
    fn order_all(&mut self, states: &[State], order: &Order, next: State) {
        for (index, peer) in self.peers.iter_mut().enumerate() {
            if let Some(peer) = peer.as_mut().filter(|peer| states.contains(&peer.state)) {
                peer.state = next;
                self.orders.push((index, order.clone()));
            }
        }
    }

    fn all_are(&self, states: &[State]) -> bool {
        self.peers.iter().all(|peer| peer.as_ref().is_some_and(|peer| states.contains(&peer.state)))
    }

    fn have_all_stopped(&self) -> bool {
        self.connected().all(|peer| matches!(peer.state, State::Ready | State::Stopped))
    }

    fn any_is(&self, states: &[State]) -> bool {
        self.connected().any(|peer| states.contains(&peer.state))
    }

    fn connected(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().flatten()
    }
}
