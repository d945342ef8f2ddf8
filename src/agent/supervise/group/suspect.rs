//! Merging the ranks' stacks, and deciding which ranks the others are waiting for.
//!
//! On GPUs the waiting ranks usually sit in a synchronisation that comes after the collective, and spin at full load.
//! So the rule is that a few ranks differ from the rest. Known collectives only break ties, and prevent a wrong answer.

use crate::contract::stacks::{Place, Rank, Stack, StackGroup, Stall};
use std::{cmp::Reverse, collections::HashMap};

/// Of any further distinct stacks, only the location is kept. This bounds the head's memory.
const MAX_FULL_STACKS: usize = 64;
/// A [`Stall`] names at most this many places beside the suspect's, and this many ranks at each.
const MAX_PLACES: usize = 3;
const MAX_NAMED_RANKS: usize = 8;
/// See [`abridge`].
const RECORDED_FRAMES: usize = 3;

/// Stacks, with equal ones merged as they are added.
#[derive(Default)]
pub struct MergedStacks(HashMap<Stack, Vec<Rank>>);

impl MergedStacks {
    pub fn add(&mut self, mut stack: Stack, ranks: impl IntoIterator<Item = Rank>) {
        if self.0.len() >= MAX_FULL_STACKS && !self.0.contains_key(&stack) {
            // The innermost frame decides whether the rank is in a collective.
            let own = stack.frames.iter().find(|frame| !frame.library).filter(|own| Some(*own) != stack.frames.first());
            stack.frames = stack.frames.first().into_iter().chain(own).cloned().collect();
        }
        self.0.entry(stack).or_default().extend(ranks);
    }

    /// The groups of ranks with equal stacks, the largest first.
    pub fn into_groups(self) -> Vec<StackGroup> {
        let mut groups = Vec::from_iter(self.0.into_iter().map(|(stack, ranks)| StackGroup { ranks, stack }));
        groups.iter_mut().for_each(|group| group.ranks.sort());
        groups.sort_by_key(|group| (Reverse(group.ranks.len()), group.ranks.first().copied()));
        groups
    }
}

/// The position among these `groups`, which are in order of size, of the one that stands out.
pub fn suspect(groups: &[StackGroup]) -> Option<usize> {
    let size = |position: &usize| groups.get(*position).map_or(0, |group| group.ranks.len());
    let positions = |is_wanted: fn(&Stack) -> bool| {
        Vec::from_iter(
            groups.iter().enumerate().filter(|(_, group)| is_wanted(&group.stack)).map(|(position, _)| position),
        )
    };
    let total: usize = groups.iter().map(|group| group.ranks.len()).sum();
    let (stopped, outside) = (positions(|stack| stack.stopped), positions(|stack| !stack.is_in_collective()));
    match (stopped.as_slice(), outside.as_slice(), groups.len()) {
        ([.., fewest], ..) => Some(*fewest),
        ([], [only], _) if total == 1 || 2 * size(only) <= total => Some(*only),
        // Either the others wait in a call that is not known, or all wait and one has skipped a collective.
        ([], [0, few], _) if 2 * size(few) <= size(&0) => Some(*few),
        ([], [], 2) if 2 * size(&1) <= size(&0) => Some(1),
        _ => None,
    }
}

/// The stall that has lasted `since` this time, given the stacks of all ranks and the position of the `suspect`'s.
pub fn stall(since: i64, groups: &[StackGroup], suspect: Option<usize>) -> Stall {
    let place = |StackGroup { ranks, stack }: &StackGroup| Place {
        count: ranks.len(),
        ranks: ranks.iter().copied().take(MAX_NAMED_RANKS).collect(),
        location: stack.location(),
        stopped: stack.stopped,
        collective: stack.is_in_collective(),
    };
    let others =
        || groups.iter().enumerate().filter(|(position, _)| Some(*position) != suspect).map(|(_, group)| group);
    Stall {
        since,
        suspect: suspect.and_then(|position| groups.get(position)).map(place),
        others: others().take(MAX_PLACES).map(place).collect(),
        elsewhere: others().skip(MAX_PLACES).map(|group| group.ranks.len()).sum(),
    }
}

/// The part of a suspect's `group` that fits in a termination message: a few ranks, the innermost frames in libraries, and
/// the innermost frames in the user's own code.
pub fn abridge(group: &StackGroup) -> StackGroup {
    let frames = || group.stack.frames.iter();
    let library = frames().take_while(|frame| frame.library).take(RECORDED_FRAMES);
    let frames = library.chain(frames().filter(|frame| !frame.library).take(RECORDED_FRAMES)).cloned().collect();
    StackGroup {
        ranks: group.ranks.iter().copied().take(MAX_NAMED_RANKS).collect(),
        stack: Stack { frames, ..group.stack },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::stacks::{Frame, StallRecord};

    fn stack(name: &str) -> Stack {
        let frame = |function: &str, file: &str, line| Frame {
            function: function.into(),
            file: file.into(),
            line,
            library: file.contains('/'),
        };
        let collective = |function, line| {
            let wrapper = frame("_exception_logger.<locals>.wrapper", "torch/distributed/c10d_logger.py", 81);
            vec![
                frame(function, "torch/distributed/distributed_c10d.py", 2900),
                wrapper,
                frame("main", "train.py", line),
            ]
        };
        let frames = match name {
            "all_reduce" | "stopped" => collective("all_reduce", 88),
            "barrier" => collective("barrier", 95),
            "exiting" => Vec::new(),
            own => vec![frame(own, "data.py", 7), frame("main", "train.py", 80)],
        };
        Stack { frames, stopped: name == "stopped" }
    }

    /// The groups when so many ranks, numbered in order, are in each of the named functions.
    fn groups(counts: &[(u32, &str)]) -> Vec<StackGroup> {
        let mut merged = MergedStacks::default();
        let names = counts.iter().flat_map(|(count, name)| (0..*count).map(move |_| name));
        for (rank, name) in (0..).zip(names) {
            merged.add(stack(name), [Rank { member: rank as usize / 8, rank: Some(rank) }]);
        }
        merged.into_groups()
    }

    fn suspects(counts: &[(u32, &str)]) -> Vec<u32> {
        let groups = groups(counts);
        suspect(&groups).iter().flat_map(|position| &groups[*position].ranks).filter_map(|rank| rank.rank).collect()
    }

    #[test]
    fn the_few_that_differ_are_the_suspects() {
        assert_eq!(suspects(&[(1, "load"), (2, "all_reduce")]), [0]);
        assert_eq!(suspects(&[(1, "all_reduce"), (1, "load")]), [1]);
        assert_eq!(suspects(&[(2, "all_reduce"), (2, "load")]), [2, 3]);
        assert_eq!(suspects(&[(2, "all_reduce"), (1, "exiting")]), [2]);
        assert_eq!(suspects(&[(7, "item"), (1, "load")]), [7], "on GPUs, the others wait outside the collective");
        assert_eq!(suspects(&[(2, "all_reduce"), (1, "barrier")]), [2], "one has skipped a collective");
        assert_eq!(suspects(&[(1, "barrier"), (5, "all_reduce"), (1, "load")]), [6]);
        assert_eq!(suspects(&[(1, "load"), (1, "stopped"), (1, "all_reduce")]), [1]);
    }

    #[test]
    fn nobody_is_named_if_nothing_stands_out() {
        for counts in [
            &[(3, "all_reduce")][..],
            &[(3, "load")],
            &[(1, "all_reduce"), (1, "barrier")],
            &[(1, "load"), (1, "save")],
            &[(2, "load"), (1, "all_reduce")],
            &[(3, "load"), (2, "save")],
            &[(6, "all_reduce"), (1, "load"), (1, "save")],
        ] {
            assert_eq!(suspects(counts), [0; 0], "{counts:?}");
        }
    }

    #[test]
    fn a_stall_reads_as_one_sentence_and_survives_the_log() {
        let groups = groups(&[(17, "all_reduce"), (1, "load_batch"), (46, "all_reduce")]);
        let found = stall(1000, &groups, suspect(&groups));
        assert_eq!(
            found.describe(131_400, |member| format!("tune-{member}, node-5")),
            "No progress for 2m10s: 63 ranks wait in all_reduce (train.py:88); rank 17 (tune-2, node-5) is in \
             load_batch (data.py:7)"
        );
        let line = |stall| format!("45%|###rollcall: {}\n", StallRecord { stall }.to_message());
        let log = line(Some(found.clone())) + "rollcall: {}\nGPU 0: 100%\n";
        assert_eq!([StallRecord::latest(&log), StallRecord::latest(&(log.clone() + &line(None)))], [Some(found), None]);
    }

    #[test]
    fn memory_is_bounded_when_every_stack_differs() {
        let mut merged = MergedStacks::default();
        for member in 0..1000 {
            let mut deep = stack(&format!("function_{member}"));
            deep.frames.extend(vec![deep.frames[1].clone(); 30]);
            merged.add(deep, [Rank { member, rank: None }]);
        }
        let frames: usize = merged.into_groups().iter().map(|group| group.stack.frames.len()).sum();
        assert_eq!(frames, MAX_FULL_STACKS * 32 + (1000 - MAX_FULL_STACKS));
    }
}
