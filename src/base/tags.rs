//! Labels and annotations, which this code calls tags where either will do.

use super::text::Text;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use std::{
    borrow::Cow,
    fmt::{self, Display},
};

/// An object's labels or annotations. Only the keys of Kubernetes projects, service meshes and Rollcall are decoded.
/// There are few of those, so a list is fast enough.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Tags<'a> {
    /// The value to use for an object that has no labels or no annotations.
    pub const EMPTY: &'static Tags<'static> = &Tags(Vec::new());

    /// Adds a tag, which overrides any earlier one with the same key.
    pub fn set(&mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) {
        self.0.push((key.into(), value.into()));
    }

    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, value)| &**value)
    }

    /// Whether there is a tag with this key, whatever its value.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Each key and value, in the order in which they were set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// A copy that borrows nothing.
    pub fn to_static(&self) -> Tags<'static> {
        Tags(self.iter().map(|(key, value)| (key.to_owned().into(), value.to_owned().into())).collect())
    }
}

/// The field path of a label, for use in messages.
pub fn label(key: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "metadata.labels[{key}]"))
}

/// The field path of an annotation, for use in messages.
pub fn annotation(key: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "metadata.annotations[{key}]"))
}

/// Whether `domain` is `rollcall.dev` or a likely misspelling of it.
pub fn resembles_rollcall_domain(domain: &str) -> bool {
    ["rollcal", "rolcall", "roll-call"].iter().any(|start| domain.starts_with(start))
}

/// Whether `key` is in a domain that belongs to a Kubernetes project, a service mesh or Rollcall.
fn is_relevant(key: &str) -> bool {
    match key.split_once('/') {
        // Unprefixed and `app.kubernetes.io` keys only describe an application, and its author chooses their values.
        None | Some(("app.kubernetes.io", _)) => false,
        Some((domain, _)) => {
            resembles_rollcall_domain(domain)
                || ["k8s.io", "kubernetes.io", "istio.io", "linkerd.io"].iter().any(|end| domain.ends_with(end))
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Tags<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(TagsVisitor)
    }
}

struct TagsVisitor;

impl<'de> Visitor<'de> for TagsVisitor {
    type Value = Tags<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Tags<'de>, M::Error> {
        let mut tags = Tags::default();
        while let Some(Text(key)) = map.next_key()? {
            if is_relevant(&key) {
                let value: Option<Text<'de>> = map.next_value()?;
                tags.set(key, value.unwrap_or_default().0);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(tags)
    }
}
