//! One member of a live job, and its state.

use super::{
    events::Events,
    fencing::UnconfirmedPod,
    outline::{IndexStatus, MemberOutline},
    timed_obstacles,
};
use crate::{
    inject::files::RosterEntry,
    live::cache::{AgentState, Kind, Object, Obstacle, ObstacleKind, PodSummary},
    model::group::{Options, WaitFor},
};
use k8s_openapi::jiff::Timestamp;
use std::{cmp::Reverse, fmt, rc::Rc};

/// The label of a replaced pod that has been taken out of its Service.
pub const REPLACED_LABEL: &str = "rollcall.dev/replaced";

/// A member, and its pod if it has one.
pub struct LiveMember {
    pub entry: RosterEntry,
    pub state: MemberState,
    /// The member's current pod, even if it has finished or is terminating.
    pub found: Option<Rc<Object>>,
    /// All pods of the member, including `found`.
    pub pods: Vec<Rc<Object>>,
    pub predecessors: Vec<Predecessor>,
    /// The terminating pods with the member's index that may still be running a supervised program.
    pub unconfirmed: Vec<UnconfirmedPod>,
    /// The StatefulSet, ReplicaSet or Job that should create the member's pod, if that owner exists.
    pub owner: Option<Rc<Object>>,
    /// What the member's live pod waits for, or has waited for.
    pub wait_for: WaitFor,
    /// The next time at which the state changes even if nothing changes in the cluster.
    pub(super) changes_at: Option<Timestamp>,
    /// Whether the member has a pod that has not finished and is not terminating.
    is_live: bool,
    /// Why the member is stuck, or why its pod was rejected.
    detail: Rc<str>,
}

/// A terminating pod that has been replaced, but to which its member's DNS name may still resolve.
pub struct Predecessor {
    pub pod: Rc<Object>,
    /// `Terminating`, or the obstacle that keeps the pod from being removed.
    pub state: MemberState,
    changes_at: Option<Timestamp>,
}

/// The state of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberState {
    Refused,
    Stuck(ObstacleKind),
    Missing,
    Terminating,
    Starting,
    /// The pod is waiting at the start barrier, and is otherwise able to start.
    Waiting,
    NotReady,
    Running,
    Succeeded,
}

impl LiveMember {
    /// `has_resumed` says whether all programs of the member's group are running.
    pub(super) fn of(outline: MemberOutline, has_resumed: bool, events: &Events, now: Timestamp) -> Self {
        let refusal = outline.owner_creating_pod().and_then(|owner| events.refusal(owner));
        let MemberOutline { mut entry, pods, earlier_job_pods, owner, record } = outline;
        let found = pods.iter().max_by_key(|pod| precedence(pod)).cloned();
        // If the owner is being deleted, its pod counts as terminating too.
        let is_terminating = found.iter().chain(&owner).any(|object| object.is_deleting);
        let pod = found.as_ref().and_then(|found| found.pod());
        let live = pod.filter(|pod| !is_terminating && !pod.has_ended);
        if let Some(pod) = live {
            entry.ip = pod.ips.first().cloned();
            entry.node.clone_from(&pod.node);
            entry.ready = pod.is_ready;
        }

        let timed = match (&found, live) {
            (Some(found), Some(pod)) => timed_obstacles::between_crashes(pod)
                .filter(|_| !has_resumed)
                .or_else(|| timed_obstacles::in_setup(found, events)),
            _ => pod.filter(|_| is_terminating).and_then(timed_obstacles::while_terminating),
        };
        let current_obstacle = timed.as_ref().and_then(|timed| timed.at(now));
        let stuck_at = |obstacle: &Obstacle| (MemberState::Stuck(obstacle.kind), Rc::from(obstacle.detail.as_str()));
        let without_detail = |state: MemberState| (state, Rc::default());
        let runs_once = owner.as_ref().is_some_and(|owner| owner.key.kind == Kind::JOB);
        let (state, detail) = match (pod, refusal) {
            _ if record == Some(IndexStatus::Completed) => without_detail(MemberState::Succeeded),
            _ if record == Some(IndexStatus::Failed) => stuck_at(&failed_index(pod)),
            // A StatefulSet's pod can also succeed or fail, but only while it is terminating.
            (Some(_), _) if is_terminating => {
                current_obstacle.map_or(without_detail(MemberState::Terminating), stuck_at)
            }
            (_, Some(refusal)) => (MemberState::Refused, refusal.clone()),
            (None, None) => without_detail(MemberState::Missing),
            (Some(PodSummary { obstacle: Some(obstacle), .. }), _) => stuck_at(obstacle),
            // The kubelet reports the container's exit shortly before it updates the pod's phase.
            (Some(pod), _) if pod.has_succeeded || (runs_once && pod.has_exited_successfully()) => {
                without_detail(MemberState::Succeeded)
            }
            (Some(pod), _) => current_obstacle.map_or(without_detail(progress(pod)), stuck_at),
        };

        let is_replaced = |pod: &&Rc<Object>| found.as_ref().is_some_and(|found| found.uid != pod.uid);
        let predecessors: Vec<_> = pods
            .iter()
            .chain(&earlier_job_pods)
            .filter(is_replaced)
            .cloned()
            .filter_map(|pod| Predecessor::of(pod, now))
            .collect();
        let unconfirmed: Vec<_> =
            pods.iter().chain(&earlier_job_pods).filter_map(|pod| UnconfirmedPod::of(pod, now)).collect();
        let changes = predecessors.iter().filter_map(|predecessor| predecessor.changes_at);
        let changes = changes.chain(unconfirmed.iter().filter_map(|old| old.changes_at));
        Self {
            wait_for: live.map_or(WaitFor::None, |pod| Options::of(&pod.annotations).wait_at(entry.index)),
            changes_at: changes.chain(timed.and_then(|timed| timed.changes_after(now))).min(),
            is_live: live.is_some(),
            detail,
            entry,
            state,
            found,
            pods,
            predecessors,
            unconfirmed,
            owner,
        }
    }

    /// The member's pod, unless it has finished or is terminating.
    pub fn object(&self) -> Option<&Rc<Object>> {
        self.found.as_ref().filter(|_| self.is_live)
    }

    /// The summary of the member's live pod.
    pub fn pod(&self) -> Option<&PodSummary> {
        self.object()?.pod()
    }

    /// Whether the member's main container is running.
    pub fn is_running(&self) -> bool {
        self.pod().is_some_and(|pod| pod.is_running)
    }

    /// Whether the member has started as far as it can without the others, or has finished.
    pub fn is_present(&self) -> bool {
        self.state == MemberState::Succeeded || self.pod().is_some_and(PodSummary::is_present)
    }

    /// When the member's agent started waiting, if it is waiting.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        self.pod()?.agent.waiting_since()
    }

    /// Whether the member is waiting in its main container for the next attempt of `restart: group`.
    pub fn is_gathering(&self) -> bool {
        self.pod().is_some_and(|pod| matches!(pod.agent, AgentState::Gathering(_)))
    }

    /// Whether the member's latest pod has `restart: group`.
    pub fn is_supervised(&self) -> bool {
        let pod = self.found.as_ref().and_then(|found| found.pod());
        pod.is_some_and(|pod| Options::of(&pod.annotations).is_supervised())
    }

    /// Whether the member is supervised and runs to completion, unlike a server.
    pub fn is_supervised_in_job(&self) -> bool {
        self.is_supervised() && self.owner.as_ref().is_some_and(|owner| owner.key.kind == Kind::JOB)
    }

    /// When the member's pod last made progress.
    pub(super) fn last_progress(&self) -> Option<Timestamp> {
        let found = self.found.as_ref()?;
        let pod = found.pod()?;
        let run = pod.runs.first();
        let of_run = [run.and_then(|run| run.started), pod.latest_termination().and_then(|end| end.time)];
        [found.created, pod.scheduled, pod.agent.waiting_since(), pod.readiness_changed]
            .into_iter()
            .chain(of_run)
            .flatten()
            .max()
    }

    /// Describes the member's state, for a message about who is being waited for.
    pub fn describe(&self) -> String {
        let name = &self.entry.name;
        match self.state {
            MemberState::Refused => format!("{name} was refused: {}", self.detail),
            MemberState::Stuck(_) => format!("{name}: {}", self.detail),
            MemberState::Missing => format!("{name} does not exist yet"),
            MemberState::Terminating => format!("{name} is being deleted"),
            MemberState::Starting => format!("{name} is starting"),
            MemberState::Waiting => format!("{name} is waiting"),
            MemberState::NotReady => format!("{name} is not ready"),
            MemberState::Running => format!("{name} is running"),
            MemberState::Succeeded => format!("{name} has finished"),
        }
    }
}

impl Predecessor {
    fn of(object: Rc<Object>, now: Timestamp) -> Option<Self> {
        let pod = object.pod().filter(|pod| object.is_deleting && !pod.has_ended && !pod.labels.has(REPLACED_LABEL))?;
        let timed = timed_obstacles::while_terminating(pod)?;
        let state = timed.at(now).map_or(MemberState::Terminating, |obstacle| MemberState::Stuck(obstacle.kind));
        Some(Self { state, changes_at: timed.changes_after(now), pod: object })
    }
}

/// The obstacle of a member whose Job will not retry its failed `pod`.
fn failed_index(pod: Option<&PodSummary>) -> Obstacle {
    let failure = pod.and_then(|pod| pod.obstacle.as_ref()).map_or("the pod has failed", |obstacle| &obstacle.detail);
    ObstacleKind::Failed.with(format!("{failure}, and its Job will not retry it: delete the Job"))
}

/// Ranks the pods of a Job member, which has several once one has been replaced. Among live pods, the one that
/// Kubernetes would keep wins. If none is live, a succeeded pod wins, or else the newest.
fn precedence(object: &Object) -> impl Ord + use<> {
    let alive = object.live_pod().map(|pod| (pod.is_running, Reverse(object.created)));
    (alive, object.pod().is_some_and(|pod| pod.has_succeeded), object.created)
}

/// The state of a pod that has no obstacle.
fn progress(pod: &PodSummary) -> MemberState {
    match pod.agent {
        _ if pod.is_running && pod.is_ready => MemberState::Running,
        _ if pod.is_running => MemberState::NotReady,
        AgentState::Waiting(_) | AgentState::Gathering(_) => MemberState::Waiting,
        AgentState::NotStarted | AgentState::Passed => MemberState::Starting,
    }
}

/// Displays the state, or the kind of obstacle, as one word.
impl fmt::Display for MemberState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stuck(kind) => write!(f, "{kind:?}"),
            state => write!(f, "{state:?}"),
        }
    }
}
