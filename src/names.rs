//! Kubernetes' rules for names, the words to explain them, and names made from hashes.

use crate::findings::Findings;
use sha1::{Digest, Sha1};
use std::fmt::Display;

/// A pod's `controller-revision-hash` label is its StatefulSet's name, a dash and ten characters,
/// and a label's value has 63 at most. A longer StatefulSet is stored but never gets a pod.
pub const STATEFUL_SET_LENGTH: usize = 52;
pub const LABEL_LENGTH: usize = 63;

fn is_word(text: &str, edge: impl Fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&edge)
        && bytes.last().is_some_and(&edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_lower_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

/// The rule for most objects' names.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_lower_word)
}

/// Checks a name that will also be a Service's.
pub fn check_dns_1035(field: impl Display, name: &str, longest: usize, findings: &mut Findings) {
    if !is_lower_word(name) || name.starts_with(|first: char| first.is_ascii_digit()) {
        let rule = "use lower-case letters, digits and '-', start with a letter and end with a letter or digit";
        findings.invalid(field, name, format_args!("is not a DNS-1035 label: {rule}"));
    } else if name.len() > longest {
        findings.invalid(field, name, format_args!("has {} characters: shorten it to {longest}", name.len()));
    }
}

/// Checks a reference to another object.
pub fn check_object_name(field: impl Display, name: &str, kind: &str, findings: &mut Findings) {
    if !is_dns_subdomain(name) {
        findings.invalid(
            field,
            name,
            format_args!("cannot name a {kind}: use lower-case letters, digits, '-' and '.'"),
        );
    }
}

pub fn check_image(field: &str, image: &str, findings: &mut Findings) {
    if image.is_empty() || image.contains(char::is_whitespace) {
        findings.invalid(field, image, "is not an image: write one such as example.com/name:tag");
    }
}

pub fn check_topology_key(field: impl Display, key: &str, findings: &mut Findings) {
    let is_name = |name: &str| name.len() <= LABEL_LENGTH && is_word(name, u8::is_ascii_alphanumeric, b"-_.");
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_name(name),
        None => is_name(key),
    };
    if !valid {
        findings.invalid(field, key, "is not a label key: name a node label, such as topology.kubernetes.io/zone");
    }
}

/// Splits the name of a StatefulSet's pod into the set's name and the pod's ordinal.
pub fn split_ordinal(name: &str) -> Option<(&str, u32)> {
    let (parent, digits) = name.rsplit_once('-')?;
    let ordinal: i32 = digits.parse().ok().filter(|_| !parent.is_empty() && !digits.starts_with('+'))?;
    Some((parent, ordinal.try_into().ok()?))
}

/// The lower-case hex SHA-1 of `parts` joined by slashes. It names things, and guards nothing.
pub fn digest(parts: &[&str]) -> String {
    let mut hash = Sha1::new();
    for (position, part) in parts.iter().enumerate() {
        hash.update(if position == 0 { "" } else { "/" });
        hash.update(part);
    }
    let nibbles = hash.finalize().into_iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect()
}
