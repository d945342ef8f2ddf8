//! The outline of an MPIJob.

use super::{pods::JOB_LABEL, types::MPIJob};
use crate::{
    inject::{files::RosterEntry, launcher},
    kinds::interface::{JobKind, Owners},
    live::{
        cache::{Cache, Kind, Object},
        job::{Cause, GroupOutline, JobOutline, Leader, MemberOutline, NoOutline, Phase, Reason},
    },
    model::custom_resource::{API_VERSION, ConditionStatus, ConditionType},
};

/// The kind, as the cache knows it.
pub const KIND: Kind = Kind { name: "MPIJob", api_version: API_VERSION };

/// MPIJobs, as `rollcall status` finds them.
pub static MPI_JOBS: JobKind = JobKind {
    kind: KIND,
    names: &["mpijob", "rcmpi"],
    pod_label: Some(JOB_LABEL),
    job_of: |object| (object.key.kind == KIND).then(|| object.key.name.clone()),
    outline,
};

impl MPIJob {
    /// The outline of this job, whose object in the `cache` is `root`.
    pub fn outline(&self, root: &Object, cache: &Cache) -> JobOutline {
        let name = &root.key.name;
        let workers = cache.child(root, Kind::STATEFUL_SET, &self.workers_name());
        let worker = |entry: RosterEntry| MemberOutline::of_stateful_set(entry, workers, root, cache);
        let group = GroupOutline {
            name: name.clone(),
            members: self.roster_entries().into_iter().map(worker).collect(),
            others: vec![self.launcher_outline(root, cache)],
            leader: Leader::Outside,
            head: 0,
            // The controller creates the Service before the workers.
            subdomain: workers.map(|_| name.clone()),
            files: self.files(),
        };
        JobOutline::of_group(KIND, Phase::of(root), group)
    }

    fn launcher_outline(&self, root: &Object, cache: &Cache) -> MemberOutline {
        let name = launcher::name(&root.key.name);
        let job = cache.child(root, Kind::JOB, &name);
        // A launcher that has lost a worker is deleted, and the next launcher waits until the old pod has terminated.
        let loss = self.status.as_ref().and_then(|status| status.run.worker_loss.as_ref()).filter(|_| job.is_none());
        let earlier = loss.into_iter().flat_map(|loss| cache.owned_by_uid(&loss.launcher_uid));
        let earlier = earlier.filter(|pod| pod.is_deleting && pod.key.namespace == root.key.namespace);
        MemberOutline {
            pods: job.into_iter().flat_map(|job| cache.children(job)).chain(earlier).cloned().collect(),
            owner: job.cloned(),
            ..MemberOutline::vacant(RosterEntry::non_member(&name))
        }
    }

    /// The reason, from the job's status, why the controller cannot create the job's objects.
    fn reported_problem(&self) -> Option<&str> {
        let Some(status) = &self.status else {
            return Some("it has no status: Rollcall's mpijob controller is off or cannot watch");
        };
        let created = status.progress.condition(ConditionType::Created)?;
        (created.status == ConditionStatus::False).then_some(&created.message)
    }
}

fn outline(_name: &str, owners: Owners<'_>, cache: &Cache) -> Result<JobOutline, NoOutline> {
    let root = owners.first().ok_or(NoOutline::NoGroup)?;
    let job: MPIJob = root.view().ok_or(NoOutline::Invalid)?;
    let gap = job.reported_problem().map(|problem| Cause::new(Reason::Objects, problem));
    Ok(JobOutline { gap, ..job.outline(root, cache) })
}
