//! Waiting at a barrier, and then until the network shows this pod what the barrier has said.
//!
//! Without a timeout the agent never gives up, because upstream recreates a whole group whose init container fails. At a
//! closed barrier it uses no network. So it asks for no name before that exists, and leaves no resolver remembering that.

use super::{
    barrier::{HeadEntry, MountedBarrier},
    patience::{Delay, GaveUp, Patience},
};
use crate::inject::barrier::OWN_IPS_VARIABLE;
use std::{
    net::IpAddr,
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// What must hold beyond the barrier of `wait-for`.
#[derive(clap::Args)]
pub struct Peers {
    /// Wait until this name resolves to the head's current pod, unless the barrier names another
    #[arg(long)]
    head_address: Option<String>,
    /// Wait until the head accepts a connection on this port
    #[arg(long)]
    head_port: Option<NonZeroU16>,
    /// Wait until this name resolves to this pod
    #[arg(long)]
    own_address: Option<String>,
    /// This pod's IPs
    #[arg(long, env = OWN_IPS_VARIABLE, value_delimiter = ',')]
    own_ips: Vec<IpAddr>,
    /// The folder with the barrier
    #[arg(long, default_value = crate::inject::barrier::MOUNT.path)]
    barrier: PathBuf,
}

impl Peers {
    /// Returns once the barrier lets `uid` through and all else holds. With nothing to check, it returns at once.
    pub async fn wait(&self, uid: &str, patience: &Patience) -> Result<(), GaveUp> {
        if self.head_address.is_some() || self.own_address.is_some() {
            patience.retry(async || self.check(uid).await).await?;
            eprintln!("{}", if self.head_port.is_some() { "the head is listening" } else { "every member is present" });
        }
        Ok(())
    }

    /// The barrier is read anew each time, since the head may be replaced meanwhile.
    async fn check(&self, uid: &str) -> Result<(), Delay> {
        let barrier = MountedBarrier::new(&self.barrier);
        barrier.pass(uid)?;
        let named_by_barrier = barrier.head_address();
        let head = named_by_barrier.as_ref().or(self.head_address.as_ref());
        if let Some(address) = head {
            self.check_head(address, barrier.head()).await?;
        }
        match &self.own_address {
            Some(address) if head != Some(address) => check_name(address, &self.own_ips).await,
            _ => Ok(()),
        }
    }

    async fn check_head(&self, address: &str, entry: HeadEntry) -> Result<(), Delay> {
        let ips = match entry {
            HeadEntry::At(ips) => ips,
            HeadEntry::Finished if self.head_port.is_none() => return Ok(()),
            HeadEntry::Finished => Vec::new(),
        };
        // The kubelet has replaced the files since the barrier was found open.
        let Some(ip) = ips.first() else { return Err(format!("waiting for the head, {address}").into()) };
        check_name(address, &ips).await?;
        match self.head_port {
            Some(port) => check_port(address, *ip, port).await,
            None => Ok(()),
        }
    }
}

/// Returns once the barrier in `folder` lets `uid` through.
pub async fn at_barrier(folder: &Path, uid: &str, patience: &Patience) -> Result<(), GaveUp> {
    patience.retry(async || Ok(MountedBarrier::new(folder).pass(uid)?)).await
}

async fn check_name(address: &str, ips: &[IpAddr]) -> Result<(), Delay> {
    let found: Vec<IpAddr> = lookup_host((address, 0)).await.into_iter().flatten().map(|found| found.ip()).collect();
    leads_only_to(address, &found, ips).map_err(Delay::Network)
}

/// Whether what was `found` for a name is its current pod, which has these `ips`, and if not why. While a predecessor
/// is still terminating, its IP is among the answers too, and a program may pick that one.
pub fn leads_only_to(address: &str, found: &[IpAddr], ips: &[IpAddr]) -> Result<(), String> {
    match found.iter().find(|ip| !ips.contains(ip)) {
        Some(stale) => {
            Err(format!("waiting for {address} to lead only to its current pod: it still resolves to {stale}"))
        }
        None if found.is_empty() => Err(format!("waiting for {address} to resolve, which takes a headless Service")),
        None => Ok(()),
    }
}

async fn check_port(address: &str, ip: IpAddr, port: NonZeroU16) -> Result<(), Delay> {
    let cause = match timeout(CONNECT_TIMEOUT, TcpStream::connect((ip, port.get()))).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.kind().to_string(),
        Err(_) => "no answer".to_owned(),
    };
    Err(Delay::Network(format!("waiting for the head, {address}, to accept a connection on port {port}: {cause}")))
}
