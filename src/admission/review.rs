//! The AdmissionReview on the wire.
//!
//! The types are our own because kube's write the patch as a list of numbers, and lose the `uid`
//! of a request that they cannot decode.

use super::Verdict;
use crate::pod::Text;
use base64::{Engine, engine::general_purpose};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(bound = "'de: 'a, R: Deserialize<'de>", rename_all = "camelCase", expecting = "an AdmissionReview")]
pub struct Review<'a, R> {
    pub api_version: Option<Text<'a>>,
    pub kind: Option<Text<'a>>,
    pub request: R,
}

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
pub struct Identified<'a> {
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
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

impl Review<'_, Text<'_>> {
    pub fn reply(&self, verdict: Verdict) -> Vec<u8> {
        let status =
            verdict.denial.as_ref().map(|denial| Status { code: denial.code, message: denial.reasons.join("; ") });
        let reply = Reply {
            api_version: self.api_version.as_ref().map_or("admission.k8s.io/v1", |text| &text.0),
            kind: self.kind.as_ref().map_or("AdmissionReview", |text| &text.0),
            response: Response { uid: &self.request.0, allowed: status.is_none(), status, warnings: &verdict.warnings },
        };
        let mut json = serde_json::to_string(&reply).unwrap_or_default();
        if let Some(patch) = verdict.patch.into_json() {
            // Base64 needs no escaping, so it goes in by hand: serde would look at every byte of it.
            json.truncate(json.len().saturating_sub("}}".len()));
            json.reserve_exact(patch.len().div_ceil(3) * 4 + 40);
            json.push_str(r#","patchType":"JSONPatch","patch":""#);
            base64().encode_string(patch, &mut json);
            json.push_str(r#""}}"#);
        }
        json.into_bytes()
    }
}

fn base64() -> impl Engine {
    cfg_select! {
        any(target_arch = "x86_64", target_arch = "aarch64") => { base64::engine::Simd::standard(general_purpose::PAD) }
        _ => { general_purpose::STANDARD }
    }
}
