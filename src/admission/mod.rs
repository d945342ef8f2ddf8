//! The webhook's routes: those for pods, those that each kind of workload brings, and those for Rollcall's own kinds.

mod own_kinds;
mod pods;

use crate::{review::Route, workload::WORKLOADS};

/// Every route. A kind's mutator comes before its validator, as in the API server.
pub fn routes() -> impl Iterator<Item = &'static Route> {
    let of_workloads = WORKLOADS.iter().flat_map(|workload| workload.routes());
    pods::ROUTES.iter().chain(of_workloads).chain(own_kinds::ROUTES)
}
