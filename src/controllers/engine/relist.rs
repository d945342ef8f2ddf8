//! Lists one namespace again while the watches run, to find out whether it now fits its budget, or to
//! restore objects that were dropped from the cache.

use crate::live::{
    cache::{Key, Object},
    cluster::{Cluster, Error, Selection},
};
use futures::{
    StreamExt,
    stream::{self, LocalBoxStream},
};
use std::collections::HashSet;
use tokio::time::Instant;

/// An object, and the index of the watch that selects it.
pub type Listed = Result<(usize, Object), Error>;

/// A list of everything that the watches select in one namespace.
pub struct Relist {
    pub namespace: String,
    pub began: Instant,
    objects: LocalBoxStream<'static, Listed>,
    /// The keys that each watch has delivered since the list started. The list may have a stale or deleted version of
    /// these.
    superseded: HashSet<(usize, Key)>,
}

impl Relist {
    /// Starts the list. `selections` are the watches' selections with their indices, in the order in which to list them.
    pub fn start(cluster: &Cluster, selections: &[(usize, Selection)], namespace: String) -> Self {
        let lists = selections.iter().map(|&(watch, ref selection)| {
            let list = cluster.list(Selection { namespace: namespace.clone(), ..selection.clone() });
            stream::try_unfold(list, move |mut list| async move {
                Ok(list.next().await?.map(|object| ((watch, object), list)))
            })
        });
        let objects = stream::iter(Vec::from_iter(lists)).flatten().boxed_local();
        Self { namespace, began: Instant::now(), objects, superseded: HashSet::new() }
    }

    /// Records that a watch has delivered the object at `key`, or its deletion.
    pub fn supersede(&mut self, watch: usize, key: &Key) {
        if key.namespace == self.namespace {
            self.superseded.insert((watch, key.clone()));
        }
    }

    /// The next object that no watch has delivered, or `None` after the last.
    pub async fn next(&mut self) -> Option<Listed> {
        loop {
            match self.objects.next().await? {
                Ok((watch, object)) if self.superseded.contains(&(watch, object.key.clone())) => {}
                listed => return Some(listed),
            }
        }
    }
}
