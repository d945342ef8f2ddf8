//! The runs of a container, derived from the status that the kubelet reports.

use crate::contract::{
    pod::AGENT_CONTAINER,
    termination::{ExitReason, TerminationRecord},
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;

/// One run of a container, from a start to the next restart. Times are by the node's clock, in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    /// The container's restart count during this run.
    pub number: i32,
    pub started: Option<Timestamp>,
    /// `None` while the container is running.
    pub exit: Option<Exit>,
}

/// The end of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub is_success: bool,
    /// `None` if the time of the exit is unknown.
    pub time: Option<Timestamp>,
}

/// What the kubelet says of the end of a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Termination {
    /// The number of the run.
    pub run: i32,
    pub code: i32,
    pub is_out_of_memory: bool,
    /// When the termination was observed, which can be well after it happened.
    pub time: Option<Timestamp>,
    /// The supervisor's record, if the container has one.
    pub record: Option<TerminationRecord>,
    /// The rest of the termination message, of which the kubelet keeps 4 KiB.
    pub message: String,
}

/// A run that an earlier version of a pod's status showed. The kubelet drops the previous run when it removes that
/// run's container, which it does at once in a terminating pod.
#[derive(Debug, PartialEq)]
pub struct DroppedRun {
    pub run: Run,
    /// `None` if the kubelet never reported the end of the run.
    pub termination: Option<Termination>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: String,
    pub image: String,
    /// Whether the container's startup probe has passed.
    pub started: bool,
    /// Whether the container's readiness probe passes.
    pub ready: bool,
    restart_count: i32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
struct State {
    waiting: Option<Details>,
    running: Option<Details>,
    terminated: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    reason: String,
    message: String,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    exit_code: i32,
}

impl ContainerStatus {
    /// The latest run, followed by the previous run, if they exist. The kubelet does not report earlier runs.
    pub fn runs(&self) -> Vec<Run> {
        self.states().filter_map(|(number, state)| state.run(number)).collect()
    }

    /// The terminations of the [`runs`](Self::runs) that have ended.
    pub fn terminations(&self) -> Vec<Termination> {
        let of_state = |(run, state): (i32, &State)| {
            let Details { reason, message, finished_at, exit_code, .. } = state.terminated.as_ref()?;
            let is_out_of_memory = reason == "OOMKilled";
            let (record, message) = TerminationRecord::split(message);
            Some(Termination {
                run,
                code: *exit_code,
                is_out_of_memory,
                time: known(finished_at),
                record,
                message: message.to_owned(),
            })
        };
        self.states().filter_map(of_state).collect()
    }

    /// The container's `state` and `lastState`, each with the number of its run.
    fn states(&self) -> impl Iterator<Item = (i32, &State)> {
        let number = self.restart_count;
        // The count rises only with the next start, so a waiting container's last run still has this number.
        let last = number.saturating_sub(self.state.run(number).is_some().into());
        [(number, &self.state), (last, &self.last_state)].into_iter()
    }

    /// The reason and the message, if the container is waiting.
    pub fn waiting(&self) -> Option<(&str, &str)> {
        let waiting = self.state.waiting.as_ref().filter(|waiting| !waiting.reason.is_empty())?;
        Some((&waiting.reason, &waiting.message))
    }

    /// Whether the container exited with an error and has not been restarted.
    pub fn has_failed(&self) -> bool {
        self.state.terminated.as_ref().is_some_and(|ended| ended.exit_code != 0)
    }

    /// Describes the container's most recent exit.
    pub fn describe_exit(&self) -> String {
        let name = &self.name;
        let Some(Details { message, exit_code, reason, .. }) =
            self.state.terminated.as_ref().or(self.last_state.terminated.as_ref())
        else {
            return format!("container {name} keeps exiting");
        };
        let timeout = TerminationRecord::split(message).0.filter(|record| record.reason == ExitReason::WaitTimeout);
        // The init container's termination message is the end of its own log, whose last line is the error.
        let of_init_container = message.lines().next_back().filter(|_| name == AGENT_CONTAINER);
        match timeout.as_ref().and_then(|record| record.message.as_deref()).or(of_init_container) {
            Some(why) => format!("container {name} exited: {}", why.trim_start_matches("rollcall: ")),
            None => format!("container {name} exited with {exit_code} ({reason})"),
        }
    }
}

impl State {
    fn run(&self, number: i32) -> Option<Run> {
        if let Some(running) = &self.running {
            return Some(Run { number, started: known(&running.started_at), exit: None });
        }
        let ended = self.terminated.as_ref()?;
        // After a reboot, the time is when the container was found to be missing. After an OOM kill, some processes may
        // have been killed long before the last one ended.
        let was_seen = !matches!(ended.reason.as_str(), "Unknown" | "ContainerStatusUnknown" | "OOMKilled");
        let time = if was_seen { known(&ended.finished_at) } else { None };
        Some(Run {
            number,
            started: known(&ended.started_at),
            exit: Some(Exit { is_success: ended.exit_code == 0, time }),
        })
    }
}

/// Filters out the Unix epoch, which is the time reported for a container that could not be started.
fn known(time: &Option<Time>) -> Option<Timestamp> {
    time.as_ref().map(|time| time.0).filter(|time| *time > Timestamp::UNIX_EPOCH)
}
