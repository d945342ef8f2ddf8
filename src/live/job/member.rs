//! One member of a live job, and how far it has come.

use super::{
    events::Events,
    outline::{MemberOutline, Record},
    timed_obstacles,
};
use crate::{
    inject::files::RosterEntry,
    live::cache::{AgentState, Kind, Object, Obstacle, ObstacleKind, PodSummary},
    model::group::{Options, Restart, WaitFor},
};
use k8s_openapi::jiff::Timestamp;
use std::{cmp::Reverse, fmt, rc::Rc};

/// The label of a replaced pod that has been taken out of its Service.
pub const REPLACED_LABEL: &str = "rollcall.dev/replaced";

/// A member, and its pod if it has one.
pub struct LiveMember {
    pub entry: RosterEntry,
    pub state: MemberState,
    /// Its pod, even if that has ended or is being deleted.
    pub found: Option<Rc<Object>>,
    /// All its pods, that one included.
    pub pods: Vec<Rc<Object>>,
    pub predecessors: Vec<Predecessor>,
    /// The StatefulSet, ReplicaSet or Job that should make its pod, if that exists.
    pub owner: Option<Rc<Object>>,
    /// What its live pod waits for, or has waited for.
    pub wait_for: WaitFor,
    /// When its state changes with no change in the cluster.
    pub(super) changes_at: Option<Timestamp>,
    /// Whether its pod has neither ended nor been told to.
    is_live: bool,
    /// Why it is stuck, or was refused.
    detail: Rc<str>,
}

/// A pod that has been replaced and is being deleted, but to which its member's name may still lead.
pub struct Predecessor {
    pub pod: Rc<Object>,
    /// `Terminating`, or else why it cannot go.
    pub state: MemberState,
    changes_at: Option<Timestamp>,
}

/// Where a member is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberState {
    Refused,
    Stuck(ObstacleKind),
    Missing,
    Terminating,
    Starting,
    /// It is at a barrier, and could start.
    Waiting,
    NotReady,
    Running,
    Succeeded,
}

impl LiveMember {
    pub(super) fn of(outline: MemberOutline, events: &Events, now: Timestamp) -> Self {
        let refusal = outline.owner_at_work().and_then(|owner| events.refusal(owner));
        let MemberOutline { mut entry, pods, namesakes, owner, record } = outline;
        let found = pods.iter().max_by_key(|pod| precedence(pod)).cloned();
        // An owner that is being deleted vouches for no pod.
        let is_terminating = found.iter().chain(&owner).any(|object| object.is_deleting);
        let pod = found.as_ref().and_then(|found| found.pod());
        let live = pod.filter(|pod| !is_terminating && !pod.has_ended);
        if let Some(pod) = live {
            entry.ip = pod.ips.first().cloned();
            entry.node.clone_from(&pod.node);
            entry.ready = pod.is_ready;
        }

        let timed = match (&found, live) {
            (Some(found), Some(pod)) => {
                timed_obstacles::between_crashes(pod).or_else(|| timed_obstacles::in_setup(found, events))
            }
            _ => pod.filter(|_| is_terminating).and_then(timed_obstacles::while_terminating),
        };
        let current_obstacle = timed.as_ref().and_then(|timed| timed.at(now));
        let stuck_at = |obstacle: &Obstacle| (MemberState::Stuck(obstacle.kind), Rc::from(obstacle.detail.as_str()));
        let without_detail = |state: MemberState| (state, Rc::default());
        let runs_once = owner.as_ref().is_some_and(|owner| owner.key.kind == Kind::JOB);
        let (state, detail) = match (pod, refusal) {
            _ if record == Some(Record::Completed) => without_detail(MemberState::Succeeded),
            _ if record == Some(Record::Failed) => stuck_at(&failed_index(pod)),
            // A StatefulSet's pod can succeed or fail too, but only on its way out.
            (Some(_), _) if is_terminating => {
                current_obstacle.map_or(without_detail(MemberState::Terminating), stuck_at)
            }
            (_, Some(refusal)) => (MemberState::Refused, refusal.clone()),
            (None, None) => without_detail(MemberState::Missing),
            (Some(PodSummary { obstacle: Some(obstacle), .. }), _) => stuck_at(obstacle),
            // The kubelet reports the container's end a moment before the pod's.
            (Some(pod), _) if pod.has_succeeded || (runs_once && pod.has_exited_well()) => {
                without_detail(MemberState::Succeeded)
            }
            (Some(pod), _) => current_obstacle.map_or(without_detail(progress(pod)), stuck_at),
        };

        let is_replaced = |pod: &&Rc<Object>| found.as_ref().is_some_and(|found| found.uid != pod.uid);
        let predecessors: Vec<_> = pods
            .iter()
            .chain(&namesakes)
            .filter(is_replaced)
            .cloned()
            .filter_map(|pod| Predecessor::of(pod, now))
            .collect();
        let changes = predecessors.iter().filter_map(|predecessor| predecessor.changes_at);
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
            owner,
        }
    }

    /// Its pod, unless that has ended or is being deleted.
    pub fn object(&self) -> Option<&Rc<Object>> {
        self.found.as_ref().filter(|_| self.is_live)
    }

    /// The summary of that pod.
    pub fn pod(&self) -> Option<&PodSummary> {
        self.object()?.pod()
    }

    /// Whether its main container runs.
    pub fn is_running(&self) -> bool {
        self.pod().is_some_and(|pod| pod.is_running)
    }

    /// Whether it has come as far as it can without the others, or has finished.
    pub fn is_present(&self) -> bool {
        self.state == MemberState::Succeeded || self.pod().is_some_and(PodSummary::is_present)
    }

    /// Since when its agent has been waiting, if it is.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        self.pod()?.agent.waiting_since()
    }

    /// Whether it waits in its main container, for an attempt of `restart: group`.
    pub fn is_gathering(&self) -> bool {
        self.pod().is_some_and(|pod| matches!(pod.agent, AgentState::Gathering(_)))
    }

    /// Whether its latest pod has `restart: group`.
    pub fn is_supervised(&self) -> bool {
        let pod = self.found.as_ref().and_then(|found| found.pod());
        pod.is_some_and(|pod| Options::of(&pod.annotations).restart == Restart::Group)
    }

    /// When its pod last came a step further.
    pub(super) fn last_progress(&self) -> Option<Timestamp> {
        let found = self.found.as_ref()?;
        let pod = found.pod()?;
        let run = pod.runs.first();
        let of_run = [run.and_then(|run| run.started), pod.latest_termination().and_then(|end| end.time)];
        [found.created, pod.scheduled, pod.agent.waiting_since()].into_iter().chain(of_run).flatten().max()
    }

    /// Says where it is, for someone who waits for it.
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

/// For a member whose Job makes no further `pod`.
fn failed_index(pod: Option<&PodSummary>) -> Obstacle {
    let failure = pod.and_then(|pod| pod.obstacle.as_ref()).map_or("the pod has failed", |obstacle| &obstacle.detail);
    ObstacleKind::Failed.with(format!("{failure}, and its Job will not retry it: delete the Job"))
}

/// A member of a Job has several pods once one has been replaced. Of those alive, the one that Kubernetes would keep
/// counts. With none alive, it is one that has succeeded, or else the latest.
fn precedence(object: &Object) -> impl Ord + use<> {
    let alive = object.live_pod().map(|pod| (pod.is_running, Reverse(object.created)));
    (alive, object.pod().is_some_and(|pod| pod.has_succeeded), object.created)
}

/// How far a pod has come that nothing holds up.
fn progress(pod: &PodSummary) -> MemberState {
    match pod.agent {
        _ if pod.is_running && pod.is_ready => MemberState::Running,
        _ if pod.is_running => MemberState::NotReady,
        AgentState::Waiting(_) | AgentState::Gathering(_) => MemberState::Waiting,
        AgentState::NotStarted | AgentState::Passed => MemberState::Starting,
    }
}

/// One word.
impl fmt::Display for MemberState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stuck(kind) => write!(f, "{kind:?}"),
            state => write!(f, "{state:?}"),
        }
    }
}
