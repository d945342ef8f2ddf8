//! From watch events to a current cache, and to the roots that need a pass.

use super::{Engine, status::only_reports_trouble};
use crate::{
    files::TEMPLATE_LABEL,
    launcher,
    reconcile::{
        cache::Cache,
        cluster::Error,
        object::{CONTROLLER, Key, Kind, MANAGED_BY, Object},
        plan::Watch,
    },
};
use futures::{
    StreamExt,
    stream::{LocalBoxStream, SelectAll},
};
use kube::runtime::watcher::{Config, Event};
use std::{collections::HashSet, rc::Rc};

/// The longest chain that matters is a worker, its StatefulSet, the leader and the leader's StatefulSet.
const CHAIN: usize = 4;

/// An event, with the position of its watch among the controller's.
type Numbered = (usize, Result<Event<Object>, Error>);

pub struct Watches<'a> {
    engine: &'a Engine<'a>,
    namespace: &'a str,
    events: SelectAll<LocalBoxStream<'static, Numbered>>,
    states: Vec<State>,
}

#[derive(Default)]
struct State {
    has_listed: bool,
    /// While it lists: what it had before, and has not seen again.
    unconfirmed: HashSet<Key>,
    last_error: String,
}

impl<'a> Watches<'a> {
    pub fn start(engine: &'a Engine<'a>, namespace: &'a str) -> Self {
        let ours = format!("{MANAGED_BY}=rollcall,{CONTROLLER}={}", engine.controller.name.as_str());
        let streams = engine.controller.watches.iter().enumerate().map(|(at, watch)| {
            let (namespace, config) = match *watch {
                Watch::Roots(_, selector) => (namespace, Config::default().labels(selector)),
                Watch::Owned(_) | Watch::Pods => (namespace, Config::default().labels(&ours)),
                Watch::OwnedAt(_, namespace, name) => {
                    (namespace, Config::default().labels(&ours).fields(&format!("metadata.name={name}")))
                }
                Watch::Templates => {
                    (namespace, Config::default().labels(&format!("{TEMPLATE_LABEL}=true,!{CONTROLLER}")))
                }
            };
            engine.cluster.watch(watch.kind(), namespace, config).map(move |event| (at, event)).boxed_local()
        });
        let events: SelectAll<_> = streams.collect();
        Self { engine, namespace, states: events.iter().map(|_| State::default()).collect(), events }
    }

    /// Before that, what is missing from the cache may only be late.
    pub fn are_synced(&self) -> bool {
        self.states.iter().all(|state| state.has_listed)
    }

    /// Takes in one event, and returns the roots that it concerns.
    pub async fn next(&mut self) -> Vec<Key> {
        let Some((at, event)) = self.events.next().await else { return std::future::pending().await };
        let mut changed = Vec::new();
        match event {
            Err(error) => self.log(at, &error),
            Ok(Event::Init) => {
                let cache = self.engine.cache.borrow();
                self.states[at].unconfirmed =
                    cache.keys().filter(|(_, watch)| *watch == at).map(|(key, _)| key.clone()).collect();
            }
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                self.states[at].unconfirmed.remove(&object.key);
                let object = Rc::new(object);
                self.engine.cache.send_modify(|cache| match cache.insert(object.clone(), at) {
                    Some(old) if old.looks_like(&object) || only_reports_trouble(&old, &object) => {}
                    old => changed.extend(old.into_iter().chain([object])),
                });
            }
            Ok(Event::Delete(object)) => changed = self.forget(at, [object.key]),
            Ok(Event::InitDone) => {
                let was_synced = self.are_synced();
                let state = std::mem::replace(&mut self.states[at], State { has_listed: true, ..State::default() });
                changed = self.forget(at, state.unconfirmed);
                if !was_synced && self.are_synced() {
                    tracing::info!(
                        controller = self.engine.controller.name.as_str(),
                        namespace = self.namespace,
                        "watching"
                    );
                    let cache = self.engine.cache.borrow();
                    // A root that went while nobody was watching may have left a grant.
                    let roles =
                        cache.keys().filter(|(key, _)| key.kind == Kind::ROLE).filter_map(|(key, _)| cache.get(key));
                    return roles.filter_map(|role| self.made_for(role)).chain(self.all_roots(&cache, None)).collect();
                }
            }
        }
        let cache = self.engine.cache.borrow();
        changed.iter().filter(|_| self.are_synced()).flat_map(|object| self.concerned(&cache, at, object)).collect()
    }

    fn forget(&self, at: usize, keys: impl IntoIterator<Item = Key>) -> Vec<Rc<Object>> {
        let mut gone = Vec::new();
        self.engine.cache.send_modify(|cache| {
            for key in keys {
                // A change of labels can move an object from one watch to another.
                if cache.watch_of(&key) == Some(at) {
                    gone.extend(cache.remove(&key));
                }
            }
        });
        gone
    }

    fn is_root(&self, key: &Key) -> bool {
        self.engine.controller.watches.iter().any(|watch| matches!(watch, Watch::Roots(kind, _) if *kind == key.kind))
    }

    fn all_roots(&self, cache: &Cache, namespace: Option<&str>) -> Vec<Key> {
        let controller = self.engine.controller;
        let singleton =
            controller.singleton.zip(controller.watches.first()).map(|(name, roots)| Key::new(roots.kind(), "", name));
        let keys = cache
            .keys()
            .map(|(key, _)| key)
            .filter(|key| self.is_root(key) && namespace.is_none_or(|only| key.namespace == only));
        keys.cloned().chain(singleton).collect()
    }

    /// The root that an object was made for, which may have gone or been replaced since.
    fn made_for(&self, object: &Object) -> Option<Key> {
        let controller = self.engine.controller;
        let namespace = if controller.singleton.is_some() { "" } else { &object.key.namespace };
        let name = match &object.owner {
            _ if !object.is_managed => return None,
            Some(owner) => &owner.name,
            // Deleted with `--cascade=orphan`, a root leaves only its name.
            None => launcher::job(&object.key.name).filter(|_| object.key.kind.is_grant())?,
        };
        let mut candidates = controller.watches.iter().map(|watch| Key::new(watch.kind(), namespace, name));
        candidates.find(|key| self.is_root(key) && object.owner.as_ref().is_none_or(|owner| owner.is(key)))
    }

    fn concerned(&self, cache: &Cache, at: usize, object: &Rc<Object>) -> Vec<Key> {
        if matches!(self.engine.controller.watches[at], Watch::Templates) {
            return self.all_roots(cache, Some(&object.key.namespace));
        }
        let chain = std::iter::successors(Some(object), |object| cache.owner(object)).take(CHAIN);
        let roots = chain.map(|object| &object.key).filter(|key| self.is_root(key)).cloned();
        // A root also waits for what its predecessor left to go.
        roots.chain(cache.owner(object).is_none().then(|| self.made_for(object)).flatten()).collect()
    }

    fn log(&mut self, at: usize, error: &Error) {
        let (controller, kind) = (self.engine.controller.name.as_str(), self.engine.controller.watches[at].kind().name);
        let advice = match error.code() {
            // The API server no longer has the watch's position. A new list follows.
            Some(410) => return tracing::info!(controller, kind, "a watch expired; listing again"),
            Some(404) => "its CRD is not installed",
            Some(403) => "Rollcall lacks the permission",
            _ => "the API server is away",
        };
        self.engine.metrics.watch_failed(controller, kind);
        if self.states[at].last_error != advice {
            tracing::warn!(
                controller, namespace = self.namespace, %error,
                "cannot watch {kind}: {advice}; admission is not affected"
            );
            advice.clone_into(&mut self.states[at].last_error);
        }
    }
}
