//! Rollcall tells each pod of a multi-host job who it is, who its peers are and where it may run.

// Whatever reaches this program may be malformed, and it stands in the path of every pod.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod addons;
mod agent;
mod base;
mod cli;
mod contract;
mod controllers;
mod inject;
mod kinds;
mod live;
mod model;
mod webhook;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::Command::from_arguments().run().unwrap_or_else(|failure| {
        eprintln!("rollcall: {}", failure.error);
        failure.status
    })
}
