//! The pod of a history server.

use super::{
    properties::CLAIM_DIR,
    types::{MIN_MEMORY, PORT, Resources, RoleGroup, SparkHistoryServer, bytes_of_memory},
};
use crate::{addons::common, base::objects};
use k8s_openapi::{
    api::core::v1::{
        Container, EmptyDirVolumeSource, EnvVar, LocalObjectReference, PodSpec, Probe, ResourceRequirements,
        SecretVolumeSource, TCPSocketAction, Volume,
    },
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use kube::ResourceExt;
use serde_json::Value;
use std::collections::BTreeMap;

pub const PORT_NAME: &str = "http";
/// The UID that the official Spark image runs as.
const USER: i64 = 185;
const CONF_DIR: &str = "/etc/spark/conf";
/// `spark-env.sh` expects the Secret with further properties in this directory, next to [`CONF_DIR`].
const SECRET_DIR: &str = "/etc/spark/secret";
/// `spark-env.sh` writes all properties to this directory. The volume is in memory, so that no secret reaches a disk.
const MERGED_DIR: &str = "/etc/spark/merged";
const COMMAND: [&str; 2] = ["/opt/spark/bin/spark-class", "org.apache.spark.deploy.history.HistoryServer"];

/// The pod of one role group, whose properties are in `config_map`.
pub fn spec(server: &SparkHistoryServer, group: &RoleGroup, config_map: &str) -> PodSpec {
    let mut volumes = vec![Volume { name: "conf".to_owned(), ..objects::config_map_volume(config_map) }];
    let mut mounts = vec![common::mount("conf", CONF_DIR)];
    if let Some(claim) = &server.spec.log_directory.persistent_volume_claim {
        volumes.push(common::claim_volume("logs", &claim.claim_name));
        mounts.push(common::mount("logs", CLAIM_DIR));
    }
    if let Some(name) = &server.spec.spark_conf_secret {
        let secret = SecretVolumeSource { secret_name: Some(name.clone()), ..SecretVolumeSource::default() };
        let memory = EmptyDirVolumeSource { medium: Some("Memory".to_owned()), ..EmptyDirVolumeSource::default() };
        volumes.push(Volume { name: "secret".to_owned(), secret: Some(secret), ..Volume::default() });
        volumes.push(Volume { name: "merged".to_owned(), empty_dir: Some(memory), ..Volume::default() });
        mounts.extend([common::mount("secret", SECRET_DIR), common::mount("merged", MERGED_DIR)]);
    }
    let pull_secrets = server.spec.image_pull_secrets.iter();
    PodSpec {
        service_account_name: Some(server.name_any()),
        automount_service_account_token: Some(false),
        // A Service named spark-local or spark-master would otherwise set environment variables that Spark reads.
        enable_service_links: Some(false),
        image_pull_secrets: Some(
            pull_secrets.map(|secret| LocalObjectReference { name: secret.name.clone() }).collect(),
        ),
        security_context: Some(common::run_as(USER)),
        volumes: Some(volumes),
        containers: vec![Container { volume_mounts: Some(mounts), ..container(server, group) }],
        ..PodSpec::default()
    }
}

fn container(server: &SparkHistoryServer, group: &RoleGroup) -> Container {
    let resources = group.resources.clone().unwrap_or_else(|| Resources {
        limits: [("memory".to_owned(), "1Gi".into())].into(),
        requests: [("cpu".to_owned(), "100m".into())].into(),
    });
    Container {
        name: "history-server".to_owned(),
        image: Some(server.spec.image.clone()),
        command: Some(objects::strings(&COMMAND)),
        env: Some(environment(server, &resources)),
        ports: Some(vec![common::port(PORT_NAME, PORT.into())]),
        resources: Some(ResourceRequirements {
            limits: Some(quantities(&resources.limits)),
            requests: Some(quantities(&resources.requests)),
            claims: None,
        }),
        security_context: Some(objects::unprivileged()),
        startup_probe: Some(tcp_probe(2, 150)),
        readiness_probe: Some(tcp_probe(5, 3)),
        liveness_probe: Some(tcp_probe(10, 6)),
        ..Container::default()
    }
}

fn environment(server: &SparkHistoryServer, resources: &Resources) -> Vec<EnvVar> {
    let mut environment = vec![
        objects::env_var("SPARK_CONF_DIR", CONF_DIR),
        objects::env_var("SPARK_DAEMON_MEMORY", &format!("{}m", heap_bytes(resources) >> 20)),
    ];
    if let Some(secret) = server.spec.log_directory.s3.as_ref().and_then(|s3| s3.credentials_secret.as_ref()) {
        environment.push(common::from_secret("AWS_ACCESS_KEY_ID", secret, "accessKey"));
        environment.push(common::from_secret("AWS_SECRET_ACCESS_KEY", secret, "secretKey"));
    }
    environment
}

/// The JVM's heap size. A quarter of the memory, and at least 320 MiB, is left for the JVM's off-heap needs.
fn heap_bytes(resources: &Resources) -> u64 {
    let given = bytes_of_memory(&resources.limits).or(bytes_of_memory(&resources.requests));
    let memory = given.unwrap_or(1 << 30).max(MIN_MEMORY);
    memory - (memory / 4).max(320 << 20)
}

/// Converts resource amounts, which users may write as strings or as numbers.
fn quantities(amounts: &BTreeMap<String, Value>) -> BTreeMap<String, Quantity> {
    let text = |amount: &Value| amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
    amounts.iter().map(|(resource, amount)| (resource.clone(), Quantity(text(amount)))).collect()
}

/// A TCP probe. An HTTP probe could fail, because `sparkConf` may put a login in front of the web UI.
fn tcp_probe(period_seconds: i32, failure_threshold: i32) -> Probe {
    Probe {
        tcp_socket: Some(TCPSocketAction { port: IntOrString::String(PORT_NAME.to_owned()), host: None }),
        period_seconds: Some(period_seconds),
        failure_threshold: Some(failure_threshold),
        ..Probe::default()
    }
}
