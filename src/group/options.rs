//! The `rollcall.dev/` annotations of a pod template.

use super::{Tags, keys};
use crate::{findings::Findings, names};
use std::num::NonZeroU32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    pub torch: bool,
    pub jax: bool,
    pub multislice: bool,
    pub mpi: bool,
    pub ranks: Ranks,
    pub slots: Option<NonZeroU32>,
    pub colocate_topology: Option<&'a str>,
    /// The ConfigMap that holds the templates.
    pub files: Option<&'a str>,
}

/// Which pods of a group take part in its computation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ranks {
    #[default]
    All,
    Workers,
}

impl<'a> Options<'a> {
    pub fn parse(annotations: &'a Tags<'_>, findings: &mut Findings) -> Self {
        let mut options = Self::default();
        for (key, value) in annotations.iter().filter(|(key, _)| key.starts_with(keys::ROLLCALL)) {
            let field = keys::annotation(key);
            match (key, value) {
                (keys::FRAMEWORKS, _) => options.enable(value, findings),
                (keys::RANKS, "all") => options.ranks = Ranks::All,
                (keys::RANKS, "workers") => options.ranks = Ranks::Workers,
                (keys::RANKS, _) => findings.invalid(field, value, "is not supported: use all or workers"),
                (keys::SLOTS, _) => options.slots = positive(key, value, findings),
                (keys::COLOCATE_TOPOLOGY, _) => {
                    names::check_topology_key(field, value, findings);
                    options.colocate_topology = Some(value);
                }
                (keys::FILES, _) => {
                    names::check_object_name(field, value, "ConfigMap", findings);
                    options.files = Some(value);
                }
                (keys::CONFIG_HASH, _) => {}
                _ => findings.warn(format_args!(
                    "{field} is unknown and ignored: Rollcall reads frameworks, ranks, slots, colocate-topology and \
                     files"
                )),
            }
        }
        options
    }

    fn enable(&mut self, frameworks: &str, findings: &mut Findings) {
        for name in frameworks.split(',').map(str::trim) {
            match name {
                "torch" => self.torch = true,
                "jax" => self.jax = true,
                "multislice" => self.multislice = true,
                "mpi" => self.mpi = true,
                "" => {}
                _ => findings.invalid(
                    keys::annotation(keys::FRAMEWORKS),
                    name,
                    "is not a framework: list any of torch, jax, multislice and mpi, separated by commas",
                ),
            }
        }
    }
}

/// Reads an annotation that holds a positive 32-bit integer.
pub(super) fn positive(key: &str, value: &str, findings: &mut Findings) -> Option<NonZeroU32> {
    let number = value.parse::<i32>().ok().and_then(|number| NonZeroU32::new(number.try_into().ok()?));
    if number.is_none() {
        findings.invalid(keys::annotation(key), value, format_args!("must be a whole number from 1 to {}", i32::MAX));
    }
    number
}
