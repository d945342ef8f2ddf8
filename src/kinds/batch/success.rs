//! Rejects success policies that conflict with `restart`, under which no member succeeds until all have
//! finished.

use super::{
    parent::{JobTemplate, Parent},
    view::JobSet,
};
use crate::{
    base::{findings::Findings, text::Text},
    model::group::keys::RESTART,
};
use std::{collections::HashSet, fmt::Display};

/// Rejects a Job's success rule if a subset of the Job's pods can satisfy it.
pub fn check_job(template: &JobTemplate<'_>, findings: &mut Findings) {
    let mut rules = template.spec.success_policy.iter().flat_map(|policy| &policy.rules).flatten();
    if restarts(template) && rules.any(|rule| rule.required_successes() < template.parallelism().into()) {
        reject(template.field("successPolicy"), findings);
    }
}

/// Rejects a JobSet's success policy if a subset of the members can satisfy it. A policy that targets only Jobs outside
/// the group is harmless.
pub fn check_job_set(job_set: &JobSet<'_>, parent: &Parent<'_>, findings: &mut Findings) {
    let Some(policy) = job_set.spec.as_ref().and_then(|spec| spec.success_policy.as_ref()) else { return };
    let targets: HashSet<&str> = policy.target_replicated_jobs.iter().flatten().map(|name| &**name).collect();
    let (counted, others): (Vec<&JobTemplate<'_>>, Vec<_>) =
        parent.members().partition(|member| targets.is_empty() || targets.contains(member.name));
    let jobs: i64 = counted.iter().map(|member| i64::from(member.replicas)).sum();
    let needs_only_some = !others.is_empty() || (Text::or_empty(&policy.operator) == "Any" && jobs > 1);
    if needs_only_some && counted.into_iter().any(restarts) {
        reject("spec.successPolicy", findings);
    }
}

fn restarts(template: &JobTemplate<'_>) -> bool {
    template.options().is_supervised()
}

fn reject(field: impl Display, findings: &mut Findings) {
    let problem = format_args!(
        "requires only some members to succeed, but with {RESTART} no member succeeds until all do: remove \
             the success policy"
    );
    findings.error(field, problem);
}
