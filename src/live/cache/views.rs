//! Typed views of the workloads that Rollcall reads: a few fields each, for `Object::view`.

use crate::model::pod::Pod;
use k8s_openapi::{
    api::batch::v1::JobStatus,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use serde::Deserialize;

/// A StatefulSet. A Deployment and a ReplicaSet have the same fields, apart from the revisions.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct StatefulSetView<'a> {
    pub spec: TemplateSpec<'a>,
    pub status: ReplicaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct TemplateSpec<'a> {
    pub replicas: i32,
    pub template: Pod<'a>,
}

/// The status of a StatefulSet or a Deployment.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub observed_generation: Option<i64>,
    pub replicas: i32,
    pub updated_replicas: i32,
    pub ready_replicas: i32,
    pub current_revision: String,
    pub update_revision: String,
}

/// A Job.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobView {
    pub metadata: ObjectMeta,
    pub status: JobStatus,
}

/// An entry of `status.conditions`, in an object of any kind.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: Option<String>,
    pub last_transition_time: Option<Time>,
}

impl Condition {
    /// When the condition last changed its status.
    pub fn since(&self) -> Option<Timestamp> {
        self.last_transition_time.as_ref().map(|time| time.0)
    }
}
