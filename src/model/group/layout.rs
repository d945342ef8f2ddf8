//! Index arithmetic for a group. Sizes and indices stay below 2³¹, so the sum of two never overflows.

use super::{Part, Parts};
use std::{num::NonZeroU32, ops::Range};

/// How a group's pods are divided. The leader has index 0, the workers `1..size`.
#[derive(Clone, Debug)]
pub struct Layout {
    pub size: NonZeroU32,
    pub division: Division,
}

/// The subgroups of a group, which are runs of consecutive indices. With TPUs, each is a slice.
#[derive(Clone, Debug)]
pub enum Division {
    /// The group has no subgroups.
    Undivided,
    Even(Subgroups),
    /// Each part has its own subgroups.
    ByPart(Parts),
}

/// Subgroups that all have one width.
#[derive(Clone, Copy, Debug)]
pub struct Subgroups {
    /// How many pods a subgroup has.
    pub width: NonZeroU32,
    /// Whether the leader belongs to no subgroup.
    pub leader_excluded: bool,
}

/// The position of a TPU slice among the slices of its group, which are numbered without gaps.
#[derive(Debug, PartialEq)]
pub struct Multislice {
    pub id: u32,
    pub count: u32,
    /// The index of the first host of the first slice.
    pub coordinator: u32,
    /// How many hosts all slices have.
    pub hosts: u32,
    /// How many hosts the slices before this one have.
    pub earlier_hosts: u32,
}

impl Layout {
    /// A group of `size` pods, in `subgroups` if there are any.
    pub fn new(size: NonZeroU32, subgroups: Option<Subgroups>) -> Self {
        Self { size, division: subgroups.map_or(Division::Undivided, Division::Even) }
    }

    /// A group that is made of `parts`.
    pub fn of_parts(parts: Parts) -> Self {
        Self { size: parts.size(), division: Division::ByPart(parts) }
    }

    /// The subgroups, if they all have one width.
    pub fn subgroups(&self) -> Option<Subgroups> {
        if let Division::Even(subgroups) = self.division { Some(subgroups) } else { None }
    }

    /// The first index of each part. Empty if the group does not consist of parts.
    pub fn starts_of_parts(&self) -> Vec<u32> {
        let Division::ByPart(parts) = &self.division else { return Vec::new() };
        parts.with_indices().map(|(_, indices)| indices.start).collect()
    }

    /// The highest index, which is also the number of workers.
    pub fn last_index(&self) -> u32 {
        self.size.get() - 1
    }

    /// The subgroup of the pod `index`, unless it is in none.
    pub fn subgroup(&self, index: u32) -> Option<u32> {
        match &self.division {
            Division::Undivided => None,
            Division::Even(_) if self.is_excluded(index) => None,
            Division::Even(Subgroups { width, .. }) => Some(index.saturating_sub(self.offset(*width)) / *width),
            Division::ByPart(parts) => {
                let place = parts.position(index)?;
                Some(count_subgroups(place.earlier.iter()) + place.replica)
            }
        }
    }

    /// The hosts that share a TPU slice with the pod `index`. A leader without TPUs is in no slice.
    pub fn slice(&self, index: u32, leader_has_tpus: bool) -> Range<u32> {
        if let Division::ByPart(parts) = &self.division {
            let Some(place) = parts.position(index) else { return index..index };
            let first = index - place.position;
            return first..first + place.part.width.get();
        }
        if self.is_excluded(index) {
            return 0..1;
        }
        let first_host = self.first_tpu_host(leader_has_tpus);
        let (Some(Subgroups { width, .. }), Some(subgroup)) = (self.subgroups(), self.subgroup(index)) else {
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

    /// The position of the TPU slice of the pod `index` among all slices. An excluded leader has none.
    pub fn multislice(&self, index: u32, leader_has_tpus: bool) -> Option<Multislice> {
        if let Division::ByPart(parts) = &self.division {
            return multislice_by_part(parts, index);
        }
        if self.is_excluded(index) {
            return None;
        }
        let coordinator = self.first_tpu_host(leader_has_tpus);
        // With subgroups of one, a leader without TPUs has subgroup 0 to itself, and the slices begin with subgroup 1.
        let first_subgroup = self.subgroup(coordinator).unwrap_or(0);
        let slice_of = |index: u32| self.subgroup(index).unwrap_or(0).saturating_sub(first_subgroup);
        Some(Multislice {
            id: slice_of(index),
            count: slice_of(self.last_index()) + 1,
            coordinator,
            hosts: self.size.get().saturating_sub(coordinator),
            earlier_hosts: self.slice(index, leader_has_tpus).start.saturating_sub(coordinator),
        })
    }

    /// The index at which the first full subgroup starts: 1 if the workers fill the subgroups without the leader, and
    /// otherwise 0.
    fn offset(&self, width: NonZeroU32) -> u32 {
        u32::from(self.last_index() % width == 0 && self.size.get() % width != 0)
    }

    fn is_excluded(&self, index: u32) -> bool {
        index == 0 && self.subgroups().is_some_and(|subgroups| subgroups.leader_excluded)
    }
}

/// [`Layout::multislice`] for a group that consists of parts. Only the parts with TPUs are slices.
fn multislice_by_part(parts: &Parts, index: u32) -> Option<Multislice> {
    let count_slices = |parts: &[Part]| count_subgroups(parts.iter().filter(|part| part.tpus));
    let count_hosts = |parts: &[Part]| parts.iter().filter(|part| part.tpus).map(Part::size).sum::<u32>();
    let place = parts.position(index).filter(|place| place.part.tpus)?;
    let (_, first_with_tpus) = parts.with_indices().find(|(part, _)| part.tpus)?;
    Some(Multislice {
        id: count_slices(place.earlier) + place.replica,
        count: count_slices(parts.list()),
        coordinator: first_with_tpus.start,
        hosts: count_hosts(parts.list()),
        earlier_hosts: count_hosts(place.earlier) + place.replica * place.part.width.get(),
    })
}

fn count_subgroups<'a>(parts: impl Iterator<Item = &'a Part>) -> u32 {
    parts.map(|part| part.replicas.get()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::group::parts::tests::parts;

    fn layout(size: u32, width: u32, leader_excluded: bool) -> Layout {
        let subgroups = NonZeroU32::new(width).map(|width| Subgroups { width, leader_excluded });
        Layout::new(size.try_into().unwrap(), subgroups)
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
        assert_eq!(
            singles.multislice(1, true),
            Some(Multislice { id: 0, count: 2, coordinator: 1, hosts: 2, earlier_hosts: 0 })
        );
        assert_eq!(
            singles.multislice(2, true),
            Some(Multislice { id: 1, count: 2, coordinator: 1, hosts: 2, earlier_hosts: 1 })
        );
    }

    #[test]
    fn parts_without_tpus_are_subgroups_but_not_slices() {
        let list = [("head", 1, 1, false), ("a", 2, 2, true), ("data", 1, 3, false), ("b", 1, 4, true)];
        let layout = Layout::of_parts(parts(&list).unwrap());
        assert_eq!([0, 2, 3, 7, 8].map(|index| layout.subgroup(index).unwrap()), [0, 1, 2, 3, 4]);
        assert_eq!([2, 3, 11].map(|index| layout.slice(index, true)), [1..3, 3..5, 8..12]);
        let ids = [0, 2, 3, 7, 8].map(|index| layout.multislice(index, true).map(|slice| slice.id));
        assert_eq!(ids, [None, Some(0), Some(1), None, Some(2)]);
        assert_eq!(
            layout.multislice(11, true),
            Some(Multislice { id: 2, count: 3, coordinator: 1, hosts: 8, earlier_hosts: 4 })
        );
    }

    #[test]
    fn the_largest_numbers_do_not_overflow() {
        let max = i32::MAX as u32;
        for (size, width) in [(max, max), (max, max - 1), (max, 1), (1, max), (max, 0)] {
            let layout = layout(size, width, false);
            assert!(layout.slice(size - 1, true).contains(&(size - 1)));
            assert!(layout.slice(max, false).end <= size);
            assert!(layout.multislice(max, false).is_some());
        }
    }
}
