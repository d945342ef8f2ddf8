//! The contract between the controllers and the engine.
//!
//! A [`Controller`] is a list of watches and a pure function from what is [`Observed`] to a [`Plan`]. The object that
//! a plan is made for is its *root*, and owns everything in it.

mod controller;
mod countdown;
mod milestone;
mod observed;
mod problem;
mod singleton;
mod status_update;
mod wanted;

pub use controller::{Controller, Planner, Watch};
pub use countdown::{Countdown, progress_delay};
pub use milestone::Milestone;
pub use observed::{Answers, Followed, LostNodes, NoPlan, Observed, Query};
pub use problem::Problem;
pub use singleton::{Purge, Singleton, SingletonInput};
pub use status_update::{ConditionUpdate, StatusUpdate, Warning};
pub use wanted::{Action, Eviction, FilesRequest, GroupFailures, JobSummary, Objects, Plan, Refresh, Relabel, Wanted};
