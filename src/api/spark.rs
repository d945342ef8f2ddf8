//! SparkHistoryServer: somewhere to read the event logs of finished Spark applications.

use super::{Checked, Progress};
use crate::{findings::Findings, names, pod::Quantity, settings::ControllerName};
use kube::{CustomResource, ResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

pub const PORT: u16 = 18080;
pub const CLEANER: &str = "spark.history.fs.cleaner.enabled";
const DRIVER_LOG_CLEANER: &str = "spark.history.fs.driverlog.cleaner.enabled";
/// With less, the JVM's own needs leave no room for a heap.
pub const LEAST_MEMORY: u64 = 512 << 20;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "rollcall.dev", version = "v1alpha1", kind = "SparkHistoryServer", namespaced, status = "Progress")]
#[kube(doc = "Serves the event logs of finished Spark applications.")]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct SparkHistoryServerSpec {
    /// An image laid out like apache/spark. For s3 it needs hadoop-aws added.
    #[schemars(length(min = 1))]
    pub image: String,
    #[serde(default)]
    pub image_pull_secrets: Vec<SecretName>,
    pub log_directory: LogDirectory,
    /// Spark properties for every role group. They override those that Rollcall sets.
    #[serde(default)]
    pub spark_conf: BTreeMap<String, String>,
    /// The type of the Service in front of all role groups.
    #[serde(default)]
    pub service_type: ServiceType,
    /// Sets of replicas, by name. Each has a StatefulSet of its own.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 64))]
    pub role_groups: BTreeMap<String, RoleGroup>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct SecretName {
    pub name: String,
}

/// Where the event logs are: one of these.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogDirectory {
    pub s3: Option<S3>,
    pub persistent_volume_claim: Option<Claim>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3 {
    #[schemars(length(min = 1, max = 255))]
    pub bucket: String,
    pub prefix: Option<String>,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Puts the bucket in the path and not in the host name, as most stores other than AWS need.
    pub path_style: Option<bool>,
    /// A Secret with the keys accessKey and secretKey.
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: String,
    /// A folder within the volume. By default its root.
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct RoleGroup {
    #[schemars(range(min = 0, max = 1000))]
    pub replicas: i32,
    /// Whether this group deletes old logs. At most one replica in all may.
    pub cleaner: bool,
    /// By default 1Gi of memory. The heap is sized to fit.
    pub resources: Option<Resources>,
}

impl Default for RoleGroup {
    fn default() -> Self {
        Self { replicas: 1, cleaner: false, resources: None }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    #[schemars(schema_with = "quantities")]
    pub limits: BTreeMap<String, Value>,
    #[schemars(schema_with = "quantities")]
    pub requests: BTreeMap<String, Value>,
}

/// Untyped, because the schema's int-or-string would refuse `cpu: 0.5`.
fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true}})
}

pub fn bytes_of_memory(amounts: &BTreeMap<String, Value>) -> Option<u64> {
    Quantity::deserialize(amounts.get("memory")?).ok().map(Quantity::units)
}

impl Checked for SparkHistoryServer {
    const CONTROLLER: ControllerName = ControllerName::SparkHistory;

    fn check(&self, findings: &mut Findings) {
        let (name, spec) = (self.name_any(), &self.spec);
        names::check_dns_1035("metadata.name", &name, names::STATEFUL_SET_LENGTH - "-a".len(), findings);
        names::check_image("spec.image", &spec.image, findings);
        spec.log_directory.check(findings);
        spec.check_properties(findings);
        spec.check_cleaners(findings);

        if spec.role_groups.is_empty() {
            findings.fault("spec.roleGroups", "is empty: add a group, such as default: {}");
        }
        for (key, group) in &spec.role_groups {
            let field = format!("spec.roleGroups[{key}]");
            names::check_dns_1035(&field, &format!("{name}-{key}"), names::STATEFUL_SET_LENGTH, findings);
            group.check(&field, findings);
        }
    }
}

impl SparkHistoryServerSpec {
    fn check_properties(&self, findings: &mut Findings) {
        for (key, value) in &self.spark_conf {
            let field = format_args!("spec.sparkConf[{key}]");
            if key.contains(".s3a.")
                && [".access.key", ".secret.key", ".session.token"].iter().any(|end| key.ends_with(end))
            {
                findings.fault(field, "would put a credential in a ConfigMap: use logDirectory.s3.credentialsSecret");
            } else if key == "spark.history.ui.port" && value.trim() != PORT.to_string() {
                findings.invalid(
                    field,
                    value,
                    format_args!("would break the Services and probes, which use {PORT}: remove it"),
                );
            } else if !key.starts_with("spark.") {
                findings
                    .warn(format_args!("{field} is ignored by Spark, which reads only keys that start with spark."));
            }
        }
    }

    /// Two cleaners would delete the same logs from under each other.
    fn check_cleaners(&self, findings: &mut Findings) {
        // Spark trims, ignores case and expands variables, so only a plain "false" is known to be off.
        let switch = |key: &str| self.spark_conf.get(key).map(|value| !value.trim().eq_ignore_ascii_case("false"));
        let for_all = [CLEANER, DRIVER_LOG_CLEANER].into_iter().find(|key| switch(key) == Some(true));
        let cleans = |group: &RoleGroup| for_all.is_some() || switch(CLEANER).unwrap_or(group.cleaner);
        let cleaning: Vec<_> =
            self.role_groups.iter().filter(|(_, group)| group.replicas > 0 && cleans(group)).collect();

        let replicas: i64 = cleaning.iter().map(|(_, group)| i64::from(group.replicas)).sum();
        if replicas > 1 {
            let field = match for_all {
                Some(key) => format!("spec.sparkConf[{key}]"),
                None => cleaning
                    .iter()
                    .map(|(key, _)| format!("spec.roleGroups[{key}].cleaner"))
                    .collect::<Vec<_>>()
                    .join(", "),
            };
            findings.invalid(
                field,
                true,
                format_args!("makes {replicas} replicas clean: set cleaner on a single group of one replica"),
            );
        }
        if switch(CLEANER) == Some(false) && self.role_groups.values().any(|group| group.cleaner) {
            findings.warn(format_args!(
                "spec.sparkConf[{CLEANER}] overrides the role group's cleaner, so nothing is cleaned"
            ));
        }
    }
}

impl LogDirectory {
    fn check(&self, findings: &mut Findings) {
        match (&self.s3, &self.persistent_volume_claim) {
            (Some(s3), None) => {
                if s3.bucket.is_empty()
                    || !s3.bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
                {
                    findings
                        .fault("spec.logDirectory.s3.bucket", "must be a bucket's bare name: put any folder in prefix");
                }
                if s3.endpoint.as_ref().is_some_and(|endpoint| endpoint.contains('@')) {
                    findings.fault("spec.logDirectory.s3.endpoint", "must not hold credentials: use credentialsSecret");
                }
                if let Some(secret) = &s3.credentials_secret {
                    names::check_object_name("spec.logDirectory.s3.credentialsSecret", secret, "Secret", findings);
                }
            }
            (None, Some(claim)) => {
                let field = "spec.logDirectory.persistentVolumeClaim";
                names::check_object_name(format_args!("{field}.claimName"), &claim.claim_name, "claim", findings);
                if let Some(path) = claim.path.as_ref().filter(|path| path.split('/').any(|part| part == "..")) {
                    findings.invalid(
                        format_args!("{field}.path"),
                        path,
                        "must stay within the volume: remove the '..'",
                    );
                }
            }
            _ => findings.fault("spec.logDirectory", "must have either s3 or persistentVolumeClaim"),
        }
    }
}

impl RoleGroup {
    fn check(&self, field: &str, findings: &mut Findings) {
        if !(0..=1000).contains(&self.replicas) {
            findings.invalid(format_args!("{field}.replicas"), self.replicas, "must be from 0 to 1000");
        }
        let Some(Resources { limits, requests }) = &self.resources else { return };
        for (side, amounts) in [("limits", limits), ("requests", requests)] {
            for (resource, amount) in amounts {
                if let Err(error) = Quantity::deserialize(amount) {
                    findings.fault(format_args!("{field}.resources.{side}.{resource}"), error);
                }
            }
        }
        if let Some(limit) = bytes_of_memory(limits).filter(|limit| *limit < LEAST_MEMORY) {
            findings.invalid(
                format_args!("{field}.resources.limits.memory"),
                limit,
                "bytes leave no room for a heap: use 512Mi or more",
            );
        }
    }
}
