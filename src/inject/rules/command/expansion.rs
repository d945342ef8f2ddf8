//! Expands the words of a shell command: removes quotes, substitutes variables and splits unquoted values.

use super::variables::{UNKNOWN, Variables, assignment, known};
use crate::model::pod::shell::{Part, Word};

/// The arguments that a shell makes of `word`.
pub fn expand(word: Word<'_>, variables: &mut Variables) -> Vec<String> {
    let is_assignment = assignment(word.text()).is_some();
    let mut fields = Vec::new();
    for part in word.parts() {
        match part {
            Part::Literal(text) => append(&mut fields, text),
            Part::Opaque => append(&mut fields, UNKNOWN),
            Part::Variable { name, operator, is_quoted } if is_quoted || is_assignment => {
                append(&mut fields, &substitute(name, operator, variables));
            }
            Part::Variable { name, operator, .. } => {
                let value = substitute(name, operator, variables);
                let mut pieces = value.split_whitespace();
                if let Some(first) = pieces.next() {
                    append(&mut fields, first);
                }
                fields.extend(pieces.map(str::to_owned));
            }
        }
    }
    fields
}

fn append(fields: &mut Vec<String>, text: &str) {
    match fields.last_mut() {
        Some(last) => last.push_str(text),
        None => fields.push(text.to_owned()),
    }
}

/// The value of a reference to a variable. A reference to an undefined variable is kept as `${NAME}`.
fn substitute(name: &str, operator: &str, variables: &mut Variables) -> String {
    let has_default = operator.trim_start_matches(':').starts_with(['-', '=', '?']);
    match variables.refer(name) {
        Some(value) if operator.is_empty() || (has_default && !value.is_empty()) => value,
        None if operator.is_empty() => format!("${{{name}}}"),
        Some(_) => UNKNOWN.to_owned(),
        // The script handles the case that the variable is unset, so later references to it are not mistakes.
        None => {
            variables.set(name, UNKNOWN);
            let is_plain = |text: &&str| text.chars().all(|next| next.is_ascii_alphanumeric() || ".:".contains(next));
            match operator.trim_start_matches(':').strip_prefix(['-', '=']).filter(is_plain) {
                // The image may set the variable, so the value stays unknown. `defaulted` reads this form.
                Some(default) => format!("{UNKNOWN}{name}:-{default}"),
                None => UNKNOWN.to_owned(),
            }
        }
    }
}

/// The name and the default, if the `argument` comes from `${NAME:-default}` and nothing visible sets that variable.
pub fn defaulted(argument: &str) -> Option<(&str, &str)> {
    known(argument.strip_prefix(UNKNOWN)?)?.split_once(":-")
}
