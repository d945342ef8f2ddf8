//! Builds a JSON Patch (RFC 6902) step by step, within a size limit.

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde::{Serialize, de::Error};
use serde_json::{Map, Value};

/// The largest patch that Rollcall sends, in bytes of JSON.
const LIMIT: usize = 1 << 20;
/// The initial size of the buffer, which is enough for most patches.
const USUAL_LENGTH: usize = 4 << 10;

/// A serialized patch. A patch without operations is an empty string.
#[derive(Debug, Default)]
pub struct Patch(Vec<u8>);

/// Collects the operations of several steps, each of which knows only the object as it was before all of them.
#[derive(Debug, Default)]
pub struct PatchBuilder {
    /// The list of operations, without its closing bracket.
    json: Vec<u8>,
    /// The maps and lists that earlier operations have created.
    created: Vec<PointerBuf>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation<'a, V> {
    Add { path: &'a str, value: V },
    Remove { path: &'a str },
}

impl Patch {
    /// Whether the patch changes nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The patch as JSON text.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Changes `object` as the API server would.
    pub fn apply(&self, object: &mut Value) -> serde_json::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let operations: json_patch::Patch = serde_json::from_slice(&self.0)?;
        json_patch::patch(object, &operations).map_err(Error::custom)
    }
}

impl PatchBuilder {
    /// Sets a member of a map, or inserts before a position of a list.
    pub fn add(&mut self, path: impl Into<PointerBuf>, value: impl Serialize) {
        self.push(&Operation::Add { path: path.into().as_str(), value });
    }

    /// Removes a member of a map, or an item of a list.
    pub fn remove(&mut self, path: PointerBuf) {
        let operation: Operation<'_, ()> = Operation::Remove { path: path.as_str() };
        self.push(&operation);
    }

    /// Sets `key` in the existing `map`. The key may hold any character.
    pub fn set(&mut self, map: &Pointer, key: &str, value: impl Serialize) {
        self.add(map.with_trailing_token(key), value);
    }

    /// Sets `key` in the existing `map`, or with no `value` removes the key, which must then be there.
    pub fn set_or_remove(&mut self, map: &Pointer, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.set(map, key, value),
            None => self.remove(map.with_trailing_token(key)),
        }
    }

    /// Creates an empty map at `path`, unless one `exists` in the object or this patch has already created it.
    pub fn ensure_map(&mut self, path: &Pointer, exists: bool) {
        if self.must_create(path, exists) {
            self.add(path.to_buf(), Map::new());
        }
    }

    /// Creates `list` with these `items`. The object must not have the list yet.
    pub fn create_list(&mut self, list: &Pointer, items: impl Serialize) {
        if self.must_create(list, false) {
            self.add(list.to_buf(), items);
        }
    }

    /// Appends `item` to `list`, creating the list unless it `exists` in the object or this patch has already created
    /// it.
    pub fn append(&mut self, list: &Pointer, exists: bool, item: impl Serialize) {
        if self.must_create(list, exists) {
            self.add(list.to_buf(), [item]);
        } else {
            self.set(list, "-", item);
        }
    }

    /// Whether the patch has exceeded its size limit. Such a patch ignores further operations and must not be used.
    pub fn is_too_large(&self) -> bool {
        self.json.len() >= LIMIT
    }

    /// The finished patch.
    pub fn build(mut self) -> Patch {
        if !self.json.is_empty() {
            self.json.push(b']');
        }
        Patch(self.json)
    }

    fn push(&mut self, operation: &Operation<'_, impl Serialize>) {
        if self.is_too_large() {
            return;
        }
        if self.json.is_empty() {
            self.json.reserve(USUAL_LENGTH);
            self.json.push(b'[');
        } else {
            self.json.push(b',');
        }
        // Writing to memory fails only on a map whose keys are not strings, and no patch holds one.
        let _ = serde_json::to_writer(&mut self.json, operation);
    }

    fn must_create(&mut self, path: &Pointer, exists: bool) -> bool {
        if exists || self.is_too_large() || self.created.iter().rev().any(|created| created == path) {
            return false;
        }
        self.created.push(path.to_buf());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::pod::env::var;
    use serde_json::json;

    const MAP: &Pointer = Pointer::from_static("/map");
    const LIST: &Pointer = Pointer::from_static("/list");

    /// An empty object, once the patch has been sent and applied.
    fn applied(patch: PatchBuilder) -> Value {
        let mut object = json!({});
        patch.build().apply(&mut object).unwrap();
        object
    }

    #[test]
    fn keys_are_escaped_and_parents_are_created_once() {
        let mut patch = PatchBuilder::default();
        for (key, item) in [("a/b~c", 1), ("\"\n", 2)] {
            patch.ensure_map(MAP, false);
            patch.set(MAP, key, "\\");
            patch.append(LIST, false, item);
        }
        assert_eq!(applied(patch), json!({"map": {"a/b~c": "\\", "\"\n": "\\"}, "list": [1, 2]}));
    }

    #[test]
    fn any_character_survives_in_a_variable() {
        let variables: Vec<_> = ('\0'..='\u{100}').map(|character| var("A", format!("a{character}"))).collect();
        let mut patch = PatchBuilder::default();
        patch.set(Pointer::root(), "env", &variables);
        assert_eq!(applied(patch), json!({"env": variables}));
    }

    #[test]
    fn escapes_count_towards_the_limit() {
        let is_too_large = |character: &str| {
            let mut patch = PatchBuilder::default();
            patch.add(MAP.to_buf(), character.repeat(LIMIT / 2));
            patch.is_too_large()
        };
        assert_eq!(["a", "\n"].map(is_too_large), [false, true]);
    }
}
