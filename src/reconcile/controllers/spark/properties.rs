//! A role group's `spark-defaults.conf`.

use crate::api::spark::{CLEANER, RoleGroup, SparkHistoryServerSpec};
use std::collections::BTreeMap;

pub const CLAIM_DIR: &str = "/var/spark-events";
const LOG_DIRECTORY: &str = "spark.history.fs.logDirectory";

/// In layers, each overriding the last: the log directory, the cleaner, `sparkConf`.
pub fn file(spec: &SparkHistoryServerSpec, group: &RoleGroup) -> String {
    let within = |root: &str, folder: &Option<String>| {
        format!("{root}/{}", folder.as_deref().unwrap_or_default().trim_matches('/'))
    };
    let mut properties = BTreeMap::new();
    if let Some(claim) = &spec.log_directory.persistent_volume_claim {
        properties.insert(LOG_DIRECTORY, within(&format!("file://{CLAIM_DIR}"), &claim.path));
    }
    if let Some(s3) = &spec.log_directory.s3 {
        properties.insert(LOG_DIRECTORY, within(&format!("s3a://{}", s3.bucket), &s3.prefix));
        let options = [
            ("spark.hadoop.fs.s3a.endpoint", s3.endpoint.clone()),
            ("spark.hadoop.fs.s3a.endpoint.region", s3.region.clone()),
            ("spark.hadoop.fs.s3a.path.style.access", s3.path_style.map(|style| style.to_string())),
        ];
        properties.extend(options.into_iter().filter_map(|(key, value)| Some((key, value?))));
    }
    properties.insert(CLEANER, group.cleaner.to_string());
    properties.extend(spec.spark_conf.iter().map(|(key, value)| (key.as_str(), value.clone())));
    properties.iter().map(|(key, value)| format!("{}={}\n", escape(key, true), escape(value, false))).collect()
}

/// For `java.util.Properties`. The result is ASCII, so it reads the same in any encoding.
fn escape(text: &str, is_key: bool) -> String {
    let mut escaped = String::new();
    for (at, character) in text.chars().enumerate() {
        match character {
            '\\' => escaped.push_str("\\\\"),
            // Each of these ends a key or starts a comment, and before a value some are skipped.
            ' ' | '=' | ':' | '#' | '!' if is_key || at == 0 => escaped.extend(['\\', character]),
            ' '..='~' => escaped.push(character),
            _ => escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    escaped
}
