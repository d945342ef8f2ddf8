//! A job's files, rendered beside the reconciles so that a slow template holds up no grant.
//!
//! No text stays in memory. The templates are read when a job has its turn at the renderer, and of the files only a
//! hash outlasts the reconcile that writes them. The last good files are those in the cluster.

use super::{
    context::Context,
    fair_queue::{FairSemaphore, Permit},
    grants,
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
/// How many jobs' files may be in memory at a time, on their way from the renderer to the API server.
static MEMORY: Semaphore = Semaphore::const_new(3);
/// How long a reconcile waits for the renderer before it goes on with the files that there are.
const WAIT: Duration = Duration::from_millis(200);
/// A large job waits this long for each member instead, since the second reconcile would cost it more. One with a
/// grant does not: that may have to be narrowed meanwhile.
const WAIT_PER_MEMBER: Duration = Duration::from_micros(500);

/// What is remembered of one job's files. Dropping it drops the work that is under way.
#[derive(Default)]
pub struct Rendering {
    task: Option<Task>,
    /// Set while the job waits for a slot in which to start a task.
    slot_request: Option<SlotRequest>,
    /// A hash of the request for which the fields below are the result.
    settled_for: Option<String>,
    /// The hash of the files that it gave, if it gave any.
    data_hash: Option<String>,
    problem: Option<String>,
    /// Those that came with the last good files.
    warnings: Vec<String>,
    /// When to start the next rendering, if one is due that could not or need not start at once.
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
    /// Whether its end causes a reconcile.
    wakes: bool,
    handle: AbortOnDropHandle<Result<(Rendered, MemoryPermit), Failure>>,
}

/// The right to hold one job's files in memory.
pub type MemoryPermit = (SemaphorePermit<'static>, Permit);

/// Why a rendering has given no files.
#[derive(thiserror::Error, Debug)]
enum Failure {
    #[error("{0}")]
    Template(String),
    #[error("cannot start the renderer: {0}")]
    Renderer(#[from] io::Error),
    #[error("cannot read the template: {0}")]
    Cluster(#[from] cluster::Error),
}

impl Rendering {
    /// What to do about the ConfigMap `name` of `root`, which should hold what the `request` gives. New files come with
    /// their permit, which is to be kept until they are written. `milestone` is that of the plan's refresh.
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
        let members = if grants::has_any(&context.cache.borrow(), root) { 0 } else { request.roster.size };
        let wait = WAIT.max(WAIT_PER_MEMBER.saturating_mul(members.try_into().unwrap_or(u32::MAX)));
        let is_stored = self.data_hash.is_none()
            || self.data_hash.as_ref() == stored.as_ref().and_then(|map| map.data_hash.as_ref());

        self.again = None;
        let mut fresh = None;
        if let Some(task) = &self.task {
            let is_progress = task.milestone == *milestone && task.request != hash;
            // That may be the result for an earlier request, which is still better than what is stored.
            fresh = self.collect(Duration::ZERO).await;
            // A large job that is starting has always moved on by now, and would be rendered without pause.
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

        let action = match fresh {
            Some((config_map, permit)) => {
                return (Wanted::new(objects::config_map(name, config_map)).action, Some(permit));
            }
            // A pod gets no IP before its volumes mount, so the ConfigMap must exist even with nothing to put in it.
            None if self.problem.is_some() => Wanted::once(objects::config_map(name, Files::new())).action,
            None if stored.is_some() => Action::Annotate(StringMap::new()),
            // The first rendering is worth waiting for: a pod should not start without its files.
            None => Action::Keep,
        };
        (action, None)
    }

    /// Drops the work that is under way, if any is.
    pub fn stop(&mut self) {
        self.task = None;
        self.slot_request = None;
    }

    /// Why the last rendering gave no files.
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

    /// For how long newer files have been on their way.
    pub fn under_way_for(&self) -> Option<Duration> {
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
        match ended.unwrap_or_else(|panic| Err(Failure::Renderer(panic.into()))) {
            Ok((Rendered { files, warnings }, permit)) => {
                self.data_hash = Some(hash_of_data(&serde_json::json!(files)));
                self.problem = None;
                self.warnings = warnings;
                return Some((files, permit));
            }
            Err(Failure::Template(problem)) => self.problem = Some(problem),
            // The rest are not the template's fault, and are tried again. Users are not told of an outage.
            Err(failure) => {
                if !matches!(&failure, Failure::Cluster(error) if error.is_transient()) {
                    self.problem = Some(failure.to_string());
                }
                self.settled_for = None;
                self.again = Some(cluster::RETRY);
            }
        }
        None
    }
}

impl Task {
    /// The same task, at whose end `root` is reconciled.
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

/// Waits for a turn, and renders the templates in `source`. Dropping the future ends the renderer.
async fn render(
    cluster: Cluster,
    source: Key,
    request: FilesRequest,
    slot: Permit,
) -> Result<(Rendered, MemoryPermit), Failure> {
    let _turn = RENDERER.acquire(&source.namespace).await.map_err(io::Error::other)?;
    let permit = MEMORY.acquire().await.map_err(io::Error::other)?;
    let config_map = match cluster.get_whole(&source).await {
        Err(cluster::Error::TooLarge(problem)) => return Err(Failure::Template(problem)),
        found => found?,
    };
    let templates = files::templates(&source.name, config_map.as_ref()).map_err(Failure::Template)?;
    drop(config_map);

    let (_renderer, pipes) = Renderer::start()?;
    let rendering = tokio::task::spawn_blocking(move || pipes.render(&source.name, &templates, &request.roster));
    let rendered = rendering.await.map_err(io::Error::from)??.map_err(Failure::Template)?;
    Ok((rendered, (permit, slot)))
}
