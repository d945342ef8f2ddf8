//! The last step of a reconcile: reporting the root's state in the jobs metric, in events and in its status.

use super::Reconcile;
use crate::{
    controllers::{
        engine::{events::Notice, status},
        plan::{JobSummary, Problem, Query, StatusUpdate, Warning},
    },
    live::job::{Events, JobState, MENDED},
};
use std::{rc::Rc, time::Instant};

impl Reconcile<'_> {
    /// Counts the root's job in the jobs metric. A job whose objects or files cannot be created counts as blocked,
    /// whatever the state of its pods.
    pub(super) fn count(&mut self, mut job: Option<JobSummary>, problem: Option<&Problem>) {
        if job.is_none() && matches!(problem, Some(Problem::Transient(_))) {
            // No plan was made, so the job keeps its previous state in the metric.
            return;
        }
        let is_refused = problem.is_some_and(|problem| problem.state().is_some());
        if let Some(JobSummary { state: state @ (JobState::Whole | JobState::Starting), .. }) = &mut job
            && (is_refused || self.state.rendering.problem().is_some())
        {
            *state = JobState::Blocked;
        }
        self.state.counted = job.map(|job| self.writer.context.metrics.count(job, &self.root.key.namespace));
    }

    /// Reports the result of the reconcile in events and in the root's status.
    pub(super) async fn report(
        &mut self,
        report: Option<StatusUpdate>,
        problem: Option<&Problem>,
    ) -> Result<(), Problem> {
        let rendering = &self.state.rendering;
        let mut warnings =
            Vec::from_iter(rendering.problem().map(|found| Notice::warning(status::TEMPLATE_FAILED, found)));
        warnings.extend(rendering.warnings().iter().map(|found| Notice::warning("TemplateWarning", found)));
        warnings.extend(self.state.recorder.warning());
        warnings.extend(self.state.evictor.warning());
        let planned = report.as_ref().and_then(|report| report.warning.as_ref());
        warnings.extend(planned.map(|warning| self.notice(warning)));
        self.load_reported_problem().await;
        match problem {
            Some(Problem::Transient(_)) => return Ok(()),
            // Waiting for a deletion is shown in the status, but needs no warning event.
            Some(Problem::Terminating(_)) | None => {}
            Some(problem) => warnings.push(Notice::warning(problem.reason(), problem)),
        }
        self.report_recovery(problem.is_some_and(|problem| !matches!(problem, Problem::Terminating(_)))).await;
        for warning in self.state.emitted.due(warnings, Instant::now()) {
            if let Some(Warning { reason, also_about: Some(other), .. }) = planned
                && *reason == warning.reason
                && other.uid != self.root.uid
            {
                warning.clone().record(self.writer, other, self.now).await;
            }
            warning.record(self.writer, self.root, self.now).await;
        }
        self.again_in(self.state.emitted.next_reminder(Instant::now()));

        // A status that is too large to read must not be replaced, because it may hold a terminal condition.
        if self.writer.context.controller.writes_status && !self.root.is_too_large() {
            let template_problem = self.state.rendering.problem();
            status::write(self.writer, self.root, report.unwrap_or_default(), problem, template_problem, self.now)
                .await?;
        }
        Ok(())
    }

    /// Finds out whether an earlier process reported a problem with the root's objects. A problem can be outstanding
    /// only if this process had something left to write.
    async fn load_reported_problem(&mut self) {
        let context = self.writer.context;
        let is_inherited = self.state.has_reported_problem.is_none() && self.root.created <= Some(context.started);
        if is_inherited && self.writer.has_written() && !context.controller.writes_status {
            let found = self.ask_api_server(&Query::events_of(self.root)).await.ok();
            let events = found.map(|found| Events::of(found.iter().map(Rc::as_ref), &context.cache.borrow()));
            self.state.has_reported_problem =
                Some(events.is_none_or(|events| events.objects_problem(self.root).is_some()));
        }
    }

    /// Emits an event when a problem is fixed. For a root without a status, a problem's event applies until this one
    /// follows it.
    async fn report_recovery(&mut self, has_problem: bool) {
        let had_reported_problem = self.state.has_reported_problem.replace(has_problem) == Some(true);
        if had_reported_problem && !has_problem && !self.writer.context.controller.writes_status {
            let message = "its objects are as they should be".to_owned();
            Notice { is_warning: false, reason: MENDED.to_owned(), message }
                .record(self.writer, self.root, self.now)
                .await;
        }
    }

    fn notice(&mut self, warning: &Warning) -> Notice {
        if !warning.ongoing {
            return Notice::warning(warning.reason, &warning.message);
        }
        let (message, due) = self.state.throttle.pass(&warning.message, Instant::now());
        self.again_in(due);
        Notice::warning(warning.reason, message)
    }
}
