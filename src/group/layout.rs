//! The arithmetic of a group. Sizes and indices stay below 2³¹, so no sum of two overflows.

use std::{num::NonZeroU32, ops::Range};

/// How a group's pods are divided. The leader has index 0, the workers `1..size`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub size: NonZeroU32,
    pub subgroups: Option<Subgroups>,
}

/// A division into runs of consecutive indices. With TPUs, each is a slice.
#[derive(Clone, Copy, Debug)]
pub struct Subgroups {
    /// How many pods a subgroup has.
    pub width: NonZeroU32,
    /// Whether the leader stands outside all of them.
    pub leader_excluded: bool,
}

/// A slice's number among those of its group, counted without gaps.
#[derive(Debug, PartialEq)]
pub struct Multislice {
    pub id: u32,
    pub count: u32,
    /// The index of the first host of the first slice.
    pub coordinator: u32,
}

impl Layout {
    /// The highest index, which is also the number of workers.
    pub fn last_index(&self) -> u32 {
        self.size.get() - 1
    }

    /// The subgroup of the pod `index`, unless it is in none.
    pub fn subgroup(&self, index: u32) -> Option<u32> {
        if self.is_excluded(index) {
            return None;
        }
        let width = self.subgroups?.width;
        Some(index.saturating_sub(self.offset(width)) / width)
    }

    /// The hosts that share a TPU slice with the pod `index`. A leader without TPUs is in no slice.
    pub fn slice(&self, index: u32, leader_has_tpus: bool) -> Range<u32> {
        if self.is_excluded(index) {
            return 0..1;
        }
        let first_host = self.first_tpu_host(leader_has_tpus);
        let (Some(Subgroups { width, .. }), Some(subgroup)) = (self.subgroups, self.subgroup(index)) else {
            return first_host..self.size.get();
        };
        let start = subgroup * width.get() + self.offset(width);
        let end = (start + width.get()).min(self.size.get());
        if subgroup == 0 { first_host..end } else { start..end }
    }

    /// The index with which the first slice begins.
    pub fn first_tpu_host(&self, leader_has_tpus: bool) -> u32 {
        if leader_has_tpus && !self.is_excluded(0) { 0 } else { 1 }
    }

    /// The place of the slice of the pod `index` among all slices. An excluded leader has none.
    pub fn multislice(&self, index: u32, leader_has_tpus: bool) -> Option<Multislice> {
        if self.is_excluded(index) {
            return None;
        }
        let coordinator = self.first_tpu_host(leader_has_tpus);
        // With subgroups of one, a leader without TPUs has subgroup 0 to itself, and the slices begin with subgroup 1.
        let first_subgroup = self.subgroup(coordinator).unwrap_or(0);
        let slice_of = |index: u32| self.subgroup(index).unwrap_or(0).saturating_sub(first_subgroup);
        Some(Multislice { id: slice_of(index), count: slice_of(self.last_index()) + 1, coordinator })
    }

    /// The index from which subgroups are counted off: 1 when the workers fill them without the leader, else 0.
    fn offset(&self, width: NonZeroU32) -> u32 {
        u32::from(self.last_index() % width == 0 && self.size.get() % width != 0)
    }

    fn is_excluded(&self, index: u32) -> bool {
        index == 0 && self.subgroups.is_some_and(|subgroups| subgroups.leader_excluded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(size: u32, width: u32, leader_excluded: bool) -> Layout {
        let subgroups = NonZeroU32::new(width).map(|width| Subgroups { width, leader_excluded });
        Layout { size: size.try_into().unwrap(), subgroups }
    }

    #[test]
    fn an_extra_leader_joins_the_first_slice_only_with_tpus() {
        let five = layout(5, 2, false);
        assert_eq!([0, 1, 2, 3, 4].map(|index| five.slice(index, true)), [0..3, 0..3, 0..3, 3..5, 3..5]);
        assert_eq!([1, 2, 3, 4].map(|index| five.slice(index, false)), [1..3, 1..3, 3..5, 3..5]);
    }

    #[test]
    fn slice_numbers_leave_no_gap_for_an_absent_leader() {
        let singles = layout(3, 1, true);
        assert_eq!(singles.multislice(0, true), None);
        assert_eq!(singles.multislice(1, true), Some(Multislice { id: 0, count: 2, coordinator: 1 }));
        assert_eq!(singles.multislice(2, true), Some(Multislice { id: 1, count: 2, coordinator: 1 }));
    }

    #[test]
    fn the_largest_numbers_do_not_overflow() {
        let most = i32::MAX as u32;
        for (size, width) in [(most, most), (most, most - 1), (most, 1), (1, most), (most, 0)] {
            let layout = layout(size, width, false);
            assert!(layout.slice(size - 1, true).contains(&(size - 1)));
            assert!(layout.slice(most, false).end <= size);
            assert!(layout.multislice(most, false).is_some());
        }
    }
}
