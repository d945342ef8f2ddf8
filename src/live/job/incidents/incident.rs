//! One incident, as it is stored and shown.

use crate::{
    base::{findings::truncate, text::strip_control_sequences},
    contract::{
        error_output,
        stacks::{Frame, Stack},
    },
    live::cache::Disruptor,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use std::ops::Not;

/// The maximum size of an incident's error output, in bytes.
const MAX_OUTPUT: usize = 4096;
/// The maximum length of any name in Kubernetes.
const MAX_NAME: usize = 253;
/// An incident lists at most this many candidates.
const MAX_CANDIDATES: usize = 16;
/// An incident keeps at most this many frames of a stack.
const MAX_FRAMES: usize = 8;
/// A description names at most this many candidates, so that it fits in an event.
const MAX_DESCRIBED: usize = 4;

/// One failure of a running group. The fields from `node` on describe `member`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    pub time: Time,
    /// When all of the group's programs ran again, if they have and the time is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<Time>,
    #[serde(default)]
    pub group: String,
    /// The number of the attempt that has failed, in a supervised group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The hostname of the member that failed first, or else the first of the `candidates`.
    pub member: String,
    /// The members of which any may have failed first. Empty if `member` is certain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<String>,
    /// How many further candidates are not listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlisted_candidates: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_share: Option<NodeShare>,
    pub reason: IncidentReason,
    /// For `Evicted`, what has evicted the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted_by: Option<Disruptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The error's type and location, such as `ValueError at train.py:42`. This is never text from the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The value of `RANK` in the process that stood out in a hang, or that failed under `per-slot`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// For `Hung`, the most telling frames of that process's stack, the innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Frame>,
    /// Whether the failure is known not to be a reaction to another member, as a collective's timeout is.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub own_failure: bool,
    /// Whether the program failed soon after its start, in a container that had already run an earlier attempt.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub early_in_reused_container: bool,
    /// The error output. It is stored only if the container has published it in its termination message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The launcher, if `output` and `log` are its own. The ranks of an MPI worker print through the launcher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_of: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<LogSource>,
}

/// How much of its group a node held at the time of an incident.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeShare {
    pub members: usize,
    pub group_size: usize,
}

/// The container run whose log holds an incident's error output.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogSource {
    pub pod_uid: String,
    pub restart_count: i32,
}

/// How a member has failed. Each reason says more about the cause than those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum IncidentReason {
    NodeLost,
    Evicted,
    Deleted,
    OOMKilled,
    Hung,
    Silent,
    Exited,
}

impl IncidentReason {
    pub const ALL: [Self; 7] =
        [Self::NodeLost, Self::Evicted, Self::Deleted, Self::OOMKilled, Self::Hung, Self::Silent, Self::Exited];
}

impl Incident {
    /// Whether `member` is known to have failed first.
    pub fn is_certain(&self) -> bool {
        self.candidates.is_empty()
    }

    /// Whether `member` has certainly failed by itself, in a way that a faulty node could cause.
    pub fn is_failure_of_member(&self) -> bool {
        use IncidentReason::*;
        let is_own = match self.reason {
            NodeLost | OOMKilled | Exited => self.own_failure && !self.early_in_reused_container,
            Hung => self.rank.is_some() || !self.stack.is_empty(),
            Evicted | Deleted | Silent => false,
        };
        is_own && self.is_certain()
    }

    /// The time from the failure until all programs ran again.
    pub fn downtime_seconds(&self) -> Option<u64> {
        self.resumed.as_ref()?.0.duration_since(self.time.0).as_secs().try_into().ok()
    }

    /// Says what has evicted `member`, as a phrase that follows its name.
    pub fn describe_eviction(&self) -> Option<&'static str> {
        Some(match self.evicted_by? {
            Disruptor::Preemption => "was preempted by the scheduler for a pod with a higher priority",
            Disruptor::EvictionApi => "was evicted through the Eviction API, as by a node drain",
            Disruptor::Taint => "was evicted because of a NoExecute taint on its node",
            Disruptor::Kubelet => "was evicted by its kubelet, as under resource pressure or in a node shutdown",
            Disruptor::NodeFailureLimit => "was evicted by Rollcall, having reached its node-failure-limit",
            Disruptor::Other => return None,
        })
    }

    /// Whether the member with this hostname may have failed first.
    pub(super) fn names(&self, host: &str) -> bool {
        self.member == host || self.candidates.iter().any(|candidate| candidate == host)
    }

    /// Says what happened, without any text from the log.
    pub fn describe(&self) -> String {
        let Self { member, node, .. } = self;
        let place = node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        let what = match (self.reason, self.exit_code) {
            (IncidentReason::NodeLost, _) => "became unreachable",
            (IncidentReason::Evicted, _) if self.evicted_by == Some(Disruptor::Preemption) => "was preempted",
            (IncidentReason::Evicted, _) => "was evicted",
            (IncidentReason::Deleted, _) => "was deleted",
            (IncidentReason::OOMKilled, _) => "ran out of memory",
            (IncidentReason::Hung, _) => "stopped making progress",
            (IncidentReason::Silent, _) => "ended the attempt, as no member wrote any output",
            (IncidentReason::Exited, Some(code)) => &format!("exited with {code}"),
            (IncidentReason::Exited, None) => "exited",
        };
        let error = self.describe_hang().or_else(|| self.with_rank(self.error.clone()));
        let error = error.map(|error| format!(" ({error})")).unwrap_or_default();
        match self.describe_candidates(MAX_DESCRIBED) {
            Some(candidates) => format!("{candidates} failed first; {member}{place} {what}{error}"),
            None => format!("{member}{place} {what}{error}"),
        }
    }

    /// Where the rank that stood out was hanging, such as `rank 17 was in load_batch (data.py:7)`.
    pub fn describe_hang(&self) -> Option<String> {
        let location = Stack { frames: self.stack.clone(), stopped: false }.location();
        match (self.rank.filter(|_| self.reason == IncidentReason::Hung), location) {
            (Some(rank), Some(location)) => Some(format!("rank {rank} was in {location}")),
            (Some(rank), None) => Some(format!("rank {rank} was outside Python code")),
            (None, location) => location.map(|location| format!("its process was in {location}")),
        }
    }

    /// The `error`, after the rank that has failed with it if that is known.
    pub fn with_rank(&self, error: Option<String>) -> Option<String> {
        match (self.failed_rank(), error) {
            (Some(rank), Some(line)) if self.error.is_none() => {
                Some(format!("rank {rank} failed, and its pod logged: {line}"))
            }
            (Some(rank), Some(error)) => Some(format!("rank {rank}: {error}")),
            (Some(rank), None) => Some(format!("rank {rank} failed")),
            (None, error) => error,
        }
    }

    /// Such as `one of j-1, j-2 or 5 more`, with at most `limit` names. `None` if `member` is certain.
    pub fn describe_candidates(&self, limit: usize) -> Option<String> {
        let (named, others) = self.candidates.split_at(self.candidates.len().min(limit));
        let (last, earlier) = named.split_last()?;
        Some(match others.len().saturating_add(self.unlisted_candidates.unwrap_or(0)) {
            0 => format!("one of {} or {last}", earlier.join(", ")),
            more => format!("one of {} or {more} more", named.join(", ")),
        })
    }

    /// Advice for the user, if the failure may come from running the command twice in one container.
    pub fn warning(&self) -> Option<String> {
        self.early_in_reused_container.then(|| {
            format!(
                "{} failed soon after its command was run again in the same container. If the command's set-up steps \
                 cannot run twice, set the annotation rollcall.dev/restart: containers.",
                self.member
            )
        })
    }

    /// The latest warning of these `incidents`. An error that has also occurred at other times is not the set-up's.
    pub fn latest_warning(incidents: &[Self]) -> Option<String> {
        let is_general = |error: &String| {
            incidents.iter().any(|other| !other.early_in_reused_container && other.error.as_ref() == Some(error))
        };
        incidents.iter().rev().filter(|found| !found.error.as_ref().is_some_and(is_general)).find_map(Self::warning)
    }

    /// The line of the output that says most about the failure.
    pub fn headline(&self) -> Option<String> {
        let output = self.output.as_ref()?;
        match self.failed_rank() {
            Some(rank) => error_output::headline_of_rank(output, rank, self.error.as_deref()),
            None => error_output::headline(output),
        }
    }

    fn failed_rank(&self) -> Option<u32> {
        self.rank.filter(|_| self.reason != IncidentReason::Hung)
    }

    /// The incident within its size limits and without terminal control sequences. Users write both logs and ConfigMaps.
    pub fn sanitized(mut self) -> Self {
        if self.candidates.len() > MAX_CANDIDATES {
            self.unlisted_candidates = Some(
                self.candidates.split_off(MAX_CANDIDATES).len().saturating_add(self.unlisted_candidates.unwrap_or(0)),
            );
        }
        self.stack.truncate(MAX_FRAMES);
        let frames = self.stack.iter_mut().flat_map(|frame| [&mut frame.function, &mut frame.file]);
        let names = [&mut self.group, &mut self.member].into_iter().chain(&mut self.candidates).chain(frames);
        let names = names.chain([&mut self.node, &mut self.output_of, &mut self.error].into_iter().flatten());
        names.chain(self.log.as_mut().map(|log| &mut log.pod_uid)).for_each(sanitize_name);
        self.output = self.output.map(|output| {
            let output = strip_control_sequences(&output);
            output[output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT))..].to_owned()
        });
        self
    }

    /// Fills in what is unknown here from the `other` account, if that names the same member. A deleted pod reports its
    /// exit later than its deletion, and so does a launcher that has lost a worker.
    pub(super) fn complete_from(&mut self, other: &Self) {
        if self.member != other.member {
            return;
        }
        self.exit_code = self.exit_code.or(other.exit_code);
        self.evicted_by = self.evicted_by.or(other.evicted_by.filter(|_| self.reason == IncidentReason::Evicted));
        self.error = self.error.take().or_else(|| other.error.clone());
        if self.rank.is_none() && self.stack.is_empty() {
            (self.rank, self.stack) = (other.rank, other.stack.clone());
        }
        if self.node.is_none() {
            (self.node, self.node_share) = (other.node.clone(), other.node_share);
        }
        if self.output.is_none() && (other.output.is_some() || self.log.is_none()) {
            (self.output, self.output_of, self.log) =
                (other.output.clone(), other.output_of.clone(), other.log.clone());
        }
    }
}

/// Shortens a stored `name` to what Kubernetes allows, and removes its control characters.
pub(super) fn sanitize_name(name: &mut String) {
    *name = truncate(name.replace(char::is_control, " "), MAX_NAME);
}
