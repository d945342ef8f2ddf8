//! The MPIJob controller. `lifecycle` decides each next step, and is the place to start reading.

mod active;
mod clock;
mod launcher;
mod lifecycle;
mod loss;
mod objects;
mod report;
mod state;
#[cfg(test)]
mod tests;

use super::{account::DEFAULT_ACCOUNTS, job_objects::TEMPLATES};
use crate::{
    base::settings::ControllerName,
    controllers::plan::{Controller, Planner, Watch},
    kinds::mpijob::KIND,
    live::cache::Kind,
};

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::Mpijob,
    watches,
    writes_status: true,
    is_rbac_name: super::rbac_names::is_launcher_name,
    plan: Planner::Each(lifecycle::plan),
};

fn watches() -> Vec<Watch> {
    vec![
        Watch::Roots(KIND, ""),
        Watch::Owned(Kind::SERVICE_ACCOUNT),
        Watch::Owned(Kind::ROLE),
        Watch::Owned(Kind::ROLE_BINDING),
        Watch::Owned(Kind::CONFIG_MAP),
        Watch::Owned(Kind::SERVICE),
        Watch::Owned(Kind::STATEFUL_SET),
        // After the StatefulSet, so that a launcher is deleted before its workers, without which it would fail.
        Watch::Owned(Kind::JOB),
        Watch::Descendants(Kind::POD),
        TEMPLATES,
        DEFAULT_ACCOUNTS,
    ]
}
