//! What one controller's watches have seen, indexed by name and by owner.

use super::{
    kind::{Key, Kind},
    object::Object,
    recently_deleted::RecentlyDeleted,
};
use crate::base::names;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
};

/// The longest relevant chain of owners: a worker, its StatefulSet, the leader and the leader's StatefulSet. The limit
/// also stops traversal of circular owner references.
const MAX_OWNER_CHAIN: usize = 4;

/// The latest version of each object that a controller watches. The cache holds only what the watches select, so an
/// object that is not here may still exist.
#[derive(Default)]
pub struct Cache {
    by_key: HashMap<Key, Entry>,
    by_uid: HashMap<String, Rc<Object>>,
    /// Keyed by the owner's UID, and then by the object's own UID.
    by_owner: HashMap<String, BTreeMap<String, Rc<Object>>>,
    too_large: HashSet<Key>,
    /// Terminating pods, keyed by namespace, hostname without its ordinal, and UID.
    terminating: BTreeMap<[String; 3], Rc<Object>>,
    pub recently_deleted: RecentlyDeleted,
}

struct Entry {
    object: Rc<Object>,
    /// The index of the watch that delivered the object.
    watch: usize,
}

impl Cache {
    /// The object at `key`, whoever owns it.
    pub fn get(&self, key: &Key) -> Option<&Rc<Object>> {
        self.by_key.get(key).map(|entry| &entry.object)
    }

    /// Every object, in no particular order.
    pub fn objects(&self) -> impl Iterator<Item = &Rc<Object>> {
        self.by_key.values().map(|entry| &entry.object)
    }

    /// The objects whose controller is `owner`, which need not be in the cache itself.
    pub fn children<'a>(&'a self, owner: &'a Object) -> impl Iterator<Item = &'a Rc<Object>> {
        self.owned_by_uid(&owner.uid).filter(|child| child.is_owned_by(owner))
    }

    /// The objects whose controller reference has this UID. The controller itself may have been deleted.
    pub fn owned_by_uid<'a>(&'a self, uid: &str) -> impl Iterator<Item = &'a Rc<Object>> + use<'a> {
        self.by_owner.get(uid).into_iter().flat_map(BTreeMap::values)
    }

    /// The other objects in its namespace that have the same controller as `object`, which need not be in the cache.
    pub fn siblings<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Rc<Object>> {
        let same_owner = object.owner.iter().flat_map(|owner| self.owned_by_uid(&owner.uid));
        same_owner.filter(|other| {
            other.uid != object.uid && other.owner == object.owner && other.key.namespace == object.key.namespace
        })
    }

    /// The object of this kind and name, if its controller is `owner`.
    pub fn child(&self, owner: &Object, kind: Kind, name: &str) -> Option<&Rc<Object>> {
        self.get(&owner.key.sibling(kind, name)).filter(|child| child.is_owned_by(owner))
    }

    /// The controller of `object`.
    pub fn owner(&self, object: &Object) -> Option<&Rc<Object>> {
        self.by_uid.get(&object.owner.as_ref()?.uid).filter(|owner| object.is_owned_by(owner))
    }

    /// `object`, its controller, that one's controller, and so on.
    pub fn chain<'a>(&'a self, object: &'a Rc<Object>) -> impl Iterator<Item = &'a Rc<Object>> {
        std::iter::successors(Some(object), |object| self.owner(object)).take(MAX_OWNER_CHAIN)
    }

    /// The controller of `object`, even if the controller was recently deleted.
    pub fn owner_including_deleted(&self, object: &Object) -> Option<&Rc<Object>> {
        let departed =
            || self.recently_deleted.get(&object.owner.as_ref()?.uid).filter(|owner| object.is_owned_by(owner));
        self.owner(object).or_else(departed)
    }

    /// Like [`chain`](Self::chain), but includes recently deleted owners. The chain of a LeaderWorkerSet with `Hash`
    /// identities is one longer, because it has a ReplicaSet before its last link.
    pub fn chain_including_deleted<'a>(&'a self, object: &'a Rc<Object>) -> impl Iterator<Item = &'a Rc<Object>> {
        std::iter::successors(Some(object), |object| self.owner_including_deleted(object)).take(MAX_OWNER_CHAIN + 1)
    }

    /// The terminating pods in `namespace` whose hostname is `prefix` plus an ordinal, whichever job owns them.
    pub fn terminating_pods<'a>(&'a self, namespace: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a Rc<Object>> {
        let from_there = self.terminating.range([namespace, prefix, ""].map(str::to_owned)..);
        from_there.take_while(move |(key, _)| key[..2] == [namespace, prefix]).map(|(_, pod)| pod)
    }

    /// Whether the cache holds the object with this UID.
    pub fn has_uid(&self, uid: &str) -> bool {
        self.by_uid.contains_key(uid)
    }

    /// The objects in `namespace` that are too large to be read.
    pub fn too_large_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Rc<Object>> {
        self.too_large.iter().filter(move |key| key.namespace == namespace).filter_map(|key| self.get(key))
    }

    /// The index of the watch that delivered the object at `key`.
    pub fn watch_of(&self, key: &Key) -> Option<usize> {
        self.by_key.get(key).map(|entry| entry.watch)
    }

    /// Stores an object delivered by the watch with index `watch`, and returns the version that it replaces.
    pub fn insert(&mut self, object: Rc<Object>, watch: usize) -> Option<Rc<Object>> {
        let old = self.remove(&object.key);
        if let Some(owner) = &object.owner {
            self.by_owner.entry(owner.uid.clone()).or_default().insert(object.uid.clone(), object.clone());
        }
        if object.is_too_large() {
            self.too_large.insert(object.key.clone());
        }
        self.terminating.extend(terminating_key(&object).map(|key| (key, object.clone())));
        self.by_uid.insert(object.uid.clone(), object.clone());
        self.by_key.insert(object.key.clone(), Entry { object, watch });
        old
    }

    /// Removes the object at `key`, and returns it.
    pub fn remove(&mut self, key: &Key) -> Option<Rc<Object>> {
        let object = self.by_key.remove(key)?.object;
        self.by_uid.remove(&object.uid);
        self.too_large.remove(key);
        if let Some(key) = terminating_key(&object) {
            self.terminating.remove(&key);
        }
        if let Some(owner) = &object.owner
            && let Some(siblings) = self.by_owner.get_mut(&owner.uid)
        {
            siblings.remove(&object.uid);
            if siblings.is_empty() {
                self.by_owner.remove(&owner.uid);
            }
        }
        Some(object)
    }
}

fn terminating_key(object: &Object) -> Option<[String; 3]> {
    let (prefix, _) = names::split_ordinal(&object.pod().filter(|_| object.is_deleting)?.hostname)?;
    Some([&object.key.namespace, prefix, &object.uid].map(str::to_owned))
}
