//! The serving certificate, followed as its files change.
//!
//! The kubelet updates a Secret's volume by swapping a symbolic link above the files, which a watch
//! on them never sees. So their contents are polled, and the last good pair stays in use.

use super::metrics::CertificateMetrics;
use rustls::{
    InconsistentKeys, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use std::{
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};
use tokio_rustls::TlsAcceptor;

const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}; {advice}", path.display())]
    Unreadable { path: PathBuf, source: io::Error, advice: &'static str },
    #[error("{} holds no usable {expected} in PEM form ({problem}); {advice}", path.display())]
    Malformed { path: PathBuf, expected: &'static str, problem: String, advice: &'static str },
    #[error("{} is not the key of {}; {NEW_PAIR}", key.display(), certificate.display())]
    Mismatch { key: PathBuf, certificate: PathBuf },
}

const NEW_PAIR: &str = "make a pair with `rollcall certs --dir DIR`, and name that folder with --cert-dir";

/// A file as it was when it was read.
#[derive(PartialEq)]
struct Pem {
    path: PathBuf,
    bytes: Vec<u8>,
    advice: &'static str,
}

impl Pem {
    fn read(path: PathBuf, advice: &'static str) -> Result<Self, Error> {
        match fs::read(&path) {
            Ok(bytes) => Ok(Self { path, bytes, advice }),
            Err(source) => Err(Error::Unreadable { path, source, advice }),
        }
    }

    fn malformed(&self, expected: &'static str, problem: impl Display) -> Error {
        Error::Malformed { path: self.path.clone(), expected, problem: problem.to_string(), advice: self.advice }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        CertificateDer::pem_slice_iter(&self.bytes)
            .collect::<Result<_, _>>()
            .map_err(|error| self.malformed("certificate", error))
    }
}

#[derive(PartialEq)]
struct Files {
    certificate: Pem,
    key: Pem,
    client_ca: Option<Pem>,
}

impl Files {
    fn read(dir: &Path, client_ca: Option<&Path>) -> Result<Self, Error> {
        Ok(Self {
            certificate: Pem::read(dir.join("tls.crt"), NEW_PAIR)?,
            key: Pem::read(dir.join("tls.key"), NEW_PAIR)?,
            client_ca: client_ca
                .map(|path| Pem::read(path.to_owned(), "give --client-ca a CA's certificate"))
                .transpose()?,
        })
    }

    /// The configuration, and when its certificate expires.
    fn parse(&self) -> Result<(Arc<ServerConfig>, i64), Error> {
        let Self { certificate, key, client_ca } = self;
        let chain = certificate.certificates()?;
        let leaf = chain.first().ok_or_else(|| certificate.malformed("certificate", "none found"))?;
        let (_, leaf) =
            x509_parser::parse_x509_certificate(leaf).map_err(|error| certificate.malformed("certificate", error))?;
        let validity = leaf.validity().clone();
        if !validity.is_valid() {
            tracing::warn!(
                from = %validity.not_before, until = %validity.not_after, "the certificate is not valid now"
            );
        }

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(ca.certificates()?);
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()
                    .map_err(|error| ca.malformed("CA certificate", error))?
            }
        };
        // The parser's own message can quote the file.
        let secret = PrivateKeyDer::from_pem_slice(&key.bytes)
            .map_err(|_| key.malformed("key", "expected PKCS#1, PKCS#8 or SEC1"))?;
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = match builder
            .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, secret))
        {
            Ok(config) => config,
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                return Err(Error::Mismatch { key: key.path.clone(), certificate: certificate.path.clone() });
            }
            Err(error @ rustls::Error::InvalidCertificate(_)) => {
                return Err(certificate.malformed("certificate", error));
            }
            Err(error) => return Err(key.malformed("key", error)),
        };
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok((config.into(), validity.not_after.timestamp()))
    }
}

pub struct Certificates {
    dir: PathBuf,
    client_ca: Option<PathBuf>,
    first: Files,
    config: RwLock<Arc<ServerConfig>>,
    metrics: CertificateMetrics,
}

impl Certificates {
    pub fn load(dir: &Path, client_ca: Option<&Path>, metrics: CertificateMetrics) -> Result<Self, Error> {
        let first = Files::read(dir, client_ca)?;
        let (config, expiry) = first.parse()?;
        metrics.expiry.set(expiry);
        Ok(Self {
            dir: dir.to_owned(),
            client_ca: client_ca.map(Path::to_owned),
            first,
            config: config.into(),
            metrics,
        })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.read().unwrap_or_else(PoisonError::into_inner).clone().into()
    }

    /// Never returns. Each change of the files is tried once, so a bad pair is reported once.
    pub async fn follow(&self) {
        let mut last: Option<Result<Files, String>> = None;
        loop {
            tokio::time::sleep(POLL).await;
            let files = Files::read(&self.dir, self.client_ca.as_deref()).map_err(|error| error.to_string());
            if files.as_ref() == last.as_ref().map_or(Ok(&self.first), Result::as_ref) {
                continue;
            }
            match files
                .as_ref()
                .map_err(String::clone)
                .and_then(|files| files.parse().map_err(|error| error.to_string()))
            {
                Ok((config, expiry)) => {
                    *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
                    self.metrics.expiry.set(expiry);
                    tracing::info!("reloaded the certificate");
                }
                Err(error) => {
                    self.metrics.failed_reloads.inc();
                    tracing::warn!(error, "keeping the last good certificate");
                }
            }
            last = Some(files);
        }
    }
}
