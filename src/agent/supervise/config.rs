//! The supervisor's command line and environment.

use super::group::Settings;
use crate::{
    agent::barrier::LocalPod,
    contract::{
        pod::{AGENT_DIR, DEFAULT_PORT, PORT_VARIABLE, UID_VARIABLE},
        supervisor::SupervisorFlags,
    },
};
use std::{
    ffi::OsString,
    num::{NonZeroU16, ParseIntError},
    path::PathBuf,
    time::Duration,
};

/// One member of a group, and its program.
#[derive(clap::Args)]
pub struct Config {
    #[command(flatten)]
    pub flags: SupervisorFlags,
    #[command(flatten)]
    pub pod: LocalPod,
    /// The head's port
    #[arg(long, env = PORT_VARIABLE, default_value_t = DEFAULT_PORT, value_parser = port)]
    pub port: NonZeroU16,
    /// This pod's UID
    #[arg(long, env = UID_VARIABLE)]
    pub uid: String,
    /// A directory that outlives the container
    #[arg(long, default_value = AGENT_DIR)]
    pub state_dir: PathBuf,
    /// The directory with the shared memory segments
    #[arg(long, default_value = "/dev/shm")]
    pub shared_memory_dir: PathBuf,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

impl Config {
    /// The settings of the state machines.
    pub(super) fn settings(&self) -> Settings {
        let SupervisorFlags { index, size, grace, crash_grace, serves, restart_container, .. } = self.flags;
        Settings {
            index,
            size,
            grace: Duration::from_secs(grace.into()),
            crash_grace: Duration::from_secs(crash_grace.unwrap_or(grace).min(grace).into()),
            serves,
            restarts_container: restart_container,
        }
    }
}

/// If the namespace has a Service named `rollcall`, the kubelet sets the variable to that Service's URL.
fn port(text: &str) -> Result<NonZeroU16, ParseIntError> {
    if text.contains("://") { Ok(DEFAULT_PORT) } else { text.trim().parse() }
}
