//! The reconcile loop: `observed -> plan -> apply, prune, refresh, report`.
//!
//! Each controller is a pure function that returns a [`plan::Plan`], and one engine executes the plans. The controllers
//! run on their own thread, so that admission never waits for them.

mod account;
mod engine;
pub mod group;
mod incidents;
mod job_objects;
mod job_view;
mod lease;
mod lost_nodes;
mod metrics;
pub mod mpijob;
mod node_watch;
pub mod plan;
mod rbac_names;
mod record_watch;
#[cfg(test)]
mod testing;

use crate::{
    base::settings::Settings,
    live::cluster::{Cluster, RETRY_DELAY},
};
use engine::Budgets;
use futures::{FutureExt, future::join_all};
use metrics::Metrics;
use node_watch::Nodes;
use plan::Controller;
use prometheus_client::registry::Registry;
use std::{io, panic::AssertUnwindSafe, rc::Rc, thread};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The enabled controllers, before they start.
pub struct Controllers {
    enabled: Vec<&'static Controller>,
    settings: Settings,
    leader_elect: bool,
    budget_mib: u32,
    metrics: Metrics,
}

/// The controllers' thread, if any controller is enabled.
pub struct Running {
    stop: CancellationToken,
    thread: Option<thread::JoinHandle<()>>,
}

impl Controllers {
    /// With `leader_elect`, the controllers run only while this process holds the Lease. Each namespace may use
    /// `budget_mib` of their cache memory.
    pub fn new(
        enabled: Vec<&'static Controller>,
        settings: Settings,
        leader_elect: bool,
        budget_mib: u32,
        registry: &mut Registry,
    ) -> Self {
        Self { enabled, settings, leader_elect, budget_mib, metrics: Metrics::register(registry) }
    }

    /// Starts the controllers' thread, and returns immediately.
    pub fn start(self) -> io::Result<Running> {
        let stop = CancellationToken::new();
        if self.enabled.is_empty() {
            return Ok(Running { stop, thread: None });
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("controllers".to_owned()).spawn(move || {
            // On Linux, `nice` affects only this thread and what it spawns. Admission then has priority on a shared
            // core.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(10);
            runtime.block_on(self.run(&stopped));
            runtime.shutdown_background();
        })?;
        Ok(Running { stop, thread: Some(thread) })
    }

    async fn run(&self, stop: &CancellationToken) {
        let Some(cluster) = stop.run_until_cancelled(Cluster::connect()).await else { return };
        let reconcile = async {
            if self.leader_elect {
                lease::while_leading(&cluster, stop, || self.run_engines(&cluster)).await;
            } else {
                stop.run_until_cancelled(self.run_engines(&cluster)).await;
            }
        };
        tokio::select! {
            () = reconcile => {}
            () = record_watch::run(&cluster, &self.settings, &self.metrics) => {}
        }
    }

    /// Runs the engines, and never returns. Each controller gets an engine for each namespace, so that a missing CRD or
    /// permission blocks no other engine.
    async fn run_engines(&self, cluster: &Cluster) {
        let _leading = self.metrics.lead();
        let budgets = &Rc::new(Budgets::new(self.budget_mib, self.metrics.clone()));
        let (lost_nodes, nodes) = watch::channel(None);
        let follow_nodes = async {
            if self.enabled.iter().any(|controller| controller.watches_pods()) {
                node_watch::run(cluster, &self.metrics, &lost_nodes).await;
            }
        };
        let mut engines = Vec::new();
        for controller in self.enabled.iter().copied() {
            if self.settings.namespaces.is_empty() || controller.singleton().is_some() {
                engines.push(self.keep_running(controller, "", cluster, &nodes, budgets));
            } else {
                let namespaces = self.settings.namespaces.iter();
                engines.extend(
                    namespaces.map(|namespace| self.keep_running(controller, namespace, cluster, &nodes, budgets)),
                );
            }
        }
        tokio::join!(join_all(engines), follow_nodes);
    }

    /// Runs one engine, and restarts it if it panics.
    async fn keep_running(
        &self,
        controller: &'static Controller,
        namespace: &str,
        cluster: &Cluster,
        nodes: &Nodes,
        budgets: &Rc<Budgets>,
    ) {
        loop {
            let engine = engine::run(
                controller,
                namespace,
                cluster,
                &self.settings,
                &self.metrics,
                nodes.clone(),
                budgets.clone(),
            );
            let _ = AssertUnwindSafe(engine).catch_unwind().await;
            let controller = controller.name.as_str();
            tracing::error!(controller, "the controller panicked, which is a bug; restarting it");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}

impl Running {
    /// Stops reconciling and releases the Lease, so that another replica can take over immediately.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Waits until the controllers have stopped.
    pub fn join(self) {
        if let Some(thread) = self.thread {
            // A panic in the thread has already been logged.
            let _ = thread.join();
        }
    }
}
