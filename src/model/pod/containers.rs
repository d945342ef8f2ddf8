//! The view of a list of containers, with a limit on its length.

use super::container::Container;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use std::{fmt, slice};

/// More containers than fit in an etcd object. In an admission review, containers take the most memory per byte of
/// JSON.
const MAX_CONTAINERS: usize = 20_000;

/// A pod's `containers`, or its `initContainers`.
#[derive(Debug)]
pub struct Containers<'a>(Box<[Container<'a>]>);

impl<'list, 'a> IntoIterator for &'list Containers<'a> {
    type Item = &'list Container<'a>;
    type IntoIter = slice::Iter<'list, Container<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Containers<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ContainersVisitor)
    }
}

struct ContainersVisitor;

impl<'de> Visitor<'de> for ContainersVisitor {
    type Value = Containers<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<Containers<'de>, S::Error> {
        let mut containers = Vec::new();
        while let Some(container) = items.next_element()? {
            if containers.len() == MAX_CONTAINERS {
                return Err(Error::custom(format_args!("the list has more than {MAX_CONTAINERS} containers")));
            }
            containers.push(container);
        }
        Ok(Containers(containers.into()))
    }
}
