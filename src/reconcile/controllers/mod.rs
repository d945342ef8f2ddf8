//! The controllers: each a list of watches, and a pure function to the objects that it wants.

mod account;
mod add_on;
mod group;
mod members;
mod mpijob;
mod pipeline;
mod spark;
mod stall;
mod waiting;

use super::plan::Controller;
use crate::settings::ControllerName;

/// The controller that `--controllers` calls `name`.
pub fn named(name: ControllerName) -> &'static Controller {
    match name {
        ControllerName::Mpijob => &mpijob::CONTROLLER,
        ControllerName::Group => &group::CONTROLLER,
        ControllerName::SparkHistory => &spark::CONTROLLER,
        ControllerName::Pipeline => &pipeline::CONTROLLER,
    }
}
