//! How large an object may be for Rollcall to read it.

use super::kind::Kind;

/// The default memory budget of one namespace, in MiB.
pub const BUDGET_MIB: u32 = 64;

/// Fully decoding an object can take 700 bytes per field or item. This limit is well above the 30,000 that admission
/// allows in the spec of Rollcall's custom resources.
pub(super) const MAX_DECODED_VALUES: usize = 50_000;
/// A typed view skips most of an object. This limit matches what admission allows for kinds that it reads that way.
const MAX_VIEWED_VALUES: usize = 500_000;
/// The image pull secrets of the `default` ServiceAccount are copied into the plan of every launcher in its namespace.
const MAX_SERVICE_ACCOUNT_VALUES: usize = 5_000;

/// The maximum JSON size, in bytes, of an object of this kind.
pub fn max_bytes(kind: Kind) -> usize {
    // The API server accepts requests of up to 3 MiB. JSON escaping can make a ConfigMap's 1 MiB six times as large.
    if kind == Kind::CONFIG_MAP { 7 << 20 } else { 3 << 20 }
}

/// The maximum number of fields and items in an object of this kind. An object that Rollcall manages gets the lower
/// limit, because it is fully decoded for comparison with its plan.
pub fn max_values(kind: Kind, is_managed: bool) -> usize {
    match kind {
        Kind::POD => MAX_VIEWED_VALUES,
        Kind::JOB | Kind::STATEFUL_SET | Kind::DEPLOYMENT | Kind::REPLICA_SET if !is_managed => MAX_VIEWED_VALUES,
        Kind::SERVICE_ACCOUNT => MAX_SERVICE_ACCOUNT_VALUES,
        _ => MAX_DECODED_VALUES,
    }
}

/// The user-facing message for an object of this kind that exceeds its limits, to follow the object's name.
pub fn too_large(kind: Kind, is_managed: bool) -> String {
    let (mib, values) = (max_bytes(kind) >> 20, max_values(kind, is_managed));
    format!("is too large for Rollcall to read: the limit is {mib} MiB of JSON and {values} fields and items")
}
