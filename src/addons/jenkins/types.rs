//! The ClusterPipeline resource, which turns a cluster-wide Jenkins on or off.

use crate::{
    base::{findings::Findings, names, settings::ControllerName},
    model::{
        custom_resource::{Progress, Validate},
        pod::Quantity,
    },
};
use kube::{CustomResource, ResourceExt, core::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the singleton ClusterPipeline.
pub const NAME: &str = "cluster";
/// The namespace that Rollcall creates for Jenkins.
pub const NAMESPACE: &str = "rollcall-pipeline";
/// The name of Jenkins' objects in [`NAMESPACE`].
pub const JENKINS: &str = "jenkins";
/// The size of the claim of a new Jenkins that has no `spec.storage`.
pub const DEFAULT_STORAGE: &str = "10Gi";
/// The value of `spec.storage` that asks for no PersistentVolumeClaim.
pub const NO_STORAGE: &str = "none";

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "rollcall.dev", version = "v1alpha1", kind = "ClusterPipeline", status = "ClusterPipelineStatus")]
#[kube(category = "rollcall")]
#[kube(doc = "Turns a cluster-wide Jenkins on or off. There is a single object, named cluster.")]
#[kube(validation = Rule::new("self.metadata.name == 'cluster'").message("the one ClusterPipeline is named cluster"))]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "GitHub", "type": "string", "jsonPath": ".status.githubHost"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterPipelineSpec {
    /// Whether to run Jenkins. Setting this to false deletes the namespace rollcall-pipeline and everything in it,
    /// including the PersistentVolumeClaim.
    pub deploy: bool,
    /// An image based on jenkins/jenkins. Defaults to that image's current LTS release.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The size of the PersistentVolumeClaim for Jenkins' home, such as 10Gi, or none to start each pod with an empty
    /// home. If unset, a new Jenkins gets 10Gi, and a deployed one keeps the home that it has.
    #[schemars(length(min = 1, max = 32))]
    pub storage: Option<String>,
    /// The GitHub server. Removing this deletes the objects labelled rollcall.dev/pipeline-record=true in the
    /// namespace.
    pub github: Option<GitHub>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GitHub {
    /// github.com, or the host of a GitHub Enterprise Server.
    #[schemars(length(min = 1, max = 259))]
    pub host: String,
    /// A Secret in rollcall-pipeline with the key token.
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterPipelineStatus {
    #[serde(flatten)]
    pub progress: Progress,
    #[serde(flatten)]
    pub records: Records,
}

// The status fields that the controller sets itself. A doc comment here would become part of the CRD.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Records {
    /// The GitHub host for which labelled records may exist. Cleared once they are deleted.
    pub github_host: Option<String>,
}

impl ClusterPipeline {
    /// The size in `spec.storage`, if that is set and is a quantity.
    fn storage(&self) -> Option<Quantity> {
        Quantity::parse(self.spec.storage.as_ref()?)
    }
}

impl Validate for ClusterPipeline {
    const CONTROLLER: ControllerName = ControllerName::Pipeline;
    const IS_NAMESPACED: bool = false;

    fn from_parts(metadata: ObjectMeta, spec: Self::Spec, status: Option<Self::Status>) -> Self {
        Self { metadata, spec, status }
    }

    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        if self.name_any() != NAME {
            findings.invalid(
                "metadata.name",
                self.name_any(),
                format_args!("must be {NAME}: a cluster has only one ClusterPipeline"),
            );
        }
        if let Some(image) = &spec.image {
            names::check_image("spec.image", image, findings);
        }
        if let Some(storage) = &spec.storage
            && storage != NO_STORAGE
            && self.storage().is_none_or(|size| size.units() == 0)
        {
            findings.invalid("spec.storage", storage, "is not a valid size: use a value such as 10Gi, or none");
        }
        if let Some(github) = &spec.github {
            github.check(findings);
        }
    }

    fn check_update(&self, old: &Self, findings: &mut Findings) {
        // The old size matters only while its claim exists, and switching `deploy` off deletes the claim.
        let stays_deployed = old.spec.deploy && self.spec.deploy;
        if !stays_deployed {
            return;
        }
        let Some(storage) = self.spec.storage.as_ref().filter(|_| self.spec.storage != old.spec.storage) else {
            return;
        };
        if storage == NO_STORAGE {
            findings.warn("with spec.storage none Jenkins starts empty; a claim is kept until spec.deploy is false");
        } else if self.storage() < old.storage() {
            let problem =
                "is smaller than before, and a PersistentVolumeClaim cannot shrink: restore the previous size";
            findings.invalid("spec.storage", storage, problem);
        } else if old.spec.storage.is_none() {
            // Only the Deployment shows whether this Jenkins is from before claims were the default.
            findings.warn(format_args!(
                "if Jenkins runs without a claim, spec.storage replaces its pod and empties its home: copy that out \
                 first. If it has the default claim, that cannot shrink below {DEFAULT_STORAGE}"
            ));
        }
    }
}

impl GitHub {
    fn check(&self, findings: &mut Findings) {
        if !is_host_with_optional_port(&self.host) {
            let problem = "is not a valid host: use a value such as github.com, with no scheme or path";
            findings.invalid("spec.github.host", &self.host, problem);
        }
        let field = "spec.github.credentialsSecret";
        match self.credentials_secret.as_deref() {
            Some(JENKINS) => {
                findings.invalid(field, JENKINS, "is the Secret with the admin's password: choose another name")
            }
            Some(secret) => names::check_object_name(field, secret, "Secret", findings),
            None => {}
        }
    }
}

fn is_host_with_optional_port(text: &str) -> bool {
    match text.split_once(':') {
        Some((host, port)) => names::is_dns_subdomain(host) && port.parse::<u16>().is_ok(),
        None => names::is_dns_subdomain(text),
    }
}
