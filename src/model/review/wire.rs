//! The AdmissionReview on the wire.
//!
//! Rollcall defines its own types because those of the `kube` crate serialize the patch as a list of numbers, and lose
//! the `uid` of a request that they cannot decode.

use crate::{base::text::Text, model::pod::Patch};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

/// An AdmissionReview, with as much of its request as `R` reads.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a, R: Deserialize<'de>", rename_all = "camelCase", expecting = "an AdmissionReview")]
pub struct Envelope<'a, R> {
    pub api_version: Option<Text<'a>>,
    pub kind: Option<Text<'a>>,
    pub request: R,
}

/// A request whose objects are read as `O`.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a, O: Deserialize<'de>", rename_all = "camelCase", expecting = "an admission request")]
pub struct Request<'a, O> {
    pub uid: Text<'a>,
    pub operation: Operation,
    pub name: Option<Text<'a>>,
    pub namespace: Option<Text<'a>>,
    pub object: Option<O>,
    pub old_object: Option<O>,
}

/// The minimum that a request must contain to get a response.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "an admission request")]
pub struct RequestId<'a> {
    pub uid: Text<'a>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn is_always_admitted(self) -> bool {
        matches!(self, Self::Delete | Self::Connect)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'a str,
    kind: &'a str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    warnings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    /// The JSON Patch, in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

/// Why a request is denied.
#[derive(Serialize)]
pub struct Status {
    pub code: u16,
    pub message: String,
}

impl Envelope<'_, Text<'_>> {
    /// Serializes the response to this review. The request is admitted if `status` is `None`.
    pub fn reply(&self, patch: &Patch, status: Option<Status>, warnings: &[String]) -> Vec<u8> {
        let patch = (!patch.is_empty()).then(|| BASE64_STANDARD.encode(patch.as_bytes()));
        let reply = Reply {
            api_version: self.api_version.as_deref().unwrap_or("admission.k8s.io/v1"),
            kind: self.kind.as_deref().unwrap_or("AdmissionReview"),
            response: Response {
                uid: &self.request,
                allowed: status.is_none(),
                status,
                warnings,
                patch_type: patch.is_some().then_some("JSONPatch"),
                patch,
            },
        };
        // Serializing to memory fails only on a map whose keys are not strings, and no reply contains one.
        serde_json::to_vec(&reply).unwrap_or_default()
    }
}
