//! The one place that turns an index into a host name or an address.

use std::{borrow::Cow, ops::Range};

/// What an index and the dots add to an address, at most.
const LONGEST_INDEX: usize = "-4294967295..".len();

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
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numbering {
    /// `p-0`, `p-1`, `p-2`
    FromZero,
    /// `p`, `p-1`, `p-2`
    BareLeader,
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
            String::with_capacity(self.prefix.len() + self.subdomain.len() + self.namespace.len() + LONGEST_INDEX);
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

    /// The length of the short addresses of `indices` together, in a time that does not depend on their number.
    pub fn short_addresses_length(&self, indices: &Range<u32>) -> u64 {
        let count_from = |lowest: u32| u64::from(indices.end.saturating_sub(lowest.max(indices.start)));
        // A numbered name has a dash, a first digit, and another digit for each power of ten that its index reaches.
        let dashes_and_first_digits = 2 * count_from(self.first_numbered());
        let other_digits: u64 = (1..10).map(|power| count_from(10_u32.pow(power))).sum();
        let shared_part = (self.prefix.len() + ".".len() + self.subdomain.len()) as u64;
        count_from(0).saturating_mul(shared_part).saturating_add(dashes_and_first_digits + other_digits)
    }

    /// The names of `indices` in short, such as `chat-0, chat-0-[1-7]`. It is empty when they are.
    pub fn summary(&self, indices: Range<u32>) -> String {
        let numbered = indices.start.max(self.first_numbered())..indices.end;
        let mut parts: Vec<String> = (indices.start..numbered.start.min(indices.end)).map(|at| self.name(at)).collect();
        match numbered.len() {
            0 => {}
            1 => parts.push(self.name(numbered.start)),
            _ => parts.push(format!("{}-[{}-{}]", self.prefix, numbered.start, numbered.end - 1)),
        }
        parts.join(", ")
    }

    fn push_name(&self, index: u32, text: &mut String) {
        text.push_str(&self.prefix);
        if index >= self.first_numbered() {
            text.push('-');
            text.push_str(itoa::Buffer::new().format(index));
        }
    }

    fn first_numbered(&self) -> u32 {
        match self.numbering {
            Numbering::FromZero => 0,
            Numbering::BareLeader => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(numbering: Numbering) -> Hosts<'static> {
        Hosts { prefix: "p".into(), numbering, subdomain: "s", namespace: "n" }
    }

    #[test]
    fn only_a_bare_leader_has_no_number() {
        assert_eq!([0, 1].map(|index| hosts(Numbering::FromZero).address(index)), ["p-0.s.n", "p-1.s.n"]);
        assert_eq!([0, 1].map(|index| hosts(Numbering::BareLeader).address(index)), ["p.s.n", "p-1.s.n"]);
    }

    #[test]
    fn a_summary_folds_the_numbered_names() {
        let summaries = [0..0, 0..1, 0..2, 0..8, 4..8].map(|indices| hosts(Numbering::BareLeader).summary(indices));
        assert_eq!(summaries, ["", "p", "p, p-1", "p, p-[1-7]", "p-[4-7]"]);
        assert_eq!(hosts(Numbering::FromZero).summary(0..8), "p-[0-7]");
    }

    #[test]
    fn the_predicted_length_is_the_real_one() {
        for hosts in [Numbering::FromZero, Numbering::BareLeader].map(hosts) {
            for indices in [0..0, 0..1, 0..1001, 9..11, 999_999_990..1_000_000_010] {
                let mut all = String::new();
                indices.clone().for_each(|index| hosts.push_short_address(index, &mut all));
                assert_eq!(hosts.short_addresses_length(&indices), all.len() as u64, "{indices:?}");
            }
        }
    }
}
