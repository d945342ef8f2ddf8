//! Admission as a pure function, from the bytes of a review to the bytes of its reply.

mod own;
mod pod;
mod review;
pub mod set;

use crate::{
    api::{API_VERSION, mpijob::MPIJob, pipeline::ClusterPipeline, spark::SparkHistoryServer},
    findings::{Findings, shorten},
    pod::{Patch, Text},
    settings::Settings,
};
use review::{Identified, Operation, Request, Review};
use serde::{Deserialize, de::IgnoredAny};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A path, and the function that judges what is sent to it.
pub struct Route {
    pub path: &'static str,
    pub kind: Kind,
    judge: for<'a> fn(&'a str, &Settings) -> Result<Judged<'a>, Unreadable>,
}

pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    /// Bounds what a review takes in memory once decoded, which its length alone does not.
    most_values: usize,
}

macro_rules! route {
    ($path:literal, $kind:expr, $judge:path) => {
        Route { path: $path, kind: $kind, judge: |body, settings| judge(body, settings, $judge) }
    };
}

/// Read through a view: there is room for 100 containers of 1,000 variables, and half as much again.
const fn viewed(api_version: &'static str, name: &'static str) -> Kind {
    Kind { api_version, name, most_values: 500_000 }
}

/// Rollcall's own, which are decoded whole.
const fn decoded(name: &'static str) -> Kind {
    Kind { api_version: API_VERSION, name, most_values: 30_000 }
}

const POD: Kind = viewed("v1", "Pod");
const SET: Kind = viewed("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet");
const DISAGGREGATED: Kind = viewed("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet");

/// A kind's mutator comes before its validator, as in the API server.
#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route!("/mutate--v1-pod", POD, pod::mutate),
    route!("/validate--v1-pod", POD, pod::validate),
    route!("/mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset", SET, set::default),
    route!("/validate-leaderworkerset-x-k8s-io-v1-leaderworkerset", SET, set::validate),
    route!("/validate-disaggregatedset-x-k8s-io-v1-disaggregatedset", DISAGGREGATED, set::validate_disaggregated),
    route!("/validate-rollcall-dev-v1alpha1-mpijob", decoded("MPIJob"), own::validate::<MPIJob>),
    route!("/validate-rollcall-dev-v1alpha1-sparkhistoryserver", decoded("SparkHistoryServer"),
        own::validate::<SparkHistoryServer>),
    route!("/validate-rollcall-dev-v1alpha1-clusterpipeline", decoded("ClusterPipeline"),
        own::validate::<ClusterPipeline>),
];

/// A CREATE or an UPDATE, as a mutator or validator sees it.
pub struct Change<'a, O> {
    pub object: &'a O,
    pub old: Option<&'a O>,
    pub is_update: bool,
    /// The request's namespace, for an object that names none.
    pub namespace: &'a str,
    pub settings: &'a Settings,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub patch: Patch,
    pub denial: Option<Denial>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Denial {
    pub code: u16,
    pub reasons: Vec<String>,
}

/// The verdict in one word, for metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Allowed,
    Patched,
    Denied,
    Panicked,
}

/// A body that cannot be answered, because it has no `uid` to answer to.
#[derive(Debug, thiserror::Error)]
#[error("the body is not an AdmissionReview: {0}")]
pub struct NotAReview(String);

/// A verdict, and the review to which it replies.
pub struct Judged<'a> {
    /// Its `request` is the `uid`.
    review: Review<'a, Text<'a>>,
    pub verdict: Verdict,
}

impl Judged<'_> {
    pub fn outcome(&self) -> Outcome {
        match &self.verdict.denial {
            Some(Denial { code: 500, .. }) => Outcome::Panicked,
            Some(_) => Outcome::Denied,
            None if self.verdict.patch.is_empty() => Outcome::Allowed,
            None => Outcome::Patched,
        }
    }

    pub fn into_reply(self) -> Vec<u8> {
        self.review.reply(self.verdict)
    }
}

impl Route {
    /// The verdict on a review that is known to be one, or else the field that cannot be read.
    pub fn judge(&self, review: &str, settings: &Settings) -> Result<Verdict, Unreadable> {
        (self.judge)(review, settings).map(|judged| judged.verdict)
    }

    /// Answers whatever has a `uid` to answer to.
    pub fn review<'a>(&self, body: &'a [u8], settings: &Settings) -> Result<Judged<'a>, NotAReview> {
        let body = str::from_utf8(body).map_err(|error| NotAReview(error.to_string()))?;
        let body = body.strip_prefix('\u{feff}').unwrap_or(body);

        let Kind { name: kind, most_values, .. } = self.kind;
        let is_value = |byte: &u8| matches!(byte, b'{' | b',');
        let (code, message) = if body.len() > most_values && body.bytes().filter(is_value).count() > most_values {
            (413, format!("this {kind} has more than {most_values} fields and items: make it smaller"))
        } else {
            match catch_unwind(AssertUnwindSafe(|| (self.judge)(body, settings))) {
                Ok(Ok(judged)) => return Ok(judged),
                Ok(Err(error)) => (400, format!("cannot read this {kind}: {error}")),
                Err(_) => (500, "Rollcall failed on this object, which is a bug: its log says where".to_owned()),
            }
        };

        let Review::<Identified<'_>> { api_version, kind, request } =
            serde_json::from_str(body).map_err(|error| NotAReview(shorten(error.to_string(), 300)))?;
        let mut verdict = Verdict::default();
        let blind = serde_json::from_str::<Review<'_, Request<'_, IgnoredAny>>>(body);
        if !blind.is_ok_and(|review| review.request.operation.is_always_admitted()) {
            tracing::warn!(route = self.path, uid = ?request.uid.0, code, "denied a review that could not be judged");
            verdict.denial = Some(Denial { code, reasons: vec![message] });
        }
        Ok(Judged { review: Review { api_version, kind, request: request.uid }, verdict })
    }
}

fn judge<'a, O: Deserialize<'a>>(
    body: &'a str,
    settings: &Settings,
    check: fn(&Change<'_, O>, &mut Findings) -> Patch,
) -> Result<Judged<'a>, Unreadable> {
    let Review::<Request<'_, O>> { api_version, kind, request } = read(body)?;
    let (name, namespace) = (Text::or_empty(&request.name), Text::or_empty(&request.namespace));
    let is_update = request.operation == Operation::Update;

    let mut findings = Findings::default();
    let patch = match &request.object {
        _ if request.operation.is_always_admitted() => Patch::default(),
        None => return Err(Unreadable { path: "request".to_owned(), problem: "it has no object".to_owned() }),
        Some(object) => {
            let old = request.old_object.as_ref().filter(|_| is_update);
            check(&Change { object, old, is_update, namespace, settings }, &mut findings)
        }
    };

    let Findings { faults, warnings } = findings;
    let verdict = if faults.is_empty() {
        Verdict { patch, denial: None, warnings }
    } else {
        // Only the fields' names: their values are the object's, and can be secrets.
        tracing::info!(
            ?namespace, ?name, fields = ?faults.iter().map(|fault| &fault.field).collect::<Vec<_>>(), "denied"
        );
        let denial = Denial { code: 403, reasons: faults.iter().map(ToString::to_string).collect() };
        Verdict { patch: Patch::default(), denial: Some(denial), warnings }
    };
    Ok(Judged { review: Review { api_version, kind, request: request.uid }, verdict })
}

/// A field of the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Unreadable {
    pub path: String,
    pub problem: String,
}

/// Tracking the path costs time, so only a second try, after a failure, pays for it.
fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Unreadable> {
    serde_json::from_str(json).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
        let problem = error.to_string();
        let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(problem, _)| problem);
        Unreadable {
            path: tracked.err().map(|error| error.path().to_string()).unwrap_or_default(),
            problem: shorten(problem.to_owned(), 300),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_denial_that_keeps_the_uid() {
        let route = Route { path: "/", kind: POD, judge: |_, _| panic!("a bug") };
        let judged =
            route.review(br#"{"request": {"uid": "u", "operation": "CREATE"}}"#, &Settings::default()).unwrap();
        assert_eq!(judged.outcome(), Outcome::Panicked);
        let reply: serde_json::Value = serde_json::from_slice(&judged.into_reply()).unwrap();
        assert_eq!(reply["response"]["uid"], "u");
        assert_eq!(reply["response"]["allowed"], false);
        assert_eq!(reply["response"]["status"]["code"], 500);
    }
}
