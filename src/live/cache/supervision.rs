//! What a pod's status proves about the program that Rollcall's supervisor runs in its main container.

use super::runs::{ContainerStatus, Termination};
use crate::{contract::termination::ExitReason, inject::supervisor, model::pod::ContainerRef};

/// The state of a supervised container. Only Rollcall's own probes are evidence: a user's probe can fail while the
/// program runs, and pass while it does not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Supervision {
    /// The number of members in the group that the pod was created for.
    pub group_size: Option<usize>,
    /// Whether the program has certainly been started in the container's current run.
    pub has_started: bool,
    /// Whether the container is certainly not taking part in an attempt: it is not running, it has not started its
    /// program, or its attempt has failed.
    pub is_idle: bool,
    /// Whether the container has Rollcall's readiness probe, and so becomes ready when its program starts.
    pub has_ready_probe: bool,
}

impl Termination {
    /// Whether the container exited only to restart with its group, after another member had failed.
    pub fn is_group_restart(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.reason == ExitReason::GroupRestart)
    }
}

impl Supervision {
    /// `None` unless the `main` container is supervised.
    pub(super) fn of(main: ContainerRef<'_>, status: Option<&ContainerStatus>) -> Option<Self> {
        if !supervisor::is_supervised(main) {
            return None;
        }
        let running = status.filter(|status| status.runs().first().is_some_and(|run| run.exit.is_none()));
        let started = supervisor::is_probed(main).then(|| running.is_some_and(|status| status.started));
        let ready = supervisor::has_ready_probe(main).then(|| running.is_some_and(|status| status.ready));
        Some(Self {
            group_size: main.command().iter().find_map(|argument| argument.strip_prefix("--size=")?.parse().ok()),
            has_started: [started, ready].contains(&Some(true)),
            is_idle: running.is_none() || [started, ready].contains(&Some(false)),
            has_ready_probe: ready.is_some(),
        })
    }
}
