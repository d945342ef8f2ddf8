//! Putting variables at the front of a container's environment, where the user's can refer to them.

use super::{Container, Patch, Slot, Text};
use serde::Serialize;
use std::borrow::Cow;

/// Linux starts no program with a longer `NAME=value`, its final zero byte included.
const ENTRY_LIMIT: usize = 128 << 10;

#[derive(Clone, Debug, Serialize)]
pub struct Var<'a> {
    pub name: &'static str,
    pub value: Cow<'a, str>,
}

pub fn var<'a>(name: &'static str, value: impl Into<Cow<'a, str>>) -> Var<'a> {
    Var { name, value: value.into() }
}

/// Whether a container could start with a value of `length` bytes in the variable `name`.
pub fn fits(name: &str, length: u64) -> bool {
    length <= ENTRY_LIMIT.saturating_sub(name.len() + 2) as u64
}

/// Makes the environment start with `forced`, in place of any entries with those names, followed by
/// those of `defaults` that the container does not set itself.
pub fn inject<'v>(
    patch: &mut Patch,
    (slot, container): (Slot, &Container<'_>),
    forced: &'v [Var<'v>],
    defaults: impl Iterator<Item = &'v Var<'v>>,
) {
    let defaults = defaults.filter(|default| container.variable(default.name).is_none());
    let list = slot.pointer("env");
    let Some(own) = container.env.as_deref().filter(|own| !own.is_empty()) else {
        return patch.add_variable_list(&list, forced.iter().chain(defaults));
    };

    let in_place = forced.iter().zip(own).take_while(|(wanted, found)| {
        found.name.0 == wanted.name && Text::or_empty(&found.value) == wanted.value && found.value_from.is_none()
    });
    let in_place = in_place.count();
    // From the back, so that no removal shifts the position of the next.
    for (position, found) in own.iter().enumerate().skip(in_place).rev() {
        if forced.iter().any(|wanted| found.name.0 == wanted.name) {
            patch.remove(&format!("{list}/{position}"));
        }
    }
    for (position, wanted) in forced.iter().chain(defaults).enumerate().skip(in_place) {
        patch.add_variable(&[&list, "/", itoa::Buffer::new().format(position)].concat(), wanted);
    }
}
