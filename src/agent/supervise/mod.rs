//! The supervisor for `rollcall.dev/restart`, which runs the main container's program once for each attempt of its group.
//!
//! `group` makes the decisions, and is the place to start reading. The rest gives it sockets, processes and clocks.

mod barrier;
mod clock;
mod config;
mod group;
mod head_address;
mod history;
mod log;
mod net;
pub mod probe;
mod program;
mod progress;
pub mod serving;
mod supervisor;

pub use config::Config;
pub use net::query::print_stacks;
pub use supervisor::run;
