//! The reconcile loop: `observed -> plan -> apply, prune, refresh, report`.
//!
//! Each controller is a pure function to a [`plan::Plan`], and one engine carries plans out. All of it
//! runs on a thread of its own, so that admission never waits for it.

mod cache;
mod cluster;
mod controllers;
mod engine;
mod lease;
mod metrics;
mod object;
mod plan;

use crate::settings::Settings;
use cluster::Cluster;
use futures::{FutureExt, future::join_all};
use metrics::Metrics;
use prometheus_client::registry::Registry;
use std::{io, panic::AssertUnwindSafe, thread, time::Duration};
use tokio_util::sync::CancellationToken;

/// The pause before the API server is asked again for something that it could not give.
const RETRY: Duration = Duration::from_secs(2);

pub struct Controllers {
    settings: Settings,
    leader_elect: bool,
    metrics: Metrics,
}

pub struct Running {
    stop: CancellationToken,
    thread: Option<thread::JoinHandle<()>>,
}

impl Controllers {
    pub fn new(settings: Settings, leader_elect: bool, registry: &mut Registry) -> Self {
        Self { settings, leader_elect, metrics: Metrics::register(registry) }
    }

    pub fn start(self) -> io::Result<Running> {
        let stop = CancellationToken::new();
        if self.settings.controllers.is_empty() {
            return Ok(Running { stop, thread: None });
        }
        let (runtime, stopped) = (tokio::runtime::Builder::new_current_thread().enable_all().build()?, stop.clone());
        let thread = thread::Builder::new().name("controllers".to_owned()).spawn(move || {
            // On Linux this concerns the thread alone, and what it starts: on a shared core, admission goes first.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(10);
            runtime.block_on(self.run(&stopped));
            runtime.shutdown_background();
        })?;
        Ok(Running { stop, thread: Some(thread) })
    }

    async fn run(&self, stop: &CancellationToken) {
        let Some(cluster) = stop.run_until_cancelled(Cluster::connect()).await else { return };
        if self.leader_elect {
            lease::while_leading(&cluster, stop, || self.reconcile(&cluster)).await;
        } else {
            stop.run_until_cancelled(self.reconcile(&cluster)).await;
        }
    }

    /// Never returns. Each controller gets an engine for each namespace, so that a missing CRD or
    /// permission holds up no other.
    async fn reconcile(&self, cluster: &Cluster) {
        let _leading = self.metrics.lead();
        let engines = self.settings.controllers.iter().map(|name| controllers::named(*name)).flat_map(|controller| {
            let everywhere = self.settings.namespaces.is_empty() || controller.singleton.is_some();
            let namespaces =
                if everywhere { vec![""] } else { self.settings.namespaces.iter().map(String::as_str).collect() };
            namespaces.into_iter().map(move |namespace| async move {
                loop {
                    let engine = engine::run(controller, namespace, cluster, &self.settings, &self.metrics);
                    let _ = AssertUnwindSafe(engine).catch_unwind().await;
                    tracing::error!(
                        controller = controller.name.as_str(),
                        "the controller failed, which is a bug; restarting it"
                    );
                    tokio::time::sleep(RETRY).await;
                }
            })
        });
        join_all(engines).await;
    }
}

impl Running {
    /// Stops reconciling and gives up the Lease, so that another replica takes over at once.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn join(self) {
        // A panic there has been logged already.
        let _ = self.thread.map(thread::JoinHandle::join);
    }
}
