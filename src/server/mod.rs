//! The two listeners: admission over TLS, and probes and metrics in the clear.

mod admin;
mod budget;
mod connections;
mod listen;
mod metrics;
mod tls;
mod webhook;

use crate::settings::Settings;
use prometheus_client::registry::Registry;
use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Listen(#[from] listen::Error),
}

pub struct Config<'a> {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub cert_dir: &'a Path,
    pub client_ca: Option<&'a Path>,
    pub settings: Settings,
}

/// A server that has its certificate and its ports.
pub struct Server {
    webhook: listen::Listener,
    admin: listen::Listener,
    certificates: Arc<tls::Certificates>,
    /// Cancelled when the server has been asked to stop, and is no longer ready.
    leaving: CancellationToken,
}

impl Server {
    pub fn bind(config: Config<'_>, mut registry: Registry) -> Result<Self, Error> {
        let metrics = metrics::Metrics::register(&mut registry);
        let certificates =
            Arc::new(tls::Certificates::load(config.cert_dir, config.client_ca, metrics.certificate.clone())?);
        let leaving = CancellationToken::new();

        let routes = webhook::routes(config.settings, metrics, leaving.clone());
        let webhook = listen::Listener::bind("--listen", config.listen, routes, Some(certificates.clone()))?;
        let routes = admin::routes(registry, leaving.clone());
        let admin = listen::Listener::bind("--admin-listen", config.admin_listen, routes, None)?;
        tracing::info!(
            webhook = %webhook.address, admin = %admin.address, version = env!("CARGO_PKG_VERSION"), "listening"
        );
        Ok(Self { webhook, admin, certificates, leaving })
    }

    /// Serves until `stop` resolves, then unready for as long as it says, then finishes what is in flight.
    pub async fn run(self, stop: impl Future<Output = Duration>) {
        let Self { webhook, admin, certificates, leaving } = self;
        let close = async {
            let delay = stop.await;
            leaving.cancel();
            tracing::info!(?delay, "no longer ready; serving on while the endpoint is removed");
            tokio::time::sleep(delay).await;
        };
        tokio::select! {
            () = listen::serve([webhook, admin], close) => tracing::info!("drained"),
            () = certificates.follow() => {}
        }
    }
}
