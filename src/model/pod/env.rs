//! Inserts variables at the start of a container's `env`, so that the user's variables can refer to them.

use super::{ContainerRef, PatchBuilder};
use crate::base::objects;
use k8s_openapi::api::core::v1::EnvVar;
use serde::{Serialize, Serializer, ser::SerializeStruct};
use std::borrow::Cow;

/// The Linux limit on the length of a `NAME=value` entry, including its terminating zero byte.
const ENTRY_LIMIT: usize = 128 << 10;

/// A variable that Rollcall injects.
#[derive(Clone, Debug)]
pub struct Var<'a> {
    pub name: &'static str,
    pub value: Value<'a>,
}

/// Where a variable gets its value.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    PodIp,
    /// A reference to one of the container's own variables. The kubelet expands only earlier variables, so this entry
    /// is added last.
    SameAs(&'static str),
}

/// The variable `name`, with `value`.
pub fn var<'a>(name: &'static str, value: impl Into<Cow<'a, str>>) -> Var<'a> {
    Var { name, value: Value::Text(value.into()) }
}

/// The variable `name`, with the pod's IP.
pub fn pod_ip(name: &'static str) -> Var<'static> {
    Var { name, value: Value::PodIp }
}

impl Var<'_> {
    /// The value, unless only the kubelet knows it.
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// Whether the variable is within the Linux size limit.
    pub fn fits(&self) -> bool {
        fits(self.name, self.text().map_or(0, str::len) as u64)
    }

    /// The entry for a container's `env`.
    pub fn to_entry(&self) -> EnvVar {
        match &self.value {
            Value::Text(text) => objects::env_var(self.name, text),
            Value::PodIp => objects::field_env_var(self.name, "status.podIP"),
            Value::SameAs(other) => objects::env_var(self.name, &format!("$({other})")),
        }
    }
}

/// Serializes like [`Var::to_entry`], but without copying the value, which can be a list of a thousand hosts.
impl Serialize for Var<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(text) = self.text() else { return self.to_entry().serialize(serializer) };
        let mut entry = serializer.serialize_struct("EnvVar", 2)?;
        entry.serialize_field("name", self.name)?;
        entry.serialize_field("value", text)?;
        entry.end()
    }
}

/// Whether the variable `name` is within the Linux size limit if its value has `length` bytes.
pub fn fits(name: &str, length: u64) -> bool {
    length <= ENTRY_LIMIT.saturating_sub(name.len() + "=\0".len()) as u64
}

/// Makes the environment start with `forced`, in place of any entries with those names, followed by
/// those of `defaults` that the container does not set itself.
pub fn inject<'v>(
    container: ContainerRef<'_>,
    forced: &'v [Var<'v>],
    defaults: impl Iterator<Item = &'v Var<'v>>,
    patch: &mut PatchBuilder,
) {
    let defaults = defaults.filter(|default| container.variable(default.name).is_none());
    let injected = forced.iter().chain(defaults);
    let list = container.path.pointer("env");
    let own = container.variables();
    if own.is_empty() {
        let injected: Vec<_> = injected.collect();
        if !injected.is_empty() {
            patch.create_list(&list, injected);
        }
        return;
    }

    // An earlier admission may have put the forced variables at the front already.
    let pairs = forced.iter().zip(own);
    let in_place =
        pairs.take_while(|(wanted, found)| found.name == wanted.name && found.literal() == wanted.text()).count();
    // Remove from the end, so that no removal shifts the position of the next.
    for (position, found) in own.iter().enumerate().skip(in_place).rev() {
        if forced.iter().any(|wanted| found.name == wanted.name) {
            patch.remove(list.with_trailing_token(position));
        }
    }
    let mut position = in_place;
    for wanted in injected.skip(in_place) {
        if let Value::SameAs(_) = wanted.value {
            patch.set(&list, "-", wanted);
        } else {
            patch.set(&list, &position.to_string(), wanted);
            position += 1;
        }
    }
}
