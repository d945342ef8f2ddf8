//! The view of a container's probes and hooks.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, de::IgnoredAny};
use std::collections::BTreeMap;

/// A probe or a lifecycle hook. A hook has only an action.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a probe or a hook")]
pub struct Probe {
    pub exec: Option<Exec>,
    pub http_get: Option<Box<Connection>>,
    pub tcp_socket: Option<Box<Connection>>,
    pub grpc: Option<Box<Connection>>,
    pub sleep: Option<Sleep>,
    pub initial_delay_seconds: Option<i32>,
    pub period_seconds: Option<i32>,
    pub timeout_seconds: Option<i32>,
    pub success_threshold: Option<i32>,
    pub failure_threshold: Option<i32>,
    pub termination_grace_period_seconds: Option<i64>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a command to run")]
pub struct Exec {
    command: Option<Box<[String]>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a time to sleep")]
pub struct Sleep {
    pub seconds: Option<i64>,
}

/// An `httpGet`, `tcpSocket` or `grpc` action.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a probe's action")]
pub struct Connection {
    pub port: Option<IntOrString>,
    pub host: Option<String>,
    pub path: Option<String>,
    pub scheme: Option<String>,
    pub http_headers: Option<Vec<Header>>,
    pub service: Option<String>,
    /// Fields of later Kubernetes versions.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, expecting = "an HTTP header")]
pub struct Header {
    pub name: String,
    pub value: String,
}

impl Probe {
    /// The command, which is empty unless this is an `exec` action.
    pub fn command(&self) -> &[String] {
        self.exec.as_ref().and_then(|exec| exec.command.as_deref()).unwrap_or_default()
    }

    /// The action that connects to the pod's own IP, if there is one.
    pub fn connection(&self) -> Option<&Connection> {
        let connection = [&self.http_get, &self.tcp_socket, &self.grpc].into_iter().flatten().next()?;
        connection.host.as_ref().is_none_or(String::is_empty).then_some(connection)
    }
}
