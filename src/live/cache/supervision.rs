//! What a pod's status proves about the program that Rollcall's supervisor runs in its main container.

use super::runs::ContainerStatus;
use crate::{inject::supervisor, model::pod::ContainerRef};
use serde::Deserialize;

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
}

impl Supervision {
    /// `None` unless the `main` container is supervised.
    pub(super) fn of(main: ContainerRef<'_>, status: Option<&ContainerStatus>, json: &str) -> Option<Self> {
        if !supervisor::is_supervised(main) {
            return None;
        }
        let running = status.filter(|status| status.runs().first().is_some_and(|run| run.exit.is_none()));
        let started = supervisor::is_probed(main).then(|| running.is_some_and(|status| status.started));
        let ready = supervisor::has_ready_probe(main).then(|| running.is_some() && is_ready(json, main.name()));
        Some(Self {
            group_size: main.command().iter().find_map(|argument| argument.strip_prefix("--size=")?.parse().ok()),
            has_started: [started, ready].contains(&Some(true)),
            is_idle: running.is_none() || [started, ready].contains(&Some(false)),
        })
    }
}

fn is_ready(pod: &str, container: &str) -> bool {
    #[derive(Deserialize)]
    struct Pod {
        status: Status,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        container_statuses: Vec<Readiness>,
    }
    #[derive(Deserialize)]
    struct Readiness {
        name: String,
        ready: bool,
    }
    let statuses = serde_json::from_str::<Pod>(pod).map(|pod| pod.status.container_statuses).unwrap_or_default();
    statuses.iter().any(|status| status.name == container && status.ready)
}
