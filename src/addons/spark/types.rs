//! The SparkHistoryServer resource, a web UI for the event logs of finished Spark applications.

use crate::{
    base::{findings::Findings, names, settings::ControllerName},
    model::{
        custom_resource::{Progress, Validate},
        pod::Quantity,
    },
};
use kube::{CustomResource, ResourceExt, core::ObjectMeta};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// The port of the history server's web interface.
pub const PORT: u16 = 18080;
/// The Spark property that makes a server delete old event logs.
pub const CLEANER: &str = "spark.history.fs.cleaner.enabled";
/// The Spark property that makes a server delete old driver logs.
const DRIVER_LOG_CLEANER: &str = "spark.history.fs.driverlog.cleaner.enabled";
/// The Spark property that makes a server compact rolling event logs, and delete the files that it has compacted.
const COMPACTION: &str = "spark.history.fs.eventLog.rolling.maxFilesToRetain";
/// The Spark property that lists the servlet filters in front of the web UI, such as a login.
const UI_FILTERS: &str = "spark.ui.filters";
/// The minimum memory for a server, in bytes. With less, the JVM's overhead leaves no room for a heap.
pub const MIN_MEMORY: u64 = 512 << 20;
const MAX_COPIED_BYTES: usize = 2 << 20;
const MAX_PULL_SECRETS: usize = 64;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "rollcall.dev", version = "v1alpha1", kind = "SparkHistoryServer", namespaced, status = "Progress")]
#[kube(category = "rollcall")]
#[kube(doc = "Serves the event logs of finished Spark applications.")]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct SparkHistoryServerSpec {
    /// A Spark image with the same layout as apache/spark. To read from S3, it must include hadoop-aws.
    #[schemars(length(min = 1))]
    pub image: String,
    #[serde(default)]
    pub image_pull_secrets: Vec<SecretName>,
    pub log_directory: LogDirectory,
    /// Spark properties for every role group. They override those that Rollcall sets.
    #[serde(default)]
    pub spark_conf: BTreeMap<String, String>,
    /// A Secret with further Spark properties, one in each key. They do not override sparkConf.
    pub spark_conf_secret: Option<String>,
    /// The type of the Service in front of all role groups. NodePort and LoadBalancer require spark.ui.filters in
    /// sparkConf, or allowAnonymous.
    #[serde(default)]
    pub service_type: ServiceType,
    /// Allows a NodePort or LoadBalancer Service without a login. Anyone who reaches it can read the event logs.
    #[serde(default)]
    pub allow_anonymous: bool,
    /// Whether a server with a ClusterIP Service gets a NetworkPolicy that admits only its own namespace and
    /// allowedNamespaces. Defaults to true.
    pub network_policy: Option<bool>,
    /// The other namespaces whose pods the NetworkPolicy admits, such as that of an ingress controller.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub allowed_namespaces: Vec<String>,
    /// Groups of replicas, by name. Each group gets its own StatefulSet.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 64))]
    pub role_groups: BTreeMap<String, RoleGroup>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct SecretName {
    pub name: String,
}

/// Where the event logs are stored. Set exactly one of s3 and persistentVolumeClaim.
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
    /// Use path-style URLs instead of virtual-hosted ones, as most object stores other than AWS S3 require.
    pub path_style: Option<bool>,
    /// A Secret with the keys accessKey and secretKey.
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: String,
    /// A directory within the volume. Defaults to the volume's root.
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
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
    /// Whether this group deletes old logs. At most one replica across all groups may do so.
    pub cleaner: bool,
    /// Defaults to 1Gi of memory. The JVM's heap is sized to fit.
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

/// The schema of a map of quantities. Its values are untyped, because int-or-string would refuse `cpu: 0.5`.
fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true}})
}

/// The `memory` of a container's limits or requests, if it is there and is a quantity.
pub fn bytes_of_memory(amounts: &BTreeMap<String, Value>) -> Option<u64> {
    Quantity::deserialize(amounts.get("memory")?).ok().map(Quantity::units)
}

impl Validate for SparkHistoryServer {
    const CONTROLLER: ControllerName = ControllerName::SparkHistory;

    fn from_parts(metadata: ObjectMeta, spec: Self::Spec, status: Option<Self::Status>) -> Self {
        Self { metadata, spec, status }
    }

    fn check(&self, findings: &mut Findings) {
        let name = self.name_any();
        let spec = &self.spec;
        // A StatefulSet is named `<name>-<role group>`, so the name must leave room for the shortest group.
        names::check_dns_1035("metadata.name", &name, names::MAX_STATEFUL_SET_NAME_LENGTH - "-a".len(), findings);
        names::check_image("spec.image", &spec.image, findings);
        spec.log_directory.check(findings);
        spec.check_properties(findings);
        spec.check_cleaners(findings);
        spec.check_size(findings);
        spec.check_namespaces(findings);
        if let Some(secret) = &spec.spark_conf_secret {
            names::check_object_name("spec.sparkConfSecret", secret, "Secret", findings);
        }

        if spec.role_groups.is_empty() {
            findings.error("spec.roleGroups", "is empty: add a group, such as default: {}");
        }
        for (key, group) in &spec.role_groups {
            let field = format!("spec.roleGroups[{key}]");
            names::check_dns_1035(&field, &format!("{name}-{key}"), names::MAX_STATEFUL_SET_NAME_LENGTH, findings);
            group.check(&field, findings);
        }
    }

    fn check_on_admission(&self, findings: &mut Findings) {
        let spec = &self.spec;
        let has_filter = spec.spark_conf.get(UI_FILTERS).is_some_and(|list| list.contains(char::is_alphabetic));
        if spec.service_type != ServiceType::ClusterIP && !has_filter && !spec.allow_anonymous {
            let problem = format_args!(
                "lets anyone who reaches the Service read the event logs: add a login with {UI_FILTERS} in sparkConf, \
                 or set allowAnonymous: true"
            );
            findings.invalid("spec.serviceType", format_args!("{:?}", spec.service_type), problem);
        }
    }
}

impl SparkHistoryServerSpec {
    /// Whether the server gets a NetworkPolicy. The policy would block the clients of a NodePort or a LoadBalancer.
    pub fn has_network_policy(&self) -> bool {
        self.service_type == ServiceType::ClusterIP && self.network_policy != Some(false)
    }

    fn check_namespaces(&self, findings: &mut Findings) {
        for (index, namespace) in self.allowed_namespaces.iter().enumerate() {
            if !names::is_dns_subdomain(namespace) || namespace.contains('.') || namespace.len() > 63 {
                let problem = "is not the name of a namespace. To admit every namespace, set networkPolicy: false";
                findings.invalid(format_args!("spec.allowedNamespaces[{index}]"), namespace, problem);
            }
        }
        if !self.allowed_namespaces.is_empty() && !self.has_network_policy() {
            findings.warn(
                "spec.allowedNamespaces restricts nothing, because there is no NetworkPolicy with a NodePort, a \
                 LoadBalancer or networkPolicy: false",
            );
        }
    }

    /// Limits the size of the shared settings, because each role group gets a copy and the controller holds all copies
    /// in memory at once.
    fn check_size(&self, findings: &mut Findings) {
        let groups = self.role_groups.len();
        let shared =
            serde_json::to_vec(&(&self.image, &self.image_pull_secrets, &self.log_directory, &self.spark_conf));
        let bytes = shared.map_or(0, |json| json.len());
        if bytes.saturating_mul(groups) > MAX_COPIED_BYTES {
            let problem = format_args!(
                "copies {bytes} bytes to each of {groups} role groups, over the total limit of {MAX_COPIED_BYTES}: \
                 shorten sparkConf, or use fewer groups"
            );
            findings.error("spec", problem);
        }
        if self.image_pull_secrets.len() > MAX_PULL_SECRETS {
            findings.error("spec.imagePullSecrets", format_args!("must list at most {MAX_PULL_SECRETS} Secrets"));
        }
    }

    fn check_properties(&self, findings: &mut Findings) {
        for (key, value) in &self.spark_conf {
            let field = format_args!("spec.sparkConf[{key}]");
            if is_s3_credential(key) {
                findings.error(field, "would put a credential in a ConfigMap: use logDirectory.s3.credentialsSecret");
            } else if is_secret(key, value) {
                findings
                    .warn(format_args!("{field} is stored in a ConfigMap: move it to the Secret in sparkConfSecret"));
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

    /// Allows at most one replica to run the log cleaner, because two would race to delete the same logs.
    fn check_cleaners(&self, findings: &mut Findings) {
        // `sparkConf` applies to every role group, and overrides each group's own `cleaner`.
        let compacts = self.spark_conf.get(COMPACTION).is_some_and(|files| files.trim().parse() != Ok(i32::MAX));
        let switched_on = [CLEANER, DRIVER_LOG_CLEANER].into_iter().find(|key| self.switch(key) == Switch::On);
        let forced_on_by = switched_on.or(compacts.then_some(COMPACTION));
        let is_forced_off = self.switch(CLEANER) == Switch::Off;

        let mut cleaning_replicas = 0_i64;
        let mut cleaner_fields = Vec::new();
        for (key, group) in &self.role_groups {
            let cleans = forced_on_by.is_some() || (group.cleaner && !is_forced_off);
            if cleans && group.replicas > 0 {
                cleaning_replicas = cleaning_replicas.saturating_add(group.replicas.into());
                cleaner_fields.push(format!("spec.roleGroups[{key}].cleaner"));
            }
        }

        if cleaning_replicas > 1 {
            let (field, advice) = match forced_on_by {
                Some(key) => (format!("spec.sparkConf[{key}]"), "remove it, or run only one replica in total"),
                None => (cleaner_fields.join(", "), "set cleaner on a single group of one replica"),
            };
            findings.error(field, format_args!("makes {cleaning_replicas} replicas delete logs: {advice}"));
        }
        if is_forced_off && self.role_groups.values().any(|group| group.cleaner) {
            findings.warn(format_args!(
                "spec.sparkConf[{CLEANER}] overrides the role group's cleaner, so nothing is cleaned"
            ));
        }
    }

    /// How `sparkConf` sets the boolean property `key`.
    fn switch(&self, key: &str) -> Switch {
        match self.spark_conf.get(key) {
            None => Switch::Unset,
            // Spark trims, ignores case and expands variables, so only a plain "false" is known to be off.
            Some(value) if value.trim().eq_ignore_ascii_case("false") => Switch::Off,
            Some(_) => Switch::On,
        }
    }
}

/// The state of a boolean Spark property.
#[derive(PartialEq)]
enum Switch {
    Unset,
    Off,
    On,
}

/// Whether the Spark property `key` holds an S3 credential, either for all buckets or for one.
fn is_s3_credential(key: &str) -> bool {
    key.contains(".s3a.") && [".access.key", ".secret.key", ".session.token"].iter().any(|end| key.ends_with(end))
}

/// Whether a Spark property appears to hold a secret itself, and not a reference to one such as `${env:NAME}`.
fn is_secret(key: &str, value: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let is_named_so = ["password", "secret", "secretkey", "secret.key"].iter().any(|end| key.ends_with(end));
    (is_named_so || key.contains(".account.key.")) && !value.trim().is_empty() && !value.trim().starts_with("${")
}

impl LogDirectory {
    fn check(&self, findings: &mut Findings) {
        match (&self.s3, &self.persistent_volume_claim) {
            (Some(s3), None) => s3.check(findings),
            (None, Some(claim)) => claim.check(findings),
            _ => findings.error("spec.logDirectory", "must have either s3 or persistentVolumeClaim"),
        }
    }
}

impl S3 {
    fn check(&self, findings: &mut Findings) {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if self.bucket.is_empty() || !self.bucket.bytes().all(is_allowed) {
            findings.error("spec.logDirectory.s3.bucket", "must be only the bucket's name: put any path in prefix");
        }
        if self.endpoint.as_ref().is_some_and(|endpoint| endpoint.contains('@')) {
            findings.error("spec.logDirectory.s3.endpoint", "must not hold credentials: use credentialsSecret");
        }
        if let Some(secret) = &self.credentials_secret {
            names::check_object_name("spec.logDirectory.s3.credentialsSecret", secret, "Secret", findings);
        }
    }
}

impl Claim {
    fn check(&self, findings: &mut Findings) {
        let field = "spec.logDirectory.persistentVolumeClaim";
        names::check_object_name(
            format_args!("{field}.claimName"),
            &self.claim_name,
            "PersistentVolumeClaim",
            findings,
        );
        if let Some(path) = &self.path
            && path.split('/').any(|part| part == "..")
        {
            findings.invalid(format_args!("{field}.path"), path, "must stay within the volume: remove the '..'");
        }
    }
}

impl RoleGroup {
    fn check(&self, field: &str, findings: &mut Findings) {
        if !(0..=1000).contains(&self.replicas) {
            findings.invalid(format_args!("{field}.replicas"), self.replicas, "must be from 0 to 1000");
        }
        if let Some(resources) = &self.resources {
            resources.check(&format!("{field}.resources"), findings);
        }
    }
}

impl Resources {
    fn check(&self, field: &str, findings: &mut Findings) {
        for (section, amounts) in [("limits", &self.limits), ("requests", &self.requests)] {
            for (resource, amount) in amounts {
                if let Err(error) = Quantity::deserialize(amount) {
                    findings.error(format_args!("{field}.{section}.{resource}"), error);
                }
            }
        }
        if let Some(limit) = bytes_of_memory(&self.limits)
            && limit < MIN_MEMORY
        {
            findings.invalid(
                format_args!("{field}.limits.memory"),
                limit,
                "bytes is too little for the JVM's heap: use 512Mi or more",
            );
        }
    }
}
