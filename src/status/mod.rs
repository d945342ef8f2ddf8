//! `rollcall status`: the roll of live jobs, read from the cluster with the caller's own rights.
//!
//! It needs no controller and no annotation. `snapshot` reads, `verdict` judges, and `print` shows.

mod mpijob;
mod print;
mod snapshot;
mod target;
mod verdict;

pub use print::{Detail, list};
pub use snapshot::Error;
pub use target::Target;
pub use verdict::Verdict;

use crate::{
    cluster::Cluster,
    roll::{LiveJob, Phase},
    workload::WORKLOADS,
};
use snapshot::Snapshot;

/// The verdict on the `target`.
pub async fn of_job(cluster: &Cluster, namespace: &str, target: &Target) -> Result<Verdict, Error> {
    let snapshot = Snapshot::read(cluster, namespace, Some(target)).await?;
    let found = live_jobs(&snapshot).into_iter().find(|job| job.kind == target.kind.name && job.name == target.name);
    let job = match found {
        Some(job) => job,
        None if snapshot.parent(target.kind.name, &target.name).is_some() => target.without_pods(),
        None => return Err(Error::NotFound { target: target.to_string(), namespace: namespace.to_owned() }),
    };
    match &job.rolls {
        Ok(_) => Verdict::of(job, &snapshot).await,
        Err(reason) => Err(Error::NoRoll { target: target.to_string(), reason: reason.clone() }),
    }
}

/// The verdict on each job in the namespace. An ordinary Job, which is no group, has none.
pub async fn of_namespace(cluster: &Cluster, namespace: &str) -> Result<Vec<Verdict>, Error> {
    let snapshot = Snapshot::read(cluster, namespace, None).await?;
    let mut jobs = live_jobs(&snapshot);
    for target in snapshot.parents() {
        if !jobs.iter().any(|job| job.kind == target.kind.name && job.name == target.name) {
            jobs.push(target.without_pods());
        }
    }
    jobs.retain(|job| job.rolls.is_ok());
    jobs.sort_by(|first, second| (first.kind, &first.name).cmp(&(second.kind, &second.name)));

    let mut verdicts = Vec::new();
    for job in jobs {
        verdicts.push(Verdict::of(job, &snapshot).await?);
    }
    Ok(verdicts)
}

fn live_jobs(snapshot: &Snapshot<'_>) -> Vec<LiveJob> {
    let of_workloads = WORKLOADS.iter().flat_map(|workload| workload.live_jobs(&snapshot.cache));
    of_workloads.chain(mpijob::live_jobs(&snapshot.cache)).collect()
}

impl Target {
    /// The job, for which its controller has made nothing.
    fn without_pods(&self) -> LiveJob {
        LiveJob { kind: self.kind.name, name: self.name.clone(), phase: Phase::Active, rolls: Ok(Vec::new()) }
    }
}
