//! Rollcall tells each pod of a multi-host job who it is, who its peers are and where it may run.

// Whatever reaches this program may be malformed, and it stands in the path of every pod.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod admission;
mod agent;
mod api;
mod cache;
mod cli;
mod cluster;
mod files;
mod findings;
mod gate;
mod group;
mod launcher;
mod names;
mod objects;
mod pod;
mod preview;
mod reconcile;
mod review;
mod roll;
mod rules;
mod server;
mod settings;
mod status;
mod table;
mod tags;
mod text;
mod wiring;
mod workload;
mod yaml;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::Command::from_arguments().run().unwrap_or_else(|failure| {
        eprintln!("rollcall: {}", failure.error);
        failure.status
    })
}
