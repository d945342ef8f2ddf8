//! Putting variables at the front of a container's environment, where the user's can refer to them.

use super::{ContainerRef, PatchBuilder};
use serde::Serialize;
use std::borrow::Cow;

/// Linux starts no program with a longer `NAME=value`, its final zero byte included.
const ENTRY_LIMIT: usize = 128 << 10;

/// A variable that Rollcall injects.
#[derive(Clone, Debug, Serialize)]
pub struct Var<'a> {
    pub name: &'static str,
    pub value: Cow<'a, str>,
}

/// The variable `name`, with `value`.
pub fn var<'a>(name: &'static str, value: impl Into<Cow<'a, str>>) -> Var<'a> {
    Var { name, value: value.into() }
}

/// Whether a container could start with a value of `length` bytes in the variable `name`.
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
            patch.add(list, injected);
        }
        return;
    }

    // An earlier admission may have put the forced variables at the front already.
    let pairs = forced.iter().zip(own);
    let in_place =
        pairs.take_while(|(wanted, found)| found.name == wanted.name && found.literal() == Some(&wanted.value)).count();
    // From the back, so that no removal shifts the position of the next.
    for (position, found) in own.iter().enumerate().skip(in_place).rev() {
        if forced.iter().any(|wanted| found.name == wanted.name) {
            patch.remove(list.with_trailing_token(position));
        }
    }
    for (position, wanted) in injected.enumerate().skip(in_place) {
        patch.set(&list, itoa::Buffer::new().format(position), wanted);
    }
}
