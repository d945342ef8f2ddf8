//! A group that consists of several pod templates, each with its own number and size of subgroups.

use serde::{Deserialize, Serialize};
use std::{num::NonZeroU32, ops::Range, rc::Rc};

/// The members that come from one template: `replicas` subgroups of `width` pods each.
///
/// This type is stored as JSON in users' objects, so its fields must not be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub replicas: NonZeroU32,
    pub width: NonZeroU32,
    /// Whether its pods have TPUs, which makes each of its subgroups a slice.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tpus: bool,
}

/// The parts of a group, ordered by their members' indices. Together they have fewer than 2³¹ members.
#[derive(Clone, Debug, PartialEq)]
pub struct Parts {
    list: Rc<[Part]>,
    size: NonZeroU32,
}

/// The position of one member within a group's parts.
#[derive(Clone, Copy)]
pub struct MemberPosition<'a> {
    pub part: &'a Part,
    /// The parts that precede `part`.
    pub earlier: &'a [Part],
    /// The index of the member's subgroup within the part.
    pub replica: u32,
    /// The member's index within that subgroup.
    pub position: u32,
}

/// A rectangular range of one part's members: those at `positions` in each of `replicas`.
pub(super) struct Block<'a> {
    pub part: &'a Part,
    pub replicas: Range<u32>,
    pub positions: Range<u32>,
}

impl Part {
    pub(super) fn size(&self) -> u32 {
        self.replicas.get().saturating_mul(self.width.get())
    }

    /// Covers `members`, which are counted within the part, with at most three blocks.
    fn blocks(&self, mut members: Range<u32>) -> Vec<Block<'_>> {
        let width = self.width.get();
        let mut blocks = Vec::new();
        while !members.is_empty() {
            let left = members.end - members.start;
            let replica = members.start / width;
            let position = members.start % width;
            let whole_replicas = if position == 0 { left / width } else { 0 };
            let replicas = whole_replicas.max(1);
            let positions = left.min(width - position);
            blocks.push(Block {
                part: self,
                replicas: replica..replica + replicas,
                positions: position..position + positions,
            });
            members.start += replicas * positions;
        }
        blocks
    }
}

impl Parts {
    /// Returns `None` if there are no parts, or too many members.
    pub fn new(list: Vec<Part>) -> Option<Self> {
        let size = list.iter().map(Part::size).fold(0, u32::saturating_add);
        i32::try_from(size).ok()?;
        Some(Self { list: list.into(), size: NonZeroU32::new(size)? })
    }

    /// The number of members.
    pub fn size(&self) -> NonZeroU32 {
        self.size
    }

    /// The parts, in order.
    pub fn list(&self) -> &[Part] {
        &self.list
    }

    /// Each part, and the indices of its members.
    pub fn with_indices(&self) -> impl Iterator<Item = (&Part, Range<u32>)> {
        self.list.iter().scan(0, |next, part| {
            let first = *next;
            *next += part.size();
            Some((part, first..*next))
        })
    }

    /// The position of the member `index`, or `None` if the index is outside the group.
    pub fn position(&self, index: u32) -> Option<MemberPosition<'_>> {
        let mut numbered = self.with_indices().enumerate();
        let (number, (part, indices)) = numbered.find(|(_, (_, indices))| indices.contains(&index))?;
        let within = index - indices.start;
        Some(MemberPosition {
            part,
            earlier: &self.list[..number],
            replica: within / part.width,
            position: within % part.width,
        })
    }

    /// The index of the member at `position` in a `replica` of the part `name`, if there is one.
    pub fn index(&self, name: &str, replica: u32, position: u32) -> Option<u32> {
        let (part, indices) = self.with_indices().find(|(part, _)| part.name == name)?;
        let exists = replica < part.replicas.get() && position < part.width.get();
        exists.then(|| indices.start + replica * part.width.get() + position)
    }

    /// Covers `wanted` with a number of blocks that depends only on the number of parts.
    pub(super) fn blocks(&self, wanted: &Range<u32>) -> impl Iterator<Item = Block<'_>> {
        self.with_indices().flat_map(move |(part, indices)| {
            let within = |index: u32| index.clamp(indices.start, indices.end) - indices.start;
            part.blocks(within(wanted.start)..within(wanted.end))
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Parts from their name, replicas, width and whether they have TPUs.
    pub fn parts(list: &[(&str, u32, u32, bool)]) -> Option<Parts> {
        let part = |&(name, replicas, width, tpus): &(&str, u32, u32, bool)| Part {
            name: name.to_owned(),
            replicas: replicas.try_into().unwrap(),
            width: width.try_into().unwrap(),
            tpus,
        };
        Parts::new(list.iter().map(part).collect())
    }

    #[test]
    fn a_position_maps_back_to_its_index() {
        let parts = parts(&[("a", 1, 1, false), ("b", 3, 2, false), ("c", 1, 4, false)]).unwrap();
        for index in 0..11 {
            let MemberPosition { part, replica, position, .. } = parts.position(index).unwrap();
            assert_eq!(parts.index(&part.name, replica, position), Some(index));
        }
        assert!(parts.position(11).is_none());
        assert_eq!([parts.index("b", 3, 0), parts.index("b", 0, 2), parts.index("d", 0, 0)], [None; 3]);
    }

    #[test]
    fn a_size_that_would_overflow_is_refused() {
        let max = i32::MAX as u32;
        assert!(parts(&[("a", max, 1, false)]).is_some());
        assert!(parts(&[("a", max, 1, false), ("b", 1, 1, false)]).is_none());
        assert!(parts(&[("a", u32::MAX, u32::MAX, false), ("b", 2, 1, false)]).is_none());
        assert!(parts(&[]).is_none());
    }
}
