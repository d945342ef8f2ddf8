//! Detects startup deadlocks between the replicated jobs of a JobSet.
//!
//! JobSet can delay a replicated job until earlier ones are ready or complete. The JobSet deadlocks if one of the
//! earlier ones is itself waiting for the whole group.

use super::{parent::Parent, view::JobSet};
use crate::{
    base::{findings::Findings, text::Text},
    model::group::{Framework, Options, WaitFor},
};
use std::collections::HashMap;

/// A replicated job that cannot become ready or complete until every member of the group has a pod.
#[derive(Clone, Copy)]
struct Waiter<'a> {
    name: &'a str,
    /// The option that makes the replicated job wait, as messages name it.
    cause: &'a str,
}

/// What prevents one replicated job from becoming ready, and from completing.
#[derive(Clone, Copy, Default)]
struct Obstacles<'a> {
    to_ready: Option<Waiter<'a>>,
    to_complete: Option<Waiter<'a>>,
}

/// Reports each replicated job of the group that would never be created.
pub fn check(job_set: &JobSet<'_>, parent: &Parent<'_>, findings: &mut Findings) {
    let policy = job_set.spec.as_ref().and_then(|spec| spec.startup_policy.as_ref());
    let is_in_order = policy.is_some_and(|policy| Text::or_empty(&policy.startup_policy_order) == "InOrder");
    let causes = causes(parent);
    let members = own_obstacles(parent, &causes);

    // A replicated job can depend only on earlier ones, so one pass finds every chain.
    let mut earlier: HashMap<&str, Obstacles<'_>> = HashMap::new();
    let mut first_unready = None;
    for (position, job) in job_set.replicated_jobs().iter().enumerate() {
        let by_dependency = job.depends_on.iter().flatten().find_map(|dependency| {
            let obstacles = earlier.get(&*dependency.name)?;
            if dependency.status == "Complete" { obstacles.to_complete } else { obstacles.to_ready }
        });
        let blocked_by = if is_in_order { first_unready } else { by_dependency };
        let own = members.get(&*job.name).copied();

        if let (Some(Waiter { name, cause }), Some(_)) = (blocked_by, own) {
            let field = match is_in_order {
                true => "spec.startupPolicy".to_owned(),
                false => format!("spec.replicatedJobs[{position}].dependsOn"),
            };
            let blocked = &*job.name;
            let problem = format_args!(
                "makes {blocked} wait for {name}, but {cause} needs all members to run at once, which is a deadlock: \
                 remove one of the two settings"
            );
            findings.error(field, problem);
        }
        let own = own.unwrap_or_default();
        let obstacles =
            Obstacles { to_ready: blocked_by.or(own.to_ready), to_complete: blocked_by.or(own.to_complete) };
        first_unready = first_unready.or(obstacles.to_ready);
        earlier.insert(&job.name, obstacles);
    }
}

/// For each replicated job in the group, the option that makes it wait for all members, if it has one.
fn causes<'a>(parent: &Parent<'a>) -> Vec<(&'a str, Option<String>)> {
    let cause = |number: usize, options: Options<'_>| {
        if number == 0 && options.uses(Framework::Mpi) {
            Some("mpi".to_owned())
        } else {
            (options.wait_for() == WaitFor::Group).then(|| options.waiting_annotation())
        }
    };
    parent.members().enumerate().map(|(number, found)| (found.name, cause(number, found.options()))).collect()
}

/// For each replicated job in the group, the obstacles that follow from the annotations alone, ignoring startup order.
fn own_obstacles<'a>(parent: &Parent<'_>, causes: &'a [(&str, Option<String>)]) -> HashMap<&'a str, Obstacles<'a>> {
    let causes = causes.iter().map(|(name, cause)| (*name, cause.as_deref()));
    // Once one member has completed, all members can never run at the same time again.
    let has_rendezvous = parent.members().any(|template| template.options().has_rendezvous());
    let needs_all = causes.clone().find_map(|(_, cause)| cause).or(has_rendezvous.then_some("the framework"));

    let obstacles = |(name, cause): (&'a str, Option<&'a str>)| {
        let waiter = |cause: &'a str| Waiter { name, cause };
        (name, Obstacles { to_ready: cause.map(waiter), to_complete: needs_all.map(waiter) })
    };
    causes.map(obstacles).collect()
}
