//! What a check finds: faults, which deny an object, and warnings, which do not.

use std::fmt::{self, Display};

/// The API server cuts a warning off at 256 characters.
const WARNING_LENGTH: usize = 255;
/// How much of a user's value a message repeats.
const VALUE_LENGTH: usize = 80;
/// An object can hold any number of mistakes, but a reply must stay readable.
const MOST_FINDINGS: usize = 100;

/// One reason to deny an object, worded for someone who has only `kubectl`'s output.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub field: String,
    pub value: Option<String>,
    /// What is wrong, and the way out.
    pub problem: String,
}

impl Fault {
    /// Whether both blame the same value of the same field.
    pub fn same_cause(&self, other: &Self) -> bool {
        self.field == other.field && self.value == other.value
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}: {value:?} {}", self.field, self.problem),
            None => write!(f, "{}: {}", self.field, self.problem),
        }
    }
}

/// Checks add to this and carry on, so that one denial lists every fault.
#[derive(Debug, Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub warnings: Vec<String>,
}

impl Findings {
    /// A field holds a wrong value. `problem` continues a sentence that starts with the value.
    pub fn invalid(&mut self, field: impl Display, value: impl Display, problem: impl Display) {
        let value = Some(shorten(value.to_string(), VALUE_LENGTH));
        self.add(Fault { field: field.to_string(), value, problem: problem.to_string() });
    }

    /// A field is missing, or wrong whatever it holds.
    pub fn fault(&mut self, field: impl Display, problem: impl Display) {
        self.add(Fault { field: field.to_string(), value: None, problem: problem.to_string() });
    }

    pub fn add(&mut self, fault: Fault) {
        if self.faults.len() < MOST_FINDINGS && !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    pub fn warn(&mut self, warning: impl Display) {
        // The API server drops a warning that holds a control character.
        let warning = shorten(warning.to_string().replace(char::is_control, " "), WARNING_LENGTH);
        if self.warnings.len() < MOST_FINDINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Applies `rules` to an object. A fault that its `old` version had too is only a warning, so
    /// that what was stored before a rule existed can still be edited.
    pub fn add_new<T>(&mut self, object: &T, old: Option<&T>, rules: impl Fn(&T, &mut Self)) {
        let (mut found, mut known) = (Self::default(), Self::default());
        rules(object, &mut found);
        if let Some(old) = old.filter(|_| !found.faults.is_empty()) {
            rules(old, &mut known);
        }
        for fault in found.faults {
            if known.faults.iter().any(|known| known.same_cause(&fault)) { self.warn(fault) } else { self.add(fault) }
        }
        found.warnings.into_iter().for_each(|warning| self.warn(warning));
    }
}

/// Cuts `text` to at most `bytes`, marking the cut.
pub fn shorten(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes.saturating_sub(3)));
        text.push_str("...");
    }
    text
}
