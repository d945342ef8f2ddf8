//! The result of a review.

use super::wire::{self, Envelope};
use crate::{
    base::{findings::Findings, text::Text},
    model::pod::Patch,
};

/// The result of a review: a patch, a denial or neither, and any warnings.
#[derive(Debug, Default)]
pub struct Verdict {
    pub patch: Patch,
    pub denial: Option<Denial>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Denial {
    pub(super) cause: Cause,
    pub reasons: Vec<String>,
}

/// Why an object is denied. The discriminant is the `status.code` of the response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Unreadable = 400,
    Invalid = 403,
    TooLarge = 413,
    Panic = 500,
}

/// The category of a verdict, for metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Allowed,
    Patched,
    Denied,
    Panicked,
}

/// A verdict, and the review to which it replies.
pub struct Decision<'a> {
    /// The review, of whose request only the `uid` is kept.
    pub(super) review: Envelope<'a, Text<'a>>,
    pub(super) verdict: Verdict,
}

impl Verdict {
    /// A denial if there are validation errors, and otherwise the patch.
    pub(super) fn new(patch: Patch, findings: Findings) -> Self {
        let Findings { errors, warnings } = findings;
        if errors.is_empty() {
            return Self { patch, denial: None, warnings };
        }
        let reasons = errors.iter().map(ToString::to_string).collect();
        Self { patch: Patch::default(), denial: Some(Denial { cause: Cause::Invalid, reasons }), warnings }
    }

    /// Turns a denial into a warning for each of its reasons.
    pub(super) fn downgrade_to_warnings(&mut self) {
        let reasons = self.denial.take().into_iter().flat_map(|denial| denial.reasons);
        let mut findings = Findings::default();
        reasons.chain(self.warnings.drain(..)).for_each(|warning| findings.warn(warning));
        self.warnings = findings.warnings;
    }
}

impl Decision<'_> {
    /// The category of the verdict.
    pub fn outcome(&self) -> Outcome {
        match &self.verdict.denial {
            Some(Denial { cause: Cause::Panic, .. }) => Outcome::Panicked,
            Some(_) => Outcome::Denied,
            None if self.verdict.patch.is_empty() => Outcome::Allowed,
            None => Outcome::Patched,
        }
    }

    /// The AdmissionReview to send back, as JSON.
    pub fn into_reply(self) -> Vec<u8> {
        let Verdict { patch, denial, warnings } = self.verdict;
        let status =
            denial.map(|denial| wire::Status { code: denial.cause as u16, message: denial.reasons.join("; ") });
        self.review.reply(&patch, status, &warnings)
    }
}
