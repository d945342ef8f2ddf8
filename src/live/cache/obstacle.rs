//! What keeps a pod from running, from the status that the scheduler and the kubelet report for it.

use super::runs::{ContainerStatus, Termination};

/// A problem that keeps a pod from running and is unlikely to clear soon without intervention.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    /// A human-readable description, without the pod's name.
    pub detail: String,
}

/// The kinds of obstacle, in the order in which a pod can meet them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObstacleKind {
    Gated,
    Unschedulable,
    NoImage,
    CannotStart,
    Unreachable,
    NotDeleted,
    Crashing,
    Failed,
}

impl ObstacleKind {
    /// An obstacle of this kind.
    pub fn with(self, detail: impl Into<String>) -> Obstacle {
        Obstacle { kind: self, detail: detail.into() }
    }
}

/// How to make Kubernetes remove a lost node's pods. Otherwise it keeps them until the kubelet confirms they stopped.
const LOST_NODE_ADVICE: &str =
    "if the node is down, delete the Node object or add the taint node.kubernetes.io/out-of-service";

impl Obstacle {
    /// The obstacle of a pod on `node` that is still terminating well after its grace period.
    pub fn not_deleted(node: Option<&str>) -> Self {
        let node =
            node.map(|node| format!(", or its node {node} has not confirmed that it has stopped: {LOST_NODE_ADVICE}"));
        ObstacleKind::NotDeleted.with(format!(
            "the pod is still terminating after its grace period. A finalizer is blocking its deletion{}",
            node.unwrap_or_default()
        ))
    }
}

/// The obstacle of a pod whose `node` is unreachable.
pub(super) fn of_lost_node(node: Option<&str>) -> Obstacle {
    let node = node.map(|node| format!(" {node}")).unwrap_or_default();
    ObstacleKind::Unreachable.with(format!("its node{node} has stopped reporting: {LOST_NODE_ADVICE}"))
}

/// The problem that keeps one container from running. A container that is merely starting has none, and nor has one
/// that restarts because another member has failed.
pub(super) fn of_container(container: &ContainerStatus) -> Option<Obstacle> {
    let follows_group = || container.terminations().first().is_some_and(Termination::is_group_restart);
    problem_of(container).filter(|problem| problem.kind != ObstacleKind::Crashing || !follows_group())
}

fn problem_of(container: &ContainerStatus) -> Option<Obstacle> {
    let Some((reason, message)) = container.waiting() else {
        return container.has_failed().then(|| ObstacleKind::Crashing.with(container.describe_exit()));
    };
    Some(match reason {
        "ContainerCreating" | "PodInitializing" => return None,
        // The kubelet's own message is not used, because it changes with each longer back-off.
        "CrashLoopBackOff" => ObstacleKind::Crashing.with(format!("{reason}: {}", container.describe_exit())),
        _ if reason.contains("Image") => {
            ObstacleKind::NoImage.with(format!("{reason}: cannot pull the image {}", container.image))
        }
        _ if message.is_empty() => ObstacleKind::CannotStart.with(reason),
        _ => ObstacleKind::CannotStart.with(format!("{reason}: {message}")),
    })
}
