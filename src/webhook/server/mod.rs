//! The two listeners: admission over TLS, and probes and metrics in plain HTTP.
//!
//! `accept` accepts connections on both, and `listen` serves HTTP on each connection, using the router from `webhook`
//! or from `admin`. `connections`, `body` and `budget` limit the resources that a client can use.

mod accept;
mod admin;
mod body;
mod budget;
mod connections;
mod listen;
mod metrics;
mod tls;
mod webhook;

use crate::base::settings::Settings;
use prometheus_client::registry::Registry;
use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

/// Why the server could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Listen(#[from] listen::Error),
}

/// The server's configuration, from the flags of `rollcall serve`.
pub struct Config<'a> {
    /// Where to serve admission.
    pub listen: SocketAddr,
    /// Where to serve probes and metrics.
    pub admin_listen: SocketAddr,
    /// The directory that contains `tls.crt` and `tls.key`.
    pub cert_dir: &'a Path,
    /// If set, admission's clients must have a certificate from the CA in this file.
    pub client_ca: Option<&'a Path>,
    pub settings: Settings,
}

/// A server that has loaded its certificate and bound its ports.
pub struct Server {
    webhook: listen::Listener,
    admin: listen::Listener,
    certificates: Arc<tls::Certificates>,
    /// Cancelled when the server has been asked to stop, and is no longer ready.
    shutting_down: CancellationToken,
}

impl Server {
    /// Loads the certificate and binds both ports. `/metrics` serves `registry`, with admission's metrics added.
    pub fn bind(config: Config<'_>, mut registry: Registry) -> Result<Self, Error> {
        let metrics = metrics::Metrics::register(&mut registry);
        let certificates = tls::Certificates::load(config.cert_dir, config.client_ca, metrics.certificate.clone())?;
        let certificates = Arc::new(certificates);
        let shutting_down = CancellationToken::new();

        let router = webhook::router(config.settings, &metrics, shutting_down.clone());
        let webhook = listen::Listener::bind("--listen", config.listen, router, Some(certificates.clone()))?;
        let router = admin::router(registry, shutting_down.clone());
        let admin = listen::Listener::bind("--admin-listen", config.admin_listen, router, None)?;
        tracing::info!(
            webhook = %webhook.address, admin = %admin.address, version = env!("CARGO_PKG_VERSION"), "listening"
        );
        Ok(Self { webhook, admin, certificates, shutting_down })
    }

    /// Serves until `stop` resolves to a shutdown delay. The server keeps serving for that delay with `/readyz`
    /// failing, and then finishes the requests in flight.
    pub async fn run(self, stop: impl Future<Output = Duration>) {
        let Self { webhook, admin, certificates, shutting_down } = self;
        let close = async {
            let delay = stop.await;
            shutting_down.cancel();
            tracing::info!(
                ?delay,
                "shutting down; still serving while this pod is removed from the Service's endpoints"
            );
            tokio::time::sleep(delay).await;
        };
        tokio::select! {
            () = accept::serve([webhook, admin], close) => tracing::info!("finished draining connections"),
            () = certificates.reload_on_change() => {}
        }
    }
}
