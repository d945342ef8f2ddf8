//! Timeouts of the state machines that are too long for the simulation's faults.

use super::*;
use crate::{
    agent::child::TERMINATED,
    contract::{
        protocol::{Order, Report},
        termination::{ExitReason, FailureCause},
    },
};

const GRACE: Duration = Duration::from_secs(30);
const CRASH_GRACE: Duration = Duration::from_secs(5);
const SETTINGS: Settings =
    Settings { index: 0, size: 2, grace: GRACE, crash_grace: CRASH_GRACE, serves: false, restarts_container: false };

fn pod(name: &str) -> Identity {
    Identity { pod: name.to_owned(), container: 0 }
}

fn running_head(now: Instant) -> Head {
    let mut head = Head::new(SETTINGS, Epoch { instant: now, unix_millis: 0 });
    for (index, name) in ["head", "worker"].into_iter().enumerate() {
        assert!(head.admit(index, pod(name), now));
        head.on_report(index, Report::Ready { attempt: 0 }, now);
    }
    assert_eq!(head.decide(now).len(), 2);
    head
}

fn running_member(now: Instant) -> Member {
    let mut member = Member::new(SETTINGS, 0);
    member.on(Event::Joined, now);
    member.on(Event::Ordered(Order::Start { attempt: 0, origin: None }), now);
    member
}

#[test]
fn an_older_pod_that_does_not_exit_is_dropped_in_the_end() {
    let now = Instant::now();
    let mut head = running_head(now);
    let is_admitted = [0, 149, 150].map(|seconds| head.admit(1, pod("newer"), now + Duration::from_secs(seconds)));
    assert_eq!(is_admitted, [false, false, true]);
}

#[test]
fn a_lasting_partition_ends_the_head_only_if_kubernetes_finds_the_pod_healthy() {
    let now = Instant::now();
    let mut head = running_head(now);
    head.on_loss(1, Loss::Unanswered, now);
    head.decide(now);
    head.on_report(0, Report::Stopping { failure: None }, now);
    head.decide(now);
    let mut orders = |minutes: u64, healthy: &str| {
        let later = now + Duration::from_mins(minutes);
        head.check_partition(later, |pod| pod == healthy);
        head.decide(later)
    };
    assert_eq!([orders(4, "worker"), orders(6, "its replacement")], [[], []]);
    assert_eq!(orders(6, "worker"), [(0, Order::Dismiss { cause: FailureCause::Unreachable })]);
}

#[test]
fn a_member_leaves_a_replaced_head_that_does_not_exit() {
    let now = Instant::now();
    let mut member = running_member(now);
    assert_eq!(member.on(Event::HeadReplaced, now), [Action::Report(Report::HeadReplaced)]);
    assert_eq!(member.on(Event::Timer, member.wakes_at().unwrap()), [Action::Disconnect, Action::Stop]);
}

#[test]
fn the_leftovers_of_a_finished_program_matter_only_to_a_further_attempt() {
    let now = Instant::now();
    let later = now + 2 * KILL_TIMEOUT;
    let after = |order: Order| {
        let mut member = running_member(now);
        assert_eq!(member.on(Event::ProgramExited(0), now), [Action::Kill, Action::Report(Report::Finished)]);
        assert_eq!((member.wakes_at(), member.on(Event::Timer, later)), (None, Vec::new()));
        member.on(Event::Ordered(order), later).pop().unwrap()
    };
    assert_eq!(after(Order::Finish), Action::Exit { code: 0, reason: ExitReason::Finished });
    let stop = Order::Stop { culprit: 1, cause: FailureCause::Exited };
    assert_eq!(after(stop), Action::Exit { code: TERMINATED, reason: ExitReason::Unkillable });
}

#[test]
fn only_a_crash_shortens_the_grace_period() {
    let now = Instant::now();
    let grace_after = |event: Event| {
        let mut member = running_member(now);
        member.on(event, now);
        member.wakes_at().unwrap() - now
    };
    let stop = |cause| Event::Ordered(Order::Stop { culprit: 1, cause });
    let crashes = [stop(FailureCause::Exited), stop(FailureCause::Disconnected), Event::Lost(Loss::Closed)];
    assert_eq!(crashes.map(grace_after), [CRASH_GRACE; 3]);
    assert_eq!(
        [stop(FailureCause::Left), stop(FailureCause::Replaced), Event::Terminated].map(grace_after),
        [GRACE; 3]
    );
}

#[test]
fn processes_that_cannot_be_killed_end_the_container() {
    let now = Instant::now();
    let mut member = running_member(now);
    member.on(Event::Lost(Loss::Closed), now);
    assert_eq!(member.on(Event::Timer, member.wakes_at().unwrap()), [Action::Kill]);
    let exit = Action::Exit { code: TERMINATED, reason: ExitReason::Unkillable };
    assert_eq!(member.on(Event::Timer, member.wakes_at().unwrap()), [exit]);
}
