//! The kinds of object that make groups of pods. Each has a folder here, and a line in [`WORKLOADS`].

mod interface;
mod lws;

pub use interface::{LiveGroup, PlannedGroup, SharedAccount, Workload};

use crate::{findings::Findings, group::Member, pod::PodMeta, tags::Tags};

/// Every kind of workload that Rollcall knows.
pub static WORKLOADS: &[&dyn Workload] = &[&lws::Lws];

/// The kind of workload to which a pod with these labels belongs.
pub fn of_pod(labels: &Tags<'_>) -> Option<&'static dyn Workload> {
    WORKLOADS.iter().copied().find(|workload| labels.has(workload.pod_label()))
}

/// The kind of workload that gives this label its meaning: the one whose pod label is in the same domain.
pub fn of_label(key: &str) -> Option<&'static dyn Workload> {
    let (domain, _) = key.split_once('/')?;
    let has_domain = |label: &str| label.split_once('/').is_some_and(|(own, _)| own == domain);
    WORKLOADS.iter().copied().find(|workload| has_domain(workload.pod_label()))
}

/// The place in its group of a pod that has been admitted, and whose faults are therefore of no interest.
pub fn member(pod: PodMeta<'_>) -> Option<Member<'_>> {
    of_pod(pod.labels)?.member(pod, &mut Findings::default())
}
