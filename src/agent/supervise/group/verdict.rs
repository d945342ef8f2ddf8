//! Deciding which member has ended an attempt, from the failures that the head has heard of.

use super::{stall::Finding, suspect};
use crate::contract::{
    protocol::ProgramFailure,
    termination::{FailedAttempt, FailureCause, MAX_CANDIDATES},
};
use std::collections::HashSet;

/// The exit code of a process that SIGKILL has killed.
const KILLED: u8 = 128 + 9;

/// One run of a member's main container.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// The pod's UID.
    pub pod: String,
    /// Tells the runs in one pod apart.
    pub container: u64,
}

/// An attempt that the head has started.
#[derive(Default)]
pub struct Attempt {
    pub number: u32,
    /// In milliseconds since the Unix epoch.
    pub started: i64,
    /// The container of each index.
    pub members: Vec<Identity>,
}

/// The failures of one attempt that were not caused by the head's order to stop, in the order of their arrival.
pub struct Failures {
    /// When the first was noticed, in milliseconds since the Unix epoch.
    first_noticed: i64,
    list: Vec<MemberFailure>,
    /// The stall during which the first happened.
    stall: Option<Box<Finding>>,
}

pub struct MemberFailure {
    pub index: usize,
    pub cause: FailureCause,
    pub program: ProgramFailure,
}

impl Failures {
    pub fn new(first_noticed: i64, stall: Option<Finding>) -> Self {
        Self { first_noticed, list: Vec::new(), stall: stall.map(Box::new) }
    }

    /// Only a member's first failure counts, unless its host is then found unreachable.
    pub fn add(&mut self, failure: MemberFailure) {
        if failure.cause == FailureCause::Unreachable || self.list.iter().all(|known| known.index != failure.index) {
            self.list.push(failure);
        }
    }

    /// Whether some of the group's `size` members are still running, and all the others only say that a peer has failed.
    pub fn is_cause_outstanding(&self, size: usize) -> bool {
        self.list.len() < size && self.list.iter().all(|failure| failure.program.secondary)
    }

    /// The members whose hosts have stopped answering.
    pub fn unreachable(&self) -> impl Iterator<Item = &MemberFailure> {
        self.list.iter().filter(|failure| failure.cause == FailureCause::Unreachable)
    }

    /// The failures that may have come first, the most likely one at the front.
    fn candidates(&self) -> Vec<&MemberFailure> {
        // A partition comes before the errors that it causes, although it is noticed after them.
        let unreachable = Vec::from_iter(self.unreachable());
        if !unreachable.is_empty() {
            return unreachable;
        }
        let primary = || self.list.iter().filter(|failure| !failure.program.secondary);
        let is_of_program = |failure: &&MemberFailure| failure.cause == FailureCause::Exited;
        // No peer's failure kills or terminates a container, but a program that fails after that is taken for a victim.
        let found =
            Vec::from_iter(primary().filter(|found| !is_of_program(found)).chain(primary().take_while(is_of_program)));
        if found.is_empty() { Vec::from_iter(&self.list) } else { found }
    }

    /// The most likely culprit so far, and how it has failed.
    pub fn first(&self) -> Option<(usize, FailureCause)> {
        let first = *self.candidates().first()?;
        let Some(hang) = self.hang() else { return Some((first.index, first.cause)) };
        Some((hang.members().first().copied().unwrap_or(first.index), FailureCause::Hung))
    }

    /// The stall, if it explains every failure, as it does for a timeout and for a suspect that hangs after an error.
    fn hang(&self) -> Option<&Finding> {
        let stall = self.stall.as_deref()?;
        let is_explained = |MemberFailure { index, cause, program }: &MemberFailure| match cause {
            FailureCause::Silent => true,
            FailureCause::Exited if program.secondary => true,
            FailureCause::Exited if !stall.is_suspect_still_stalled => false,
            FailureCause::Exited if stall.members().contains(index) => program.exit_code.is_none(),
            // A library that times out may abort with no message that is known here.
            FailureCause::Exited => program.error.is_none() && program.exit_code != Some(KILLED),
            _ => false,
        };
        self.candidates().into_iter().all(is_explained).then_some(stall)
    }

    /// The verdict of the member `head` on this `attempt`.
    pub fn verdict(&self, attempt: &Attempt, head: usize) -> FailedAttempt {
        let failures = self.candidates();
        let mut candidates = Vec::from_iter(failures.iter().map(|failure| failure.index));
        // A head that has lost half of its group or more may itself be the one that is cut off.
        match (2 * self.unreachable().count()).cmp(&attempt.members.len()) {
            std::cmp::Ordering::Greater => candidates.insert(0, head),
            std::cmp::Ordering::Equal => candidates.push(head),
            std::cmp::Ordering::Less => {}
        }
        // Members that only say that a peer has failed leave open which peer, and it may be one that has said nothing.
        if self.is_cause_outstanding(attempt.members.len()) {
            let victims: HashSet<usize> = candidates.iter().copied().collect();
            let later_victims = candidates.split_off(candidates.len().min(1));
            candidates.extend((0..attempt.members.len()).filter(|index| !victims.contains(index)).chain(later_victims));
        }
        let hang = self.hang();
        let mut program = failures.first().map(|first| first.program.clone()).unwrap_or_default();
        if let Some(suspects) = hang.map(Finding::members) {
            // Only a suspect's own error says anything about the hang.
            if program.secondary || suspects.first() != candidates.first() {
                program = ProgramFailure::default();
            }
            let everyone = || [head].into_iter().chain((0..attempt.members.len()).filter(|index| *index != head));
            candidates = if suspects.is_empty() { everyone().collect() } else { suspects };
        }
        let cause = failures.first().map_or(FailureCause::Exited, |first| first.cause);
        let unlisted = candidates.split_off(candidates.len().min(MAX_CANDIDATES)).len();
        FailedAttempt {
            attempt: attempt.number,
            started: attempt.started,
            failed: self.first_noticed,
            cause: if hang.is_some() { FailureCause::Hung } else { cause },
            pod: candidates.first().and_then(|index| attempt.members.get(*index)).map(|member| member.pod.clone()),
            program,
            suspect: hang.and_then(|hang| hang.suspect.as_ref()).map(|found| Box::new(suspect::abridge(found))),
            provisional: false,
            candidates,
            unlisted,
        }
    }
}

/// The cause in the order that tells the culprit of this `verdict` to exit.
pub fn dismissal(verdict: &FailedAttempt) -> FailureCause {
    if verdict.cause == FailureCause::Unreachable { FailureCause::Disconnected } else { verdict.cause }
}

#[cfg(test)]
mod tests {
    use super::*;
    use FailureCause::*;

    /// The candidates in a group of four whose head is 0, given each failure's index, cause and whether it is secondary.
    fn candidates(heard: &[(usize, FailureCause, bool)]) -> Vec<usize> {
        let mut failures = Failures::new(0, None);
        for &(index, cause, secondary) in heard {
            failures.add(MemberFailure { index, cause, program: ProgramFailure { secondary, ..Default::default() } });
        }
        let members = vec![Identity { pod: String::new(), container: 0 }; 4];
        failures.verdict(&Attempt { members, ..Attempt::default() }, 0).candidates
    }

    #[test]
    fn a_victim_that_exits_first_is_not_the_culprit() {
        assert_eq!(candidates(&[(0, Exited, true), (3, Exited, true), (2, Exited, false)]), [2]);
        assert_eq!(candidates(&[(0, Exited, true), (2, Disconnected, false), (1, Exited, false)]), [2]);
        assert_eq!(candidates(&[(1, Exited, false), (2, Unreachable, false)]), [2]);
    }

    #[test]
    fn failures_in_an_unknown_order_are_all_candidates() {
        assert_eq!(candidates(&[(3, Exited, false), (1, Exited, false)]), [3, 1]);
        assert_eq!(candidates(&[(3, Exited, false), (1, Disconnected, false)]), [1, 3]);
    }

    #[test]
    fn a_victim_is_never_named_alone_when_the_culprit_is_slow_to_fail() {
        assert_eq!(candidates(&[(3, Exited, true)]), [3, 0, 1, 2]);
        assert_eq!(candidates(&[(3, Exited, true), (1, Exited, true)]), [3, 0, 2, 1]);
    }

    #[test]
    fn a_head_that_has_lost_half_of_its_group_is_a_candidate() {
        let lost = [1, 2, 3].map(|index| (index, Unreachable, false));
        assert_eq!([candidates(&lost[..2]), candidates(&lost)], [vec![1, 2, 0], vec![0, 1, 2, 3]]);
    }
}
