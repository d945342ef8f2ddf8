//! The API server client, used by the controllers and by the CLI commands that read a cluster.

mod error;
mod list;
mod log;
mod reply;
mod watch;

pub use error::{Error, within};
pub use list::{List, Selection};
pub use log::Log;
pub use watch::WatchEvent;

use super::{
    cache::{Key, Kind, Object, limits},
    splitter::{Framing, RawObject},
};
use futures::stream::LocalBoxStream;
use hyper::header::{ACCEPT, HeaderValue};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, Config,
    api::{DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions},
    config::KubeConfigOptions,
};
use reply::{REQUEST_TIMEOUT, Reply, Request, requests};
use serde::Serialize;
use serde_json::{Value, json};
use std::time::Duration;

/// The delay before a failed request to the API server is retried.
pub const RETRY_DELAY: Duration = Duration::from_secs(2);
const FIELD_MANAGER: &str = "rollcall";
/// A watch that tries to reconnect to an unreachable API server sees no changes for this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Asks for a reply with nothing but the object's metadata.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// A label or field selector for a list. The default selects every object.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Labels(String),
    Fields(String),
}

impl Default for Selector {
    fn default() -> Self {
        Self::Labels(String::new())
    }
}

impl Selector {
    /// Applies the selector to the objects of this kind in `namespace`.
    pub fn among(&self, kind: Kind, namespace: &str) -> Selection {
        match self {
            Self::Labels(labels) => Selection { labels: labels.clone(), ..Selection::all(kind, namespace) },
            Self::Fields(fields) => Selection { fields: fields.clone(), ..Selection::all(kind, namespace) },
        }
    }
}

/// The precondition of a delete request. Both variants protect a newer object that has the same name.
#[derive(Clone, Copy)]
pub enum Precondition {
    SameUid,
    SameVersion,
}

/// A connection to the API server.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    /// A client that does not retry. The API server refuses an eviction with 429, which `client` retries for minutes.
    eviction_client: Client,
    /// The username with which the API server authenticates Rollcall.
    pub user: String,
}

impl Cluster {
    /// Retries until the connection succeeds, and logs the error whenever it changes.
    pub async fn connect() -> Self {
        let mut logged = String::new();
        loop {
            let error = match Self::try_connect().await {
                Ok(cluster) => return cluster,
                Err(error) => error.to_string(),
            };
            if error != logged {
                tracing::warn!(error, "the controllers are waiting for a cluster; admission is not affected");
                logged = error;
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    async fn try_connect() -> Result<Self, Box<dyn std::error::Error>> {
        let mut config = Config::infer().await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let client = Client::try_from(config.clone())?;
        config.default_retry = false;
        let eviction_client = Client::try_from(config)?;
        let reviews = Api::<SelfSubjectReview>::all(client.clone());
        let review =
            within(REQUEST_TIMEOUT, reviews.create(&PostParams::default(), &SelfSubjectReview::default())).await?;
        let user = review.status.and_then(|status| status.user_info?.username).unwrap_or_default();
        tracing::info!(user, "connected to the API server");
        Ok(Self { client, eviction_client, user })
    }

    /// A client for the user's kubeconfig, in `context` or else the current context. No request is made.
    pub async fn of_user(context: Option<&str>) -> Result<Self, Error> {
        let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
        let mut config = match Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            Err(_) if let (None, Ok(in_pod)) = (context, Config::incluster()) => in_pod,
            Err(error) => return Err(Error::Unreachable(error.to_string())),
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let client = Client::try_from(config)?;
        Ok(Self { eviction_client: client.clone(), client, user: String::new() })
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The underlying client, for requests made outside the engine.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Lists the selection and then watches it. The stream never ends, and backs off after each error.
    pub fn watch(&self, selection: Selection) -> LocalBoxStream<'static, WatchEvent> {
        watch::stream(self.client(), selection)
    }

    /// Starts a list that yields one object at a time. The caller decides how many objects to keep.
    pub fn list(&self, selection: Selection) -> List {
        List::new(self.client(), selection, list::PAGE_SIZE)
    }

    /// The log of one of this `pod`'s containers.
    pub async fn log(&self, pod: &Key, params: &LogParams) -> Result<Log, Error> {
        Log::open(&self.client, pod, params).await
    }

    /// The object at `key`, if there is one.
    pub async fn get(&self, key: &Key) -> Result<Option<Object>, Error> {
        Ok(self.get_raw(key).await?.map(|found| Object::new(key.kind, &found)).transpose()?)
    }

    /// The object at `key` with what an [`Object`] leaves out, such as a ConfigMap's data.
    pub async fn get_json(&self, key: &Key) -> Result<Option<Value>, Error> {
        let Some(found) = self.get_raw(key).await? else { return Ok(None) };
        if found.is_truncated || found.values > limits::max_values(key.kind, true) {
            return Err(Error::TooLarge(format!("{key} {}", limits::too_large(key.kind, true))));
        }
        Ok(Some(serde_json::from_slice(&found.json)?))
    }

    async fn get_raw(&self, key: &Key) -> Result<Option<RawObject>, Error> {
        let request = requests(key.kind, &key.namespace).get(&key.name, &GetParams::default());
        match self.send(key.kind, request).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => Ok(Some(reply?.single().await?)),
        }
    }

    /// A server-side apply, which takes over any field that another manager holds. Returns the new version.
    pub async fn apply(&self, key: &Key, json: &Value) -> Result<String, Error> {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        self.write(key.kind, requests(key.kind, &key.namespace).patch(&key.name, &params, &Patch::Apply(json))).await
    }

    /// A merge patch of the object, or of its `subresource`. Returns the new version.
    pub async fn merge(&self, key: &Key, subresource: Option<&str>, json: &Value) -> Result<String, Error> {
        let requests = requests(key.kind, &key.namespace);
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let mut request = match subresource {
            Some(part) => requests.patch_subresource(part, &key.name, &params, &Patch::Merge(json)),
            None => requests.patch(&key.name, &params, &Patch::Merge(json)),
        };
        if let Ok(request) = &mut request {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        }
        self.write(key.kind, request).await
    }

    async fn write(&self, kind: Kind, request: Request) -> Result<String, Error> {
        let written = self.send(kind, request).await?.single().await?;
        Ok(Object::unread(kind, &written)?.version)
    }

    /// Creates an object, which fails if it exists.
    pub async fn create(&self, kind: Kind, namespace: &str, object: &impl Serialize) -> Result<(), Error> {
        self.post(kind, namespace, object, false).await
    }

    /// Runs a server-side dry run: the API server validates and admits the object, but does not store it.
    pub async fn dry_run(&self, kind: Kind, namespace: &str, object: &impl Serialize) -> Result<(), Error> {
        self.post(kind, namespace, object, true).await
    }

    async fn post(&self, kind: Kind, namespace: &str, object: &impl Serialize, dry_run: bool) -> Result<(), Error> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run };
        self.send(kind, requests(kind, namespace).create(&params, serde_json::to_vec(object)?)).await?.discard().await
    }

    /// Deletes an object. Succeeds if the object was already deleted.
    pub async fn delete(&self, found: &Object, precondition: Precondition) -> Result<(), Error> {
        let resource_version = match precondition {
            Precondition::SameUid => None,
            Precondition::SameVersion => Some(found.version.clone()),
        };
        // By default a Job's pods would be orphaned.
        let params =
            DeleteParams::background().preconditions(Preconditions { uid: Some(found.uid.clone()), resource_version });
        let Key { kind, namespace, name } = &found.key;
        match self.send(*kind, requests(*kind, namespace).delete(name, &params)).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            reply => reply?.discard().await,
        }
    }

    /// Evicts this pod, but not a newer pod with the same name. Unlike a deletion, an eviction respects
    /// PodDisruptionBudgets and sets the condition `DisruptionTarget`.
    pub async fn evict(&self, pod: &Object) -> Result<(), Error> {
        let Key { kind, namespace, name } = &pod.key;
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let body = serde_json::to_vec(&eviction)?;
        let request = requests(*kind, namespace).create_subresource("eviction", name, &PostParams::default(), body);
        Reply::to(&self.eviction_client, request, *kind, Framing::Single).await?.discard().await
    }

    /// Deletes whatever the label `selector` selects.
    pub async fn delete_labelled(&self, kind: Kind, namespace: &str, selector: &str) -> Result<(), Error> {
        let selection = ListParams::default().labels(selector);
        let request = requests(kind, namespace).delete_collection(&DeleteParams::background(), &selection);
        self.send(kind, request).await?.discard().await
    }

    async fn send(&self, kind: Kind, request: Request) -> Result<Reply, Error> {
        Reply::to(&self.client, request, kind, Framing::Single).await
    }
}
