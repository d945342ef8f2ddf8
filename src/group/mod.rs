//! The model of a group: names, indices, subgroups, ranks, slices and keys.
//!
//! Mutator, validators, preview and controllers all ask this module, so each answer is worked out
//! in one place. It knows no JSON, HTTP or client.

pub mod keys;
mod layout;
mod member;
mod options;

pub use layout::{Layout, Subgroups};
pub use member::{Member, Naming};
pub use options::{Options, Ranks};

use std::borrow::Cow;

/// The most hosts of a job that has host files: more would not fit a ConfigMap.
pub const MOST_HOSTS: u32 = 4096;

/// A pod's labels or annotations: only the few that [matter](keys::matters), so a list will do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Tags<'a> {
    pub const EMPTY: &'static Tags<'static> = &Tags(Vec::new());

    /// Adds a tag, which hides any earlier one with that key.
    pub fn set(&mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) {
        self.0.push((key.into(), value.into()));
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, value)| &**value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn to_static(&self) -> Tags<'static> {
        Tags(self.iter().map(|(key, value)| (key.to_owned().into(), value.to_owned().into())).collect())
    }
}

/// Turns the name of a group's leader into that of its pod `index`.
pub fn append_index(name: &mut String, index: u32) {
    if index != 0 {
        name.push('-');
        name.push_str(itoa::Buffer::new().format(index));
    }
}
