//! The supervisor's command line and environment.

use crate::{
    agent::barrier::LocalPod,
    contract::{
        pod::{DEFAULT_PORT, PORT_VARIABLE, UID_VARIABLE},
        supervisor::SupervisorFlags,
    },
};
use std::{
    ffi::OsString,
    num::{NonZeroU16, ParseIntError},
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
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

/// If the namespace has a Service named `rollcall`, the kubelet sets the variable to that Service's URL.
fn port(text: &str) -> Result<NonZeroU16, ParseIntError> {
    if text.contains("://") { Ok(DEFAULT_PORT) } else { text.trim().parse() }
}
