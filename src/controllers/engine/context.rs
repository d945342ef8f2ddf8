//! The state that all parts of one engine share.

use super::{
    budget::{Budgets, Share},
    finished,
    followers::Followers,
    orphans,
    queue::Queue,
    rbac,
};
use crate::{
    base::settings::Settings,
    controllers::{
        metrics::Metrics,
        node_watch::Nodes,
        plan::{Controller, Countdown, Followed, Problem, Watch},
    },
    live::{
        cache::{Cache, Key, Kind, Object},
        cluster::{Cluster, Error, Selection},
    },
};
use k8s_openapi::jiff::Timestamp;
use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
};
use tokio::sync::watch;

/// The maximum size of the response to one query, in bytes.
const MAX_LIST_BYTES: usize = 4 << 20;

/// One controller, its cache, and the API server client.
pub struct Context<'a> {
    pub controller: &'static Controller,
    pub watches: Vec<Watch>,
    pub root_kinds: Vec<Kind>,
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    pub metrics: &'a Metrics,
    pub nodes: Nodes,
    /// The cache is in a channel so that a reconcile can wait until the cache reflects its writes.
    pub cache: watch::Sender<Cache>,
    /// This cache's share of each namespace's memory budget.
    pub share: RefCell<Share>,
    pub followers: RefCell<Followers>,
    /// The countdown of each root whose last plan had one.
    pub countdowns: RefCell<HashMap<Key, Countdown>>,
    /// The JobSets that are running again, and whose finished Jobs have yet to be brought back into the cache.
    pub restoring: RefCell<HashSet<Key>>,
    pub queue: Queue,
    /// When this engine started.
    pub started: Timestamp,
}

impl<'a> Context<'a> {
    /// A context with an empty cache.
    pub fn new(
        controller: &'static Controller,
        cluster: &'a Cluster,
        settings: &'a Settings,
        metrics: &'a Metrics,
        nodes: Nodes,
        budgets: Rc<Budgets>,
        queue: Queue,
    ) -> Self {
        Self {
            controller,
            watches: controller.all_watches(settings).into_iter().map(|(watch, _)| watch).collect(),
            root_kinds: controller.root_kinds(),
            cluster,
            settings,
            metrics,
            nodes,
            cache: Default::default(),
            share: Share::new(budgets, controller.name.as_str()).into(),
            followers: Default::default(),
            countdowns: Default::default(),
            restoring: Default::default(),
            queue,
            started: Timestamp::now(),
        }
    }

    /// The controller's name.
    pub fn name(&self) -> &'static str {
        self.controller.name.as_str()
    }

    /// Whether an object at `key` would be a root.
    pub fn is_root(&self, key: &Key) -> bool {
        self.root_kinds.contains(&key.kind)
    }

    /// Whether `object`, which is in the `cache`, must be deleted because it no longer has a root.
    pub fn is_abandoned(&self, cache: &Cache, object: &Object) -> bool {
        rbac::is_abandoned(cache, object, self.controller) || orphans::is_stale(object, self.controller)
    }

    /// The key of the controller's one root, if it is a singleton.
    pub fn singleton(&self) -> Option<Key> {
        Some(Key::new(*self.root_kinds.first()?, "", self.controller.singleton()?.name))
    }

    /// Records which objects `root` depends on, in addition to those that it owns.
    pub fn set_followed(&self, root: &Key, followed: Vec<Followed>) {
        self.followers.borrow_mut().set(root, followed);
    }

    /// Records which changes of `root` can be reconciled after a delay.
    pub fn set_countdown(&self, root: &Key, countdown: Option<Countdown>) {
        let mut countdowns = self.countdowns.borrow_mut();
        match countdown {
            Some(countdown) => countdowns.insert(root.clone(), countdown),
            None => countdowns.remove(root),
        };
    }

    /// The cached object at `key`.
    pub fn cached(&self, key: &Key) -> Option<Rc<Object>> {
        self.cache.borrow().get(key).cloned()
    }

    /// The object at `key`, unless its namespace is over its budget or its job is otherwise not fully cached.
    pub fn to_reconcile(&self, key: &Key) -> Option<Rc<Object>> {
        self.cached(key)
            .filter(|object| !self.share.borrow().is_over(&key.namespace) && !self.is_being_restored(object))
    }

    /// Whether `object` is a Job whose JobSet lacks some of its Jobs in the cache.
    pub fn is_being_restored(&self, object: &Object) -> bool {
        finished::job_set_key(object).is_some_and(|job_set| self.restoring.borrow().contains(&job_set))
    }

    /// Reads the object at `key` from the API server.
    pub async fn get_live(&self, key: &Key) -> Result<Option<Rc<Object>>, Problem> {
        let found = self.cluster.get(key).await.map_err(|error| problem(key, error))?;
        Ok(found.map(Rc::new))
    }

    /// Lists the objects of the `selection` from the API server.
    pub async fn list_live(&self, selection: Selection) -> Result<Vec<Rc<Object>>, Problem> {
        let all = Key::new(selection.kind, &selection.namespace, "");
        let mut list = self.cluster.list(selection);
        let mut found = Vec::new();
        let mut cost = 0;
        while let Some(object) = list.next().await.map_err(|error| problem(&all, error))? {
            cost += object.cost();
            if cost > MAX_LIST_BYTES {
                let (kind, mib) = (all.kind.name, MAX_LIST_BYTES >> 20);
                return Err(Problem::Invalid(format!(
                    "listing the job's {kind}s takes more than {mib} MiB: delete those that are no longer needed"
                )));
            }
            found.push(Rc::new(object));
        }
        Ok(found)
    }
}

/// Converts a failed request for `key` into the reconcile's error.
pub fn problem(key: &Key, error: Error) -> Problem {
    match error {
        Error::Refused { code, message } if !error.is_transient() => {
            Problem::Refused { key: key.clone(), code, message }
        }
        _ => Problem::Transient(format!("{key}: {error}")),
    }
}
