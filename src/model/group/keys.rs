//! Rollcall's annotations, which mean the same on the pods of every kind.

/// The prefix of every Rollcall annotation.
pub const PREFIX: &str = "rollcall.dev/";

pub const FRAMEWORKS: &str = "rollcall.dev/frameworks";
pub const RANKS: &str = "rollcall.dev/ranks";
pub const SLOTS: &str = "rollcall.dev/slots";
pub const COLOCATE_TOPOLOGY: &str = "rollcall.dev/colocate-topology";
pub const FILES: &str = "rollcall.dev/files";
pub const WAIT_FOR: &str = "rollcall.dev/wait-for";
pub const WAIT_TIMEOUT: &str = "rollcall.dev/wait-timeout";
pub const RESTART: &str = "rollcall.dev/restart";
pub const SILENCE_TIMEOUT: &str = "rollcall.dev/silence-timeout";
pub const HANG_TIMEOUT: &str = "rollcall.dev/hang-timeout";
pub const PROCESSES: &str = "rollcall.dev/processes";
pub const TRUST_EXIT_CODE: &str = "rollcall.dev/trust-exit-code";
pub const NODE_FAILURE_LIMIT: &str = "rollcall.dev/node-failure-limit";
/// The annotations that users set.
pub const OPTIONS: [&str; 13] = [
    FRAMEWORKS,
    RANKS,
    SLOTS,
    COLOCATE_TOPOLOGY,
    FILES,
    WAIT_FOR,
    WAIT_TIMEOUT,
    RESTART,
    SILENCE_TIMEOUT,
    HANG_TIMEOUT,
    PROCESSES,
    TRUST_EXIT_CODE,
    NODE_FAILURE_LIMIT,
];

/// A hash of the ConfigMaps that a pod mounts.
pub const CONFIG_HASH: &str = "rollcall.dev/config-hash";
/// The parts of a group whose pods would not otherwise know its size.
pub const LAYOUT: &str = "rollcall.dev/layout";
/// The annotations that Rollcall sets.
pub const SET_BY_ROLLCALL: [&str; 2] = [CONFIG_HASH, LAYOUT];

/// Whether a template with the annotation `key` opts in to Rollcall. A misspelt annotation also opts in, so that the
/// user is warned about it.
pub fn opts_in(key: &str) -> bool {
    key.starts_with(PREFIX) && !SET_BY_ROLLCALL.contains(&key)
}
