//! How large an object may be for Rollcall to read it.

use super::kind::Kind;

/// The default for what one namespace may take in memory, in MiB.
pub const BUDGET_MIB: u32 = 64;

/// Decoding an object whole can take 700 bytes for each field and item. This is well above the 30,000 that admission
/// allows in the spec of one of Rollcall's own kinds.
pub(super) const MAX_DECODED_VALUES: usize = 50_000;
/// A view skips most of an object. This is what admission allows in the spec of a kind that it reads through one.
const MAX_VIEWED_VALUES: usize = 500_000;
/// The pull secrets of a `default` account are copied into the plan of every launcher beside it.
const MAX_SERVICE_ACCOUNT_VALUES: usize = 5_000;

/// The most bytes of JSON that are read of an object of this kind.
pub fn max_bytes(kind: Kind) -> usize {
    // 3 MiB is the most that the API server takes in a request. A ConfigMap's 1 MiB can be six times that in escapes.
    if kind == Kind::CONFIG_MAP { 7 << 20 } else { 3 << 20 }
}

/// The most fields and items in an object of this kind. What `is_managed` by Rollcall is compared whole with its plan.
pub fn max_values(kind: Kind, is_managed: bool) -> usize {
    match kind {
        Kind::POD => MAX_VIEWED_VALUES,
        Kind::JOB | Kind::STATEFUL_SET | Kind::DEPLOYMENT | Kind::REPLICA_SET if !is_managed => MAX_VIEWED_VALUES,
        Kind::SERVICE_ACCOUNT => MAX_SERVICE_ACCOUNT_VALUES,
        _ => MAX_DECODED_VALUES,
    }
}

/// Tells a user that an object of this kind is over its limits. It goes after the object's name.
pub fn too_large(kind: Kind, is_managed: bool) -> String {
    let (mib, values) = (max_bytes(kind) >> 20, max_values(kind, is_managed));
    format!("is too large for Rollcall to read: the limit is {mib} MiB of JSON and {values} fields and items")
}
