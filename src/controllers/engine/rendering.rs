//! Renders a job's files in the background, so that a slow template cannot delay an update of a Role.
//!
//! No text stays in memory. The templates are read when a job gets the renderer, and only a hash of the files outlasts
//! the reconcile that writes them. The last good files are those in the cluster.

use super::{
    context::Context,
    fair_queue::{FairSemaphore, Permit},
    rbac,
};
use crate::{
    base::{
        names::digest,
        objects::{self, StringMap},
    },
    controllers::plan::{Action, FilesRequest, Milestone, Wanted, progress_delay},
    inject::files::{self, Files, Rendered, Renderer},
    live::{
        cache::{Key, Kind, Object, hash_of_data},
        cluster::{self, Cluster},
    },
};
use futures::{FutureExt, channel::oneshot};
use std::{
    io,
    task::{self, Poll},
    time::{Duration, Instant},
};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

/// One renderer runs at a time, because its memory counts against the pod's limit.
static RENDERER: FairSemaphore = FairSemaphore::new(1, |_| 1);
/// A job needs a slot to queue for the renderer. A queued job holds its roster in memory and its reconcile may wait
/// briefly for the files, so each namespace has only two slots. A job that waits for a slot holds nothing.
static SLOTS: FairSemaphore = FairSemaphore::new(usize::MAX, |_| 2);
/// How many jobs' files may be in memory at a time, between the renderer and the API server.
static MEMORY: Semaphore = Semaphore::const_new(3);
/// How long a reconcile waits for the renderer before it continues with the existing files.
const RENDER_WAIT: Duration = Duration::from_millis(200);
/// A large job waits this long per member instead, because a second reconcile would cost more. A job with a Role does
/// not, because the Role may need an update in the meantime.
const RENDER_WAIT_PER_MEMBER: Duration = Duration::from_micros(500);

/// The rendering state of one job. Dropping the state cancels any rendering in progress.
#[derive(Default)]
pub struct Rendering {
    task: Option<Task>,
    /// Set while the job waits for a slot in which to start a task.
    slot_request: Option<SlotRequest>,
    /// A hash of the request for which the fields below are the result.
    settled_for: Option<String>,
    /// The hash of the files that were rendered for that request, if any were.
    data_hash: Option<String>,
    problem: Option<String>,
    /// The warnings that came with the last good files.
    warnings: Vec<String>,
    /// When to check on pending work, or to start a rendering that could not or need not start at once.
    again: Option<Duration>,
}

struct SlotRequest {
    began: Instant,
    slot: oneshot::Receiver<Permit>,
}

struct Task {
    /// A hash of the request.
    request: String,
    milestone: Milestone,
    began: Instant,
    /// Whether the task triggers a reconcile when it ends.
    wakes: bool,
    handle: AbortOnDropHandle<Result<(Rendered, MemoryPermit), RenderError>>,
}

/// The permits to hold one job's files in memory.
pub type MemoryPermit = (SemaphorePermit<'static>, Permit);

/// Why a rendering produced no files.
#[derive(thiserror::Error, Debug)]
enum RenderError {
    #[error("{0}")]
    Template(String),
    #[error("cannot start the renderer: {0}")]
    Renderer(#[from] io::Error),
    #[error("cannot read the template: {0}")]
    Cluster(#[from] cluster::Error),
}

impl Rendering {
    /// The action for the ConfigMap `name` of `root`, which should hold the result of the `request`. New files come
    /// with a permit, which the caller must keep until they are written. `milestone` is the milestone of the plan's
    /// refresh.
    pub async fn config_map(
        &mut self,
        context: &Context<'_>,
        root: &Object,
        name: &str,
        request: FilesRequest,
        milestone: &Milestone,
    ) -> (Action, Option<MemoryPermit>) {
        let stored = context.cache.borrow().child(root, Kind::CONFIG_MAP, name).cloned();
        let hash = digest(&[&serde_json::to_string(&request).unwrap_or_default()]);
        let members = if rbac::has_any(&context.cache.borrow(), root) { 0 } else { request.roster.size };
        let wait = RENDER_WAIT.max(RENDER_WAIT_PER_MEMBER.saturating_mul(members.try_into().unwrap_or(u32::MAX)));
        let is_stored = self.data_hash.is_none()
            || self.data_hash.as_ref() == stored.as_ref().and_then(|map| map.data_hash.as_ref());

        self.again = None;
        let mut fresh = None;
        if let Some(task) = &self.task {
            let is_progress = task.milestone == *milestone && task.request != hash;
            // The result may be for an earlier request, but is still newer than the stored files.
            fresh = self.collect(Duration::ZERO).await;
            // While a large job starts, its roster changes during every rendering. Without a delay it would be rendered
            // continuously.
            let delay = progress_delay(request.roster.size);
            if is_progress && fresh.is_some() && !delay.is_zero() {
                self.again = Some(delay);
            }
        } else if !is_stored {
            self.settled_for = None;
        }
        if self.task.is_none() && self.again.is_none() && self.settled_for.as_ref() != Some(&hash) {
            self.start(context, &root.key, request, hash, milestone);
            if fresh.is_none() {
                fresh = self.collect(wait).await;
            }
        } else {
            self.slot_request = None;
        }
        self.task = self.task.take().map(|task| task.waking(context, &root.key));
        // Pending work triggers a reconcile when it ends. Poll as well, because a finished task holds its permits until
        // it is collected.
        if self.task.is_some() || self.slot_request.is_some() {
            self.again = self.again.or(Some(cluster::RETRY_DELAY));
        }

        let action = match fresh {
            Some((config_map, permit)) => {
                return (Wanted::new(objects::config_map(name, config_map)).action, Some(permit));
            }
            // A pod gets no IP until its volumes are mounted, so the ConfigMap must exist even if it is empty.
            None if self.problem.is_some() => Wanted::once(objects::config_map(name, Files::new())).action,
            None if stored.is_some() => Action::Annotate(StringMap::new()),
            // Wait for the first rendering, because a pod should not start without its files.
            None => Action::Keep,
        };
        (action, None)
    }

    /// Cancels any rendering in progress.
    pub fn stop(&mut self) {
        self.task = None;
        self.slot_request = None;
    }

    /// Why the last rendering produced no files.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// The warnings that came with the last good files.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// When to call [`config_map`](Self::config_map) again, even if nothing changes.
    pub fn again(&self) -> Option<Duration> {
        self.again
    }

    /// How long newer files have been pending.
    pub fn pending_for(&self) -> Option<Duration> {
        let began =
            self.task.as_ref().map(|task| task.began).or(self.slot_request.as_ref().map(|request| request.began));
        began.map(|began| began.elapsed())
    }

    fn start(&mut self, context: &Context<'_>, root: &Key, request: FilesRequest, hash: String, milestone: &Milestone) {
        if request.version.is_none() {
            self.problem = Some(files::missing(&request.source));
            self.data_hash = None;
            self.settled_for = Some(hash);
            self.slot_request = None;
            return;
        }
        let Some(slot) = self.take_slot(context, root) else { return };
        let source = root.sibling(Kind::CONFIG_MAP, &request.source);
        let handle = AbortOnDropHandle::new(tokio::spawn(render(context.cluster.clone(), source, request, slot)));
        self.task =
            Some(Task { request: hash, milestone: milestone.clone(), began: Instant::now(), wakes: false, handle });
        self.settled_for = None;
    }

    /// One of the namespace's slots, if `root` can have it now. Otherwise `root` is reconciled again when it can.
    fn take_slot(&mut self, context: &Context<'_>, root: &Key) -> Option<Permit> {
        let new_request = || SlotRequest { began: Instant::now(), slot: SLOTS.acquire(&root.namespace) };
        let request = self.slot_request.get_or_insert_with(new_request);
        let waker = context.queue.waker(root.clone());
        let Poll::Ready(slot) = request.slot.poll_unpin(&mut task::Context::from_waker(&waker)) else { return None };
        self.slot_request = None;
        slot.ok()
    }

    /// Takes the task's result if it comes within `wait`, and returns its files if it has any.
    async fn collect(&mut self, wait: Duration) -> Option<(Files, MemoryPermit)> {
        let ended = timeout(wait, &mut self.task.as_mut()?.handle).await.ok()?;
        self.settled_for = self.task.take().map(|task| task.request);
        self.data_hash = None;
        match ended.unwrap_or_else(|panic| Err(RenderError::Renderer(panic.into()))) {
            Ok((Rendered { files, warnings }, permit)) => {
                self.data_hash = Some(hash_of_data(&serde_json::json!(files)));
                self.problem = None;
                self.warnings = warnings;
                return Some((files, permit));
            }
            Err(RenderError::Template(problem)) => self.problem = Some(problem),
            // The other errors are not caused by the template, and are retried. A transient API error is not reported
            // to users.
            Err(failure) => {
                if !matches!(&failure, RenderError::Cluster(error) if error.is_transient()) {
                    self.problem = Some(failure.to_string());
                }
                self.settled_for = None;
                self.again = Some(cluster::RETRY_DELAY);
            }
        }
        None
    }
}

impl Task {
    /// Wraps the task so that `root` is reconciled when it ends.
    fn waking(self, context: &Context<'_>, root: &Key) -> Self {
        if self.wakes {
            return self;
        }
        let queue = context.queue.clone();
        let root = root.clone();
        let handle = tokio::spawn(async move {
            let ended = self.handle.await;
            queue.schedule(root, Duration::ZERO);
            ended.map_err(io::Error::from)?
        });
        Self { wakes: true, handle: AbortOnDropHandle::new(handle), ..self }
    }
}

/// Waits for the renderer, and renders the templates in `source`. Dropping the future kills the renderer.
async fn render(
    cluster: Cluster,
    source: Key,
    request: FilesRequest,
    slot: Permit,
) -> Result<(Rendered, MemoryPermit), RenderError> {
    let _renderer_permit = RENDERER.acquire(&source.namespace).await.map_err(io::Error::other)?;
    let permit = MEMORY.acquire().await.map_err(io::Error::other)?;
    let config_map = match cluster.get_json(&source).await {
        Err(cluster::Error::TooLarge(problem)) => return Err(RenderError::Template(problem)),
        found => found?,
    };
    let templates = files::templates(&source.name, config_map.as_ref()).map_err(RenderError::Template)?;
    drop(config_map);

    let (_renderer, pipes) = Renderer::start()?;
    let rendering = tokio::task::spawn_blocking(move || pipes.render(&source.name, &templates, &request.roster));
    let rendered = rendering.await.map_err(io::Error::from)??.map_err(RenderError::Template)?;
    Ok((rendered, (permit, slot)))
}
