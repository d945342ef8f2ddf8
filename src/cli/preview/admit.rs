//! Simulates the API server by sending an object through the webhook routes for its kind.

use super::{input::Document, report::Assessment};
use crate::{
    base::settings::Settings,
    model::review::{DecodeError, Route},
    webhook::routes,
};
use serde_json::{Value, json};

/// The `request` of an AdmissionReview.
pub struct Request(Value);

impl Request {
    /// The request that the document holds, or that applying it would cause.
    pub fn of(document: &Document) -> Self {
        if is_review(document) {
            return Self(document.object["request"].clone());
        }
        let mut object = document.object.clone();
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.insert("namespace".to_owned(), document.namespace.clone().into());
            if let Some(name) = metadata.get("generateName").and_then(text).map(|prefix| format!("{prefix}xxxxx")) {
                metadata.entry("name").or_insert(name.into());
            }
        }
        Self::create(object, &document.namespace)
    }

    /// The request to create `object`.
    pub fn create(object: Value, namespace: &str) -> Self {
        Self(json!({"uid": "preview", "operation": "CREATE", "namespace": namespace, "object": object}))
    }

    pub fn api_version(&self) -> Option<&str> {
        text(&self.subject()["apiVersion"])
    }

    pub fn kind(&self) -> &str {
        text(&self.subject()["kind"]).or(text(&self.0["kind"]["kind"])).unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        text(&self.subject()["metadata"]["namespace"]).or(text(&self.0["namespace"])).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        text(&self.subject()["metadata"]["name"]).unwrap_or_default()
    }

    /// Sends the request through each route in turn. Returns the admitted object, unless it is denied or there is none.
    pub fn admit(
        self,
        routes: &[&Route],
        settings: &Settings,
        assessment: &mut Assessment,
    ) -> Result<Option<Value>, DecodeError> {
        let Self(mut request) = self;
        for route in routes {
            let answer = route.verdict(&format!(r#"{{"request":{request}}}"#), settings)?;
            for warning in answer.warnings {
                assessment.findings.warn(warning);
            }
            if let Some(denial) = answer.denial {
                assessment.reasons = denial.reasons;
                return Ok(None);
            }
            answer.patch.apply(&mut request["object"]).map_err(unexpected)?;
        }
        Ok(Some(request["object"].take()).filter(|object| !object.is_null()))
    }

    /// The object that the request is about. A DELETE has only the old one.
    pub fn subject(&self) -> &Value {
        if self.0["object"].is_null() { &self.0["oldObject"] } else { &self.0["object"] }
    }
}

pub fn is_review(document: &Document) -> bool {
    document.object["kind"] == "AdmissionReview"
}

/// The routes for a kind, which are empty if Rollcall does not handle it. A kind or API version that looks like a typo
/// is an error, because skipping the object would look like success.
pub fn routes_for(kind: &str, api_version: Option<&str>) -> Result<Vec<&'static Route>, DecodeError> {
    let routes: Vec<_> = routes::all().filter(|route| route.resource.is(kind)).collect();
    let Some(ours) = routes.first().map(|route| &route.resource) else { return Ok(routes) };
    let typo = |field: &str, intended: &str| DecodeError {
        path: format!("request.object.{field}"),
        problem: format!("did you mean {intended}?"),
    };
    let api_version = api_version.unwrap_or(ours.api_version);
    if is_from_another_project(api_version, ours.api_version) {
        Ok(Vec::new())
    } else if api_version != ours.api_version {
        Err(typo("apiVersion", ours.api_version))
    } else if kind != ours.kind {
        Err(typo("kind", ours.kind))
    } else {
        Ok(routes)
    }
}

/// Wraps an error on an object that the routes have already parsed successfully.
pub fn unexpected(error: impl std::error::Error) -> DecodeError {
    DecodeError { path: String::new(), problem: error.to_string() }
}

/// Whether `kind` only shares its name with a kind that Rollcall handles, as Volcano's Job does.
pub fn is_namesake(kind: &str, api_version: Option<&str>) -> bool {
    let ours = routes::all().find(|route| route.resource.is(kind));
    ours.zip(api_version).is_some_and(|(ours, theirs)| is_from_another_project(theirs, ours.resource.api_version))
}

/// Whether the kind belongs to another project, as Kubeflow's MPIJob does. A different API group is treated as a typo
/// only if it begins or ends like the expected one.
fn is_from_another_project(api_version: &str, ours: &str) -> bool {
    let (our_project, our_rest) = ours.split_once('.').unwrap_or_default();
    api_version.split_once('.').is_some_and(|(project, rest)| project != our_project && rest != our_rest)
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
