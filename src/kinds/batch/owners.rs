//! For the group controller: which Job owns a group's objects.
//!
//! The root is the leader's Job. In a JobSet the other Jobs are its *siblings*: they have the same owner UID and were
//! created for the same restart attempt. A restart replaces the root, and with it every object that Rollcall created
//! for the group.

use super::{
    cached_job::CachedJob,
    keys,
    live::{JOB_SETS, Jobs},
};
use crate::{
    base::objects,
    kinds::interface::{Account, Mounts, RootedGroup},
    live::{
        cache::{Cache, Kind, Object},
        job::JobOutline,
    },
    model::{
        group::{Division, Group, MAX_HOSTS},
        pod::Spec,
    },
};
use k8s_openapi::api::core::v1::Service;
use std::rc::Rc;

/// The group whose leader is the first pod of `root`, if there is one.
pub fn group_at(root: &Rc<Object>, cache: &Cache) -> Option<RootedGroup> {
    let root = CachedJob::of(root)?;
    root.with_first_member(|leader| {
        let group = &leader.group;
        root.indices_in(group).filter(|indices| indices.start == 0)?;
        let is_job_set = matches!(group.layout.division, Division::ByPart(_));
        let jobs = with_siblings(&root, is_job_set, cache);
        let kind = if is_job_set { JOB_SETS.kind } else { Kind::JOB };
        let custom_service_account = root.view.template()?.spec.as_ref().and_then(Spec::custom_service_account);
        Some(RootedGroup {
            name: group.name.to_owned(),
            outline: jobs
                .group_from_layout(group, MAX_HOSTS, cache)
                .map(|found| JobOutline::of_group(kind, jobs.phase(), found)),
            mounts: Mounts::of(&leader.options, &jobs.options(group).1),
            account: custom_service_account.map_or(Account::Own, |name| Account::Users(name.to_owned())),
            service: service(&root, group),
            spans_siblings: is_job_set,
            is_idle: jobs.are_idle(cache),
        })
    })
}

/// The `root`, and in a JobSet the other Jobs of its group.
fn with_siblings<'a>(root: &CachedJob<'a>, is_job_set: bool, cache: &'a Cache) -> Jobs<'a> {
    let siblings = is_job_set.then(|| cache.siblings(root.object)).into_iter().flatten();
    let is_in_group = |job: &CachedJob<'_>| {
        job.layout() == root.layout() && job.label(keys::JOB_SET_NAME) == root.label(keys::JOB_SET_NAME)
    };
    let all = siblings.chain([root.object]).filter_map(CachedJob::of).filter(is_in_group);
    Jobs::of_restart(all.collect(), root.number(keys::RESTART_ATTEMPT))
}

/// The group's headless Service, if Rollcall creates one. The Job's own selector contains its UID, so
/// the pods of an earlier Job with the same name get no DNS name.
fn service(root: &CachedJob<'_>, group: &Group<'_>) -> Option<Service> {
    if !root.view.needs_service() {
        return None;
    }
    let of_job = root.view.spec.as_ref()?.selector.as_ref().and_then(|selector| selector.match_labels.clone());
    let mut selector = of_job.unwrap_or_default();
    selector.insert(keys::GROUP.to_owned(), group.name.to_owned());
    Some(objects::headless_service(group.hosts.subdomain, selector))
}
