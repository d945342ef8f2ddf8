//! What one controller's watches have seen, indexed by name and by owner.

use super::object::{Key, Kind, Object};
use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

#[derive(Default)]
pub struct Cache {
    by_key: HashMap<Key, Entry>,
    by_uid: HashMap<String, Rc<Object>>,
    /// By the owner's UID, and then by their own.
    children: HashMap<String, BTreeMap<String, Rc<Object>>>,
}

struct Entry {
    object: Rc<Object>,
    /// Which of the controller's watches delivered it.
    watch: usize,
}

impl Cache {
    pub fn get(&self, key: &Key) -> Option<&Rc<Object>> {
        self.by_key.get(key).map(|entry| &entry.object)
    }

    /// The objects whose controller is `owner`, by UID.
    pub fn children<'a>(&'a self, owner: &'a Object) -> impl Iterator<Item = &'a Rc<Object>> {
        self.children.get(&owner.uid).into_iter().flat_map(BTreeMap::values).filter(|child| child.is_owned_by(owner))
    }

    pub fn child<'a>(&'a self, owner: &Object, kind: Kind, name: &str) -> Option<&'a Rc<Object>> {
        self.get(&Key::new(kind, &owner.key.namespace, name)).filter(|child| child.is_owned_by(owner))
    }

    pub fn owner(&self, object: &Object) -> Option<&Rc<Object>> {
        self.by_uid.get(&object.owner.as_ref()?.uid).filter(|owner| object.is_owned_by(owner))
    }

    pub fn keys(&self) -> impl Iterator<Item = (&Key, usize)> {
        self.by_key.iter().map(|(key, entry)| (key, entry.watch))
    }

    pub fn watch_of(&self, key: &Key) -> Option<usize> {
        self.by_key.get(key).map(|entry| entry.watch)
    }

    /// Returns the version that it replaces.
    pub fn insert(&mut self, object: Rc<Object>, watch: usize) -> Option<Rc<Object>> {
        let old = self.remove(&object.key);
        if let Some(owner) = &object.owner {
            self.children.entry(owner.uid.clone()).or_default().insert(object.uid.clone(), object.clone());
        }
        self.by_uid.insert(object.uid.clone(), object.clone());
        self.by_key.insert(object.key.clone(), Entry { object, watch });
        old
    }

    pub fn remove(&mut self, key: &Key) -> Option<Rc<Object>> {
        let object = self.by_key.remove(key)?.object;
        self.by_uid.remove(&object.uid);
        if let Some(owner) = &object.owner
            && let Some(siblings) = self.children.get_mut(&owner.uid)
        {
            siblings.remove(&object.uid);
            if siblings.is_empty() {
                self.children.remove(&owner.uid);
            }
        }
        Some(object)
    }
}
