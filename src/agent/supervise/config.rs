//! The supervisor's command line, which `inject/supervisor.rs` writes.

use crate::{
    agent::barrier::MountedBarrier,
    inject::{
        barrier::{self, OWN_IPS_VARIABLE},
        supervisor::{DEFAULT_PORT, DEFAULT_TERMINATION_LOG, PORT_VARIABLE, UID_VARIABLE},
    },
};
use k8s_openapi::jiff::SignedDuration;
use std::{
    ffi::OsString,
    net::IpAddr,
    num::{NonZeroU16, ParseIntError},
    path::PathBuf,
    time::Duration,
};

/// One member of a group, and its program.
#[derive(clap::Args)]
pub struct Config {
    /// This member's index
    #[arg(long)]
    pub index: usize,
    /// How many members the group has
    #[arg(long)]
    pub size: u16,
    /// Lead the group
    #[arg(long)]
    pub head: bool,
    /// The head's name
    #[arg(long)]
    pub head_address: String,
    /// This member's name
    #[arg(long)]
    pub own_address: String,
    /// The head's port
    #[arg(long, env = PORT_VARIABLE, default_value_t = DEFAULT_PORT, value_parser = port)]
    pub port: NonZeroU16,
    /// This pod's UID
    #[arg(long, env = UID_VARIABLE)]
    pub uid: String,
    /// This pod's IPs
    #[arg(long, env = OWN_IPS_VARIABLE, value_delimiter = ',', required = true)]
    pub own_ips: Vec<IpAddr>,
    /// The seconds from SIGTERM to SIGKILL
    #[arg(long)]
    grace: u32,
    /// Take any end of the program for a failure
    #[arg(long)]
    pub serves: bool,
    /// Fail an attempt in which no member has written anything for this long
    #[arg(long)]
    pub silence_timeout: Option<SignedDuration>,
    /// Fail after waiting this long for an attempt
    #[arg(long)]
    pub wait_timeout: Option<SignedDuration>,
    /// The folder with the barrier
    #[arg(long, default_value = barrier::MOUNT.path)]
    barrier: PathBuf,
    /// Where the kubelet looks for the container's last words
    #[arg(long, default_value = DEFAULT_TERMINATION_LOG)]
    pub termination_log: PathBuf,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

impl Config {
    /// The barrier in that folder.
    pub fn barrier(&self) -> MountedBarrier {
        MountedBarrier::new(&self.barrier)
    }

    /// The time from SIGTERM to SIGKILL.
    pub fn grace(&self) -> Duration {
        Duration::from_secs(self.grace.into())
    }
}

/// Beside a Service that is named `rollcall`, the kubelet puts its URL in the variable.
fn port(text: &str) -> Result<NonZeroU16, ParseIntError> {
    if text.contains("://") { Ok(DEFAULT_PORT) } else { text.trim().parse() }
}
