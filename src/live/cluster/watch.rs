//! List and watch. kube's watcher is not used, because it fully decodes every page and every object.

use super::{
    error::Error,
    list::{List, PAGE_SIZE, Selection},
    reply::{Reply, Status},
};
use crate::live::{cache::Object, splitter::Piece};
use futures::{StreamExt, stream::LocalBoxStream};
use kube::{
    Client,
    runtime::{WatchStreamExt, watcher::Event},
};
use serde::Deserialize;
use std::time::Duration;

/// The API server closes a watch after this many seconds, and the watch is then restarted.
const WATCH_SECONDS: u32 = 290;
/// A watch that stays silent past its own timeout has lost its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// The page size after a timeout. The API server aborts a page after a minute, which huge objects can exceed.
const SMALL_PAGE_SIZE: u32 = 8;

/// What one watch delivers.
pub type WatchEvent = Result<Event<Object>, Error>;

struct Watch {
    client: Client,
    selection: Selection,
    page_size: u32,
    stage: Stage,
}

enum Stage {
    Unlisted,
    Listing(Box<List>),
    /// Every change up to this version has been delivered.
    Listed {
        version: String,
        changes: Option<Box<Reply>>,
    },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "UPPERCASE")]
enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// Lists the selection and then watches it. The stream never ends, and backs off after each error.
pub fn stream(client: Client, selection: Selection) -> LocalBoxStream<'static, WatchEvent> {
    let watch = Watch { client, selection, page_size: PAGE_SIZE, stage: Stage::Unlisted };
    let events = futures::stream::unfold(watch, async |mut watch| {
        loop {
            if let Some(event) = watch.step().await.transpose() {
                return Some((event, watch));
            }
        }
    });
    events.default_backoff().boxed_local()
}

impl Watch {
    async fn step(&mut self) -> Result<Option<Event<Object>>, Error> {
        match std::mem::replace(&mut self.stage, Stage::Unlisted) {
            Stage::Unlisted => {
                self.stage =
                    Stage::Listing(List::new(self.client.clone(), self.selection.clone(), self.page_size).into());
                Ok(Some(Event::Init))
            }
            Stage::Listing(mut list) => match list.next().await {
                Ok(Some(object)) => {
                    self.stage = Stage::Listing(list);
                    Ok(Some(Event::InitApply(object)))
                }
                Ok(None) => {
                    self.page_size = PAGE_SIZE;
                    self.stage = Stage::Listed { version: list.version(), changes: None };
                    Ok(Some(Event::InitDone))
                }
                Err(error) => {
                    if list.is_in_page() || error.code() == Some(504) {
                        self.page_size = SMALL_PAGE_SIZE;
                    }
                    Err(error)
                }
            },
            Stage::Listed { mut version, mut changes } => {
                let event = self.next_change(&mut version, &mut changes).await;
                // 410 Gone means that the API server no longer has the changes since this version, so a new list is
                // needed.
                if !event.as_ref().is_err_and(|error| error.code() == Some(410)) {
                    self.stage = Stage::Listed { version, changes };
                }
                event
            }
        }
    }

    /// Reads one change and advances `version`. `changes` is left empty when the response has ended.
    async fn next_change(
        &self,
        version: &mut String,
        changes: &mut Option<Box<Reply>>,
    ) -> Result<Option<Event<Object>>, Error> {
        let mut reply = match changes.take() {
            Some(reply) => reply,
            None => self.selection.watch(&self.client, version, WATCH_SECONDS).await?.into(),
        };
        // Proxies close idle connections, which is not an error. If the API server is down, the next request fails.
        let Ok(Some(Piece::Object(found))) = reply.next(IDLE_TIMEOUT).await else { return Ok(None) };
        let Ok(Some(Piece::Envelope(envelope))) = reply.next(IDLE_TIMEOUT).await else { return Ok(None) };
        let change = serde_json::from_slice(&envelope)?;
        if let Change::Error = change {
            let Status { code, message } = serde_json::from_slice(&found.json)?;
            return Err(Error::Refused { code, message });
        }
        let object = self.selection.reduce(found)?;
        version.clone_from(&object.version);
        *changes = Some(reply);
        Ok(match change {
            Change::Added | Change::Modified => Some(Event::Apply(object)),
            Change::Deleted => Some(Event::Delete(object)),
            Change::Bookmark | Change::Error => None,
        })
    }
}
