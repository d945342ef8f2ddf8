//! Fields that Rollcall's own kinds do not have. The API server drops them before admission, so only preview sees them.

use crate::{base::findings::Findings, cli::crds};
use serde_json::{Value, json};
use std::sync::LazyLock;

static CRDS: LazyLock<Vec<Value>> = LazyLock::new(|| crds::all().iter().map(|crd| json!(crd.spec)).collect());

/// Warns of each field of `object` that the CRD of its `kind` does not list, if that is one of Rollcall's.
pub fn check(kind: &str, object: &Value, findings: &mut Findings) {
    if let Some(crd) = CRDS.iter().find(|crd| crd["names"]["kind"] == kind) {
        walk(&crd["versions"][0]["schema"]["openAPIV3Schema"], object, "", findings);
    }
}

/// Checks `value` against `schema`. `path` is the field path of `value`, and is empty for the whole object.
fn walk(schema: &Value, value: &Value, path: &str, findings: &mut Findings) {
    if let (Some(items), true) = (value.as_array(), schema["items"].is_object()) {
        for (position, item) in items.iter().enumerate() {
            walk(&schema["items"], item, &format!("{path}[{position}]"), findings);
        }
    }
    let (Some(fields), Some(known)) = (value.as_object(), schema["properties"].as_object()) else { return };
    for (name, field) in fields {
        let field_path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match known.get(name) {
            Some(schema) => walk(schema, field, &field_path, findings),
            None if ["apiVersion", "kind", "metadata"].contains(&field_path.as_str()) => {}
            None => {
                let names: Vec<&str> = known.keys().map(String::as_str).collect();
                findings.warn(format_args!(
                    "{field_path} is unknown and has no effect: the valid fields are {}",
                    names.join(", ")
                ));
            }
        }
    }
}
