//! Reads YAML the way kubectl does, and writes it.

use serde::{Serialize, de::DeserializeOwned};
use serde_saphyr::{DuplicateKeyPolicy, SerializeError};
use std::io;

/// How many values, and how many bytes of text, alias expansion may add beyond one for each byte of input.
const ALIASED_NODES: usize = 50_000;
const ALIASED_BYTES: usize = 8 << 20;

/// Parses each document of a YAML stream. As in kubectl, a number such as `0644` is octal, and the last of several
/// duplicate keys wins.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    // The parser's default limits are too small for the output of `kubectl get`, yet let a few lines of aliases expand
    // to a gigabyte. The limits below scale with the input's length instead.
    let budget = serde_saphyr::budget! {
        max_documents: usize::MAX, max_events: usize::MAX, enforce_alias_anchor_ratio: false,
        max_nodes: text.len().saturating_add(ALIASED_NODES).min(20_000_000),
        max_total_scalar_bytes: text.len().saturating_add(ALIASED_BYTES),
    };
    serde_saphyr::from_multiple_with_options(
        text,
        serde_saphyr::options! {
            budget: budget, legacy_octal_numbers: true, duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false,
        },
    )
}

/// Streams `value` to `out` as one YAML document.
pub fn write(mut out: impl io::Write, value: &impl Serialize) -> io::Result<()> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_io_writer_with_options(&mut out, value, options).map_err(|error| match error {
        SerializeError::IO { error } => error,
        other => io::Error::other(other),
    })
}
