//! `rollcall certs`.

use super::{Failure, print};
use crate::names;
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
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write ca.crt, ca.key, tls.crt and tls.key. A CA that is already there is kept
    #[arg(long)]
    dir: PathBuf,
    /// A DNS name or IP address by which the server is reached. Repeatable
    #[arg(long = "host", value_name = "NAME", value_parser = host, default_values = ["localhost", "127.0.0.1", "::1"])]
    hosts: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot sign with the CA in {}: {problem}; restore ca.crt and ca.key, or remove both for a new CA",
        dir.display())]
    Ca { dir: PathBuf, problem: String },
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
}

fn host(text: &str) -> Result<String, &'static str> {
    let name = text.to_ascii_lowercase();
    let valid = name.parse::<IpAddr>().is_ok() || names::is_dns_subdomain(name.strip_prefix("*.").unwrap_or(&name));
    if valid { Ok(name) } else { Err("give one DNS name or IP address, with no scheme or port") }
}

impl Args {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let Self { dir, hosts } = self;
        fs::create_dir_all(&dir).map_err(|source| Error::File { action: "create", path: dir.clone(), source })?;
        let kept = read_ca(&dir)?;
        let origin = if kept.is_some() { "the existing" } else { "a new" };
        let ca = kept.map_or_else(|| write_ca(&dir), Ok)?;
        write_serving_pair(&dir, &hosts, &ca)?;
        let (dir, hosts) = (dir.display(), hosts.join(", "));
        print(&format!(
            "wrote tls.crt and tls.key in {dir} for {hosts}: valid for {SERVING_DAYS} days, signed by {origin} ca.crt\n"
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn read_ca(dir: &Path) -> Result<Option<Issuer<'static, KeyPair>>, Error> {
    let read = |name: &str| match fs::read_to_string(dir.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|source| Error::File { action: "read", path: dir.join(name), source }),
    };
    let unusable = |problem: &str| Error::Ca { dir: dir.to_owned(), problem: problem.to_owned() };
    let (certificate, key) = match (read("ca.crt")?, read("ca.key")?) {
        (None, None) => return Ok(None),
        (None, Some(_)) => return Err(unusable("ca.crt is missing")),
        (Some(_), None) => return Err(unusable("ca.key is missing")),
        (Some(certificate), Some(key)) => (certificate, key),
    };
    let key = KeyPair::from_pem(&key).map_err(|_| unusable("ca.key is not a private key"))?;
    let pem = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok().map(|(_, pem)| pem);
    let parsed =
        pem.as_ref().and_then(|pem| pem.parse_x509().ok()).ok_or_else(|| unusable("ca.crt is not a certificate"))?;
    if parsed.public_key().subject_public_key.data != key.public_key_raw() {
        return Err(unusable("ca.key is not the key of ca.crt"));
    }
    if !parsed.is_ca() || !parsed.validity().is_valid() {
        return Err(unusable("ca.crt has expired, or is not a CA's certificate"));
    }
    Ok(Some(Issuer::from_ca_cert_pem(&certificate, key)?))
}

fn write_ca(dir: &Path) -> Result<Issuer<'static, KeyPair>, Error> {
    let (mut params, key) = (params("Rollcall CA", &[], CA_DAYS)?, KeyPair::generate()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    write(&dir.join("ca.key"), &key.serialize_pem(), PRIVATE)?;
    write(&dir.join("ca.crt"), &params.self_signed(&key)?.pem(), PUBLIC)?;
    Ok(Issuer::new(params, key))
}

fn write_serving_pair(dir: &Path, hosts: &[String], ca: &Issuer<'_, KeyPair>) -> Result<(), Error> {
    let (mut params, key) = (params("Rollcall", hosts, SERVING_DAYS)?, KeyPair::generate()?);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let certificate = params.signed_by(&key, ca)?;
    write(&dir.join("tls.key"), &key.serialize_pem(), PRIVATE)?;
    write(&dir.join("tls.crt"), &certificate.pem(), PUBLIC)
}

fn params(name: &str, hosts: &[String], days: i64) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    // An hour back, for a client whose clock is behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::HOUR;
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    Ok(params)
}

/// Through a new file, so that a key is never readable by others and a running server never sees half of one.
fn write(path: &Path, text: &str, mode: u32) -> Result<(), Error> {
    let draft = path.with_added_extension(std::process::id().to_string());
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&draft)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .and_then(|()| fs::rename(&draft, path))
        .map_err(|source| Error::File { action: "write", path: path.to_owned(), source })
}
