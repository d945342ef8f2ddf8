//! Which jobs have an incident record, and which nodes their new pods should avoid.
//!
//! A watch fills the index in every replica, and admission reads it from memory. Without controllers it stays empty.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock},
};

/// Tenants can create any number of records. Those beyond this many bytes in one namespace are left out.
const NAMESPACE_BYTES: usize = 1 << 20;
/// The memory that a name takes in addition to its text.
const NAME_OVERHEAD: usize = 64;

/// The [`Records`] that admission and the controllers share.
#[derive(Clone, Debug, Default)]
pub struct RecordIndex(Arc<RwLock<Records>>);

/// The nodes that each job avoids, by namespace.
#[derive(Debug, Default)]
pub struct Records(HashMap<String, NamespaceRecords>);

#[derive(Debug, Default)]
struct NamespaceRecords {
    by_job: HashMap<String, Vec<String>>,
    bytes: usize,
}

impl RecordIndex {
    /// The nodes that the `job`'s new pods should avoid. `None` if the job has no record.
    pub fn avoided_nodes(&self, namespace: &str, job: &str) -> Option<Vec<String>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).0.get(namespace)?.by_job.get(job).cloned()
    }

    /// Changes the records. Admission waits meanwhile.
    pub fn update(&self, change: impl FnOnce(&mut Records)) {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Records {
    /// Adds or replaces the record of a `job`.
    pub fn insert(&mut self, namespace: &str, job: &str, avoided_nodes: Vec<String>) {
        self.remove(namespace, job);
        let records = self.0.entry(namespace.to_owned()).or_default();
        let bytes = records.bytes + cost(job, &avoided_nodes);
        if bytes <= NAMESPACE_BYTES {
            records.bytes = bytes;
            records.by_job.insert(job.to_owned(), avoided_nodes);
        }
    }

    /// Removes the record of a `job`, if it has one.
    pub fn remove(&mut self, namespace: &str, job: &str) {
        let Some(records) = self.0.get_mut(namespace) else { return };
        records.bytes -= records.by_job.remove(job).map_or(0, |nodes| cost(job, &nodes));
        if records.by_job.is_empty() {
            self.0.remove(namespace);
        }
    }

    /// Replaces the records of `namespace`, or of all namespaces if that is empty, with those that have been `listed`.
    pub fn replace(&mut self, namespace: &str, listed: Self) {
        self.0.retain(|other, _| !namespace.is_empty() && other != namespace);
        self.0.extend(listed.0);
    }
}

fn cost(job: &str, nodes: &[String]) -> usize {
    nodes.iter().map(String::len).chain([job.len()]).map(|length| length + NAME_OVERHEAD).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_namespace_takes_nothing_from_another_and_has_room_after_a_deletion() {
        let index = RecordIndex::default();
        let add = |namespace, job: &str| {
            index.update(|records| records.insert(namespace, job, vec!["n".repeat(250)]));
            index.avoided_nodes(namespace, job).is_some()
        };
        let kept = (0..10_000).filter(|number| add("full", &format!("{number:04}"))).count();
        assert!((1000..5000).contains(&kept) && add("other", "j"));
        index.update(|records| records.remove("full", "0000"));
        assert!(add("full", "next"));

        index.update(|records| records.replace("full", Records::default()));
        assert!(index.avoided_nodes("full", "next").is_none() && index.avoided_nodes("other", "j").is_some());
    }
}
