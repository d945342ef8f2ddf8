//! `rollcall logs`: the merged logs of a job's main containers, read with the caller's own permissions.
//!
//! `sources` selects the logs and `lines` reads one. `backlog` merges the existing lines, and `follow` the new ones.

mod backlog;
mod command;
mod follow;
mod lines;
mod sources;

pub use command::Args;
