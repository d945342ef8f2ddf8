//! `rollcall certs`.

use super::process::{CommandError, print};
use crate::base::names;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};
use time::{Duration, OffsetDateTime};

const CA_DAYS: i64 = 3650;
const SERVING_DAYS: i64 = 365;
const CERTIFICATE_MODE: u32 = 0o644;
const KEY_MODE: u32 = 0o600;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write ca.crt, ca.key, tls.crt and tls.key. A CA that is already there is kept
    #[arg(long)]
    dir: PathBuf,
    /// A DNS name or IP address at which clients reach the server. Repeatable
    #[arg(long = "host", value_name = "NAME", value_parser = parse_host)]
    #[arg(default_values = ["localhost", "127.0.0.1", "::1"])]
    hosts: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot sign with the CA in {}: {problem}; restore ca.crt and ca.key, or remove both for a new CA",
        dir.display())]
    Ca { dir: PathBuf, problem: &'static str },
    #[error("cannot generate a certificate: {0}")]
    Generate(#[from] rcgen::Error),
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let name = text.to_ascii_lowercase();
    let without_wildcard = name.strip_prefix("*.").unwrap_or(&name);
    let valid = name.parse::<IpAddr>().is_ok() || names::is_dns_subdomain(without_wildcard);
    if valid { Ok(name) } else { Err("expected a single DNS name or IP address, with no scheme or port") }
}

impl Args {
    /// Writes a new serving certificate, signed by the CA in the directory. Creates that CA if there is none.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        let Self { dir, hosts } = self;
        fs::create_dir_all(&dir).map_err(|source| Error::File { action: "create", path: dir.clone(), source })?;
        let existing_ca = read_ca(&dir)?;
        let origin = if existing_ca.is_some() { "the existing" } else { "a new" };
        let ca = match existing_ca {
            Some(ca) => ca,
            None => write_ca(&dir)?,
        };
        write_serving_pair(&dir, &hosts, &ca)?;

        let dir = dir.display();
        let hosts = hosts.join(", ");
        print(&format!(
            "wrote tls.crt and tls.key in {dir} for {hosts}: valid for {SERVING_DAYS} days, signed by {origin} ca.crt\n"
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The CA in `dir`, or `None` if neither of its two files is there.
fn read_ca(dir: &Path) -> Result<Option<Issuer<'static, KeyPair>>, Error> {
    let unusable = |problem| Error::Ca { dir: dir.to_owned(), problem };
    let certificate = read_if_present(&dir.join("ca.crt"))?;
    let key = read_if_present(&dir.join("ca.key"))?;
    match (certificate, key) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(unusable("ca.crt is missing")),
        (Some(_), None) => Err(unusable("ca.key is missing")),
        (Some(certificate), Some(key)) => {
            let key = KeyPair::from_pem(&key).map_err(|_| unusable("ca.key is not a private key"))?;
            check_ca(&certificate, &key).map_err(unusable)?;
            Ok(Some(Issuer::from_ca_cert_pem(&certificate, key)?))
        }
    }
}

/// Checks that `certificate_pem` belongs to `key`, and can sign other certificates today.
fn check_ca(certificate_pem: &str, key: &KeyPair) -> Result<(), &'static str> {
    let malformed = "ca.crt is not a certificate";
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate_pem.as_bytes()).map_err(|_| malformed)?;
    let certificate = pem.parse_x509().map_err(|_| malformed)?;
    if certificate.public_key().subject_public_key.data != key.public_key_raw() {
        return Err("ca.key is not the key of ca.crt");
    }
    if !certificate.is_ca() || !certificate.validity().is_valid() {
        return Err("ca.crt has expired, or is not a CA's certificate");
    }
    Ok(())
}

fn write_ca(dir: &Path) -> Result<Issuer<'static, KeyPair>, Error> {
    let mut params = certificate_params("Rollcall CA", &[], CA_DAYS)?;
    let key = KeyPair::generate()?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    write_atomically(&dir.join("ca.key"), &key.serialize_pem(), KEY_MODE)?;
    write_atomically(&dir.join("ca.crt"), &params.self_signed(&key)?.pem(), CERTIFICATE_MODE)?;
    Ok(Issuer::new(params, key))
}

fn write_serving_pair(dir: &Path, hosts: &[String], ca: &Issuer<'_, KeyPair>) -> Result<(), Error> {
    let mut params = certificate_params("Rollcall", hosts, SERVING_DAYS)?;
    let key = KeyPair::generate()?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let certificate = params.signed_by(&key, ca)?;
    write_atomically(&dir.join("tls.key"), &key.serialize_pem(), KEY_MODE)?;
    write_atomically(&dir.join("tls.crt"), &certificate.pem(), CERTIFICATE_MODE)
}

fn certificate_params(common_name: &str, hosts: &[String], days: i64) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // Backdate the certificate by an hour, for clients whose clocks are behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::HOUR;
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    Ok(params)
}

fn read_if_present(path: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Error::File { action: "read", path: path.to_owned(), source }),
    }
}

/// Writes a temporary file with `mode` and renames it to `path`, so that a key is never readable by others and a
/// running server never reads a partial file.
fn write_atomically(path: &Path, text: &str, mode: u32) -> Result<(), Error> {
    let temporary = path.with_added_extension(std::process::id().to_string());
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&temporary)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .and_then(|()| fs::rename(&temporary, path))
        .map_err(|source| Error::File { action: "write", path: path.to_owned(), source })
}
