//! The connections of a group: one from each member to the head.

mod join;
mod link;
mod server;

pub use join::{Joined, join};
pub use server::Server;
