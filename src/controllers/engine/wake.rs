//! Maps a change to the keys that must be reconciled: roots, and objects that have lost their root.

use super::context::Context;
use crate::{
    controllers::plan::Followed,
    live::cache::{Cache, Key, NODE_LOST_LABEL, Object, PodSummary},
};
use std::{collections::BTreeSet, rc::Rc, time::Duration};

/// The creation, update or deletion of an object.
pub struct Change {
    pub old: Option<Rc<Object>>,
    pub new: Option<Rc<Object>>,
}

/// A key that must be reconciled.
pub struct Trigger {
    pub key: Key,
    /// How long the reconcile may be delayed.
    pub max_delay: Duration,
}

/// The keys to reconcile after this `change` of the cache.
pub fn after(context: &Context<'_>, Change { old, new }: &Change) -> Vec<Trigger> {
    let keys: BTreeSet<Key> = old.iter().chain(new).flat_map(|object| affected_by(context, object)).collect();
    let mut countdowns = context.countdowns.borrow_mut();
    let to_trigger = |key: Key| {
        let max_delay = countdowns.get_mut(&key).map(|countdown| countdown.count(old.as_deref(), new.as_deref()));
        Trigger { key, max_delay: max_delay.unwrap_or_default() }
    };
    keys.into_iter().map(to_trigger).collect()
}

/// The roots of the pods whose node has become unreachable or has recovered.
pub fn after_change_of_nodes(context: &Context<'_>) -> BTreeSet<Key> {
    let nodes = context.nodes.borrow();
    let is_lost =
        |pod: &PodSummary| nodes.as_ref().zip(pod.node.as_ref()).is_some_and(|(lost, node)| lost.contains(node));
    let cache = context.cache.borrow();
    let pods = cache
        .objects()
        .filter(|object| object.pod().is_some_and(|pod| is_lost(pod) != pod.labels.has(NODE_LOST_LABEL)));
    pods.flat_map(|pod| affected_by(context, pod)).collect()
}

/// The keys of all roots and all abandoned objects.
pub fn everything(context: &Context<'_>) -> Vec<Key> {
    let cache = context.cache.borrow();
    let needs_reconcile = |object: &&Rc<Object>| context.is_root(&object.key) || context.is_abandoned(&cache, object);
    cache.objects().filter(needs_reconcile).map(|object| object.key.clone()).chain(context.singleton()).collect()
}

/// An object that is too large to read, and that the last plan for `root` depends on.
pub fn too_large_for(context: &Context<'_>, root: &Rc<Object>) -> Option<Rc<Object>> {
    let cache = context.cache.borrow();
    let is_above = |object: &Object| cache.chain(root).any(|link| link.uid == object.uid);
    let matters = |object: &&Rc<Object>| is_above(object) || affected_by(context, object).contains(&root.key);
    cache.too_large_in(&root.key.namespace).filter(matters).min_by_key(|object| &object.key).cloned()
}

/// The keys that are affected when this version of an object enters or leaves the cache.
fn affected_by(context: &Context<'_>, object: &Rc<Object>) -> Vec<Key> {
    let cache = context.cache.borrow();
    let mut keys = Vec::new();
    for link in cache.chain(object) {
        let key = &link.key;
        if context.is_root(key) {
            keys.push(key.clone());
        }
        for followed in [Followed::Object(key.clone())].into_iter().chain(Followed::siblings_of(link)) {
            keys.extend(context.followers.borrow().of(&followed).cloned());
        }
    }
    keys.extend(waiting_successor(context, &cache, object));

    let is_deleted = cache.get(&object.key).is_none_or(|current| current.uid != object.uid);
    let candidates: Vec<_> = if is_deleted { cache.children(object).collect() } else { vec![object] };
    let abandoned = candidates.into_iter().filter(|candidate| context.is_abandoned(&cache, candidate));
    keys.extend(abandoned.map(|object| object.key.clone()));
    keys
}

/// For an object whose root has been deleted: the key of a new root with the same name, which may be waiting for the
/// object's deletion.
fn waiting_successor(context: &Context<'_>, cache: &Cache, object: &Object) -> Option<Key> {
    let owner = object.owner.as_ref()?;
    if !object.is_managed || cache.owner(object).is_some() {
        return None;
    }
    let kind = *context.root_kinds.iter().find(|kind| owner.has_kind(**kind))?;
    Some(context.singleton().unwrap_or_else(|| object.key.sibling(kind, &owner.name)))
}
