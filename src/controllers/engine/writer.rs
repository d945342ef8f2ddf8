//! The writes of one reconcile. Each write is counted, and tracked until the cache reflects it.

use super::context::{Context, problem};
use crate::{
    controllers::plan::Problem,
    live::{
        cache::{Cache, Key, Kind, Object},
        cluster::{Cluster, Error, Precondition},
    },
};
use serde::Serialize;
use serde_json::Value;
use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

/// How long a reconcile waits for the watches to deliver its own writes.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// All of the engine's writes to the cluster go through this type.
pub struct Writer<'a> {
    pub context: &'a Context<'a>,
    unseen: RefCell<Vec<Write>>,
    has_written: Cell<bool>,
}

enum Write {
    Changed { key: Key, version: String },
    Deleted { key: Key, uid: String },
}

impl<'a> Writer<'a> {
    /// A writer that has written nothing yet.
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, unseen: RefCell::default(), has_written: Cell::new(false) }
    }

    /// A server-side apply.
    pub async fn apply(&self, key: &Key, json: &Value) -> Result<(), Problem> {
        self.changed(key, self.count_write().apply(key, json).await)
    }

    /// A merge patch.
    pub async fn merge(&self, key: &Key, patch: &Value) -> Result<(), Problem> {
        self.changed(key, self.count_write().merge(key, None, patch).await)
    }

    /// A merge patch of the status subresource.
    pub async fn merge_status(&self, key: &Key, patch: &Value) -> Result<(), Problem> {
        self.changed(key, self.count_write().merge(key, Some("status"), patch).await)
    }

    /// Deletes this object, but not a newer object with the same name.
    pub async fn delete(&self, object: &Object, precondition: Precondition) -> Result<(), Problem> {
        self.count_write().delete(object, precondition).await.map_err(|error| problem(&object.key, error))?;
        self.unseen.borrow_mut().push(Write::Deleted { key: object.key.clone(), uid: object.uid.clone() });
        Ok(())
    }

    /// Evicts this pod, but not a newer pod with the same name.
    pub async fn evict(&self, pod: &Object) -> Result<(), Error> {
        self.count_write().evict(pod).await?;
        self.unseen.borrow_mut().push(Write::Deleted { key: pod.key.clone(), uid: pod.uid.clone() });
        Ok(())
    }

    /// Creates an object that this reconcile need not see in the cache.
    pub async fn create(&self, kind: Kind, namespace: &str, object: &impl Serialize) -> Result<(), Error> {
        self.count_write().create(kind, namespace, object).await
    }

    /// Waits until the cache reflects the writes so far, so that the next plan is not made from stale objects.
    pub async fn catch_up(&self) -> Result<(), Problem> {
        let mut unseen = self.unseen.take();
        let mut cache = self.context.cache.subscribe();
        let all_seen = cache.wait_for(|cache| {
            unseen.retain(|write| !write.shows_in(cache));
            unseen.is_empty()
        });
        match tokio::time::timeout(CATCH_UP_TIMEOUT, all_seen).await {
            Ok(_) => Ok(()),
            Err(_) => {
                Err(Problem::Transient("timed out waiting for the cache to reflect this reconcile's writes".to_owned()))
            }
        }
    }

    /// Whether any write has been requested.
    pub fn has_written(&self) -> bool {
        self.has_written.get()
    }

    /// Counts one write, and returns the client with which to send it.
    pub fn count_write(&self) -> &Cluster {
        self.has_written.set(true);
        self.context.metrics.wrote(self.context.name());
        self.context.cluster
    }

    fn changed(&self, key: &Key, result: Result<String, Error>) -> Result<(), Problem> {
        let version = result.map_err(|error| problem(key, error))?;
        self.unseen.borrow_mut().push(Write::Changed { key: key.clone(), version });
        Ok(())
    }
}

impl Write {
    fn shows_in(&self, cache: &Cache) -> bool {
        match self {
            Self::Changed { key, version } => match cache.get(key) {
                // Versions of one object are decimal numbers that only grow.
                Some(found) => (found.version.len(), &found.version) >= (version.len(), version),
                // The engine creates no pods. A pod that it has patched was in the cache, and so has been deleted
                // since.
                None => key.kind == Kind::POD,
            },
            Self::Deleted { key, uid } => cache.get(key).is_none_or(|found| found.uid != *uid || found.is_deleting),
        }
    }
}
