//! A role group's `spark-defaults.conf`.

use super::types::{CLEANER, LogDirectory, RoleGroup, SparkHistoryServerSpec};
use std::collections::BTreeMap;

/// Where a pod mounts the PersistentVolumeClaim that holds the event logs.
pub const CLAIM_DIR: &str = "/var/spark-events";
const LOG_DIRECTORY: &str = "spark.history.fs.logDirectory";

/// Renders the file. Properties come from three sources, of which a later one overrides an earlier one: the log
/// directory, the role group's `cleaner`, and the user's `sparkConf`.
pub fn file(spec: &SparkHistoryServerSpec, group: &RoleGroup) -> String {
    let mut properties = log_directory_properties(&spec.log_directory);
    properties.insert(CLEANER, group.cleaner.to_string());
    for (key, value) in &spec.spark_conf {
        properties.insert(key, value.clone());
    }
    properties
        .iter()
        .map(|(key, value)| format!("{}={}\n", escape(key, Part::Key), escape(value, Part::Value)))
        .collect()
}

/// The properties that tell Spark where the event logs are, and how to reach them.
fn log_directory_properties(directory: &LogDirectory) -> BTreeMap<&'static str, String> {
    let mut properties = BTreeMap::new();
    if let Some(claim) = &directory.persistent_volume_claim {
        properties.insert(LOG_DIRECTORY, directory_url(&format!("file://{CLAIM_DIR}"), claim.path.as_deref()));
    }
    if let Some(s3) = &directory.s3 {
        properties.insert(LOG_DIRECTORY, directory_url(&format!("s3a://{}", s3.bucket), s3.prefix.as_deref()));
        if let Some(endpoint) = &s3.endpoint {
            properties.insert("spark.hadoop.fs.s3a.endpoint", endpoint.clone());
        }
        if let Some(region) = &s3.region {
            properties.insert("spark.hadoop.fs.s3a.endpoint.region", region.clone());
        }
        if let Some(path_style) = s3.path_style {
            properties.insert("spark.hadoop.fs.s3a.path.style.access", path_style.to_string());
        }
    }
    properties
}

fn directory_url(root: &str, path: Option<&str>) -> String {
    format!("{root}/{}", path.unwrap_or_default().trim_matches('/'))
}

/// A side of the `=` in a property's line.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Key,
    Value,
}

/// Escapes `text` for `java.util.Properties`. The result is ASCII, so it reads the same in any encoding.
fn escape(text: &str, part: Part) -> String {
    let mut escaped = String::new();
    for (position, character) in text.chars().enumerate() {
        match character {
            '\\' => escaped.push_str("\\\\"),
            // These characters would end a key or start a comment, and Java would skip some of them at the start of a
            // value.
            ' ' | '=' | ':' | '#' | '!' if part == Part::Key || position == 0 => escaped.extend(['\\', character]),
            ' '..='~' => escaped.push(character),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    escaped.push_str(&format!("\\u{unit:04x}"));
                }
            }
        }
    }
    escaped
}
