//! The results of validation: errors, which deny an object, and warnings, which do not.

use std::fmt::{self, Display};

/// The API server truncates a warning at 256 characters.
const MAX_WARNING_LENGTH: usize = 255;
/// The maximum length of a user's value when a message quotes it.
const MAX_VALUE_LENGTH: usize = 80;
/// The maximum number of errors, and of warnings, that are kept. An object can contain any number of mistakes, but the
/// response must stay readable.
const MAX_FINDINGS: usize = 100;

/// A validation error, worded for someone who sees only `kubectl`'s output.
#[derive(Clone, Debug, PartialEq)]
pub struct ValidationError {
    /// The path of the invalid field, such as `spec.replicas`.
    pub field: String,
    /// The field's value, if the value is what is wrong.
    pub value: Option<String>,
    /// What is wrong, and how to fix it.
    pub problem: String,
}

impl ValidationError {
    /// Whether both errors are about the same value of the same field.
    pub fn same_cause(&self, other: &Self) -> bool {
        self.field == other.field && self.value == other.value
    }
}

impl Display for ValidationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}: {value:?} {}", self.field, self.problem),
            None => write!(f, "{}: {}", self.field, self.problem),
        }
    }
}

/// The validation errors and warnings of one object. Each check adds to them and continues, so that one denial lists
/// every error.
#[derive(Debug, Default)]
pub struct Findings {
    pub errors: Vec<ValidationError>,
    pub warnings: Vec<String>,
}

impl Findings {
    /// Adds an error for a field with an invalid value. `problem` continues a sentence that starts with the value, as
    /// in "is not a valid size".
    pub fn invalid(&mut self, field: impl Display, value: impl Display, problem: impl Display) {
        let value = Some(truncate(value.to_string(), MAX_VALUE_LENGTH));
        self.add(ValidationError { field: field.to_string(), value, problem: problem.to_string() });
    }

    /// Adds an error that quotes no value, for a field that is missing or is not allowed with any value.
    pub fn error(&mut self, field: impl Display, problem: impl Display) {
        self.add(ValidationError { field: field.to_string(), value: None, problem: problem.to_string() });
    }

    /// Adds an error, unless it is a duplicate or there are too many already.
    pub fn add(&mut self, fault: ValidationError) {
        if self.errors.len() < MAX_FINDINGS && !self.errors.contains(&fault) {
            self.errors.push(fault);
        }
    }

    /// Adds a warning, unless it is a duplicate or there are too many already.
    pub fn warn(&mut self, warning: impl Display) {
        if self.warnings.len() >= MAX_FINDINGS {
            return;
        }
        // The API server drops a warning that holds a control character.
        let warning = truncate(warning.to_string().replace(char::is_control, " "), MAX_WARNING_LENGTH);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Adds a warning in the same format as the errors of [`Self::invalid`].
    pub fn warn_invalid(&mut self, field: impl Display, value: impl Display, problem: impl Display) {
        self.warn(format_args!("{field}: {:?} {problem}", truncate(value.to_string(), MAX_VALUE_LENGTH)));
    }

    /// Merges the findings for a pod created from the parent's `template`. `source_of` maps a field of the pod to the
    /// corresponding field of the parent. Pods from one template have the same errors, so each cause is kept once.
    pub fn merge_from_pod(&mut self, of_pod: Self, template: impl Display, source_of: impl Fn(&str) -> String) {
        for fault in of_pod.errors {
            let fault = ValidationError { field: source_of(&fault.field), ..fault };
            if !self.errors.iter().any(|known| known.same_cause(&fault)) {
                self.add(fault);
            }
        }
        for warning in of_pod.warnings {
            self.warn(format_args!("{template}: {warning}"));
        }
    }

    /// Applies `rules` to an object. An error that the `old` version also had is downgraded to a warning, so that an
    /// object stored before a rule existed can still be edited.
    pub fn validate_ratcheting<T>(&mut self, object: &T, old: Option<&T>, rules: impl Fn(&T, &mut Self)) {
        let mut current = Self::default();
        rules(object, &mut current);
        let mut previous = Self::default();
        if let Some(old) = old
            && !current.errors.is_empty()
        {
            rules(old, &mut previous);
        }

        for fault in current.errors {
            let is_new = !previous.errors.iter().any(|old_fault| old_fault.same_cause(&fault));
            if is_new {
                self.add(fault);
            } else {
                self.warn(fault);
            }
        }
        for warning in current.warnings {
            self.warn(warning);
        }
    }
}

/// Truncates `text` to at most `bytes`, ending it with an ellipsis if anything was removed.
pub fn truncate(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes.saturating_sub(3)));
        text.push_str("...");
    }
    text
}
