//! Detects whether a live object has drifted from what was applied, ignoring the API server's defaults and
//! normalization.

use crate::{
    live::cache::{Object, hash_of_data},
    model::pod::Quantity,
};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Whether `existing` [`covers`] `wanted`. A ConfigMap's data is known only by its hash, so that has to be equal.
pub fn is_as_wanted(existing: &Object, wanted: &Value) -> bool {
    let live = existing.json();
    match &existing.data_hash {
        Some(hash) => *hash == hash_of_data(&wanted["data"]) && covers(&live["metadata"], &wanted["metadata"]),
        None => covers(&live, wanted),
    }
}

/// Whether `live` has everything in `wanted`.
///
/// A wrong `false` costs one apply that changes nothing, while a wrong `true` would leave drift. So the result is
/// `false` in case of doubt.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    value_covers(live, wanted, FieldContext::default())
}

/// The position of a value in its object, as far as that affects how the API server stores the value.
#[derive(Clone, Copy, Default)]
struct FieldContext {
    /// In a pod template, which users write, and from which the API server drops most zero values.
    in_template: bool,
    /// In a quantity, which the API server normalizes: `0.5` becomes `500m`.
    in_quantity: bool,
}

impl FieldContext {
    fn of_field(self, name: &str, value: &Value) -> Self {
        Self {
            in_template: self.in_template || (name == "template" && value.is_object()),
            in_quantity: self.in_quantity
                || (name == "resources" && value.is_object())
                || (name == "sizeLimit" && self.in_template),
        }
    }
}

fn value_covers(live: &Value, wanted: &Value, context: FieldContext) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, wanted)| field_covers(name, &live[name], wanted, context))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len()
                && live.iter().zip(wanted).all(|(live, wanted)| value_covers(live, wanted, context))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, _) => context.in_template && (*wanted == false || *wanted == 0 || *wanted == ""),
        _ => live == wanted || (context.in_quantity && is_same_quantity(live, wanted)),
    }
}

fn field_covers(name: &str, live: &Value, wanted: &Value, context: FieldContext) -> bool {
    let key_count = |map: &Value| map.as_object().map_or(0, Map::len);
    match (name, live.as_array(), wanted.get(0)) {
        // Other controllers may add owners, and an apply would not remove them.
        ("ownerReferences", Some(owners), Some(ours)) => owners.iter().any(|owner| covers(owner, ours)),
        // Selectors are replaced atomically, and an additional key changes what they select.
        ("selector" | "nodeSelector", ..) if key_count(live) > key_count(wanted) => false,
        _ => value_covers(live, wanted, context.of_field(name, wanted)),
    }
}

fn is_same_quantity(live: &Value, wanted: &Value) -> bool {
    match (Quantity::deserialize(live), Quantity::deserialize(wanted)) {
        (Ok(live), Ok(wanted)) => live.millis() == wanted.millis(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn defaults_and_normalized_quantities_are_not_drift() {
        let wanted = json!({
            "rules": [], "template": {"hostNetwork": false, "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}},
        });
        let live = json!({"added": 1, "template": {"resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}}});
        assert!(covers(&live, &wanted));
    }

    #[test]
    fn a_broader_role_or_changed_data_is_drift() {
        assert!(!covers(&json!({"rules": [{}]}), &json!({"rules": []})));
        assert!(!covers(&json!({"rules": [{}]}), &json!({"rules": [{"resourceNames": ["a"]}]})));
        assert!(!covers(&json!({"resourceNames": ["a", "b"]}), &json!({"resourceNames": ["a"]})));
        assert!(!covers(&json!({"data": {"resources": "1k"}}), &json!({"data": {"resources": "1000"}})));
        assert!(!covers(&json!({}), &json!({"automountServiceAccountToken": false})));
    }
}
