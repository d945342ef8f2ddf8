//! A group's connections: one from each member to the head.

mod client;
mod link;
pub mod query;
mod server;

pub use client::Client;
pub use server::Server;
