//! The kinds of job. Each has a folder here, and `interface` says what it must provide.

mod batch;
mod interface;
mod labels;
mod lws;
pub mod mpijob;
mod planned_pod;

pub use batch::job_of_cron_job;
pub use interface::{Account, JobKind, PlannedGroup, RootedGroup, Workload};

use crate::{
    base::{findings::Findings, tags::Tags},
    model::{group::Member, pod::PodMeta},
};

/// The kinds whose pods pass through admission. MPIJob is not one of them, because its controller creates fully
/// configured pod templates.
pub static WORKLOADS: &[&dyn Workload] = &[&lws::Lws, &batch::Batch];

/// The kinds that `rollcall status` shows.
pub static JOB_KINDS: &[&JobKind] = &[&lws::LEADER_WORKER_SETS, &batch::JOBS, &batch::JOB_SETS, &mpijob::MPI_JOBS];

/// The kind of workload to which a pod with these labels belongs.
pub fn of_pod(labels: &Tags<'_>) -> Option<&'static dyn Workload> {
    WORKLOADS.iter().copied().find(|workload| labels.has(workload.pod_label()))
}

/// The workload that handles parents of this `kind`.
pub fn of_parent(kind: &str) -> Option<&'static dyn Workload> {
    let has_route = |workload: &&dyn Workload| workload.routes().iter().any(|route| route.resource.is(kind));
    WORKLOADS.iter().copied().find(has_route)
}

/// An admitted pod as a member of its group. Validation errors are ignored, because admission has already reported
/// them.
pub fn member(pod: PodMeta<'_>) -> Option<Member<'_>> {
    of_pod(pod.labels)?.member(pod, &mut Findings::default())
}
