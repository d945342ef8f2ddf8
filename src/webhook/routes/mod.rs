//! The webhook's routes: for pods, for each kind of workload, and for Rollcall's custom resources.

mod custom_resources;
mod pods;

use crate::{kinds::WORKLOADS, model::review::Route};

/// Every route. A kind's mutator comes before its validator, as in the API server.
pub fn all() -> impl Iterator<Item = &'static Route> {
    let of_workloads = WORKLOADS.iter().flat_map(|workload| workload.routes());
    pods::ROUTES.iter().chain(of_workloads).chain(custom_resources::ROUTES)
}
