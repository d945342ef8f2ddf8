//! Servers that Rollcall runs alongside jobs. Each has a directory with its custom resource and its controller.

mod common;
pub mod jenkins;
pub mod spark;
