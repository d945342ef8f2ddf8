//! The shared view of a live job: each member's state, who waits for whom, and the first cause if the job is not whole.
//!
//! Each kind of job builds a [`JobOutline`] from the cache: the expected members and their pods. [`LiveJob::of`]
//! computes the view from the outline, the events and the time. The start barrier, the rendered files, the launcher's
//! RBAC objects, the events, the metric and `rollcall status` all read this view. Nothing here does I/O.

mod cause;
mod events;
mod fencing;
mod group;
mod incidents;
mod member;
mod moves;
mod outline;
mod phase;
mod root_cause;
mod service;
mod stalls;
#[cfg(test)]
mod tests;
mod timed_obstacles;
mod view;
mod waits;
mod wiring;

pub use cause::{Cause, Reason};
pub use events::{BUDGET_EVENT_INTERVAL, Events, MENDED, OVER_BUDGET, WITHIN_BUDGET};
pub use fencing::ATTEMPT_LABEL;
pub use group::LiveGroup;
pub use incidents::{
    AVOIDED_NODES, CurrentAttempt, Evidence, FollowingFailure, GroupFailure, Incident, IncidentReason, IncidentRecord,
    MAX_MOVES, Movable, Move, ProvenLoss, RECORD_LABEL, RepeatedError, Starts, SuspectNode, Totals, leaving,
    repeated_errors, suspect_nodes,
};
pub use member::{LiveMember, MemberState, Predecessor, REPLACED_LABEL};
pub use moves::{MoveObstacle, UnmovedMember};
pub use outline::{GroupOutline, IndexStatus, JobOutline, Leader, MAX_MEMBERS, MemberOutline, NoOutline};
pub use phase::{Finish, Phase, WORKER_LOST};
pub use root_cause::first_cause;
pub use service::service_cause;
pub use view::{JobState, LiveJob};
pub use waits::Goal;
