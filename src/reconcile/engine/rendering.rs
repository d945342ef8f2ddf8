//! A job's files, rendered beside the reconciles so that a slow template holds up no grant.

use crate::{
    cache::{Kind, Object},
    files::{self, Files, Rendered},
    names::digest,
    objects,
    reconcile::plan::{FilesRequest, Wanted},
};
use serde::Deserialize;
use serde_json::json;
use std::{
    io,
    time::{Duration, Instant},
};
use tokio::{sync::Semaphore, task::JoinHandle, time::timeout};

/// One renderer at a time, because its memory counts against the pod's.
static RENDERER: Semaphore = Semaphore::const_new(1);
/// How long a reconcile waits for the renderer before it goes on with the files that it has.
/// It then looks again after as long.
const POLL: Duration = Duration::from_millis(200);

/// What is remembered of one job's files.
#[derive(Default)]
pub struct Rendering {
    task: Option<Task>,
    /// A hash of the request for which `last_good` and `problem` are the result. `None` while a result is awaited.
    settled_for: Option<String>,
    last_good: Option<Rendered>,
    problem: Option<String>,
}

struct Task {
    /// A hash of the request.
    request: String,
    began: Instant,
    handle: JoinHandle<io::Result<Result<Rendered, String>>>,
}

#[derive(Deserialize)]
struct ConfigMapView {
    #[serde(default)]
    data: Files,
}

impl Rendering {
    /// Starts to render, unless that is under way or has been done for this very request, and waits a moment for it.
    pub async fn update(&mut self, request: FilesRequest) {
        let hash = digest(&[&json!(request).to_string()]);
        if self.task.is_none() && self.settled_for.as_ref() != Some(&hash) {
            self.start(request, hash.clone());
        }
        self.collect().await;
        // A task that was started for an earlier request has to be followed by another.
        self.settled_for.take_if(|settled| *settled != hash);
    }

    /// The ConfigMap `name`, with the best files at hand. `stored` is the one in the cluster.
    pub fn config_map(&self, name: &str, stored: Option<&Object>) -> Wanted {
        let stored_files = || Some(stored?.view::<ConfigMapView>()?.data);
        match self.last_good.as_ref().map(|good| good.files.clone()).or_else(stored_files) {
            Some(files) => Wanted::new(objects::config_map(name, files)),
            // A pod gets no IP before its volumes mount, so the ConfigMap must exist even with nothing to put in it.
            None if self.problem.is_some() => Wanted::new(objects::config_map(name, Files::new())),
            // The first rendering is worth waiting for: a pod should not start without its files.
            None => Wanted::kept(Kind::CONFIG_MAP, name),
        }
    }

    /// Why the last rendering gave no files.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// The warnings that came with the files at hand.
    pub fn warnings(&self) -> &[String] {
        self.last_good.as_ref().map_or(&[], |good| &good.warnings)
    }

    /// When to look again, if a result is still awaited.
    pub fn recheck(&self) -> Option<Duration> {
        self.settled_for.is_none().then_some(POLL)
    }

    /// For how long newer files have been on their way.
    pub fn under_way_for(&self) -> Option<Duration> {
        self.task.as_ref().map(|task| task.began.elapsed())
    }

    fn start(&mut self, request: FilesRequest, hash: String) {
        let FilesRequest { source, templates, roster } = request;
        match templates {
            Ok(templates) => {
                let handle = tokio::spawn(async move {
                    let _turn = RENDERER.acquire().await;
                    tokio::task::spawn_blocking(move || files::render(&source, &templates, &roster)).await?
                });
                self.task = Some(Task { request: hash, began: Instant::now(), handle });
                self.settled_for = None;
            }
            Err(problem) => {
                self.problem = Some(problem);
                self.settled_for = Some(hash);
            }
        }
    }

    /// Takes the task's result, if it comes soon.
    async fn collect(&mut self) {
        let Some(task) = &mut self.task else { return };
        let Ok(ended) = timeout(POLL.saturating_sub(task.began.elapsed()), &mut task.handle).await else { return };
        self.settled_for = self.task.take().map(|task| task.request);
        match ended.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(Ok(rendered)) => {
                self.last_good = Some(rendered);
                self.problem = None;
            }
            Ok(Err(template_problem)) => self.problem = Some(template_problem),
            // That is this machine's fault and not the template's, so it is tried again.
            Err(error) => {
                self.problem = Some(format!("cannot start the renderer: {error}"));
                self.settled_for = None;
            }
        }
    }
}
