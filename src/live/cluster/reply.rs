//! Streams one API server response. A response is never buffered whole, because tenants control its size.

use super::error::{Error, within};
use crate::live::{
    cache::{Kind, limits},
    splitter::{Framing, JsonSplitter, Piece, RawObject},
};
use http_body_util::BodyExt;
use hyper::body::{Buf, Bytes};
use kube::{
    Client,
    api::{ApiResource, DynamicObject},
    client::Body,
    core::{GroupVersionKind, Resource, request},
};
use serde::Deserialize;
use std::time::Duration;

/// The timeout for a request, and for a pause between two chunks of a list.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of an error response is read. The response can quote the object and list an error for every field.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// The result of kube's request builder.
pub type Request = Result<hyper::Request<Vec<u8>>, request::Error>;

/// The request builder for this kind. An empty `namespace` means all namespaces, or a cluster-scoped kind.
pub fn requests(kind: Kind, namespace: &str) -> request::Request {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group(), kind.version(), kind.name));
    request::Request::new(DynamicObject::url_path(&resource, Some(namespace).filter(|name| !name.is_empty())))
}

/// The body of a successful response.
pub struct Reply {
    body: Body,
    unread: Bytes,
    splitter: JsonSplitter,
}

/// The `Status` that the API server sends in place of an object when a request fails.
#[derive(Deserialize)]
pub struct Status {
    pub code: u16,
    #[serde(default)]
    pub message: String,
}

impl Reply {
    /// Sends a `request` for objects of this kind, and waits for the reply to begin.
    pub async fn to(client: &Client, request: Request, kind: Kind, framing: Framing) -> Result<Self, Error> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let (head, body) = within(REQUEST_TIMEOUT, client.send(request.map(Body::from))).await?.into_parts();
        let mut reply =
            Self { body, unread: Bytes::new(), splitter: JsonSplitter::new(framing, limits::max_bytes(kind)) };
        if head.status.is_success() {
            return Ok(reply);
        }
        Err(Error::Refused { code: head.status.as_u16(), message: reply.error_message().await? })
    }

    /// The next piece, or `None` at the end. Fails if no data arrives for `idle_timeout`.
    pub async fn next(&mut self, idle_timeout: Duration) -> Result<Option<Piece>, Error> {
        loop {
            let mut rest = &self.unread[..];
            let piece = self.splitter.next(&mut rest);
            self.unread.advance(self.unread.len() - rest.len());
            if piece.is_some() || !self.receive(idle_timeout).await? {
                return Ok(piece);
            }
        }
    }

    /// The next bytes of a response that is not JSON, or `None` at the end.
    pub async fn next_bytes(&mut self, idle_timeout: Duration) -> Result<Option<Bytes>, Error> {
        Ok(self.receive(idle_timeout).await?.then(|| std::mem::take(&mut self.unread)))
    }

    /// The one object of the reply.
    pub async fn single(mut self) -> Result<RawObject, Error> {
        let Some(Piece::Object(object)) = self.next(REQUEST_TIMEOUT).await? else { return Err(truncated_reply()) };
        self.discard().await?;
        Ok(object)
    }

    /// Reads to the end, so that the connection can be used again.
    pub async fn discard(mut self) -> Result<(), Error> {
        while self.receive(REQUEST_TIMEOUT).await? {}
        Ok(())
    }

    /// Replaces the buffered chunk with the next one. Returns whether there was another chunk.
    async fn receive(&mut self, idle_timeout: Duration) -> Result<bool, Error> {
        self.unread = Bytes::new();
        let Some(frame) = within(idle_timeout, async { self.body.frame().await.transpose() }).await? else {
            return Ok(false);
        };
        self.unread = frame.into_data().unwrap_or_default();
        Ok(true)
    }

    /// The message of a `Status`, or else the beginning of whatever was sent.
    async fn error_message(&mut self) -> Result<String, Error> {
        let mut text = Vec::new();
        while text.len() < MAX_ERROR_BYTES && self.receive(REQUEST_TIMEOUT).await? {
            text.extend(self.unread.iter().take(MAX_ERROR_BYTES - text.len()));
        }
        let status = serde_json::from_slice::<Status>(&text);
        Ok(status.map_or_else(|_| String::from_utf8_lossy(&text).into_owned(), |found| found.message).trim().to_owned())
    }
}

/// The error for a reply that has ended too early.
pub fn truncated_reply() -> Error {
    Error::Unreachable("the response was truncated".to_owned())
}
