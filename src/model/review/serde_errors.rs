//! Rewrites serde's decoding errors in terms that the author of a manifest understands.

/// Rewords a serde `error`. A message that has none of serde's standard forms is returned unchanged.
pub fn describe_decode_error(error: impl ToString) -> String {
    let message = error.to_string();
    let parts = |lead: &str| message.strip_prefix(lead)?.rsplit_once(", expected ");
    if let Some((found, expected)) = parts("invalid type: ") {
        let is_bare_scalar = found.ends_with('`');
        let advice = if is_bare_scalar && describe_expected(expected) == "text" { ": put it in quotes" } else { "" };
        format!("must be {}, but is {}{advice}", describe_expected(expected), describe_found(found))
    } else if let Some((found, expected)) = parts("invalid value: ") {
        let is_too_large = found.starts_with("integer") && describe_expected(expected) == WHOLE_NUMBER;
        let wanted = if is_too_large { "nearer to zero" } else { describe_expected(expected) };
        format!("must be {wanted}, but is {}", describe_found(found))
    } else if let Some((found, expected)) = parts("unknown variant ") {
        format!("must be {expected}, but is {found}").replace('`', "")
    } else if let Some((_, expected)) = parts("invalid length ") {
        format!("must be {}, but is a list", describe_expected(expected.split(" with ").next().unwrap_or(expected)))
    } else if let Some(field) = message.strip_prefix("missing field ") {
        format!("{} is missing", field.replace('`', ""))
    } else {
        message
    }
}

const WHOLE_NUMBER: &str = "a whole number";

/// Describes the type that serde expected, given its Rust name.
fn describe_expected(expected: &str) -> &str {
    match expected {
        "i32" | "i64" | "u16" | "u32" | "u64" => WHOLE_NUMBER,
        "IntOrString" => "a number or a percentage",
        "a string" | "a borrowed string" | "string or map" => "text",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        _ if expected.starts_with("struct ") || expected.starts_with(char::is_uppercase) => "a map",
        _ => expected,
    }
}

/// Describes the value that serde found, given serde's own description of it.
fn describe_found(found: &str) -> String {
    match found.split_once(' ') {
        Some(("string", text)) => format!("the text {text}"),
        Some(("integer" | "floating" | "boolean", _)) => found.split('`').nth(1).unwrap_or(found).to_owned(),
        _ => match found {
            "sequence" => "a list",
            "map" => "a map",
            "null" | "unit value" => "empty",
            _ => found,
        }
        .to_owned(),
    }
}
