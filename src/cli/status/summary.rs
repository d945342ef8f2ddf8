//! The printed summary of a job. `-o json` serializes these types directly.

use super::{findings::Findings, stall::StallSummary, target::Target};
use crate::kinds::JOB_KINDS;
use crate::live::cache::Kind;
use crate::live::job::{Cause, Incident, JobState, LiveGroup, LiveJob, MemberState, Predecessor, Reason};
use serde::Serialize;
use std::fmt::Display;

/// One job.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The job as the command line names it.
    #[serde(skip)]
    pub target: String,
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub state: JobState,
    /// How many of the job's pods are present.
    pub present: usize,
    /// How many pods the job should have.
    pub size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Only for a single job, and for a caller who may read its head's log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<StallSummary>,
    /// Which members a finished member waits for. Only for a single job, and for a caller who may read logs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finishing: Option<String>,
    pub members: Vec<Row>,
    /// The last ten incidents, oldest first.
    pub incidents: Vec<Incident>,
    #[serde(flatten)]
    pub findings: Findings,
    /// Whether an incident's error output is missing because the caller may not read logs.
    #[serde(skip)]
    pub are_logs_forbidden: bool,
    /// The members that kept running through an incident in which all the others failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub survivors: Vec<String>,
}

/// One member, or another pod of the job.
#[derive(Serialize)]
pub struct Row {
    pub group: String,
    pub host: String,
    pub pod: Option<String>,
    pub rank: Option<u32>,
    pub node: Option<String>,
    pub ip: Option<String>,
    pub state: String,
    /// The restart count of the main container.
    pub restarts: i32,
    /// The member's terminating earlier pods, to which its DNS name may still resolve.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<ReplacedPod>,
}

/// A pod that has been replaced.
#[derive(Serialize)]
pub struct ReplacedPod {
    pub pod: String,
    pub node: Option<String>,
    pub ip: Option<String>,
    pub state: String,
}

impl ReplacedPod {
    fn of(Predecessor { pod, state, .. }: &Predecessor) -> Self {
        Self {
            pod: pod.key.name.clone(),
            node: pod.pod().and_then(|pod| pod.node.clone()),
            ip: pod.pod().and_then(|pod| pod.ips.first().cloned()),
            state: state.to_string(),
        }
    }
}

impl Summary {
    /// The summary of `job`, without its members and incidents.
    pub fn of(target: &Target, namespace: &str, job: &LiveJob) -> Self {
        Self {
            // Unlike the start barrier, this does not count a member that has run and is now crashing.
            present: job.all_pods().filter(|member| member.state >= MemberState::Waiting).count(),
            size: job.all_pods().count(),
            findings: Findings::brief(job),
            ..Self::without_members(target, namespace, job.state(), job.cause.clone())
        }
    }

    /// Adds the members and the incidents of `job`.
    pub fn with_details(self, job: LiveJob) -> Self {
        let survivors = job.survivors().map(|member| member.entry.name.clone()).collect();
        let (members, findings) = (job.groups.iter().flat_map(rows).collect(), Findings::of(&job));
        Self { members, survivors, findings, incidents: job.incidents, ..self }
    }

    /// Whether the job has more than one group.
    pub fn has_groups(&self) -> bool {
        self.members.first().is_some_and(|first| self.members.iter().any(|other| other.group != first.group))
    }

    /// A placeholder for all jobs of a `namespace` that cannot be read for this `reason`.
    pub fn of_unreadable_namespace(namespace: &str, reason: &impl Display) -> Self {
        let any = Target { kind: JOB_KINDS[0], name: namespace.to_owned() };
        Self { target: String::new(), kind: Kind::NAMESPACE.name, ..Self::unknown(&any, namespace, reason) }
    }

    /// The summary of a job whose state cannot be determined for this `reason`.
    pub fn unknown(target: &Target, namespace: &str, reason: &impl Display) -> Self {
        Self::without_members(
            target,
            namespace,
            JobState::Unknown,
            Some(Cause::new(Reason::Unreadable, reason.to_string())),
        )
    }

    fn without_members(target: &Target, namespace: &str, state: JobState, cause: Option<Cause>) -> Self {
        Self {
            target: target.to_string(),
            kind: target.kind.kind.name,
            namespace: namespace.to_owned(),
            name: target.name.clone(),
            state,
            present: 0,
            size: 0,
            cause,
            stall: None,
            finishing: None,
            members: Vec::new(),
            incidents: Vec::new(),
            findings: Findings::default(),
            are_logs_forbidden: false,
            survivors: Vec::new(),
        }
    }
}

fn rows(group: &LiveGroup) -> impl Iterator<Item = Row> {
    group.with_ranks().map(|(member, rank)| {
        let pod = member.found.as_ref().and_then(|found| found.pod());
        Row {
            group: group.name.clone(),
            host: member.entry.name.clone(),
            pod: member.found.as_ref().map(|found| found.key.name.clone()),
            rank,
            node: pod.and_then(|pod| pod.node.clone()),
            ip: member.entry.ip.clone(),
            state: member.state.to_string(),
            restarts: pod.and_then(|pod| pod.runs.first()).map_or(0, |run| run.number),
            replaced: member.predecessors.iter().map(ReplacedPod::of).collect(),
        }
    })
}
