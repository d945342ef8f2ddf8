//! Whether a live object still is what was applied, although the API server has added to it and tidied it.

use crate::pod::Quantity;
use serde::Deserialize;
use serde_json::Value;

/// A wrong `false` costs one apply that changes nothing. A wrong `true` would leave drift, so doubt says `false`.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    compare(live, wanted, Place::default())
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// In a pod template, which users write, and from which the API server drops most zero values.
    in_template: bool,
    in_quantity: bool,
}

fn compare(live: &Value, wanted: &Value, place: Place) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        (_, Value::Object(fields)) => fields.iter().all(|(name, wanted)| {
            // Other controllers may add owners, and an apply would not take them away.
            if let ("ownerReferences", Some(live), Some(ours)) = (name.as_str(), live[name].as_array(), wanted.get(0)) {
                return live.iter().any(|owner| covers(owner, ours));
            }
            // These are replaced whole, and one more key changes what they select.
            let keys = |map: &Value| map.as_object().map_or(0, |map| map.len());
            if ["selector", "nodeSelector"].contains(&name.as_str()) && keys(&live[name]) > keys(wanted) {
                return false;
            }
            let place = Place {
                in_template: place.in_template || (name == "template" && wanted.is_object()),
                in_quantity: place.in_quantity
                    || (wanted.is_object() && name == "resources")
                    || (place.in_template && name == "sizeLimit"),
            };
            compare(&live[name], wanted, place)
        }),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| compare(live, wanted, place))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, _) => place.in_template && (*wanted == false || *wanted == 0 || *wanted == ""),
        _ => live == wanted || (place.in_quantity && millis(live).is_some() && millis(live) == millis(wanted)),
    }
}

fn millis(value: &Value) -> Option<u64> {
    Quantity::deserialize(value).ok().map(Quantity::millis)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn defaults_and_other_spellings_are_no_drift() {
        let wanted = json!({
            "rules": [], "template": {"hostNetwork": false, "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}},
        });
        let live = json!({"added": 1, "template": {"resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}}});
        assert!(covers(&live, &wanted));
    }

    #[test]
    fn a_wider_grant_or_a_changed_text_is() {
        assert!(!covers(&json!({"rules": [{}]}), &json!({"rules": []})));
        assert!(!covers(&json!({"rules": [{}]}), &json!({"rules": [{"resourceNames": ["a"]}]})));
        assert!(!covers(&json!({"resourceNames": ["a", "b"]}), &json!({"resourceNames": ["a"]})));
        assert!(!covers(&json!({"data": {"resources": "1k"}}), &json!({"data": {"resources": "1000"}})));
        assert!(!covers(&json!({}), &json!({"automountServiceAccountToken": false})));
    }
}
