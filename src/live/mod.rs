//! Reading cluster state: the API client, the object cache, and the shared view of a live job.

pub mod cache;
pub mod cluster;
pub mod job;
mod splitter;
