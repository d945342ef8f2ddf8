//! One reconcile of one root: make a plan, execute it, and report the result.

mod report;

use super::{
    apply::Applier,
    budget::notice_key,
    context::Context,
    events::{EmittedWarnings, Notice, Throttle},
    evictions::Evictor,
    pace::Pace,
    rbac::{self, Situation},
    recorder::Recorder,
    refresh,
    rendering::Rendering,
    singleton, wake,
    writer::Writer,
};
use crate::{
    controllers::{
        metrics::GaugeGuard,
        plan::{
            Action, Answers, GroupFailures, LostNodes, Milestone, NoPlan, Objects, Observed, Plan, Planner, Problem,
            Query, Refresh, Wanted,
        },
    },
    live::{
        cache::{Key, Kind, Object},
        cluster::Precondition,
        job::{BUDGET_EVENT_INTERVAL, JobState, OVER_BUDGET, WITHIN_BUDGET},
    },
};
use k8s_openapi::jiff::Timestamp;
use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(16);
const MAX_BATCH: Duration = Duration::from_millis(500);
/// How many queries a controller may send to the API server in one reconcile.
const MAX_QUERIES: usize = 6;

/// The state that is kept for a root between reconciles. Losing it costs time, but never correctness.
#[derive(Default)]
pub struct RootState {
    uid: String,
    /// How many reconciles in a row have failed.
    failures: u32,
    last_took: Duration,
    emitted: EmittedWarnings,
    /// Whether the last event about the root's objects reported a problem. `None` until this process has found out.
    has_reported_problem: Option<bool>,
    /// For a namespace that is over its budget: when to repeat the event.
    budget_event_due: Option<Instant>,
    throttle: Throttle,
    rendering: Rendering,
    pace: Pace,
    recorder: Recorder,
    evictor: Evictor,
    /// The root's contribution to the jobs metric.
    counted: Option<GaugeGuard>,
}

/// The result of a reconcile.
pub struct Reconciled {
    pub key: Key,
    /// `None` when there is no state to keep.
    pub state: Option<RootState>,
    /// When to reconcile again, even if nothing changes.
    pub again: Option<Duration>,
}

/// Reconciles whatever is at `key`: a root, an abandoned object, a namespace's budget, or an object that is now gone.
#[tracing::instrument(
    name = "reconcile", skip_all, fields(controller = context.name(), namespace = key.namespace, object = %key)
)]
pub async fn run(context: &Context<'_>, key: Key, mut state: RootState) -> Reconciled {
    // A reconcile may finish without any I/O. Without this yield, a backlog would starve the watches and the Lease
    // renewal.
    tokio::task::yield_now().await;
    let began = Instant::now();
    let writer = Writer::new(context);
    let mut again = None;
    let result = match context.to_reconcile(&key) {
        Some(root) if context.is_root(&key) => {
            if state.uid != root.uid {
                state = RootState { uid: root.uid.clone(), ..RootState::default() };
            }
            let now = Timestamp::now();
            let mut reconcile = Reconcile { writer: &writer, root: &root, state: &mut state, now, again: &mut again };
            reconcile.run().await
        }
        Some(other) => delete_if_abandoned(&writer, &other).await,
        None if context.singleton().as_ref() == Some(&key) => singleton::create(&writer, &key).await,
        None if key == notice_key(&key.namespace) => return report_budget(&writer, key, state).await,
        None => {
            context.set_followed(&key, Vec::new());
            context.set_countdown(&key, None);
            return Reconciled { key, state: None, again: None };
        }
    };

    state.last_took = began.elapsed();
    let outcome = result.as_ref().map_or_else(Problem::reason, |()| "Done".to_owned());
    context.metrics.reconciled(context.name(), outcome, state.last_took);
    match &result {
        Ok(()) => state.failures = 0,
        Err(problem) => {
            log_failure(context, &key, problem, state.failures);
            again = earliest(again, Some(state.back_off()));
        }
    }
    let keeps_state = context.is_root(&key) || result.is_err();
    Reconciled { key, state: keeps_state.then_some(state), again }
}

impl RootState {
    /// How long to batch changes before the next reconcile. The delay grows with the duration of the last reconcile.
    pub fn batch_time(&self) -> Duration {
        self.last_took.min(MAX_BATCH)
    }

    /// Counts a failure, and returns the delay before the next attempt.
    fn back_off(&mut self) -> Duration {
        let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures)).min(MAX_RETRY);
        self.failures = self.failures.saturating_add(1);
        delay
    }
}

/// Logs consecutive failures with exponential back-off. A single transient error is not logged.
fn log_failure(context: &Context<'_>, key: &Key, problem: &Problem, earlier_failures: u32) {
    let detail = match problem {
        Problem::Transient(_) if earlier_failures == 0 => return,
        Problem::Transient(detail) => detail,
        // A message from the API server or a validator can quote the object, so it belongs in the status and not in the
        // log.
        _ => "see the object's events",
    };
    if earlier_failures == 0 || earlier_failures.is_power_of_two() {
        tracing::warn!(
            controller = context.name(), namespace = key.namespace, object = %key, reason = problem.reason(), detail,
            "a reconcile failed"
        );
    }
}

async fn delete_if_abandoned(writer: &Writer<'_>, object: &Object) -> Result<(), Problem> {
    if writer.context.is_abandoned(&writer.context.cache.borrow(), object) {
        // The precondition matters because a new root may have adopted the object in the meantime.
        writer.delete(object, Precondition::SameVersion).await?;
    }
    writer.catch_up().await
}

/// Emits a warning event while a namespace is over its budget, and a normal event once it is within the budget again.
async fn report_budget(writer: &Writer<'_>, key: Key, mut state: RootState) -> Reconciled {
    let context = writer.context;
    if !context.share.borrow().is_over(&key.namespace) {
        let message = format!(
            "this namespace is within its memory budget again, and the {} controller has resumed reconciling it",
            context.name()
        );
        let notice = Notice { is_warning: false, reason: WITHIN_BUDGET.to_owned(), message };
        if state.budget_event_due.is_some() {
            notice.record_about(writer, &key, None, Timestamp::now()).await;
        }
        return Reconciled { key, state: None, again: None };
    }
    if state.budget_event_due.is_none_or(|due| due <= Instant::now()) {
        state.budget_event_due = Some(Instant::now() + BUDGET_EVENT_INTERVAL.unsigned_abs());
        let warning = Notice::warning(OVER_BUDGET, context.share.borrow().explanation());
        warning.record_about(writer, &key, None, Timestamp::now()).await;
    }
    let again = state.budget_event_due.map(|due| due.saturating_duration_since(Instant::now()));
    Reconciled { key, again, state: Some(state) }
}

fn earliest(first: Option<Duration>, second: Option<Duration>) -> Option<Duration> {
    first.into_iter().chain(second).min()
}

/// The steps for a root that exists.
struct Reconcile<'a> {
    writer: &'a Writer<'a>,
    root: &'a Rc<Object>,
    state: &'a mut RootState,
    now: Timestamp,
    again: &'a mut Option<Duration>,
}

impl Reconcile<'_> {
    async fn run(&mut self) -> Result<(), Problem> {
        let result = if self.root.is_deleting { self.reconcile_deletion().await } else { self.reconcile_plan().await };
        let caught_up = self.writer.catch_up().await;
        result.and(caught_up)
    }

    /// Reconciles a terminating root. If its pods are stuck terminating they block its replacement, so the job is then
    /// still counted as blocked.
    async fn reconcile_deletion(&mut self) -> Result<(), Problem> {
        self.state.rendering.stop();
        self.applier().revoke_rbac(Situation::Deleting).await?;
        let plan = self.plan_after_relabelling().await;
        self.again_in(plan.recheck);
        self.count(plan.job.filter(|job| job.state == JobState::Blocked), None);
        self.record(plan.failures.as_ref()).await;
        Ok(())
    }

    /// Sets the pod labels that the plan asks for, and plans again. The plan is still executed if the labels cannot be
    /// set.
    async fn plan_after_relabelling(&mut self) -> Plan {
        let failed = |problem: Problem| match problem {
            Problem::Invalid(_) => Plan::of(Objects::Halted(problem)),
            _ => Plan { problem: Some(problem), ..Plan::of(Objects::Untouched) },
        };
        let mut plan = self.plan().await.unwrap_or_else(failed);
        if !plan.relabel.is_empty() {
            let relabelled = refresh::relabel(self.writer, &std::mem::take(&mut plan).relabel).await;
            let caught_up = self.writer.catch_up().await;
            plan = self.plan().await.unwrap_or_else(failed);
            if !plan.relabel.is_empty() {
                self.again_in(Some(if relabelled.and(caught_up).is_ok() { FIRST_RETRY } else { MAX_RETRY }));
            }
        }
        plan
    }

    async fn reconcile_plan(&mut self) -> Result<(), Problem> {
        let mut plan = self.plan_after_relabelling().await;
        self.again_in(plan.recheck);
        if !matches!(plan.objects, Objects::Exactly(_)) {
            self.state.rendering.stop();
        }
        if matches!(plan.objects, Objects::DeleteRoot) {
            return self.writer.delete(self.root, Precondition::SameVersion).await;
        }
        let report = plan.report.take();
        let (job, failures) = (plan.job, plan.failures.take());
        let mut evictions = std::mem::take(&mut plan.evictions);
        let outcome = self.execute(plan).await;
        // A member is moved only after the record says so. That bounds the evictions, and steers the replacement pod.
        self.record(failures.as_ref()).await;
        evictions.extend(failures.iter().flat_map(|failures| self.state.recorder.evictions(failures)));
        let again = self.state.evictor.evict(self.writer, self.root, &evictions, self.now).await;
        self.again_in(again);
        self.count(job, outcome.as_ref().err());
        let reported = self.report(report, outcome.as_ref().err()).await;
        outcome.and(reported)
    }

    /// Asks the controller for a plan, and the API server for whatever the controller needs to know first.
    async fn plan(&self) -> Result<Plan, Problem> {
        let mut answers = Answers::new();
        while answers.len() <= MAX_QUERIES {
            match self.ask_controller(&answers) {
                Ok(plan) => return Ok(plan),
                Err(NoPlan::Invalid(reason)) => return Ok(Plan::of(Objects::Halted(Problem::Invalid(reason)))),
                Err(NoPlan::Ask(query)) => {
                    if let Some(Err(problem)) = answers.remove(&query) {
                        return Err(problem);
                    }
                    let answer = self.ask_api_server(&query).await;
                    answers.insert(query, answer);
                }
            }
        }
        Err(Problem::Transient("the cluster kept changing while the reconcile was being planned".to_owned()))
    }

    /// This function is synchronous, so the cache cannot change between reading an object and following it.
    fn ask_controller(&self, answers: &Answers) -> Result<Plan, NoPlan> {
        let context = self.writer.context;
        let cache = context.cache.borrow();
        let nodes = context.nodes.borrow();
        let none_lost = LostNodes::new();
        let observed = Observed {
            // A root that is a pod may have been relabelled since the reconcile started.
            root: cache
                .get(&self.root.key)
                .filter(|root| root.pod().is_some() && root.uid == self.root.uid)
                .unwrap_or(self.root),
            cache: &cache,
            now: self.now,
            lost_nodes: nodes.as_ref().unwrap_or(&none_lost),
            settings: context.settings,
            answers,
            followed: RefCell::default(),
        };
        let mut plan = match &context.controller.plan {
            Planner::Each(plan) => plan(&observed),
            Planner::Singleton(one) => singleton::plan(one, &observed, &context.cluster.user),
        };
        context.set_followed(&self.root.key, observed.followed.take());
        // The previous countdown stays in force during a query. Otherwise any pod's progress would trigger the next
        // reconcile immediately.
        if !matches!(plan, Err(NoPlan::Ask(_))) {
            context.set_countdown(&self.root.key, plan.as_mut().ok().and_then(|plan| plan.countdown.take()));
        }
        // The plan treated an oversized object as missing or empty, so executing it could wrongly delete objects or
        // fail the job.
        let Some(too_large) = wake::too_large_for(context, self.root) else { return plan };
        let job = plan.ok().and_then(|plan| plan.job);
        Ok(Plan { job, ..Plan::of(Objects::Halted(Problem::Invalid(too_large.too_large()))) })
    }

    async fn ask_api_server(&self, query: &Query) -> Result<Vec<Rc<Object>>, Problem> {
        let context = self.writer.context;
        let found = match query {
            Query::Get(key) => Vec::from_iter(context.get_live(key).await?),
            Query::List(kind, selector) => context.list_live(selector.among(*kind, &self.root.key.namespace)).await?,
        };
        // Events only add explanations, so an oversized event is ignored.
        match found.iter().find(|object| object.is_too_large() && object.key.kind != Kind::EVENT) {
            Some(object) => Err(Problem::Invalid(object.too_large())),
            None => Ok(found),
        }
    }

    async fn execute(&mut self, plan: Plan) -> Result<(), Problem> {
        match plan.objects {
            Objects::Untouched | Objects::DeleteRoot => {}
            Objects::Halted(problem) => {
                self.applier().revoke_rbac(Situation::Halted).await?;
                return Err(problem);
            }
            Objects::Exactly(objects) => {
                let config_maps = objects.iter().filter(|wanted| wanted.kind == Kind::CONFIG_MAP);
                let config_maps: Vec<Key> = config_maps.map(|wanted| wanted.key(&self.root.key)).collect();
                let milestone = plan.refresh.as_ref().map(|refresh| refresh.milestone.clone()).unwrap_or_default();
                self.converge(objects, &milestone).await?;
                singleton::purge(self.writer, self.root).await?;
                if let Some(refresh) = plan.refresh {
                    self.refresh(refresh, &config_maps).await?;
                }
            }
        }
        plan.problem.map_or(Ok(()), Err)
    }

    /// Applies the objects. A request for rendered files, of which a plan has at most one, becomes their ConfigMap.
    async fn converge(&mut self, objects: Vec<Wanted>, milestone: &Milestone) -> Result<(), Problem> {
        if !objects.iter().any(|wanted| matches!(wanted.action, Action::Render(_))) {
            self.state.rendering = Rendering::default();
        }
        let applier = Applier { writer: self.writer, root: self.root };
        let rendering = &mut self.state.rendering;
        // Set once the files have been handled. Holds the permit for new files, which is kept until they are written.
        let mut rendered = None;
        let render = async |name: &str, request| {
            let (action, permit) =
                rendering.config_map(applier.writer.context, applier.root, name, request, milestone).await;
            rendered = Some(permit);
            action
        };
        let result = applier.converge(objects, render).await;
        match rendered {
            Some(_permit) => self.again_in(self.state.rendering.again()),
            // The rendered files would not be used, and the namespace's other jobs need the slot.
            None => self.state.rendering.stop(),
        }
        result
    }

    /// Patches the pods so that they get the current contents of the plan's `config_maps`.
    async fn refresh(&mut self, refresh: Refresh, config_maps: &[Key]) -> Result<(), Problem> {
        self.writer.catch_up().await?;
        let stored: Vec<Rc<Object>> = config_maps.iter().filter_map(|key| self.writer.context.cached(key)).collect();
        let has_rbac = rbac::has_any(&self.writer.context.cache.borrow(), self.root);
        let RootState { rendering, pace, .. } = self.state;
        let due = refresh::due(refresh, &stored, rendering.pending_for(), has_rbac, pace);
        self.again_in(due.again);
        due.annotate(self.writer).await
    }

    async fn record(&mut self, failures: Option<&GroupFailures>) {
        if let Some(failures) = failures {
            let again = self.state.recorder.record(self.writer, failures, self.now).await;
            self.again_in(again);
        }
    }

    fn applier(&self) -> Applier<'_> {
        Applier { writer: self.writer, root: self.root }
    }

    fn again_in(&mut self, wait: Option<Duration>) {
        *self.again = earliest(*self.again, wait);
    }
}
