//! The view of a whole job, and its overall state.

use super::{
    cause::{Cause, Reason},
    events::Events,
    group::LiveGroup,
    incidents::{Evidence, GroupFailure, Incident, IncidentReason, IncidentRecord, NodeHistory, Totals},
    member::{LiveMember, MemberState},
    outline::JobOutline,
    phase::{Finish, Phase, WORKER_LOST},
    root_cause::first_cause,
};
use crate::{
    base::{settings::ControllerName, text::count},
    contract::pod::AGENT_CONTAINER,
    live::cache::{Kind, PodSummary, Termination},
    model::group::{WaitFor, keys::WAIT_TIMEOUT},
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use std::fmt;

/// Pods that failed in an incident are replaced within this time, even after a Job's longest back-off.
const POD_REPLACEMENT_WINDOW: SignedDuration = SignedDuration::from_mins(15);
/// The kind of job that serves requests, and does not run to completion.
const SERVING_KIND: &str = "LeaderWorkerSet";

/// A job in the cluster, at one moment.
pub struct LiveJob {
    pub kind: Kind,
    pub groups: Vec<LiveGroup>,
    /// Why the job is not whole, or has failed.
    pub cause: Option<Cause>,
    /// The recorded incidents, oldest first.
    pub incidents: Vec<Incident>,
    /// The sums over all incidents, including those that the record has dropped.
    pub totals: Totals,
    pub node_history: NodeHistory,
    /// The next time at which the view changes even if nothing changes in the cluster.
    pub changes_at: Option<Timestamp>,
    phase: Phase,
}

/// The overall state of a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    /// Every member is present, and nothing blocks.
    Whole,
    /// The job is not whole yet, and no problem is known.
    Starting,
    Blocked,
    Suspended,
    /// Another controller manages the job, possibly in another cluster.
    Delegated,
    Succeeded,
    Failed,
    /// The objects that determine the state cannot be read.
    Unknown,
}

impl LiveJob {
    /// The view of the job with this `outline`.
    pub fn of(outline: JobOutline, events: &Events, now: Timestamp) -> Self {
        let JobOutline { kind, phase, groups, gap } = outline;
        let serves = kind.name == SERVING_KIND;
        let groups: Vec<LiveGroup> =
            groups.into_iter().map(|group| LiveGroup::of(group, serves, events, now)).collect();
        let mut job = Self {
            kind,
            groups,
            cause: None,
            incidents: Vec::new(),
            totals: Totals::default(),
            node_history: NodeHistory::default(),
            changes_at: None,
            phase,
        };
        match &job.phase {
            Phase::Active => {
                job.cause = job.cause_among_members(events, now);
                let (stalled, may_stall): (Vec<_>, Vec<_>) =
                    job.groups.iter().filter_map(LiveGroup::stall).partition(|(since, _)| *since <= now);
                let changes = job.all_pods().filter_map(|member| member.changes_at);
                job.changes_at = changes.chain(may_stall.iter().map(|(since, _)| *since)).min();
                let of_groups = job.groups.iter().flat_map(|group| [group.unwired_member(), group.earlier_attempt()]);
                let of_groups = Vec::from_iter(of_groups.flatten());
                job.add_causes(stalled.into_iter().map(|(_, cause)| cause).chain(gap).chain(of_groups));
                job.add_causes(job.budget_cause(events, now));
            }
            Phase::Finished(finish) if !finish.has_succeeded => job.cause = Some(job.cause_of_failure(finish)),
            Phase::Delegated(manager) => {
                let message = format!(
                    "the job is managed by {manager}, which may run it in another cluster: check its status there"
                );
                job.cause = Some(Cause::new(Reason::Delegated, message));
            }
            Phase::Finished(_) | Phase::Suspended => {}
        }
        job
    }

    /// Whether the job is supposed to have pods.
    pub fn is_active(&self) -> bool {
        self.phase == Phase::Active
    }

    /// Adds `causes` that no pod shows, such as a wrong Service, a broken template or a name conflict. The cause with
    /// the highest precedence is kept.
    pub fn add_causes(&mut self, causes: impl IntoIterator<Item = Cause>) {
        if self.is_active() {
            self.cause = self.cause.take().into_iter().chain(causes).min_by_key(|cause| cause.reason);
        }
    }

    /// The failures of the job's groups, found from the current pods and the other `evidence`.
    pub fn breaks(&self, evidence: &Evidence<'_>) -> Vec<GroupFailure> {
        let until = match &self.phase {
            Phase::Active => Timestamp::MAX,
            Phase::Finished(finish) => finish.time.as_ref().map_or(Timestamp::MAX, |time| time.0),
            Phase::Suspended | Phase::Delegated(_) => return Vec::new(),
        };
        let all = self.groups.iter().flat_map(|group| group.breaks(evidence));
        all.filter(|found| found.incident.time.0 <= until).collect()
    }

    /// Adds everything in the job's incident `record`.
    pub fn add_record(&mut self, record: &IncidentRecord) {
        (self.totals, self.node_history) = (record.totals(), record.node_history().clone());
        self.add_incidents(record.incidents());
    }

    /// Adds the recorded `incidents`. The pods show which member is failing now, but the incidents show which one
    /// failed first.
    pub(super) fn add_incidents(&mut self, incidents: Vec<Incident>) {
        self.incidents = incidents;
        let Some(cause) = &self.cause else { return };
        let of_incident = |incident: &Incident, reason, message| Cause {
            member: incident.candidates.is_empty().then(|| incident.member.clone()),
            ..Cause::new(reason, message)
        };
        let first = match &self.phase {
            Phase::Finished(finish) if finish.is_caused_by_pods() || finish.reason == WORKER_LOST => self
                .incidents
                .last()
                .filter(|last| self.explains_failure(last, finish))
                .map(|last| of_incident(last, Reason::Failed, last.describe())),
            Phase::Active if matches!(cause.reason, Reason::Crashing | Reason::Failed) => {
                let last = self.group_of(cause).and_then(|group| self.last_incident_of(group));
                last.filter(|last| self.member_of(cause).is_some_and(|member| is_secondary_failure(member, last))).map(
                    |last| {
                        of_incident(last, cause.reason, format!("{}. Since then, {}", last.describe(), cause.message))
                    },
                )
            }
            Phase::Active if cause.reason == Reason::NotReady => self.stopping_after(cause).map(|(last, member)| {
                of_incident(last, cause.reason, format!("{}. Since then, {member} has been stopping", last.describe()))
            }),
            _ => None,
        };
        self.cause = first.or(self.cause.take());
    }

    /// The incident after which the member that `cause` names has yet to restart, and that member's name. In a supervised
    /// LeaderWorkerSet, every main container restarts on an incident.
    fn stopping_after(&self, cause: &Cause) -> Option<(&Incident, &str)> {
        let group = self.group_of(cause).filter(|group| group.serves)?;
        let member = self.member_of(cause).filter(|member| member.is_supervised())?;
        let last = self.last_incident_of(group).filter(|last| last.resumed.is_none() && last.attempt.is_some())?;
        (member.pod()?.runs.first()?.started? < last.time.0).then_some((last, &member.entry.name))
    }

    /// The members that kept running through their group's last incident while all the others failed. Such a member may
    /// be hanging: the ranks that time out waiting for it fail first. MPI workers are excluded, because they keep
    /// running after any launch.
    pub fn survivors(&self) -> impl Iterator<Item = &LiveMember> {
        self.groups.iter().filter(|group| group.launcher().is_none()).filter_map(|group| {
            let last = self.last_incident_of(group).filter(|last| last.reason == IncidentReason::Exited)?;
            let has_survived = |member: &&LiveMember| {
                let started = member.pod().filter(|pod| pod.is_running).and_then(|pod| pod.runs.first()?.started);
                let kept_running = member.entry.name != last.member && started.is_some_and(|time| time <= last.time.0);
                kept_running || member.state == MemberState::Succeeded
            };
            let mut survivors = group.members.iter().filter(has_survived);
            survivors.next().filter(|one| one.is_running() && !one.is_supervised() && survivors.next().is_none())
        })
    }

    fn last_incident_of(&self, group: &LiveGroup) -> Option<&Incident> {
        self.incidents.iter().rfind(|incident| incident.group == group.name)
    }

    /// The group of the member that `cause` names.
    fn group_of(&self, cause: &Cause) -> Option<&LiveGroup> {
        self.groups
            .iter()
            .find(|group| group.all_pods().any(|member| Some(&member.entry.name) == cause.member.as_ref()))
    }

    /// The member that `cause` names.
    fn member_of(&self, cause: &Cause) -> Option<&LiveMember> {
        self.all_pods().find(|member| Some(&member.entry.name) == cause.member.as_ref())
    }

    /// The overall state of the job.
    pub fn state(&self) -> JobState {
        match (&self.phase, &self.cause) {
            (Phase::Active, None) => JobState::Whole,
            (Phase::Active, Some(cause)) if cause.reason == Reason::Unreadable => JobState::Unknown,
            (Phase::Active, Some(cause)) if cause.is_obstacle() => JobState::Blocked,
            (Phase::Active, Some(_)) => JobState::Starting,
            (Phase::Suspended, _) => JobState::Suspended,
            (Phase::Delegated(_), _) => JobState::Delegated,
            (Phase::Finished(finish), _) if finish.has_succeeded => JobState::Succeeded,
            (Phase::Finished(_), _) => JobState::Failed,
        }
    }

    /// All members of the job, and its other pods.
    pub fn all_pods(&self) -> impl Iterator<Item = &LiveMember> {
        self.groups.iter().flat_map(LiveGroup::all_pods)
    }

    fn cause_among_members(&self, events: &Events, now: Timestamp) -> Option<Cause> {
        // A running member may never become ready. Unless the job serves requests, that matters only if other members
        // are created once it is ready.
        let readiness_matters = self.groups.iter().any(|group| group.serves)
            || self.all_pods().any(|member| member.state == MemberState::Missing);
        let awaited = self.all_pods().filter(|member| readiness_matters || member.state != MemberState::NotReady);
        let mut cause = first_cause(awaited)?;
        let member = self.member_of(&cause);
        let hint = member.and_then(LiveMember::object).and_then(|pod| match cause.reason {
            // The kubelet often tries to mount Rollcall's ConfigMaps just before they are created, which is harmless.
            Reason::Starting => {
                let problem = events.kubelet_problem(pod).map(|(problem, _)| problem);
                problem.filter(|problem| !problem.contains(r#"volume "rollcall-"#)).map(str::to_owned)
            }
            Reason::Waiting if member?.is_gathering() => Some(format!("see kubectl logs {}", pod.key.name)),
            Reason::Waiting => Some(format!("see kubectl logs {} -c {AGENT_CONTAINER}", pod.key.name)),
            _ => None,
        });
        cause.message.extend(hint.map(|hint| format!(": {hint}")));
        if cause.reason == Reason::Unschedulable {
            cause.note = self.group_of(&cause).and_then(|group| idle_nodes_note(group, now));
        }
        Some(cause)
    }

    /// The cause to report if the job is not whole, and needs a controller that does not reconcile its namespace.
    fn budget_cause(&self, events: &Events, now: Timestamp) -> Option<Cause> {
        self.cause.as_ref()?;
        let waits = |group: &LiveGroup| group.members.iter().any(|member| member.wait_for != WaitFor::None);
        let group =
            self.groups.iter().find(|group| group.launcher().is_some() || group.files.is_some() || waits(group))?;
        let controller = if group.leader().is_some() { ControllerName::Group } else { ControllerName::Mpijob };
        Some(Cause::new(Reason::OverBudget, events.budget_problem(controller, now)?))
    }

    /// Whether `incident` can be what has failed the job: it was recent, and no container that started after it has
    /// failed since. A container that fails before its group runs is no incident.
    fn explains_failure(&self, incident: &Incident, finish: &Finish) -> bool {
        let (time, end) = (incident.time.0, finish.time.as_ref().map_or(incident.time.0, |time| time.0));
        let has_failed_since = |pod: &PodSummary| {
            let started = |run: i32| pod.runs.iter().find(|found| found.number == run)?.started;
            // The controller terminates the containers that are still running when the job fails.
            let own = pod.terminations.iter().filter(|_| pod.deletion_requested.is_none());
            own.filter(|exit| exit.code != 0 && !exit.is_group_restart()).any(|exit| started(exit.run) > Some(time))
        };
        let mut pods = self.all_pods().flat_map(|member| &member.pods).filter_map(|object| object.pod());
        end.duration_since(time) <= POD_REPLACEMENT_WINDOW && !pods.any(has_failed_since)
    }

    /// The cause of a failed job. A crashed member is named only if pod failures failed the job. After any other
    /// failure, such as a lost worker, a crash is a secondary failure.
    fn cause_of_failure(&self, finish: &Finish) -> Cause {
        let follows_group = |member: &LiveMember| {
            member
                .found
                .as_ref()
                .and_then(|found| found.pod()?.latest_termination())
                .is_some_and(Termination::is_group_restart)
        };
        let crashed =
            self.all_pods().filter(|member| matches!(member.state, MemberState::Stuck(_)) && !follows_group(member));
        let of_member = first_cause(crashed).filter(|_| finish.is_caused_by_pods());
        of_member.unwrap_or_else(|| Cause::new(Reason::Failed, format!("{}: {}", finish.reason, finish.message)))
    }
}

/// Whether the crash of `member` can be a secondary failure of `incident`. A pod created much later belongs to a new
/// attempt.
fn is_secondary_failure(member: &LiveMember, incident: &Incident) -> bool {
    let created = member.found.as_ref().and_then(|pod| pod.created);
    member.entry.name != incident.member
        && created.is_none_or(|time| time.duration_since(incident.time.0) <= POD_REPLACEMENT_WINDOW)
}

/// A note on the nodes that the scheduled members of `group` hold idle while another member is unschedulable.
fn idle_nodes_note(group: &LiveGroup, now: Timestamp) -> Option<String> {
    let scheduled: Vec<Timestamp> = group.all_pods().filter_map(|member| member.pod()?.scheduled).collect();
    let minutes = now.duration_since(*scheduled.iter().min()?).as_mins();
    let held_for = if minutes < 1 { "under a minute".to_owned() } else { count(minutes, "minute") };
    let holders = if scheduled.len() == 1 {
        "1 pod has held its node".to_owned()
    } else {
        format!("{} pods have held their nodes", scheduled.len())
    };
    Some(format!(
        "Meanwhile {holders} for {held_for}. Set the annotation {WAIT_TIMEOUT} to limit the wait, or \
         use Kueue, which starts a job only when all of its pods fit."
    ))
}

impl JobState {
    /// Whether `rollcall status` exits with 0.
    pub fn is_good(self) -> bool {
        matches!(self, Self::Whole | Self::Succeeded)
    }

    /// Whether `--watch` and `--follow` should stop at this state.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Unknown)
    }
}

/// Displays the variant's name in lower case.
impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
