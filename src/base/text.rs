//! String helpers: strings borrowed from JSON, pluralized counts, and sanitized program output.

use serde::Deserialize;
use std::{borrow::Cow, ops::Deref};

/// A string that is borrowed unless it holds escapes. Serde borrows a bare `Cow` only at the top of a field.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Text<'_> {
    /// An optional field's text. Kubernetes makes no difference between an absent string and an empty one.
    pub fn or_empty(text: &Option<Self>) -> &str {
        text.as_deref().unwrap_or_default()
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        self
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

/// Formats a count with its noun, such as `1 pod` or `8 pods`.
pub fn count(number: impl Into<i64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Removes terminal escape sequences and control characters from a program's `output`. A lone carriage return becomes a
/// newline.
pub fn strip_control_sequences(output: &str) -> String {
    let mut text = String::with_capacity(output.len());
    let mut characters = output.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            // A CSI sequence (colour, cursor movement) ends with a letter, and an OSC sequence (title, hyperlink) with
            // a control character.
            '\u{1b}' => match characters.next_if(|next| !next.is_control()) {
                Some('[') => _ = characters.find(|next| !(' '..='?').contains(next)),
                Some(']') => while characters.next_if(|next| !next.is_control()).is_some() {},
                _ => {}
            },
            '\r' if characters.peek() != Some(&'\n') => text.push('\n'),
            _ if character.is_control() && !"\n\t".contains(character) => {}
            _ => text.push(character),
        }
    }
    text
}
