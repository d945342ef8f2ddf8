//! A job's files, rendered beside the passes so that a slow template holds up no grant.

use super::pass::Pass;
use crate::{
    files::{self, Files},
    names::digest,
    reconcile::{
        object::Kind,
        plan::{FilesRequest, Wanted},
    },
};
use serde_json::json;
use std::{
    io,
    time::{Duration, Instant},
};
use tokio::{sync::Semaphore, task::JoinHandle, time::timeout};

/// One renderer at a time, because its memory counts against the pod's.
static TURN: Semaphore = Semaphore::const_new(1);
/// How long a pass waits for the renderer, before it goes on with the files that it has.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Rendering {
    /// A hash of the templates and the roster for which `task` runs, or for which it ended.
    input: String,
    task: Option<JoinHandle<io::Result<Result<Files, String>>>>,
    began: Option<Instant>,
    last_good: Option<Files>,
    problem: Option<String>,
}

impl Rendering {
    /// For how long newer files have been on their way.
    pub fn under_way(&self) -> Option<Duration> {
        self.task.as_ref().and(self.began).map(|began| began.elapsed())
    }

    async fn update(&mut self, request: FilesRequest) {
        let FilesRequest { template, templates, roster } = request;
        let input = digest(&[&json!([template, templates, roster]).to_string()]);
        if self.task.is_none() && input != self.input {
            (self.input, self.began) = (input.clone(), Some(Instant::now()));
            match templates {
                Err(problem) => self.problem = Some(problem),
                Ok(templates) => {
                    self.task = Some(tokio::spawn(async move {
                        let _turn = TURN.acquire().await;
                        tokio::task::spawn_blocking(move || files::render(&template, &templates, &roster)).await?
                    }));
                }
            }
        }
        let Some((waited, task)) = self.under_way().zip(self.task.as_mut()) else { return };
        let Ok(ended) = timeout(PATIENCE.saturating_sub(waited), task).await else { return };
        self.task = None;
        match ended.unwrap_or_else(|error| Err(error.into())) {
            Ok(Ok(files)) => (self.last_good, self.problem) = (Some(files), None),
            Ok(Err(problem)) => self.problem = Some(problem),
            Err(error) => {
                (self.input, self.problem) = (String::new(), Some(format!("cannot start the renderer: {error}")))
            }
        }
        if self.input != input {
            self.input.clear();
        }
    }
}

impl Pass<'_> {
    pub async fn files(&mut self, request: FilesRequest) -> Wanted {
        let name = files::config_name(&request.roster.name);
        let rendering = &mut self.memory.rendering;
        rendering.update(request).await;

        let stored = self
            .engine
            .cache
            .borrow()
            .child(&self.root, Kind::CONFIG_MAP, &name)
            .map(|stored| stored.json()["data"].take());
        let data = match (&rendering.last_good, stored, &rendering.problem) {
            (Some(files), ..) => Some(json!(files)),
            (None, Some(stored), _) => Some(if stored.is_null() { json!({}) } else { stored }),
            // A pod gets no IP before its volumes mount, so it must exist even with nothing to put in it.
            (None, None, Some(_)) => Some(json!({})),
            // The first rendering is worth waiting for: a pod should not start without its files.
            (None, None, None) => None,
        };
        self.warnings.extend(rendering.problem.clone().map(|problem| ("TemplateFailed", problem)));
        if rendering.task.is_some() || rendering.input.is_empty() {
            self.again_in(PATIENCE);
        }
        match data {
            Some(data) => Wanted::maintained(
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}),
            ),
            None => Wanted::kept(Kind::CONFIG_MAP, &name),
        }
    }
}
