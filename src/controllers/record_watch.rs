//! Keeps the index of incident records up to date. Every replica answers admission reviews, so every replica runs this
//! watch, whether or not it is the leader.

use super::metrics::Metrics;
use crate::{
    base::{
        record_index::Records,
        settings::{ControllerName, Settings},
    },
    live::{
        cache::{Kind, Object},
        cluster::{Cluster, Selector},
        job::{IncidentRecord, RECORD_LABEL},
    },
};
use futures::{StreamExt, future::join_all};
use kube::runtime::watcher::Event;
use std::future;

/// Watches the records of every namespace that the controllers serve, and never returns.
pub async fn run(cluster: &Cluster, settings: &Settings, metrics: &Metrics) {
    if settings.controllers.iter().any(|name| matches!(name, ControllerName::Group | ControllerName::Mpijob)) {
        let all = settings.namespaces.is_empty().then_some("");
        let namespaces = settings.namespaces.iter().map(String::as_str).chain(all);
        join_all(namespaces.map(|namespace| watch(cluster, namespace, settings, metrics))).await;
    }
    future::pending().await
}

async fn watch(cluster: &Cluster, namespace: &str, settings: &Settings, metrics: &Metrics) {
    let mut events = cluster.watch(Selector::Labels(RECORD_LABEL.to_owned()).among(Kind::CONFIG_MAP, namespace));
    let mut listed = Records::default();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed = Records::default(),
            Ok(Event::InitApply(record)) => add(&record, IncidentRecord::avoided_nodes_of(&record), &mut listed),
            Ok(Event::InitDone) => settings.records.update(|all| all.replace(namespace, std::mem::take(&mut listed))),
            Ok(Event::Apply(record)) => {
                let nodes = IncidentRecord::avoided_nodes_of(&record);
                settings.records.update(|all| add(&record, nodes, all));
            }
            Ok(Event::Delete(Object { key, .. })) => {
                if let Some(job) = IncidentRecord::job_of(&key.name) {
                    settings.records.update(|all| all.remove(&key.namespace, job));
                }
            }
            // The watch has expired, and a new list follows.
            Err(error) if error.code() == Some(410) => {}
            // The controllers need the same permission, and log why they cannot watch ConfigMaps.
            Err(_) => metrics.watch_failed("incidents", Kind::CONFIG_MAP.name),
        }
    }
}

fn add(record: &Object, avoided_nodes: Vec<String>, records: &mut Records) {
    if let Some(job) = IncidentRecord::job_of(&record.key.name) {
        records.insert(&record.key.namespace, job, avoided_nodes);
    }
}
