//! Builds the outline of a Job or a JobSet from Jobs and pods alone. JobSets are therefore not watched, and their CRD
//! need not be installed.

use super::{cached_job::CachedJob, keys, parent::ParentKind, view::Job};
use crate::{
    base::text::Text,
    inject::files::RosterEntry,
    kinds::interface::{JobKind, Owners},
    live::{
        cache::{Cache, Kind, Object},
        job::{Cause, GroupOutline, IndexStatus, JobOutline, MAX_MEMBERS, MemberOutline, NoOutline, Phase, Reason},
    },
    model::group::{Group, Hosts, Numbering, Options},
};
use std::rc::Rc;

/// Indexed Jobs, whether or not they opt in.
pub static JOBS: JobKind = JobKind {
    kind: Kind::JOB,
    names: &["job"],
    pod_label: None,
    // An MPIJob's launcher Job is shown as part of the MPIJob.
    job_of: |job| {
        (job.key.kind == Kind::JOB && !job.is_managed && job_set_name_of(job).is_none()).then(|| job.key.name.clone())
    },
    outline: |name, jobs, cache| outline(Kind::JOB, name, jobs, cache),
};

/// JobSets, each found through its Jobs.
pub static JOB_SETS: JobKind = JobKind {
    kind: JOB_SET_KIND,
    names: &["jobset"],
    // A replaced pod can lose JobSet's name label, by which the JobSet's Service selects, so that label is not
    // reliable.
    pod_label: None,
    job_of: job_set_name_of,
    outline: |name, jobs, cache| outline(JOB_SET_KIND, name, jobs, cache),
};

const JOB_SET_KIND: Kind = Kind { name: ParentKind::JobSet.as_str(), api_version: keys::JOB_SET_API_VERSION };

fn job_set_name_of(object: &Object) -> Option<String> {
    let view: Job<'_> = (object.key.kind == Kind::JOB).then(|| object.view())??;
    view.template()?.labels().get(keys::JOB_SET_NAME).map(str::to_owned)
}

/// One Job, or the Jobs of one restart attempt of a JobSet. Jobs that are still terminating are included, because their
/// pods hold the member indices that new pods will take.
pub struct Jobs<'a>(Vec<CachedJob<'a>>);

impl<'a> Jobs<'a> {
    /// Selects the Jobs in `all` that belong to this `restart` attempt or are terminating.
    pub fn of_restart(mut all: Vec<CachedJob<'a>>, restart: u32) -> Self {
        all.retain(|job| job.object.is_deleting || job.number(keys::RESTART_ATTEMPT) == restart);
        all.sort_by_cached_key(|job| (job.number(keys::GLOBAL_INDEX), &job.object.key.name));
        Self(all)
    }

    /// The Jobs that are not terminating.
    fn current(&self) -> impl Iterator<Item = &CachedJob<'a>> {
        self.0.iter().filter(|job| !job.object.is_deleting)
    }

    /// The combined phase of the Jobs that are not terminating.
    pub fn phase(&self) -> Phase {
        Phase::of_all(self.current().map(|job| &job.phase))
    }

    /// Whether none of the Jobs has an unfinished pod or is about to create one.
    pub fn are_idle(&self, cache: &Cache) -> bool {
        let has_pods =
            |job: &CachedJob<'_>| cache.children(job.object).filter_map(|child| child.pod()).any(|pod| !pod.has_ended);
        !self.current().any(|job| job.phase == Phase::Active || has_pods(job))
    }

    /// The options of the leader of `group`, and the options of each Job that creates workers, in member order.
    pub fn options(&self, group: &Group<'_>) -> (Options<'_>, Vec<Options<'_>>) {
        let mut placed: Vec<_> = self.0.iter().filter_map(|job| Some((job.indices_in(group)?, job))).collect();
        placed.sort_by_key(|(indices, _)| indices.start);
        let leader = placed.first().filter(|(indices, _)| indices.start == 0).map(|(_, job)| job.options());
        let workers = placed.iter().filter(|(indices, _)| indices.end > 1).map(|(_, job)| job.options());
        (leader.unwrap_or_default(), workers.collect())
    }

    /// The outline of `group`, the group that the Jobs' layout describes. `None` if it has more than `max_members`
    /// members.
    pub fn group_from_layout(&self, group: &Group<'_>, max_members: u32, cache: &Cache) -> Option<GroupOutline> {
        let size = Some(group.layout.size.get()).filter(|size| *size <= max_members)?;
        let vacant = |index: u32| MemberOutline::vacant(RosterEntry::in_group(group, index, 1));
        let mut members: Vec<MemberOutline> = (0..size).map(vacant).collect();
        let mut others = Vec::new();
        for job in &self.0 {
            match job
                .indices_in(group)
                .and_then(|indices| members.get_mut(indices.start as usize..indices.end as usize))
            {
                Some(job_members) => job.fill(job_members, cache),
                None => others.extend(pods_outside_group(job, cache)),
            }
        }
        let (leader, workers) = self.options(group);
        Some(GroupOutline { others, ..GroupOutline::of(group, &leader, &workers, members) })
    }

    /// The outline of Jobs that have no layout. Every pod of an Indexed Job then counts as a member.
    fn group_without_layout(&self, name: &str, cache: &Cache) -> GroupOutline {
        let mut group = GroupOutline { name: name.to_owned(), ..GroupOutline::default() };
        for job in &self.0 {
            let Some(size) = job.size() else {
                group.others.extend(pods_outside_group(job, cache));
                continue;
            };
            let spec = job.view.template().and_then(|template| template.spec.as_ref());
            let subdomain = spec.map_or("", |spec| Text::or_empty(&spec.subdomain));
            let key = &job.object.key;
            let hosts = Hosts {
                prefix: key.name.as_str().into(),
                numbering: Numbering::FromZero,
                subdomain,
                namespace: &key.namespace,
            };
            let vacant = |(index, position): (u32, u32)| {
                MemberOutline::vacant(RosterEntry { index, ..RosterEntry::new(&hosts, position, 1) })
            };
            let mut members: Vec<MemberOutline> = (group.members.len() as u32..).zip(0..size).map(vacant).collect();
            job.fill(&mut members, cache);
            group.members.extend(members);
            if !subdomain.is_empty() {
                group.subdomain = Some(subdomain.to_owned());
            }
        }
        group
    }
}

fn outline(kind: Kind, name: &str, owners: Owners<'_>, cache: &Cache) -> Result<JobOutline, NoOutline> {
    let all: Vec<CachedJob<'_>> = owners.iter().copied().filter_map(CachedJob::of).collect();
    let restart = all.iter().map(|job| job.number(keys::RESTART_ATTEMPT)).max().ok_or(NoOutline::Invalid)?;
    let jobs = Jobs::of_restart(all, restart);
    match jobs.0.iter().filter_map(CachedJob::size).fold(0, u32::saturating_add) {
        0 => return Err(NoOutline::NoGroup),
        1..=MAX_MEMBERS => {}
        _ => return Err(NoOutline::TooLarge),
    }
    let from_layout = |job: &CachedJob<'_>| {
        job.with_first_member(|first| Some(jobs.group_from_layout(&first.group, MAX_MEMBERS, cache)))
    };
    let group = jobs.0.iter().find_map(from_layout).unwrap_or_else(|| Some(jobs.group_without_layout(name, cache)));

    let wanted = jobs.0.iter().map(|job| job.number(keys::GLOBAL_REPLICAS)).max().unwrap_or(0);
    let existing = jobs.current().count();
    let gap = (existing < wanted as usize).then(|| {
        let message = format!(
            "only {existing} of its {wanted} Jobs exist: the others are waiting for an earlier Job, or were rejected"
        );
        Cause::new(Reason::NotYetDue, message)
    });
    let phase = Some(jobs.phase()).filter(|phase| gap.is_none() || !phase.has_succeeded()).unwrap_or(Phase::Active);
    Ok(JobOutline { gap, ..JobOutline::of_group(kind, phase, group.ok_or(NoOutline::TooLarge)?) })
}

/// The live pods of a `job` that is not part of the group. If there are none, a single entry represents the Job.
fn pods_outside_group(job: &CachedJob<'_>, cache: &Cache) -> Vec<MemberOutline> {
    let other = |pod: Option<&Rc<Object>>| MemberOutline {
        pods: Vec::from_iter(pod.cloned()),
        owner: Some(job.object.clone()),
        ..MemberOutline::vacant(RosterEntry::non_member(&pod.unwrap_or(job.object).key.name))
    };
    let pods = || cache.children(job.object).filter(|child| child.pod().is_some());
    let mut live: Vec<&Rc<Object>> = pods().filter(|pod| pod.live_pod().is_some()).collect();
    live.sort_by_key(|pod| &pod.key.name);
    if !live.is_empty() {
        return live.into_iter().map(Some).map(other).collect();
    }
    let record = job.phase.has_succeeded().then_some(IndexStatus::Completed);
    vec![MemberOutline { record, ..other(pods().max_by_key(|pod| pod.created)) }]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::{
        cache::{NODE_LOST_LABEL, test_objects::*},
        job::{Events, JobState, LiveJob},
    };
    use serde_json::json;

    /// The controllers do not read JobSets, so the job state metric and its alert must be derived from the Jobs alone.
    #[test]
    fn job_set_is_blocked_while_a_failed_jobs_pod_is_stuck_on_a_lost_node() {
        let state = |condition: &str| {
            let template = json!({"metadata": {"labels": {keys::JOB_SET_NAME: "s"}}});
            let job = object(Kind::JOB, "s-a-0").with(json!({
                "spec": {"completionMode": "Indexed", "completions": 1, "parallelism": 1, "template": template},
                "status": {"conditions": [{"type": condition, "status": "True", "reason": "BackoffLimitExceeded"}]},
            }));
            let evicted = pod("s-a-0-0-x").owned_by(&job).with(json!({
                "metadata": {"deletionTimestamp": NOW, "labels": {NODE_LOST_LABEL: "true"}},
                "spec": {"hostname": "s-a-0-0", "nodeName": "lost"},
            }));
            let found = outline(JOB_SET_KIND, "s", &[&job.cached()], &cache(&[job, evicted])).unwrap();
            LiveJob::of(found, &Events::default(), NOW.parse().unwrap()).state()
        };
        assert_eq!([state("FailureTarget"), state("Failed")], [JobState::Blocked, JobState::Failed]);
    }
}
