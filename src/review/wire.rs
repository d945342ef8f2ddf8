//! The AdmissionReview on the wire.
//!
//! The types are our own because kube's write the patch as a list of numbers, and lose the `uid`
//! of a request that they cannot decode.

use crate::text::Text;
use base64::{Engine, engine::general_purpose};
use json_patch::Patch;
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

/// The least that a request must have to get an answer.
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
    /// The patch's JSON, in Base64.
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
    /// The JSON that answers the request whose `uid` this holds. Without a `status`, it is admitted.
    pub fn reply(&self, patch: &Patch, status: Option<Status>, warnings: &[String]) -> Vec<u8> {
        let has_patch = !patch.is_empty();
        to_json(&Reply {
            api_version: self.api_version.as_deref().unwrap_or("admission.k8s.io/v1"),
            kind: self.kind.as_deref().unwrap_or("AdmissionReview"),
            response: Response {
                uid: &self.request,
                allowed: status.is_none(),
                status,
                warnings,
                patch_type: has_patch.then_some("JSONPatch"),
                patch: has_patch.then(|| base64().encode(to_json(patch))),
            },
        })
    }
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    // Writing to memory fails only on a map whose keys are not strings, and no reply or patch holds one.
    serde_json::to_vec(value).unwrap_or_default()
}

fn base64() -> impl Engine {
    cfg_select! {
        any(target_arch = "x86_64", target_arch = "aarch64") => { base64::engine::Simd::standard(general_purpose::PAD) }
        _ => { general_purpose::STANDARD }
    }
}
