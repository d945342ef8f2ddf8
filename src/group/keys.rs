//! Rollcall's annotations, which mean the same on the pods of every kind.

/// What each of them starts with.
pub const PREFIX: &str = "rollcall.dev/";

pub const FRAMEWORKS: &str = "rollcall.dev/frameworks";
pub const RANKS: &str = "rollcall.dev/ranks";
pub const SLOTS: &str = "rollcall.dev/slots";
pub const COLOCATE_TOPOLOGY: &str = "rollcall.dev/colocate-topology";
pub const FILES: &str = "rollcall.dev/files";
/// Written by Rollcall, and not by users: a hash of the ConfigMaps that a pod mounts.
pub const CONFIG_HASH: &str = "rollcall.dev/config-hash";
