//! The controllers' requests to the API server.

use super::{
    RETRY,
    object::{Key, Kind, Object},
};
use futures::{StreamExt, stream::LocalBoxStream};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, Config,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use serde_json::{Value, json};
use std::time::Duration;

const FIELD_MANAGER: &str = "rollcall";
const TIMEOUT: Duration = Duration::from_secs(30);
/// A watch that reconnects to an API server that has gone is blind for this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A page is decoded whole, so its size bounds the memory that a list takes.
const PAGE: u32 = 200;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message.trim().to_owned() },
            error => {
                let cause =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
                Self::Unreachable(cause.map(ToString::to_string).unwrap_or_default())
            }
        }
    }
}

impl From<watcher::Error> for Error {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => kube::Error::Api(status).into(),
            other => Self::Unreachable(other.to_string()),
        }
    }
}

/// kube sets no deadline of its own, and a network that drops packets would hold a request for ever.
pub async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let answer = tokio::time::timeout(limit, request).await;
    Ok(answer.map_err(|_| Error::Unreachable(format!("no answer in {} s", limit.as_secs())))??)
}

pub struct Cluster {
    client: Client,
    /// Who Rollcall is to the API server.
    pub user: String,
}

impl Cluster {
    /// Tries until it succeeds.
    pub async fn connect() -> Self {
        let mut logged = String::new();
        loop {
            match Self::try_connect().await {
                Ok(cluster) => return cluster,
                Err(error) if error == logged => {}
                Err(error) => {
                    tracing::warn!(error, "the controllers are waiting for a cluster; admission is not affected");
                    logged = error;
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn try_connect() -> Result<Self, String> {
        let mut config = Config::infer().await.map_err(|error| error.to_string())?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let client = Client::try_from(config).map_err(|error| error.to_string())?;
        let (reviews, params) = (Api::<SelfSubjectReview>::all(client.clone()), PostParams::default());
        let review = within(TIMEOUT, reviews.create(&params, &SelfSubjectReview::default()))
            .await
            .map_err(|error| error.to_string())?;
        let user = review.status.and_then(|status| status.user_info?.username).unwrap_or_default();
        tracing::info!(user, "connected to the API server");
        Ok(Self { client, user })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        let (group, version) = kind.api_version.split_once('/').unwrap_or(("", kind.api_version));
        let resource = ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(group, version, kind.name));
        if namespace.is_empty() {
            Api::all_with(self.client(), &resource)
        } else {
            Api::namespaced_with(self.client(), namespace, &resource)
        }
    }

    /// Never ends, and pauses after each error.
    pub fn watch(
        &self,
        kind: Kind,
        namespace: &str,
        config: watcher::Config,
    ) -> LocalBoxStream<'static, Result<watcher::Event<Object>, Error>> {
        use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};
        let events = watcher(self.api(kind, namespace), config.page_size(PAGE)).map(move |event| {
            Ok(match event? {
                Apply(found) => Apply(object(kind, found)),
                Delete(found) => Delete(object(kind, found)),
                InitApply(found) => InitApply(object(kind, found)),
                Init => Init,
                InitDone => InitDone,
            })
        });
        let paced = futures::stream::unfold((events.boxed_local(), false), async |(mut events, failed)| {
            if failed {
                tokio::time::sleep(RETRY).await;
            }
            let event = events.next().await?;
            let failed = event.is_err();
            Some((event, (events, failed)))
        });
        paced.boxed_local()
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Object>, Error> {
        Ok(within(TIMEOUT, self.api(key.kind, &key.namespace).get_opt(&key.name))
            .await?
            .map(|found| object(key.kind, found)))
    }

    pub async fn apply(&self, key: &Key, json: &Value) -> Result<Object, Error> {
        let (api, params) = (self.api(key.kind, &key.namespace), PatchParams::apply(FIELD_MANAGER).force());
        Ok(object(key.kind, within(TIMEOUT, api.patch(&key.name, &params, &Patch::Apply(json))).await?))
    }

    /// A merge patch of the object, or of its `subresource`.
    pub async fn merge(&self, key: &Key, subresource: Option<&str>, json: &Value) -> Result<Object, Error> {
        let (api, patch) = (self.api(key.kind, &key.namespace), Patch::Merge(json));
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let patched = match subresource {
            Some(subresource) => {
                within(TIMEOUT, api.patch_subresource(subresource, &key.name, &params, &patch)).await?
            }
            None => within(TIMEOUT, api.patch(&key.name, &params, &patch)).await?,
        };
        Ok(object(key.kind, patched))
    }

    pub async fn create(&self, kind: Kind, namespace: &str, mut json: Value) -> Result<(), Error> {
        (json["apiVersion"], json["kind"]) = (kind.api_version.into(), kind.name.into());
        let new: DynamicObject = serde_json::from_value(json).map_err(kube::Error::SerdeError)?;
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false };
        within(TIMEOUT, self.api(kind, namespace).create(&params, &new)).await.map(drop)
    }

    /// Deletes this very object, and not another that has taken its name. With `as_seen`, only if it has not changed.
    pub async fn delete(&self, found: &Object, as_seen: bool) -> Result<(), Error> {
        let same =
            Preconditions { uid: Some(found.uid.clone()), resource_version: as_seen.then(|| found.version.clone()) };
        // A Job's pods would be orphaned by default.
        let (api, params) =
            (self.api(found.key.kind, &found.key.namespace), DeleteParams::background().preconditions(same));
        match within(TIMEOUT, api.delete(&found.key.name, &params)).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn delete_labelled(&self, kind: Kind, namespace: &str, selector: &str) -> Result<(), Error> {
        let (api, selection) = (self.api(kind, namespace), ListParams::default().labels(selector));
        within(TIMEOUT, api.delete_collection(&DeleteParams::background(), &selection)).await.map(drop)
    }
}

fn object(kind: Kind, mut found: DynamicObject) -> Object {
    found.metadata.managed_fields = None;
    let mut json = found.data;
    // The items of a list come without their kind.
    (json["apiVersion"], json["kind"], json["metadata"]) =
        (kind.api_version.into(), kind.name.into(), json!(found.metadata));
    Object::new(kind, json)
}
