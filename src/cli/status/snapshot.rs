//! Reads one namespace, using only the permissions of Kubernetes' built-in `view` role.

use super::{
    kueue::{PendingWorkloads, WORKLOAD},
    target::Target,
};
use crate::{
    kinds::{JOB_KINDS, WORKLOADS, mpijob},
    live::{
        cache::{Cache, Key, Kind, Object},
        cluster::{self, Cluster, Selection, Selector},
        job::{Events, IncidentRecord, MENDED, NoOutline, RECORD_LABEL},
    },
};
use k8s_openapi::api::core::v1::Service;
use serde_json::Value;
use std::{
    collections::{BTreeSet, HashSet},
    rc::Rc,
};
use tokio::sync::OnceCell;

/// Why a job's status cannot be determined.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the {kind}s in namespace {namespace}: {source}")]
    Unreadable { kind: &'static str, namespace: String, source: cluster::Error },
    #[error("cannot list the {kind}s of all namespaces: {source}")]
    UnreadableEverywhere { kind: &'static str, source: cluster::Error },
    #[error("{target} is not in namespace {namespace}")]
    NotFound { target: String, namespace: String },
    #[error("cannot list the pods of {target}: {reason}")]
    NoOutline { target: String, reason: NoOutline },
    #[error("{0}")]
    TooLarge(String),
    #[error(
        "namespace {namespace} holds more than {mib} MiB of workloads, pods and Services: delete finished jobs and \
         large objects, or raise --namespace-budget"
    )]
    OverBudget { namespace: String, mib: u32 },
    #[error("cannot start the template renderer: {0}")]
    Renderer(#[from] std::io::Error),
}

impl Error {
    /// Whether the error may mean that `target` was deleted: none of its objects remain, except possibly the parent,
    /// which the caller cannot read.
    pub fn may_mean_absence_of(&self, target: &Target) -> bool {
        let parent = target.kind.kind;
        matches!(self, Self::Unreadable { kind, source, .. } if *kind == parent.name && is_optional(parent, source))
    }
}

/// A namespace, and how much memory reading it may take.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
    pub budget_mib: u32,
}

/// The objects of one namespace, read once.
pub struct Snapshot<'a> {
    cluster: &'a Cluster,
    pub namespace: &'a str,
    budget_mib: u32,
    pub cache: Cache,
    /// The total size of the cached objects, in bytes.
    cost: usize,
    /// The 403 error for an optional parent kind that the snapshot was read without.
    pub forbidden: Option<Error>,
    pub events: Events,
    pending_workloads: OnceCell<PendingWorkloads>,
}

impl<'a> Snapshot<'a> {
    /// Reads the objects that the view of a job needs. With a `target`, a label selector excludes other jobs' pods
    /// where possible.
    pub async fn read(scope: Scope<'a>, target: Option<&Target>) -> Result<Self, Error> {
        let Scope { cluster, namespace, budget_mib } = scope;
        let mut snapshot = Self {
            cluster,
            namespace,
            budget_mib,
            cache: Cache::default(),
            cost: 0,
            forbidden: None,
            events: Events::default(),
            pending_workloads: OnceCell::new(),
        };
        for kind in JOB_KINDS
            .iter()
            .map(|found| found.kind)
            .filter(|kind| target.is_none_or(|target| target.kind.kind == *kind))
        {
            match snapshot.add(kind, Selector::default()).await {
                Err(Error::Unreadable { source, .. }) if is_optional(kind, &source) => {
                    if source.code() == Some(403) {
                        snapshot.forbidden = Some(snapshot.unreadable(kind, source));
                    }
                }
                result => result?,
            }
        }
        if target.is_some_and(|target| target.kind.kind != Kind::JOB) {
            snapshot.add(Kind::JOB, Selector::default()).await?;
        }
        for kind in [Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::REPLICA_SET, Kind::SERVICE] {
            snapshot.add(kind, Selector::default()).await?;
        }
        snapshot.add(Kind::POD, Selector::Labels(target.map(Target::pod_selector).unwrap_or_default())).await?;
        // Incident records can be large and most jobs have none, so only their metadata is listed.
        let records = Selector::Labels(RECORD_LABEL.to_owned()).among(Kind::CONFIG_MAP, namespace);
        snapshot.add_selection(Selection { is_metadata_only: true, ..records }).await?;
        snapshot.events = snapshot.read_events().await?;
        Ok(snapshot)
    }

    /// The object of this kind and name.
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Rc<Object>> {
        self.cache.get(&Key::new(kind, self.namespace, name))
    }

    /// Fails if any object of the job at `parent` was too large to read. `owners` are the objects that create its pods.
    pub fn check_readable(&self, parent: &Key, owners: &[&Rc<Object>]) -> Result<(), Error> {
        let is_of_job = |link: &Rc<Object>| {
            link.key == *parent
                || link.owner.as_ref().is_some_and(|owner| owner.has_key(parent))
                || owners.iter().any(|owner| owner.uid == link.uid)
        };
        let too_large =
            self.cache.too_large_in(self.namespace).filter(|object| self.cache.chain(object).any(is_of_job));
        too_large.min_by_key(|object| &object.key).map_or(Ok(()), |object| Err(Error::TooLarge(object.too_large())))
    }

    /// The jobs that Kueue has not admitted. Empty if Kueue is not installed or the caller may not list Workloads.
    pub async fn pending_workloads(&self) -> &PendingWorkloads {
        let read = async || {
            let mut pending = PendingWorkloads::default();
            let mut list = self.cluster.list(Selector::default().among(WORKLOAD, self.namespace));
            while let Ok(Some(workload)) = list.next().await {
                pending.add(&workload, &self.cache);
            }
            pending
        };
        self.pending_workloads.get_or_init(read).await
    }

    /// Reads one ConfigMap. ConfigMaps are not listed, because they can be large.
    pub async fn config_map(&self, name: &str) -> Result<Option<Value>, Error> {
        let key = Key::new(Kind::CONFIG_MAP, self.namespace, name);
        self.cluster.get_json(&key).await.map_err(|source| self.unreadable(key.kind, source))
    }

    /// The incident record of the `target`, whose pods these `owners` create. A record left by an earlier job with
    /// the same name is ignored.
    pub async fn incident_record(&self, target: &Target, owners: &[&Rc<Object>]) -> Result<IncidentRecord, Error> {
        let name = IncidentRecord::name(&target.name);
        let Some(record) = self.get(Kind::CONFIG_MAP, &name) else { return Ok(IncidentRecord::default()) };
        let mut of_job = owners.iter().copied().chain(self.get(target.kind.kind, &target.name));
        let has_same_owner = |object: &Object| object.owner.is_some() && object.owner == record.owner;
        if !of_job.any(|object| record.is_owned_by(object) || has_same_owner(object)) {
            return Ok(IncidentRecord::default());
        }
        let record = self.config_map(&name).await?.as_ref().and_then(IncidentRecord::read);
        Ok(record.unwrap_or_default())
    }

    /// The UIDs of the pods that `service` selects, or `None` if it has no selector. This asks the API server, because
    /// the cache keeps only some labels.
    pub async fn selected_by(&self, service: &Object) -> Result<Option<HashSet<String>>, Error> {
        let Some(selector) = service.view::<Service>().and_then(|service| service.spec?.selector) else {
            return Ok(None);
        };
        let labels: Vec<String> = selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let pods = Selector::Labels(labels.join(",")).among(Kind::POD, self.namespace);
        let mut list = self.cluster.list(Selection { is_metadata_only: true, ..pods });
        let mut selected = HashSet::new();
        while let Some(pod) = list.next().await.map_err(|source| self.unreadable(Kind::POD, source))? {
            selected.extend(Some(pod.uid).filter(|uid| self.cache.has_uid(uid)));
        }
        Ok(Some(selected))
    }

    async fn add(&mut self, kind: Kind, selector: Selector) -> Result<(), Error> {
        self.add_selection(selector.among(kind, self.namespace)).await
    }

    async fn add_selection(&mut self, selection: Selection) -> Result<(), Error> {
        let kind = selection.kind;
        let mut list = self.cluster.list(selection);
        while let Some(object) = list.next().await.map_err(|source| self.unreadable(kind, source))? {
            self.cost += object.cost();
            if self.cost >> 20 >= self.budget_mib as usize {
                return Err(Error::OverBudget { namespace: self.namespace.to_owned(), mib: self.budget_mib });
            }
            self.cache.insert(Rc::new(object), 0);
        }
        Ok(())
    }

    async fn read_events(&self) -> Result<Events, Error> {
        let mut events = Events::default();
        for fields in ["type=Warning".to_owned(), format!("reason={MENDED}"), "reason=WithinBudget".to_owned()] {
            let mut list = self.cluster.list(Selector::Fields(fields).among(Kind::EVENT, self.namespace));
            while let Some(event) = list.next().await.map_err(|source| self.unreadable(Kind::EVENT, source))? {
                events.add(&event, &self.cache);
            }
        }
        Ok(events.still_standing(&self.cache))
    }

    fn unreadable(&self, kind: Kind, source: cluster::Error) -> Error {
        Error::Unreadable { kind: kind.name, namespace: self.namespace.to_owned(), source }
    }
}

/// The namespaces that contain a possible job, or a workload that may create the pods of one.
pub async fn namespaces_with_jobs(cluster: &Cluster) -> Result<BTreeSet<String>, Error> {
    let mut selections = Vec::from_iter(JOB_KINDS.iter().map(|found| Selection::all(found.kind, "")));
    for label in WORKLOADS.iter().map(|workload| Selector::Labels(workload.pod_label().to_owned())) {
        selections.extend([Kind::STATEFUL_SET, Kind::DEPLOYMENT].map(|kind| label.among(kind, "")));
    }
    let mut namespaces = BTreeSet::new();
    for selection in selections {
        let kind = selection.kind;
        let mut list = cluster.list(Selection { is_metadata_only: true, ..selection });
        loop {
            match list.next().await {
                Ok(Some(found)) => _ = namespaces.insert(found.key.namespace),
                Ok(None) => break,
                Err(error) if is_optional(kind, &error) => break,
                Err(source) => return Err(Error::UnreadableEverywhere { kind: kind.name, source }),
            }
        }
    }
    Ok(namespaces)
}

/// Whether a failure to list `kind` can be ignored. Another project's CRD may be missing or forbidden to the caller,
/// and the workloads created for its objects are enough to build the view.
fn is_optional(kind: Kind, error: &cluster::Error) -> bool {
    let is_needed = [Kind::JOB, Kind::STATEFUL_SET, Kind::DEPLOYMENT, mpijob::KIND].contains(&kind);
    error.code() == Some(404) || (error.code() == Some(403) && !is_needed)
}
