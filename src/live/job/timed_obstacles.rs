//! When a member's pod has been in an ordinary state for too long, or too often, to be taken for sound.

use super::events::Events;
use crate::live::cache::{Object, Obstacle, ObstacleKind, PodSummary};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// A container that has run for this long has recovered. The kubelet then forgets its back-off too.
const CRASH_RECOVERY_TIME: SignedDuration = SignedDuration::from_mins(10);
/// A kubelet confirms a pod's end within this long after its grace period.
const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// A volume or a network that is only late is there within this long.
const POD_SETUP_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);
/// A kubelet that keeps failing says so at least this often.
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

    /// When that next changes.
    pub fn changes_after(&self, now: Timestamp) -> Option<Timestamp> {
        [self.from, self.until].into_iter().find(|time| (now < *time) && *time < Timestamp::MAX)
    }
}

/// For a pod that has been told to go: that it cannot, since its node is lost or it is overdue.
pub fn while_terminating(pod: &PodSummary) -> Option<TimedObstacle> {
    let (obstacle, from) = match pod.obstacle.as_ref().filter(|found| found.kind == ObstacleKind::Unreachable) {
        Some(lost) => (lost.clone(), Timestamp::MIN),
        None => (Obstacle::not_deleted(pod.node.as_deref()), pod.deletion_due?.checked_add(DELETION_TIMEOUT).ok()?),
    };
    Some(TimedObstacle { obstacle, from, until: Timestamp::MAX })
}

/// For a container that has been restarted more than once: that it is crashing until it has outlasted its last try.
pub fn between_crashes(pod: &PodSummary) -> Option<TimedObstacle> {
    let [current, last] = pod.runs.as_slice() else { return None };
    if current.number < 2 || last.exit?.is_success {
        return None;
    }
    let started = current.started?;
    let until = started.checked_add(started.duration_since(last.started?).min(CRASH_RECOVERY_TIME)).ok()?;
    Some(TimedObstacle {
        obstacle: ObstacleKind::Crashing.with("the container is running now, but keeps crashing"),
        from: Timestamp::MIN,
        until,
    })
}

/// For a pod that has a node and no IP yet: when its kubelet should have set it up.
pub fn setup_due(pod: &PodSummary) -> Option<Timestamp> {
    pod.scheduled.filter(|_| pod.ips.is_empty())?.checked_add(POD_SETUP_TIMEOUT).ok()
}

/// For such a pod: that its kubelet has gone on failing since then.
pub fn in_setup(object: &Object, events: &Events) -> Option<TimedObstacle> {
    let due = setup_due(object.pod()?)?;
    let (problem, from) = events.kubelet_problem(object).filter(|(_, time)| due <= *time)?;
    let until = from.checked_add(KUBELET_EVENT_INTERVAL).ok()?;
    Some(TimedObstacle { obstacle: ObstacleKind::CannotStart.with(problem), from: Timestamp::MIN, until })
}
