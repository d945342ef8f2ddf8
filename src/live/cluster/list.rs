//! A list, read one object at a time.

use super::{
    error::Error,
    reply::{REQUEST_TIMEOUT, Reply, requests, truncated_reply},
};
use crate::live::{
    cache::{Kind, Object},
    splitter::{Framing, Piece, RawObject},
};
use kube::{
    Client,
    api::{ListMeta, ListParams, WatchParams},
};
use serde::Deserialize;

/// The number of objects per list request. Paging only protects the API server: Rollcall never holds a whole page.
pub const PAGE_SIZE: u32 = 200;

/// Which objects a list or a watch is for.
#[derive(Clone)]
pub struct Selection {
    pub kind: Kind,
    /// Empty for all namespaces, and for cluster-scoped kinds.
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    /// Whether the API server is to send only metadata, so that the objects are [`Object::unread`].
    pub is_metadata_only: bool,
}

impl Selection {
    /// Every object of this kind in `namespace`.
    pub fn all(kind: Kind, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        Self { kind, namespace, labels: String::new(), fields: String::new(), is_metadata_only: false }
    }

    /// Starts a watch of the changes after `version`.
    pub(super) async fn watch(&self, client: &Client, version: &str, seconds: u32) -> Result<Reply, Error> {
        let params = WatchParams::default().labels(&self.labels).fields(&self.fields).timeout(seconds);
        let requests = requests(self.kind, &self.namespace);
        let request = match self.is_metadata_only {
            true => requests.watch_metadata(&params, version),
            false => requests.watch(&params, version),
        };
        Reply::to(client, request, self.kind, Framing::Watch).await
    }

    async fn page(&self, client: &Client, size: u32, continue_token: Option<String>) -> Result<Reply, Error> {
        let params = ListParams::default().labels(&self.labels).fields(&self.fields).limit(size);
        let params = ListParams { continue_token, ..params };
        let requests = requests(self.kind, &self.namespace);
        let request = if self.is_metadata_only { requests.list_metadata(&params) } else { requests.list(&params) };
        Reply::to(client, request, self.kind, Framing::List).await
    }

    pub(super) fn reduce(&self, found: RawObject) -> Result<Object, Error> {
        Ok(if self.is_metadata_only { Object::unread(self.kind, &found) } else { Object::new(self.kind, &found) }?)
    }
}

/// A list that is being read.
pub struct List {
    client: Client,
    selection: Selection,
    page_size: u32,
    page: Option<Reply>,
    /// The metadata of the last complete page.
    last: Option<ListMeta>,
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
}

impl List {
    pub(super) fn new(client: Client, selection: Selection, page_size: u32) -> Self {
        Self { client, selection, page_size, page: None, last: None }
    }

    /// The next object, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Object>, Error> {
        loop {
            let Some(page) = &mut self.page else {
                let token =
                    self.last.as_ref().and_then(|last| last.continue_.clone()).filter(|token| !token.is_empty());
                if self.last.is_some() && token.is_none() {
                    return Ok(None);
                }
                self.page = Some(self.selection.page(&self.client, self.page_size, token).await?);
                continue;
            };
            match page.next(REQUEST_TIMEOUT).await?.ok_or_else(truncated_reply)? {
                Piece::Object(found) => return self.selection.reduce(found).map(Some),
                Piece::Envelope(json) => self.last = Some(serde_json::from_slice::<Page>(&json)?.metadata),
            }
            if let Some(page) = self.page.take() {
                page.discard().await?;
            }
        }
    }

    /// The `resourceVersion` of the list.
    pub(super) fn version(&self) -> String {
        self.last.as_ref().and_then(|last| last.resource_version.clone()).unwrap_or_default()
    }

    /// Whether a page has been only partly received.
    pub(super) fn is_in_page(&self) -> bool {
        self.page.is_some()
    }
}
