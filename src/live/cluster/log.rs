//! Streams a container's log. Only `rollcall logs` does this, with the caller's own permissions.

use super::{
    error::Error,
    reply::{REQUEST_TIMEOUT, Reply, requests},
};
use crate::live::{cache::Key, splitter::Framing};
use hyper::body::Bytes;
use kube::{Client, api::LogParams};
use std::time::Duration;

/// A log that is being read.
pub struct Log {
    reply: Reply,
    idle_timeout: Duration,
}

impl Log {
    pub(super) async fn open(client: &Client, pod: &Key, params: &LogParams) -> Result<Self, Error> {
        let request = requests(pod.kind, &pod.namespace).logs(&pod.name, params);
        let reply = Reply::to(client, request, pod.kind, Framing::Single).await?;
        Ok(Self { reply, idle_timeout: if params.follow { Duration::MAX } else { REQUEST_TIMEOUT } })
    }

    /// The next bytes of the log, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        self.reply.next_bytes(self.idle_timeout).await
    }
}
