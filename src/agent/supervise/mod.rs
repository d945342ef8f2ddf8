//! `restart: group`: running the main container's program, once for each attempt of its group.
//!
//! `group` decides, and is the place to start reading. The rest gives it sockets, processes and clocks.

mod barrier;
mod clock;
mod config;
mod group;
mod net;
mod program;
pub mod started;
mod supervisor;
mod words;

pub use config::Config;
pub use supervisor::run;
