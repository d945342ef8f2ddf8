//! Obstacles that depend on time: a pod has been in a normal state for too long, or has restarted too often.

use super::events::Events;
use crate::live::cache::{Object, Obstacle, ObstacleKind, PodSummary};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// A container that has run for this long has recovered. The kubelet resets its back-off after the same time.
const CRASH_RECOVERY_TIME: SignedDuration = SignedDuration::from_mins(10);
/// A healthy kubelet confirms a pod's termination within this time after the grace period.
const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// A volume mount or pod network that is merely slow is ready within this time.
const POD_SETUP_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);
/// A kubelet that keeps failing repeats its event at least this often.
const KUBELET_EVENT_INTERVAL: SignedDuration = SignedDuration::from_mins(6);

/// An obstacle that a pod has for a span of time.
pub struct TimedObstacle {
    obstacle: Obstacle,
    from: Timestamp,
    until: Timestamp,
}

impl TimedObstacle {
    /// The obstacle, if the pod has it `now`.
    pub fn at(&self, now: Timestamp) -> Option<&Obstacle> {
        (self.from..self.until).contains(&now).then_some(&self.obstacle)
    }

    /// The next time after `now` at which the obstacle begins or ends.
    pub fn changes_after(&self, now: Timestamp) -> Option<Timestamp> {
        [self.from, self.until].into_iter().find(|time| (now < *time) && *time < Timestamp::MAX)
    }
}

/// The obstacle of a terminating pod that cannot be removed, because its node is lost or its deletion is overdue.
pub fn while_terminating(pod: &PodSummary) -> Option<TimedObstacle> {
    let (obstacle, from) = match pod.obstacle.as_ref().filter(|found| found.kind == ObstacleKind::Unreachable) {
        Some(lost) => (lost.clone(), Timestamp::MIN),
        None => (Obstacle::not_deleted(pod.node.as_deref()), pod.deletion_due?.checked_add(DELETION_TIMEOUT).ok()?),
    };
    Some(TimedObstacle { obstacle, from, until: Timestamp::MAX })
}

/// While its group has not resumed, a container that has restarted more than once counts as crashing if its previous
/// run was short, until it has run longer than that.
pub fn between_crashes(pod: &PodSummary) -> Option<TimedObstacle> {
    let [current, last] = pod.runs.as_slice() else { return None };
    let end = pod.terminations.iter().find(|end| end.run == last.number)?;
    let (started, last_started) = (current.started?, last.started?);
    let was_short = end.time.unwrap_or(started).duration_since(last_started) < CRASH_RECOVERY_TIME;
    if current.number < 2 || end.code == 0 || end.is_group_restart() || !was_short {
        return None;
    }
    let until = started.checked_add(started.duration_since(last_started).min(CRASH_RECOVERY_TIME)).ok()?;
    let detail = format!("the container has restarted {} times, and last exited with {}", current.number, end.code);
    Some(TimedObstacle { obstacle: ObstacleKind::Crashing.with(detail), from: Timestamp::MIN, until })
}

/// The time by which the kubelet should have set up a pod that is scheduled but has no IP yet.
pub fn setup_due(pod: &PodSummary) -> Option<Timestamp> {
    pod.scheduled.filter(|_| pod.ips.is_empty())?.checked_add(POD_SETUP_TIMEOUT).ok()
}

/// The obstacle of a pod whose kubelet is still reporting setup failures after [`setup_due`].
pub fn in_setup(object: &Object, events: &Events) -> Option<TimedObstacle> {
    let due = setup_due(object.pod()?)?;
    let (problem, from) = events.kubelet_problem(object).filter(|(_, time)| due <= *time)?;
    let until = from.checked_add(KUBELET_EVENT_INTERVAL).ok()?;
    Some(TimedObstacle { obstacle: ObstacleKind::CannotStart.with(problem), from: Timestamp::MIN, until })
}
