//! Inserts an engine's flags into a command that has no shell to split them.
//!
//! The kubelet would expand `$(ROLLCALL_VLLM_ARGS)` to a single argument that contains spaces, which no program
//! accepts.

use super::frameworks::FLAG_VARIABLES;
use crate::model::pod::{ContainerRef, PatchBuilder, env::Var};

/// The name of the flag variable, if this `element` of a command is exactly a reference to one.
pub fn flag_variable(element: &str) -> Option<&str> {
    element.strip_prefix("$(")?.strip_suffix(')').filter(|name| FLAG_VARIABLES.contains(name))
}

/// Replaces each element of `command` and `args` that is exactly a reference to one of the `injected` flag variables.
/// A container that sets such a variable itself gets its own flags.
pub(super) fn expand(container: ContainerRef<'_>, injected: &[Var<'_>], patch: &mut PatchBuilder) {
    let flags: Vec<(&str, &str)> = injected
        .iter()
        .filter(|variable| FLAG_VARIABLES.contains(&variable.name))
        .filter_map(|variable| {
            let value = container.variable(variable.name).map_or(variable.text(), |own| own.literal())?;
            Some((variable.name, value))
        })
        .collect();
    if flags.is_empty() {
        return;
    }
    for (field, elements) in container.command_line() {
        let list = container.path.pointer(field);
        // Replace from the end, so that no replacement shifts the position of the next.
        for (position, element) in elements.iter().enumerate().rev() {
            let referred = flag_variable(element);
            let Some((_, value)) = flags.iter().find(|(name, _)| Some(*name) == referred) else { continue };
            if patch.is_too_large() {
                return;
            }
            patch.remove(list.with_trailing_token(position));
            for (at, flag) in (position..).zip(value.split_whitespace()) {
                patch.add(list.with_trailing_token(at), flag);
            }
        }
    }
}
