//! `rollcall crds`.

use super::process::{CommandError, print, print_with};
use crate::{
    addons::{jenkins::types::ClusterPipeline, spark::types::SparkHistoryServer},
    base::yaml,
    kinds::mpijob::MPIJob,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};
use std::process::ExitCode;

/// The CustomResourceDefinition of each of Rollcall's own kinds.
pub fn all() -> [CustomResourceDefinition; 3] {
    [MPIJob::crd(), SparkHistoryServer::crd(), ClusterPipeline::crd()].map(|mut crd| {
        // `make undeploy` skips objects with this label, because deleting a CRD deletes every object of its kind.
        crd.labels_mut().insert("rollcall.dev/keep".to_owned(), "true".to_owned());
        crd
    })
}

/// Prints the CustomResourceDefinitions as one YAML stream.
pub fn run() -> Result<ExitCode, CommandError> {
    for crd in all() {
        print("---\n")?;
        print_with(|out| yaml::write(out, &crd))?;
    }
    Ok(ExitCode::SUCCESS)
}
