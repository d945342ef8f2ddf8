//! What is in a cluster: the client that reads it, the cache that holds it, and the one view of a live job.

pub mod cache;
pub mod cluster;
pub mod job;
mod splitter;
