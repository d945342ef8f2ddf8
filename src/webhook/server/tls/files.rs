//! Builds a TLS configuration from PEM files, or returns an error that says which file to fix.

use rustls::{
    InconsistentKeys, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use std::{
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// Why the files are unusable.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}; {advice}", path.display())]
    Unreadable { path: PathBuf, source: io::Error, advice: &'static str },
    #[error("{} holds no usable {expected} in PEM form ({problem}); {advice}", path.display())]
    Malformed { path: PathBuf, expected: &'static str, problem: String, advice: &'static str },
    #[error("{} is not the key of {}; {PAIR_ADVICE}", key.display(), certificate.display())]
    Mismatch { key: PathBuf, certificate: PathBuf },
}

const PAIR_ADVICE: &str =
    "create a certificate and key with `rollcall certs --dir DIR`, and pass that directory to --cert-dir";
const CLIENT_CA_ADVICE: &str = "set --client-ca to a file that contains a CA certificate";

/// The path and contents of a PEM file.
#[derive(Clone, PartialEq)]
struct Pem {
    path: PathBuf,
    bytes: Vec<u8>,
    /// What an error about this file tells the user to do.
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

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        // The parser's own message is left out, because it can quote the key.
        PrivateKeyDer::from_pem_slice(&self.bytes).map_err(|_| self.malformed("key", "expected PKCS#1, PKCS#8 or SEC1"))
    }
}

/// The contents of all TLS files at one moment.
#[derive(Clone, PartialEq)]
pub struct Files {
    certificate: Pem,
    key: Pem,
    client_ca: Option<Pem>,
}

impl Files {
    /// Reads the files without parsing them, which is enough to tell whether they have changed.
    pub fn read(dir: &Path, client_ca: Option<&Path>) -> Result<Self, Error> {
        Ok(Self {
            certificate: Pem::read(dir.join("tls.crt"), PAIR_ADVICE)?,
            key: Pem::read(dir.join("tls.key"), PAIR_ADVICE)?,
            client_ca: client_ca.map(|path| Pem::read(path.to_owned(), CLIENT_CA_ADVICE)).transpose()?,
        })
    }

    /// Builds a TLS configuration from the files.
    pub fn parse(&self) -> Result<Parsed, Error> {
        let chain = self.certificate.certificates()?;
        let expiry = self.check_validity(&chain)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = self.client_verifier(provider.clone())?;
        let key = self.key.private_key()?;

        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(|error| self.locate_error(error))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Parsed { config: Arc::new(config), expiry })
    }

    /// Warns if the server's own certificate, the first of `chain`, is not valid now. Returns when it expires.
    fn check_validity(&self, chain: &[CertificateDer<'_>]) -> Result<i64, Error> {
        let leaf = chain.first().ok_or_else(|| self.certificate.malformed("certificate", "none found"))?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf)
            .map_err(|error| self.certificate.malformed("certificate", error))?;
        let validity = leaf.validity();
        if !validity.is_valid() {
            tracing::warn!(
                from = %validity.not_before, until = %validity.not_after,
                "the serving certificate has expired or is not yet valid"
            );
        }
        Ok(validity.not_after.timestamp())
    }

    fn client_verifier(&self, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        let Some(ca) = &self.client_ca else { return Ok(WebPkiClientVerifier::no_client_auth()) };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(ca.certificates()?);
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .map_err(|error| ca.malformed("CA certificate", error))
    }

    /// Maps a rustls error to an error that names the offending file.
    fn locate_error(&self, error: rustls::Error) -> Error {
        match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                Error::Mismatch { key: self.key.path.clone(), certificate: self.certificate.path.clone() }
            }
            rustls::Error::InvalidCertificate(_) => self.certificate.malformed("certificate", error),
            _ => self.key.malformed("key", error),
        }
    }
}

/// The result of parsing valid [`Files`].
pub struct Parsed {
    pub config: Arc<ServerConfig>,
    /// When the certificate expires, in seconds since the Unix epoch.
    pub expiry: i64,
}
