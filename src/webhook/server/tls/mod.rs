//! The serving certificate, reloaded when its files change.
//!
//! The kubelet updates a Secret volume by swapping a symbolic link in the files' path, which a watch on the files
//! themselves never sees. The server therefore polls their contents, and keeps using the last valid certificate and
//! key.

mod files;

pub use files::Error;

use super::metrics::CertificateMetrics;
use files::Files;
use rustls::ServerConfig;
use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};
use tokio_rustls::TlsAcceptor;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The TLS configuration in use, and where it comes from.
pub struct Certificates {
    dir: PathBuf,
    client_ca: Option<PathBuf>,
    /// The files' contents at startup, which the first poll compares against.
    initial_files: Files,
    config: RwLock<Arc<ServerConfig>>,
    metrics: CertificateMetrics,
}

impl Certificates {
    /// Loads `tls.crt` and `tls.key` from `dir`. With `client_ca`, clients need a certificate from that CA.
    pub fn load(dir: &Path, client_ca: Option<&Path>, metrics: CertificateMetrics) -> Result<Self, Error> {
        let initial_files = Files::read(dir, client_ca)?;
        let parsed = initial_files.parse()?;
        metrics.expiry.set(parsed.expiry);
        Ok(Self {
            dir: dir.to_owned(),
            client_ca: client_ca.map(Path::to_owned),
            initial_files,
            config: RwLock::new(parsed.config),
            metrics,
        })
    }

    /// An acceptor with the current certificate, for one new connection.
    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.read().unwrap_or_else(PoisonError::into_inner).clone().into()
    }

    /// Polls the files and never returns. Each change is tried once, so an invalid certificate or key is reported once.
    pub async fn reload_on_change(&self) {
        let mut previous = Ok(self.initial_files.clone());
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            // An error is kept as text, so that it can be compared with the next.
            let current = Files::read(&self.dir, self.client_ca.as_deref()).map_err(|error| error.to_string());
            if current == previous {
                continue;
            }
            match &current {
                Ok(files) => self.reload(files),
                Err(error) => self.report_failed_reload(error),
            }
            previous = current;
        }
    }

    fn reload(&self, files: &Files) {
        match files.parse() {
            Ok(parsed) => {
                *self.config.write().unwrap_or_else(PoisonError::into_inner) = parsed.config;
                self.metrics.expiry.set(parsed.expiry);
                tracing::info!("reloaded the certificate");
            }
            Err(error) => self.report_failed_reload(&error.to_string()),
        }
    }

    fn report_failed_reload(&self, error: &str) {
        self.metrics.failed_reloads.inc();
        tracing::warn!(error, "keeping the last good certificate");
    }
}
