//! The one place that turns an index into a host name or an address.

use super::{Parts, parts::Block};
use std::{borrow::Cow, fmt::Write, ops::Range};

/// The maximum length that an index and the dots add to an address.
const MAX_INDEX_LENGTH: usize = "-4294967295..".len();

/// The hosts of a group, or the workers of an MPIJob.
///
/// A host name can be predicted before its pod exists. A pod's own name may differ from it, and can only be observed.
#[derive(Clone, Debug)]
pub struct Hosts<'a> {
    /// What every host name starts with.
    pub prefix: Cow<'a, str>,
    pub numbering: Numbering,
    /// The headless Service under which the names resolve.
    pub subdomain: &'a str,
    pub namespace: &'a str,
}

/// How an index is added to the prefix.
#[derive(Clone, Debug)]
pub enum Numbering {
    /// `p-0`, `p-1`, `p-2`
    FromZero,
    /// `p`, `p-1`, `p-2`
    BareLeader,
    /// `p-<part>-<replica>-<position>`
    ByPart(Parts),
}

impl Hosts<'_> {
    /// The host name of the pod `index`, such as `chat-0-1`.
    pub fn name(&self, index: u32) -> String {
        let mut name = String::new();
        self.push_name(index, &mut name);
        name
    }

    /// The DNS name of the pod `index`, such as `chat-0-1.chat.default`.
    pub fn address(&self, index: u32) -> String {
        let mut address =
            String::with_capacity(self.prefix.len() + self.subdomain.len() + self.namespace.len() + MAX_INDEX_LENGTH);
        self.push_short_address(index, &mut address);
        address.extend([".", self.namespace]);
        address
    }

    /// Appends the DNS name without its namespace, such as `chat-0-1.chat`.
    pub fn push_short_address(&self, index: u32, text: &mut String) {
        self.push_name(index, text);
        text.push('.');
        text.push_str(self.subdomain);
    }

    /// The total length of the short addresses of `indices`, computed in a time that does not depend on their number.
    pub fn short_addresses_length(&self, indices: &Range<u32>) -> u64 {
        let suffixes = match &self.numbering {
            Numbering::FromZero => numbers_length(indices),
            Numbering::BareLeader => numbers_length(&without_leader(indices)),
            Numbering::ByPart(parts) => parts.blocks(indices).map(|block| suffixes_length(&block)).sum(),
        };
        let shared_part = (self.prefix.len() + ".".len() + self.subdomain.len()) as u64;
        (indices.len() as u64).saturating_mul(shared_part).saturating_add(suffixes)
    }

    /// An abbreviated list of the host names of `indices`, such as `chat-0, chat-0-[1-7]`. Empty for an empty range.
    pub fn summary(&self, indices: Range<u32>) -> String {
        let prefix = &self.prefix;
        let numbered =
            |numbers: Range<u32>| (!numbers.is_empty()).then(|| format!("{prefix}-{}", format_range(&numbers)));
        let of_block = |Block { part, replicas, positions }: Block<'_>| {
            format!("{prefix}-{}-{}-{}", part.name, format_range(&replicas), format_range(&positions))
        };
        let names: Vec<String> = match &self.numbering {
            Numbering::FromZero => Vec::from_iter(numbered(indices)),
            Numbering::BareLeader => {
                let leader = indices.contains(&0).then(|| self.name(0));
                leader.into_iter().chain(numbered(without_leader(&indices))).collect()
            }
            Numbering::ByPart(parts) => parts.blocks(&indices).map(of_block).collect(),
        };
        names.join(", ")
    }

    fn push_name(&self, index: u32, text: &mut String) {
        text.push_str(&self.prefix);
        // Writing to a `String` cannot fail.
        let _ = match &self.numbering {
            Numbering::BareLeader if index == 0 => Ok(()),
            Numbering::ByPart(parts) if let Some(place) = parts.position(index) => {
                write!(text, "-{}-{}-{}", place.part.name, place.replica, place.position)
            }
            _ => write!(text, "-{index}"),
        };
    }
}

fn without_leader(indices: &Range<u32>) -> Range<u32> {
    indices.start.max(1)..indices.end
}

/// `3` for one number, and `[3-7]` for several.
fn format_range(numbers: &Range<u32>) -> String {
    match numbers.len() {
        0 | 1 => numbers.start.to_string(),
        _ => format!("[{}-{}]", numbers.start, numbers.end - 1),
    }
}

/// The length of `-N` for all `numbers` together.
fn numbers_length(numbers: &Range<u32>) -> u64 {
    let count_from = |lowest: u32| u64::from(numbers.end.saturating_sub(lowest.max(numbers.start)));
    // Each number takes a dash, a first digit, and one more digit for each power of ten that it reaches.
    2 * count_from(0) + (1..10).map(|power| count_from(10_u32.pow(power))).sum::<u64>()
}

/// The length of `-<part>-<replica>-<position>` for all members of `block` together.
fn suffixes_length(block: &Block<'_>) -> u64 {
    let replicas = block.replicas.len() as u64;
    let positions = block.positions.len() as u64;
    let names = replicas * positions * ("-".len() + block.part.name.len()) as u64;
    names + numbers_length(&block.replicas) * positions + numbers_length(&block.positions) * replicas
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::group::parts::tests::parts;

    fn hosts(numbering: Numbering) -> Hosts<'static> {
        Hosts { prefix: "p".into(), numbering, subdomain: "s", namespace: "n" }
    }

    #[test]
    fn only_a_bare_leader_has_no_number() {
        assert_eq!([0, 1].map(|index| hosts(Numbering::FromZero).address(index)), ["p-0.s.n", "p-1.s.n"]);
        assert_eq!([0, 1].map(|index| hosts(Numbering::BareLeader).address(index)), ["p.s.n", "p-1.s.n"]);
    }

    #[test]
    fn a_summary_abbreviates_numbered_names_as_ranges() {
        let summaries = [0..0, 0..1, 0..2, 0..8, 4..8].map(|indices| hosts(Numbering::BareLeader).summary(indices));
        assert_eq!(summaries, ["", "p", "p, p-1", "p, p-[1-7]", "p-[4-7]"]);
        assert_eq!(hosts(Numbering::FromZero).summary(0..8), "p-[0-7]");
    }

    fn by_part() -> Numbering {
        Numbering::ByPart(parts(&[("head", 1, 1, false), ("w", 100_000_001, 11, false)]).unwrap())
    }

    #[test]
    fn a_name_by_part_has_the_part_the_replica_and_the_position() {
        let hosts = hosts(by_part());
        assert_eq!([0, 1, 11, 12].map(|index| hosts.name(index)), ["p-head-0-0", "p-w-0-0", "p-w-0-10", "p-w-1-0"]);
        assert_eq!(hosts.summary(0..34), "p-head-0-0, p-w-[0-2]-[0-10]");
        assert_eq!(hosts.summary(2..25), "p-w-0-[1-10], p-w-1-[0-10], p-w-2-[0-1]");
    }

    #[test]
    fn the_predicted_length_is_the_real_one() {
        for hosts in [Numbering::FromZero, Numbering::BareLeader, by_part()].map(hosts) {
            for indices in [0..0, 0..1, 0..1001, 9..11, 999_999_990..1_000_000_010] {
                let mut all = String::new();
                indices.clone().for_each(|index| hosts.push_short_address(index, &mut all));
                assert_eq!(hosts.short_addresses_length(&indices), all.len() as u64, "{indices:?}");
            }
        }
    }
}
