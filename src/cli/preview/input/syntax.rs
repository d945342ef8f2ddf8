//! Error messages for a file that does not parse.

/// The message for a JSON syntax error.
pub fn json_message(error: &serde_json::Error) -> String {
    match error.is_eof() {
        true => "this JSON ends too early: close its brackets and quotes".to_owned(),
        false => {
            format!("this is not valid JSON, from column {} on: check its commas, colons and quotes", error.column())
        }
    }
}

/// The message for a syntax error in the YAML `text`. The parser's own message describes its internals, so it is used
/// only to choose the advice.
pub fn yaml_message(error: &serde_saphyr::Error, text: &str) -> String {
    let number = error.location().and_then(|location| usize::try_from(location.line()).ok()?.checked_sub(1));
    let line = number.and_then(|number| text.lines().nth(number)).unwrap_or_default();
    let message = error.to_string().to_lowercase();
    let mentions = |keywords: &[&str]| keywords.iter().any(|keyword| message.contains(keyword));

    if mentions(&["limit", "budget", "too large", "too complex"]) {
        return "this file is too large or too deeply nested, once its aliases are expanded: split it".to_owned();
    }
    let advice = if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, and not with tabs"
    } else if line.contains("{{") {
        "it looks like a template, so render it first, as with helm template"
    } else if mentions(&["anchor", "alias"]) {
        "a *name needs an &name before it, and other text that starts with * or & needs quotes"
    } else if mentions(&["quot", "escape"]) {
        "close its quotes, and write a backslash within double quotes twice"
    } else if mentions(&["flow", "bracket"]) {
        "check the brackets and commas here and just above"
    } else {
        "check the indentation and brackets here and just above, and put quotes around text that holds \": \""
    };
    format!("this is not valid YAML: {advice}")
}
