//! Waiting at the start barrier, in an init container or in the supervisor.
//!
//! A pod may start once the controller lists its UID and DNS agrees with the controller. While the barrier is closed
//! the agent looks up no name, because a resolver would cache the answer that the name does not exist. Nor does it
//! if the group's Service publishes only ready pods, whose names cannot resolve before they have started.

pub mod dns;
mod wait;

pub use wait::{Pending, TimedOut, Wait};

use crate::contract::{
    barrier::{HeadState, MountedBarrier},
    pod::{BARRIER_DIR, OWN_IPS_VARIABLE},
};
use std::{net::IpAddr, num::NonZeroU16, path::PathBuf, time::Duration};
use tokio::{net::TcpStream, time::timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The pod in which the agent runs.
#[derive(clap::Args)]
pub struct LocalPod {
    /// This pod's IPs
    #[arg(long, env = OWN_IPS_VARIABLE, value_delimiter = ',')]
    pub own_ips: Vec<IpAddr>,
    /// The directory with the start barrier's files
    #[arg(long, default_value = BARRIER_DIR)]
    barrier: PathBuf,
}

/// What must hold once the controller has released the pod.
#[derive(Default, clap::Args)]
pub struct Conditions {
    /// Wait until this name resolves to the head's current pod, unless the barrier names another head
    #[arg(long)]
    pub head_address: Option<String>,
    /// Wait until the head accepts a connection on this port
    #[arg(long)]
    pub head_port: Option<NonZeroU16>,
    /// Wait until this name resolves to this pod
    #[arg(long)]
    pub own_address: Option<String>,
}

impl LocalPod {
    /// The group's start barrier.
    pub fn barrier(&self) -> MountedBarrier {
        MountedBarrier::new(&self.barrier)
    }

    /// Checks once whether this pod, which has this `uid`, may start.
    pub async fn check(&self, uid: &str, conditions: &Conditions) -> Result<(), Pending> {
        let barrier = self.barrier();
        barrier.check(uid).map_err(Pending::Barrier)?;
        // A pod that waits for the head's port does not hold the head back.
        if conditions.head_port.is_none() && barrier.names_need_readiness() {
            return Ok(());
        }
        let head = conditions.head_address.as_ref().map(|own| barrier.head_address().unwrap_or_else(|| own.clone()));
        if let Some(address) = &head {
            check_head(address, barrier.head(), conditions.head_port).await?;
        }
        match &conditions.own_address {
            Some(address) if head.as_ref() != Some(address) => check_name(address, &self.own_ips).await,
            _ => Ok(()),
        }
    }
}

async fn check_head(address: &str, state: HeadState, port: Option<NonZeroU16>) -> Result<(), Pending> {
    let ips = match state {
        HeadState::At(ips) => ips,
        HeadState::Finished if port.is_none() => return Ok(()),
        HeadState::Finished => Vec::new(),
    };
    // The kubelet may have replaced the files since the barrier was found open.
    let Some(ip) = ips.first() else { return Err(Pending::Barrier(format!("waiting for the head, {address}"))) };
    check_name(address, &ips).await?;
    let Some(port) = port else { return Ok(()) };
    let cause = match timeout(CONNECT_TIMEOUT, TcpStream::connect((*ip, port.get()))).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.kind().to_string(),
        Err(_) => "no answer".to_owned(),
    };
    Err(Pending::Network(format!("waiting for the head, {address}, to accept a connection on port {port}: {cause}")))
}

/// Checks that `address` resolves only to its current pod, which has these `ips`. While an older pod is terminating,
/// DNS returns that pod's IP too, and a program might connect to it.
async fn check_name(address: &str, ips: &[IpAddr]) -> Result<(), Pending> {
    match dns::resolve(address).await?.iter().find(|ip| !ips.contains(ip)) {
        Some(stale) => Err(Pending::Network(format!(
            "waiting for {address} to resolve only to its current pod: it still resolves to {stale}"
        ))),
        None => Ok(()),
    }
}
