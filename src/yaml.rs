//! YAML as kubectl reads it.

use serde::{Serialize, de::DeserializeOwned};
use serde_saphyr::DuplicateKeyPolicy;

/// Parses each document of a YAML stream. As in kubectl, a number such as `0644` is octal, and of repeated keys the
/// last counts.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    // The parser's default limits are meant for untrusted input, and too small for the output of `kubectl get`.
    let budget = serde_saphyr::budget! {
        max_documents: usize::MAX, max_events: usize::MAX, max_nodes: 20_000_000, enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::from_multiple_with_options(
        text,
        serde_saphyr::options! {
            budget: budget, legacy_octal_numbers: true, duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false,
        },
    )
}

/// Writes `value` as one YAML document.
pub fn to_string(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })
}
