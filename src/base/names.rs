//! Kubernetes' naming rules, validation that explains those rules to a user, and hashes for generated names.

use super::findings::Findings;
use sha1::{Digest, Sha1};
use std::{borrow::Cow, fmt::Display};

/// The maximum length of a usable StatefulSet name. A pod's `controller-revision-hash` label is that name, a dash and
/// ten characters, and a label value is limited to 63 characters. The API server accepts a StatefulSet with a longer
/// name, but its pods can never be created.
pub const MAX_STATEFUL_SET_NAME_LENGTH: usize = 52;
/// The longest DNS label, and the longest value of a Kubernetes label.
pub const MAX_LABEL_LENGTH: usize = 63;
const SUBDOMAIN_LENGTH: usize = 253;

/// Whether `text` starts and ends with a letter or digit, and has only those and `punctuation` in between.
fn is_word(text: &str, is_alphanumeric: impl Fn(&u8) -> bool, punctuation: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&is_alphanumeric)
        && bytes.last().is_some_and(&is_alphanumeric)
        && bytes.iter().all(|byte| is_alphanumeric(byte) || punctuation.contains(byte))
}

/// Whether `text` has the syntax of a DNS label. The caller must check its length.
fn has_dns_label_syntax(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

/// Whether `text` is a DNS label, as a host name must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && has_dns_label_syntax(text)
}

/// Whether `text` can name a container's port.
pub fn is_port_name(text: &str) -> bool {
    let has_letter = text.bytes().any(|byte| byte.is_ascii_lowercase());
    text.len() <= 15 && has_letter && has_dns_label_syntax(text) && !text.contains("--")
}

/// Whether `text` is a DNS subdomain, as the names of most kinds of object must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= SUBDOMAIN_LENGTH && text.split('.').all(has_dns_label_syntax)
}

/// Whether `key` is a label's key: a name, with or without a DNS subdomain and a slash before it.
fn is_label_key(key: &str) -> bool {
    let is_name = |name: &str| name.len() <= MAX_LABEL_LENGTH && is_word(name, u8::is_ascii_alphanumeric, b"-_.");
    match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_name(name),
        None => is_name(key),
    }
}

/// Checks that `name` is a valid Service name of at most `longest` characters.
pub fn check_dns_1035(field: impl Display, name: &str, longest: usize, findings: &mut Findings) {
    if !has_dns_label_syntax(name) || name.starts_with(|first: char| first.is_ascii_digit()) {
        let rule = "use lower-case letters, digits and '-', start with a letter and end with a letter or digit";
        findings.invalid(field, name, format_args!("is not a DNS-1035 label: {rule}"));
    } else if name.len() > longest {
        findings.invalid(field, name, format_args!("has {} characters: shorten it to {longest}", name.len()));
    }
}

/// The name of the headless Service that Rollcall creates for the Job `job`. Before Kubernetes 1.36 a Service's name
/// must start with a letter, and admission does not know the cluster's version.
pub fn job_service(job: &str) -> Cow<'_, str> {
    if job.starts_with(|first: char| first.is_ascii_digit()) { format!("j-{job}").into() } else { job.into() }
}

/// Checks the name by which `field` refers to another object, of the given `kind`.
pub fn check_object_name(field: impl Display, name: &str, kind: &str, findings: &mut Findings) {
    if !is_dns_subdomain(name) {
        findings.invalid(
            field,
            name,
            format_args!("is not a valid {kind} name: use lower-case letters, digits, '-' and '.'"),
        );
    }
}

/// Checks that `image` is not empty and holds no white space.
pub fn check_image(field: &str, image: &str, findings: &mut Findings) {
    if image.is_empty() || image.contains(char::is_whitespace) {
        findings.invalid(field, image, "is not a valid image reference: use a value such as example.com/name:tag");
    }
}

/// Checks that `key` can be the key of a node's label.
pub fn check_topology_key(field: impl Display, key: &str, findings: &mut Findings) {
    if !is_label_key(key) {
        findings.invalid(field, key, "is not a label key: name a node label, such as topology.kubernetes.io/zone");
    }
}

/// Splits the name of a StatefulSet's pod into the StatefulSet's name and the pod's ordinal.
pub fn split_ordinal(name: &str) -> Option<(&str, u32)> {
    let (parent, digits) = name.rsplit_once('-')?;
    if parent.is_empty() || digits.starts_with('+') {
        return None;
    }
    // Kubernetes holds an ordinal in a signed 32-bit integer.
    let ordinal: i32 = digits.parse().ok()?;
    Some((parent, ordinal.try_into().ok()?))
}

/// The lower-case hex SHA-1 of `parts` joined by slashes. Use it for generated names and change detection, not for
/// security.
pub fn digest(parts: &[&str]) -> String {
    let mut hash = Sha1::new();
    for (position, part) in parts.iter().enumerate() {
        if position > 0 {
            hash.update("/");
        }
        hash.update(part);
    }
    let nibbles = hash.finalize().into_iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect()
}
