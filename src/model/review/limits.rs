//! Limits the memory that a decoded review can take, which its length in bytes does not bound closely enough.
//!
//! The limit that users can hit is on an object's `spec`, which only they write. An object that passes on CREATE
//! therefore also passes on UPDATE, although that review contains the object twice, with a status and the API server's
//! own metadata.

use super::wire::{Envelope, Request};
use serde::Deserialize;
use serde_json::value::RawValue;

/// How many fields and items the reviews of one kind may have.
pub struct Limits {
    in_spec: usize,
    /// Far more than the API server would ever send with specs that are within their limit.
    in_review: usize,
}

#[derive(Deserialize)]
struct ObjectView<'a> {
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
}

impl Limits {
    /// For a kind of which only some fields are decoded: enough for 100 containers with 1,000 environment variables
    /// each, plus 50%.
    pub const PARTLY_DECODED: Self = Self { in_spec: 500_000, in_review: 1_200_000 };
    /// For a kind that is fully decoded. Its `managedFields` can list each field of the spec once more.
    pub const FULLY_DECODED: Self = Self { in_spec: 30_000, in_review: 180_000 };

    /// Returns an error message if `review` exceeds a limit.
    pub(super) fn check(&self, kind: &str, review: &str) -> Result<(), String> {
        let too_many =
            |limit: usize| Err(format!("this {kind} has more than {limit} fields and items: reduce its size"));
        // Each field or item takes at least one byte, so a review of ordinary size does not need to be counted.
        let in_review = if review.len() > self.in_spec { count_values(review) } else { 0 };
        if in_review <= self.in_spec {
            Ok(())
        } else if specs(review).any(|spec| count_values(spec.get()) > self.in_spec) {
            too_many(self.in_spec)
        } else if in_review > self.in_review {
            too_many(self.in_review)
        } else {
            Ok(())
        }
    }
}

/// The specs of the new and the old object. A review that cannot be decoded is denied later, with the decoding error.
fn specs(review: &str) -> impl Iterator<Item = &RawValue> {
    let request =
        serde_json::from_str::<Envelope<'_, Request<'_, ObjectView<'_>>>>(review).map(|review| review.request);
    request.into_iter().flat_map(|request| [request.object, request.old_object]).filter_map(|object| object?.spec)
}

/// Estimates the number of fields and items without decoding, by counting the opening braces and commas outside
/// strings.
fn count_values(json: &str) -> usize {
    let mut count = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b'{' | b',' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_inside_a_string_counts() {
        assert_eq!(count_values(r#"{"a": [1, 2], "b": {}}"#), 4);
        assert_eq!(count_values(r#"{"a,": "{,\",{", "b": ["\\", ","]}"#), 3);
    }
}
