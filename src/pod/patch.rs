//! A JSON Patch (RFC 6902), written straight into its wire form.
//!
//! Building a tree of values first would cost more than reading the pod did.

use super::env::Var;
use serde::Serialize;
use serde_json::Value;

/// The largest patch that Rollcall sends.
const LIMIT: usize = 1 << 20;
/// Most patches fit this without growing.
const USUAL: usize = 8 << 10;

#[derive(Debug, Default)]
pub struct Patch {
    /// The operations so far, with the opening bracket but not the closing one.
    json: Vec<u8>,
    /// The maps and lists that earlier operations have made.
    created: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("Rollcall's own patch does not apply: {0}")]
pub struct Misfit(String);

impl Patch {
    /// Sets a member of a map, or inserts before a position of a list.
    pub fn add(&mut self, pointer: &str, value: &(impl Serialize + ?Sized)) {
        self.add_with(pointer, |patch| patch.write(value));
    }

    /// Like [`add`](Self::add), but quicker: variables are most of a patch, and a host list can be long.
    pub fn add_variable(&mut self, pointer: &str, variable: &Var<'_>) {
        self.add_with(pointer, |patch| patch.write_variable(variable));
    }

    pub fn add_variable_list<'v>(&mut self, pointer: &str, variables: impl Iterator<Item = &'v Var<'v>>) {
        self.add_with(pointer, |patch| {
            patch.json.push(b'[');
            for (position, variable) in variables.enumerate() {
                patch.json.extend((position > 0).then_some(b','));
                patch.write_variable(variable);
            }
            patch.json.push(b']');
        });
    }

    pub fn remove(&mut self, pointer: &str) {
        if self.begin(br#"{"op":"remove","path":"#, pointer) {
            self.json.push(b'}');
        }
    }

    /// Sets `key` in the existing map at `parent`. The key may hold any character.
    pub fn set(&mut self, parent: &str, key: &str, value: &str) {
        let mut pointer = String::with_capacity(parent.len() + key.len() + 4);
        pointer.push_str(parent);
        pointer.push('/');
        for character in key.chars() {
            match character {
                '~' => pointer.push_str("~0"),
                '/' => pointer.push_str("~1"),
                plain => pointer.push(plain),
            }
        }
        self.add(&pointer, value);
    }

    /// Makes the map at `pointer`, unless the object has it or this patch has made it.
    pub fn ensure_map(&mut self, pointer: &str, exists: bool) {
        if self.must_create(pointer, exists) {
            self.add(pointer, &serde_json::Map::new());
        }
    }

    /// Adds to the end of the list at `pointer`, which is made if need be.
    pub fn append(&mut self, pointer: &str, exists: bool, item: &impl Serialize) {
        if self.must_create(pointer, exists) {
            self.add(pointer, &[item])
        } else {
            self.add(&[pointer, "/-"].concat(), item)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.json.is_empty()
    }

    /// Whether the patch has outgrown its limit. From then on it takes nothing more.
    pub fn is_too_large(&self) -> bool {
        self.json.len() >= LIMIT
    }

    /// `None` when there is nothing to change.
    pub fn into_json(mut self) -> Option<Vec<u8>> {
        (!self.is_empty()).then(|| {
            self.json.push(b']');
            self.json
        })
    }

    /// Does what the API server would do with the patch.
    pub fn apply(self, object: &mut Value) -> Result<(), Misfit> {
        let Some(json) = self.into_json() else { return Ok(()) };
        let patch: json_patch::Patch = serde_json::from_slice(&json).map_err(|error| Misfit(error.to_string()))?;
        json_patch::patch(object, &patch).map_err(|error| Misfit(error.to_string()))
    }

    fn must_create(&mut self, pointer: &str, exists: bool) -> bool {
        let missing = !exists && !self.is_too_large() && !self.created.iter().rev().any(|made| made == pointer);
        if missing {
            self.created.push(pointer.to_owned());
        }
        missing
    }

    fn add_with(&mut self, pointer: &str, write_value: impl FnOnce(&mut Self)) {
        if self.begin(br#"{"op":"add","path":"#, pointer) {
            self.json.extend_from_slice(br#","value":"#);
            write_value(self);
            self.json.push(b'}');
        }
    }

    fn begin(&mut self, operation: &[u8], pointer: &str) -> bool {
        if self.is_too_large() {
            return false;
        }
        let separator = if self.json.is_empty() { b'[' } else { b',' };
        self.json.reserve(if self.json.is_empty() { USUAL } else { 0 });
        self.json.push(separator);
        self.json.extend_from_slice(operation);
        self.write_text(pointer);
        true
    }

    fn write_variable(&mut self, variable: &Var<'_>) {
        self.json.extend_from_slice(br#"{"name":"#);
        self.write_text(variable.name);
        self.json.extend_from_slice(br#","value":"#);
        self.write_text(&variable.value);
        self.json.push(b'}');
    }

    fn write_text(&mut self, text: &str) {
        // With no early exit, the compiler checks many bytes at a time. Serde takes them one by one.
        if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
            return self.write(text);
        }
        self.json.push(b'"');
        self.json.extend_from_slice(text.as_bytes());
        self.json.push(b'"');
    }

    fn write(&mut self, value: &(impl Serialize + ?Sized)) {
        // Writing to memory fails only on a map whose keys are not strings, and no patch holds one.
        let _ = serde_json::to_writer(&mut self.json, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn keys_are_escaped_and_parents_made_once() {
        let mut patch = Patch::default();
        for (key, item) in [("a/b~c", 1), ("\"\n", 2)] {
            patch.ensure_map("/map", false);
            patch.set("/map", key, "\\");
            patch.append("/list", false, &item);
        }
        let mut object = json!({});
        patch.apply(&mut object).unwrap();
        assert_eq!(object, json!({"map": {"a/b~c": "\\", "\"\n": "\\"}, "list": [1, 2]}));
    }

    #[test]
    fn any_character_survives_in_a_variable() {
        let variables: Vec<_> =
            ('\0'..='\u{100}').map(|character| crate::pod::env::var("A", format!("a{character}"))).collect();
        let (mut patch, mut object) = (Patch::default(), json!({}));
        patch.add_variable_list("/env", variables.iter());
        patch.apply(&mut object).unwrap();
        assert_eq!(object, json!({"env": variables}));
    }
}
