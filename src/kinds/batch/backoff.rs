//! How many incidents a Job's backoff limit allows under `restart`.

use super::{
    failures,
    parent::{JobTemplate, Parent},
};
use crate::{
    base::{findings::Findings, text::count},
    model::group::{Restart, keys::RESTART},
};

/// Kubernetes' default for `backoffLimit`.
const DEFAULT_LIMIT: i32 = 6;

/// The limit on one Job's failures, and what an incident counts against it.
struct Budget {
    field: &'static str,
    limit: i64,
    /// How many failures Kubernetes counts for one incident.
    cost: i64,
    /// Kubernetes fails a Job when its container restarts *reach* the limit, but when its failed pods *exceed* it.
    counts_restarts: bool,
    /// The end of a sentence about the limit, which names the failures that it does not apply to.
    exception: &'static str,
}

impl Budget {
    /// `None` unless the template is supervised and has a limit that its failures count against.
    fn of(template: &JobTemplate<'_>) -> Option<Self> {
        let counts_restarts = template.restart_policy() == "OnFailure";
        let cost = match template.options().restart {
            Restart::None => return None,
            _ if failures::has_uncounted_restarts(template) => return None,
            Restart::Group => 1,
            Restart::Containers => template.parallelism().max(1).into(),
        };
        let (field, limit) = match (template.spec.backoff_limit, template.spec.backoff_limit_per_index) {
            (total, Some(own)) if !counts_restarts && total.is_none_or(|total| own <= total) => {
                ("backoffLimitPerIndex", own)
            }
            // The default of `backoffLimit` is then the largest integer.
            (None | Some(i32::MAX), Some(_)) => return None,
            (total, _) => ("backoffLimit", total.unwrap_or(DEFAULT_LIMIT)),
        };
        let exception = match failures::fails_without_retry(template) {
            true => ", but podFailurePolicy retries no exit with 1",
            false => "",
        };
        Some(Self { field, limit: limit.into(), cost, counts_restarts, exception })
    }

    fn incidents(&self) -> i64 {
        (self.limit - i64::from(self.counts_restarts)).max(0) / self.cost
    }

    /// The lowest limit that allows this many `incidents`.
    fn limit_for(&self, incidents: i64) -> i64 {
        incidents * self.cost + i64::from(self.counts_restarts)
    }
}

/// Rejects a restart policy under which containers cannot restart, and warns of a limit that allows no restart.
pub fn check(template: &JobTemplate<'_>, findings: &mut Findings) {
    let restart = template.options().restart;
    if restart == Restart::Containers && template.restart_policy() == "Never" {
        let advice = match template.spec.forbids_on_failure() {
            Some(field) => format!("use {RESTART}: group, or remove {field} and use OnFailure"),
            None => "use OnFailure".to_owned(),
        };
        let problem = format_args!("keeps {RESTART}: containers from restarting a container: {advice}");
        return findings.invalid(template.field("template.spec.restartPolicy"), "Never", problem);
    }
    let Some(budget) = Budget::of(template).filter(|budget| budget.incidents() == 0) else { return };
    if !template.spec.ignores_some_failures() {
        let Budget { field, limit, cost, exception, .. } = budget;
        findings.warn(format_args!(
            "{} is {limit}, so the first incident fails the Job: with {RESTART}: {restart}, an incident counts as {}. \
             Set {field}: {} to allow 3 incidents{exception}",
            template.field(field),
            count(cost, "failure"),
            budget.limit_for(3)
        ));
    }
}

/// For preview: a sentence about the limit that allows the fewest incidents.
pub fn describe(parent: &Parent<'_>) -> Option<String> {
    let budget = parent.members().filter_map(Budget::of).min_by_key(Budget::incidents)?;
    let Budget { field, limit, cost, exception, .. } = budget;
    let (incidents, cost) = (count(budget.incidents(), "incident"), count(cost, "failure"));
    Some(format!("{field} {limit} allows {incidents}, at {cost} each{exception}"))
}
