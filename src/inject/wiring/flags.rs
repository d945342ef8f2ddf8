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

/// Whether an element of the container's `command` or `args` is such a reference.
pub fn has_flag_element(container: ContainerRef<'_>) -> bool {
    container.command_line().into_iter().flat_map(|(_, elements)| elements).any(|found| flag_variable(found).is_some())
}

/// Whether a vLLM follower must do without this `element`, which comes after `previous`. With `--headless`, vLLM
/// refuses a number of API servers, and with `--grpc` it ignores `--headless`.
fn is_for_head(previous: &str, element: &str) -> bool {
    let is_count = |flag: &str| ["--api-server-count", "--api_server_count", "-asc"].contains(&flag);
    element == "--grpc" || is_count(previous) || element.split('=').next().is_some_and(is_count)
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
    let is_headless = has_flag_element(container) && flags.iter().any(|(_, value)| value.ends_with(" --headless"));
    let mut before_list = "";
    for (field, elements) in container.command_line() {
        let list = container.path.pointer(field);
        // Replace from the end, so that no replacement shifts the position of the next.
        for (position, element) in elements.iter().enumerate().rev() {
            let previous = position.checked_sub(1).and_then(|at| elements.get(at)).map_or(before_list, |found| found);
            if is_headless && is_for_head(previous, element) {
                patch.remove(list.with_trailing_token(position));
                continue;
            }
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
        before_list = elements.last().map_or("", |last| last);
    }
}
