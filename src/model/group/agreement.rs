//! Checks that the pod templates of one group have consistent annotations.

use super::{Framework, Options, Ranks, WaitFor, keys};
use crate::base::findings::Findings;
use std::fmt::Display;

/// The annotations that differ between the leader's template and a worker's in a way that would break the group.
/// `both_in_slices` is true if both templates have TPUs that must work together.
pub fn leader_worker_conflicts(leader: &Options<'_>, worker: &Options<'_>, both_in_slices: bool) -> Vec<&'static str> {
    let leader_has_rank = worker.ranks == Ranks::All || (leader.reads_ranks() && leader.ranks == Ranks::All);
    let hostfile_has_wrong_ranks = leader.uses(Framework::Mpi) && worker.ranks == Ranks::Workers;
    conflicting_keys([
        (keys::FRAMEWORKS, frameworks_conflict(leader, worker, leader_has_rank, both_in_slices)),
        (keys::RANKS, leader.ranks != worker.ranks && (leader.reads_ranks() || hostfile_has_wrong_ranks)),
        (keys::COLOCATE_TOPOLOGY, leader.colocate_topology != worker.colocate_topology),
        (keys::FILES, leader.files != worker.files && worker.files.is_some()),
    ])
}

/// The annotations that conflict between two worker templates, beyond those that each must share with the leader's.
pub fn worker_conflicts(first: &Options<'_>, second: &Options<'_>, both_in_slices: bool) -> Vec<&'static str> {
    conflicting_keys([
        (keys::FRAMEWORKS, frameworks_conflict(first, second, true, both_in_slices)),
        (keys::RANKS, first.ranks != second.ranks && first.reads_ranks()),
    ])
}

/// Reports a deadlock in which workers wait for a port on the MPI launcher while the launcher waits for them. `field`
/// is the path of the workers' annotation.
pub fn check_waits(leader: &Options<'_>, worker: &Options<'_>, field: impl Display, findings: &mut Findings) {
    if leader.uses(Framework::Mpi) && worker.ranks == Ranks::All && matches!(worker.wait_for(), WaitFor::Head(_)) {
        let problem =
            "would deadlock, because the MPI launcher (the head) waits for its workers to run: use group or none";
        findings.invalid(field, worker.wait_for(), problem);
    }
}

fn frameworks_conflict(first: &Options<'_>, second: &Options<'_>, both_have_ranks: bool, both_in_slices: bool) -> bool {
    let differ_on =
        |framework: Framework| first.has_rendezvous_through(framework) != second.has_rendezvous_through(framework);
    (both_have_ranks && Framework::WITH_RENDEZVOUS.into_iter().any(differ_on))
        || (both_in_slices && differ_on(Framework::Multislice))
}

fn conflicting_keys<const N: usize>(annotations: [(&'static str, bool); N]) -> Vec<&'static str> {
    annotations.into_iter().filter_map(|(key, conflicts)| conflicts.then_some(key)).collect()
}
