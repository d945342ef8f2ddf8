//! One pass over one root: plan, carry it out, report.

use super::{
    Engine,
    apply::left_behind,
    refresh::Pace,
    rendering::Rendering,
    status::{Announced, Warning},
};
use crate::reconcile::{
    cache::Cache,
    cluster::Error,
    object::{Key, Kind, Object},
    plan::{Objects, Observed, Plan},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use std::{
    rc::Rc,
    time::{Duration, Instant},
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(16);
/// How long a pass waits for the watches to show what it wrote.
const CATCH_UP: Duration = Duration::from_secs(5);

/// What is remembered of a root between passes. Losing it costs time, never correctness.
#[derive(Default)]
pub struct Memory {
    uid: String,
    failures: u32,
    last_took: Duration,
    pub(super) announced: Announced,
    pub(super) rendering: Rendering,
    pub(super) pace: Pace,
}

impl Memory {
    /// The more a pass costs, the more changes the next should gather.
    pub fn pause(&self) -> Duration {
        self.last_took.min(Duration::from_millis(500))
    }
}

/// Why a plan was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0} exists and belongs to something else: delete it, or use another name")]
    NameTaken(Key),
    #[error("waiting for the old {0} to be deleted")]
    Terminating(Key),
    #[error("{0}")]
    Invalid(String),
    #[error("cannot write {key}: {message}")]
    Refused { key: Key, code: u16, message: String },
    /// It passes by itself, and so is for the log alone.
    #[error("{0}")]
    Passing(String),
}

impl Trouble {
    pub fn of(key: &Key, error: Error) -> Self {
        match error {
            Error::Refused { code: 404 | 409 | 429 | 503 | 504, .. } | Error::Unreachable(_) => {
                Self::Passing(format!("{key}: {error}"))
            }
            Error::Refused { code, message } => Self::Refused { key: key.clone(), code, message },
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::NameTaken(_) => "NameTaken",
            Self::Terminating(_) => "Terminating",
            Self::Invalid(_) => "Invalid",
            Self::Refused { .. } => "Refused",
            Self::Passing(_) => "Retry",
        }
    }
}

pub struct Pass<'a> {
    pub(super) engine: &'a Engine<'a>,
    pub root: Rc<Object>,
    pub memory: &'a mut Memory,
    pub now: Timestamp,
    /// The warnings that hold.
    pub warnings: Vec<Warning>,
    /// What the cache should come to show: a key, a UID, and its new version or `None` for its deletion.
    written: Vec<(Key, String, Option<String>)>,
    again: Option<Duration>,
}

/// Returns the root, its memory unless it is gone, and when it needs another pass.
pub(super) async fn run(engine: &Engine<'_>, key: Key, mut memory: Memory) -> (Key, Option<Memory>, Option<Duration>) {
    let (began, controller) = (Instant::now(), engine.controller.name.as_str());
    let root = engine.cache.borrow().get(&key).cloned();
    let (result, mut again) = match root {
        None if engine.controller.singleton == Some(&key.name) => {
            let created =
                engine.write().create(key.kind, "", json!({"metadata": {"name": key.name}, "spec": {}})).await;
            (created.map_err(|error| Trouble::of(&key, error)), None)
        }
        None => match withdraw_left_behind(engine, &key).await {
            Ok(()) => return (key, None, None),
            failed => (failed, None),
        },
        Some(root) => {
            if memory.uid != root.uid {
                memory = Memory { uid: root.uid.clone(), ..Memory::default() };
            }
            let (warnings, written) = Default::default();
            let mut pass =
                Pass { engine, root, memory: &mut memory, now: Timestamp::now(), warnings, written, again: None };
            (pass.run().await, pass.again)
        }
    };

    memory.last_took = began.elapsed();
    engine.metrics.reconciled(controller, result.as_ref().map_or_else(Trouble::reason, |()| "Done"), memory.last_took);
    match result {
        Ok(()) => memory.failures = 0,
        Err(trouble) => {
            // What the API server or a validator says can quote the object, so it goes to the status and not here.
            let detail = if let Trouble::Passing(detail) = &trouble { detail } else { "see the object's events" };
            if memory.failures.is_power_of_two() || !matches!(trouble, Trouble::Passing(_)) && memory.failures == 0 {
                tracing::warn!(
                    controller, namespace = key.namespace, object = %key, reason = trouble.reason(), detail,
                    "a reconcile failed"
                );
            }
            let backoff = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(memory.failures)).min(LAST_RETRY);
            again = Some(again.map_or(backoff, |again| again.min(backoff)));
            memory.failures = memory.failures.saturating_add(1);
        }
    }
    (key, Some(memory), again)
}

async fn withdraw_left_behind(engine: &Engine<'_>, root: &Key) -> Result<(), Trouble> {
    let grants = left_behind(&engine.cache.borrow(), root);
    for grant in grants {
        engine.write().delete(&grant, false).await.map_err(|error| Trouble::of(&grant.key, error))?;
    }
    Ok(())
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<(), Trouble> {
        let grants = left_behind(&self.engine.cache.borrow(), &self.root.key);
        for grant in grants {
            self.delete(&grant, false).await?;
        }
        self.catch_up().await?;
        // The garbage collector takes the rest, but only once the root has gone.
        if self.root.is_deleting {
            let withdrawn = self.withdraw_grants().await;
            return withdrawn.and(self.catch_up().await);
        }
        let mut plan = {
            let Engine { controller, cache, settings, cluster, .. } = self.engine;
            (controller.plan)(&Observed {
                root: &self.root,
                cache: &cache.borrow(),
                now: self.now,
                settings,
                user: &cluster.user,
            })
        };
        plan.recheck.into_iter().for_each(|wait| self.again_in(wait));
        if matches!(plan.objects, Objects::Expired) {
            return self.delete(&self.root.clone(), true).await;
        }

        let report = plan.report.take();
        let outcome = self.carry_out(plan).await;
        let reported = self.report(report, outcome.as_ref().err()).await;
        outcome.and(reported).and(self.catch_up().await)
    }

    async fn carry_out(&mut self, plan: Plan) -> Result<(), Trouble> {
        if let Some(key) = &plan.presumed_gone {
            self.confirm_gone(key).await?;
        }
        let mut objects = match plan.objects {
            Objects::Exactly(objects) => objects,
            Objects::Untouched | Objects::Expired => return Ok(()),
            Objects::Lacking(key) => return self.withdraw_grants().await.and(Err(self.why_lacking(key).await)),
            Objects::Invalid(reason) => return self.withdraw_grants().await.and(Err(Trouble::Invalid(reason))),
        };
        if let Some(request) = plan.files {
            let before_workloads = objects.iter().position(|wanted| wanted.json["kind"] == Kind::STATEFUL_SET.name);
            objects.insert(before_workloads.unwrap_or(objects.len()), self.files(request).await);
        } else {
            self.memory.rendering = Rendering::default();
        }
        self.converge(&objects).await?;

        if let Some(purge) = plan.purge {
            for kind in purge.kinds {
                let deleted = self.engine.write().delete_labelled(*kind, purge.namespace, purge.selector).await;
                deleted.map_err(|error| Trouble::of(&Key::new(*kind, purge.namespace, purge.selector), error))?;
            }
        }
        if let Some(refresh) = plan.refresh {
            self.refresh(refresh, &objects).await?;
        }
        match plan.missing_pod {
            Some(name) => self.look_for_stranger(Key::new(Kind::POD, &self.root.key.namespace, &name)).await,
            None => Ok(()),
        }
    }

    pub fn again_in(&mut self, wait: Duration) {
        self.again = Some(self.again.map_or(wait, |again| again.min(wait)));
    }

    pub fn wrote(&mut self, object: Object) {
        self.written.push((object.key, object.uid, Some(object.version)));
    }

    pub async fn delete(&mut self, object: &Object, as_seen: bool) -> Result<(), Trouble> {
        self.engine.write().delete(object, as_seen).await.map_err(|error| Trouble::of(&object.key, error))?;
        self.written.push((object.key.clone(), object.uid.clone(), None));
        Ok(())
    }

    /// The next pass must not plan from a cache that is older than this one's writes.
    async fn catch_up(&mut self) -> Result<(), Trouble> {
        let mut written = std::mem::take(&mut self.written);
        let shows = |cache: &Cache, (key, uid, version): &(Key, String, Option<String>)| match (cache.get(key), version)
        {
            // A pod that was annotated had been in the cache, and has gone since.
            (None, Some(_)) => key.kind == Kind::POD,
            // Versions of one object are decimal numbers that only grow.
            (Some(found), Some(version)) => (found.version.len(), &found.version) >= (version.len(), version),
            (found, None) => found.is_none_or(|found| found.uid != *uid || found.is_deleting),
        };
        let mut cache = self.engine.cache.subscribe();
        let shown = cache.wait_for(|cache| {
            written.retain(|write| !shows(cache, write));
            written.is_empty()
        });
        let waited = tokio::time::timeout(CATCH_UP, shown).await.map(drop);
        waited.map_err(|_| Trouble::Passing("the watches are behind".to_owned()))
    }
}
