//! Rollcall's own kinds, in `rollcall.dev/v1alpha1`: their types, and their rules.

pub mod mpijob;
pub mod pipeline;
pub mod spark;

use crate::{findings::Findings, settings::ControllerName};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub const API_VERSION: &str = "rollcall.dev/v1alpha1";

pub fn crds() -> [CustomResourceDefinition; 3] {
    [mpijob::MPIJob::crd(), spark::SparkHistoryServer::crd(), pipeline::ClusterPipeline::crd()].map(|mut crd| {
        // `make undeploy` spares what has this label: deleting a CRD deletes every object of its kind.
        crd.labels_mut().insert("rollcall.dev/keep".to_owned(), "true".to_owned());
        crd
    })
}

/// A kind's rules. Its controller applies them too, since a webhook can be bypassed.
pub trait Checked: ResourceExt + DeserializeOwned {
    const CONTROLLER: ControllerName;
    const IS_NAMESPACED: bool = true;

    fn check(&self, findings: &mut Findings);

    fn check_update(&self, _old: &Self, _findings: &mut Findings) {}
}

/// The part of a status that every kind has.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Where things stand, in one word.
    pub state: String,
    /// What is being waited for, or what went wrong.
    pub message: String,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    /// True or False.
    pub status: String,
    pub reason: String,
    pub message: String,
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    pub observed_generation: Option<i64>,
}

/// An object that the API server stores as it is. The validator knows what it must hold.
fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
