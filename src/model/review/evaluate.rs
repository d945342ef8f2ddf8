//! Turns a request body into a verdict, including when decoding fails or a handler panics.

use super::{
    limits::Limits,
    serde_errors::describe_decode_error,
    verdict::{Cause, Decision, Denial, Verdict},
    wire::{Envelope, Operation, Request, RequestId},
};
use crate::{
    base::{
        findings::{Findings, truncate},
        settings::Settings,
        text::Text,
    },
    model::pod::Patch,
};
use serde::{Deserialize, de::IgnoredAny};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The maximum length of a parser error in a response. Such an error can quote the request body.
const PARSER_MESSAGE_LENGTH: usize = 300;

/// A webhook path and the function that handles its reviews. Use the `route!` macro to define one.
pub struct Route {
    pub path: &'static str,
    pub resource: Resource,
    /// Whether the route admits every object, and returns the reasons for a denial as warnings instead.
    pub only_warns: bool,
    pub handler: for<'a> fn(&'a str, &Settings) -> Result<Decision<'a>, DecodeError>,
}

/// The kind of object that a route takes.
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub limits: Limits,
}

impl Resource {
    /// Whether `kind` is this resource's kind, ignoring case.
    pub fn is(&self, kind: &str) -> bool {
        self.kind.eq_ignore_ascii_case(kind)
    }
}

/// A CREATE or an UPDATE, as a mutator or validator sees it.
pub struct Change<'a, O> {
    pub object: &'a O,
    /// The object before an UPDATE.
    pub old: Option<&'a O>,
    pub is_update: bool,
    /// The request's namespace, for an object whose metadata has none.
    pub namespace: &'a str,
    pub settings: &'a Settings,
}

impl<'a, O> Change<'a, O> {
    /// The CREATE of `object`.
    pub fn creation(object: &'a O, namespace: &'a str, settings: &'a Settings) -> Self {
        Self { object, old: None, is_update: false, namespace, settings }
    }
}

/// A request body that cannot get an AdmissionReview in response, because it has no readable `uid`.
#[derive(Debug, thiserror::Error)]
#[error("the body is not an AdmissionReview: {0}")]
pub struct NotAReview(String);

/// A field of the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct DecodeError {
    pub path: String,
    pub problem: String,
}

impl Route {
    /// Evaluates a request body. Any body with a readable `uid` gets a decision.
    pub fn review<'a>(&self, body: &'a [u8], settings: &Settings) -> Result<Decision<'a>, NotAReview> {
        let body = str::from_utf8(body).map_err(|error| NotAReview(error.to_string()))?;
        let body = body.strip_prefix('\u{feff}').unwrap_or(body);
        let mut decision = self.try_evaluate(body, settings).or_else(|denial| self.deny_unevaluated(body, denial))?;
        if self.only_warns {
            decision.verdict.downgrade_to_warnings();
        }
        Ok(decision)
    }

    /// Evaluates a body that is known to be an AdmissionReview. The error names the field that cannot be decoded.
    pub fn verdict(&self, review: &str, settings: &Settings) -> Result<Verdict, DecodeError> {
        (self.handler)(review, settings).map(|decision| decision.verdict)
    }

    fn try_evaluate<'a>(&self, body: &'a str, settings: &Settings) -> Result<Decision<'a>, Denial> {
        let Resource { kind, limits, .. } = &self.resource;
        let denial = |cause: Cause, reason: String| Denial { cause, reasons: vec![reason] };
        limits.check(kind, body).map_err(|reason| denial(Cause::TooLarge, reason))?;
        match catch_unwind(AssertUnwindSafe(|| (self.handler)(body, settings))) {
            Ok(Ok(decision)) => Ok(decision),
            Ok(Err(error)) => Err(denial(Cause::Unreadable, format!("cannot read this {kind}: {error}"))),
            Err(_) => Err(denial(
                Cause::Panic,
                "internal error in Rollcall while handling this object: see the Rollcall log for details".to_owned(),
            )),
        }
    }

    /// Denies a review whose object could not be evaluated. DELETE and CONNECT are still admitted.
    fn deny_unevaluated<'a>(&self, body: &'a str, denial: Denial) -> Result<Decision<'a>, NotAReview> {
        let Envelope::<RequestId<'_>> { api_version, kind, request } = serde_json::from_str(body)
            .map_err(|error| NotAReview(truncate(error.to_string(), PARSER_MESSAGE_LENGTH)))?;
        let without_objects = serde_json::from_str::<Envelope<'_, Request<'_, IgnoredAny>>>(body);
        let mut verdict = Verdict::default();
        if !without_objects.is_ok_and(|review| review.request.operation.is_always_admitted()) {
            let code = denial.cause as u16;
            tracing::warn!(route = self.path, uid = ?request.uid.0, code, "denied a review that cannot be evaluated");
            verdict.denial = Some(denial);
        }
        Ok(Decision { review: Envelope { api_version, kind, request: request.uid }, verdict })
    }
}

/// Decodes the review in `body`, with its objects as `O`, and calls `decide` to mutate or validate them.
pub fn evaluate<'a, O: Deserialize<'a>>(
    body: &'a str,
    settings: &Settings,
    decide: fn(&Change<'_, O>, &mut Findings) -> Patch,
) -> Result<Decision<'a>, DecodeError> {
    let Envelope::<Request<'_, O>> { api_version, kind, request } = read(body)?;
    let namespace = Text::or_empty(&request.namespace);

    let mut findings = Findings::default();
    let patch = if request.operation.is_always_admitted() {
        Patch::default()
    } else {
        let Some(object) = &request.object else {
            return Err(DecodeError {
                path: "request".to_owned(),
                problem: "the admission request has no object".to_owned(),
            });
        };
        let is_update = request.operation == Operation::Update;
        let old = if is_update { request.old_object.as_ref() } else { None };
        decide(&Change { object, old, is_update, namespace, settings }, &mut findings)
    };

    if !findings.errors.is_empty() {
        // Log only the field paths, because the values come from the object and may be secrets.
        let fields: Vec<_> = findings.errors.iter().map(|fault| &fault.field).collect();
        tracing::info!(?namespace, name = ?Text::or_empty(&request.name), ?fields, "denied");
    }
    Ok(Decision {
        review: Envelope { api_version, kind, request: request.uid },
        verdict: Verdict::new(patch, findings),
    })
}

/// Decodes `json`. Tracking the path of the current field is slow, so that is done only in a second pass, after a
/// failure.
fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, DecodeError> {
    serde_json::from_str(json).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
        let message = error.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _position)| problem);
        DecodeError {
            path: tracked.err().map(|error| error.path().to_string()).unwrap_or_default(),
            problem: truncate(describe_decode_error(problem), PARSER_MESSAGE_LENGTH),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::review::Outcome;

    #[test]
    fn a_panic_is_a_denial_that_keeps_the_uid() {
        let resource = Resource { api_version: "v1", kind: "Pod", limits: Limits::PARTLY_DECODED };
        let route = Route { path: "/", resource, only_warns: false, handler: |_, _| panic!("a bug") };
        let decision =
            route.review(br#"{"request": {"uid": "u", "operation": "CREATE"}}"#, &Settings::default()).unwrap();
        assert_eq!(decision.outcome(), Outcome::Panicked);
        let reply: serde_json::Value = serde_json::from_slice(&decision.into_reply()).unwrap();
        assert_eq!(reply["response"]["uid"], "u");
        assert_eq!(reply["response"]["allowed"], false);
        assert_eq!(reply["response"]["status"]["code"], 500);
    }
}
