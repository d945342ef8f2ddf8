//! What a job's incidents add up to, and what follows from them.

use crate::{
    base::text::count,
    live::job::{
        CurrentAttempt, FollowingFailure, JobState, LiveJob, MAX_MOVES, Move, MoveObstacle, RepeatedError, SuspectNode,
        Totals, UnmovedMember, repeated_errors, suspect_nodes,
    },
    model::group::keys::NODE_FAILURE_LIMIT,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use std::collections::BTreeMap;

/// The findings of one job. `-o json` puts these fields beside those of its summary.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    /// The attempt of each group whose programs are running.
    pub attempts: Vec<CurrentAttempt>,
    /// The sums over all incidents, including those that are no longer listed.
    pub totals: Totals,
    /// The nodes whose members have caused more than their share of the incidents.
    pub suspect_nodes: Vec<SuspectNode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    moves: Vec<MoveSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unmoved_members: Vec<UnmovedMember>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    following_failures: Vec<FollowingFailure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    repeated_errors: Vec<RepeatedError>,
    /// The groups that should be running, and are not.
    #[serde(skip)]
    pub stopped_groups: Vec<String>,
}

#[derive(Serialize)]
struct MoveSummary {
    #[serde(flatten)]
    recorded: Move,
    /// The node of the member's next pod, once that pod has been scheduled.
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
}

/// A node that several jobs suspect.
#[derive(Serialize)]
pub struct SharedSuspect<'a> {
    node: &'a str,
    /// Each as `NAMESPACE/KIND/NAME`.
    jobs: Vec<String>,
    failures: usize,
}

impl Findings {
    /// The findings that a list of jobs needs.
    pub fn brief(job: &LiveJob) -> Self {
        let suspect_nodes = suspect_nodes(&job.incidents, &job.node_history);
        Self { totals: job.totals, suspect_nodes, ..Self::default() }
    }

    /// All findings of the `job`.
    pub fn of(job: &LiveJob) -> Self {
        let are_complete = job.totals.incidents as usize == job.incidents.len() && !job.totals.incomplete;
        let groups = || job.groups.iter().filter(|_| job.is_active() && job.state() != JobState::Unknown);
        let summarize = |recorded: &Move| {
            let member = job.all_pods().find(|member| member.entry.name == recorded.member);
            let next = member.and_then(|member| member.found.as_ref()).filter(|pod| match &recorded.pod_uid {
                Some(evicted) => pod.uid != *evicted,
                None => pod.created >= Some(recorded.time.0),
            });
            MoveSummary { recorded: recorded.clone(), to: next.and_then(|pod| pod.pod()?.node.clone()) }
        };
        let stopped = groups().filter(|group| group.running_since().is_none());
        Self {
            attempts: groups().filter_map(|group| group.current_attempt(&job.incidents, are_complete)).collect(),
            moves: job.node_history.moves.iter().map(summarize).collect(),
            unmoved_members: job.unmoved_members(),
            following_failures: job.node_history.following_failures(&job.incidents),
            repeated_errors: repeated_errors(&job.incidents),
            stopped_groups: stopped.map(|group| group.name.clone()).collect(),
            ..Self::brief(job)
        }
    }

    /// One paragraph for each finding about the incidents. `has_groups` says whether the job has several groups.
    pub fn remarks(&self, has_groups: bool) -> Vec<String> {
        let mut remarks = vec![describe_totals(self.totals)];
        remarks.extend(self.suspect_nodes.iter().map(|SuspectNode { node, failures }| {
            format!("Check node {node}: {failures} of these incidents began there, which is more than its share.")
        }));
        remarks.extend(self.moves.iter().map(describe_move));
        remarks.extend(self.unmoved_members.iter().map(describe_unmoved));
        remarks.extend(self.following_failures.iter().map(|FollowingFailure { member, from, to, .. }| {
            format!(
                "The failure of {member} has followed it from {from} to {to}, so the node is probably not the cause. \
                 Check the program and its data for that member."
            )
        }));
        remarks.extend(self.repeated_errors.iter().map(|repeated| describe_repeated(repeated, has_groups)));
        remarks
    }
}

impl<'a> SharedSuspect<'a> {
    /// The nodes that more than one of these `jobs` suspects. Each job is given by its name and its findings.
    pub fn among(jobs: impl Iterator<Item = (String, &'a Findings)>) -> Vec<Self> {
        let mut by_node: BTreeMap<&str, Self> = BTreeMap::new();
        for (job, findings) in jobs {
            for SuspectNode { node, failures } in &findings.suspect_nodes {
                let shared = by_node.entry(node).or_insert(Self { node, jobs: Vec::new(), failures: 0 });
                shared.jobs.push(job.clone());
                shared.failures += failures;
            }
        }
        by_node.into_values().filter(|shared| shared.jobs.len() > 1).collect()
    }

    pub fn describe(&self) -> String {
        let Self { node, jobs, failures } = self;
        let (size, jobs) = (jobs.len(), jobs.join(", "));
        format!("Check node {node}: {size} jobs suspect it, after {failures} failures there ({jobs}).")
    }
}

/// A number of `seconds`, such as `2m10s`.
pub fn duration(seconds: u64) -> String {
    format!("{:#}", SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX))).replace(' ', "")
}

/// Says for how long the `attempt` has been running at the time `now`.
pub fn describe_attempt(attempt: &CurrentAttempt, has_groups: bool, now: Timestamp) -> String {
    let age = duration(now.duration_since(attempt.started.0).as_secs().try_into().unwrap_or(0));
    let group = if has_groups { format!(" of {}", attempt.group) } else { String::new() };
    match attempt.number {
        Some(number) => format!("Attempt {number}{group} has been running for {age}."),
        None => format!("All members{group} have been running for {age}."),
    }
}

fn describe_totals(Totals { incidents, downtime_seconds, without_downtime, incomplete }: Totals) -> String {
    let total = format!("In total: {}{}", if incomplete { "at least " } else { "" }, count(incidents, "incident"));
    let (measured, downtime) = (incidents.saturating_sub(without_downtime), duration(downtime_seconds));
    match (measured, without_downtime) {
        (0, _) => format!("{total}."),
        (_, 0) => format!("{total}, with {downtime} of downtime."),
        _ => format!(
            "{total}, with {downtime} of downtime, not counting {without_downtime} whose downtime is ongoing or unknown."
        ),
    }
}

fn describe_move(MoveSummary { recorded: Move { member, node, failures, .. }, to }: &MoveSummary) -> String {
    let reached = format!("{member} reached its {NODE_FAILURE_LIMIT} with {} on {node}", count(*failures, "failure"));
    match to {
        None => format!("{reached}. Its next pod prefers another node."),
        Some(to) if to == node => format!("{reached}, but the scheduler chose that node again. It is not moved twice."),
        Some(to) => format!("{reached}, and has moved to {to}."),
    }
}

fn describe_unmoved(UnmovedMember { member, node, failures, reason }: &UnmovedMember) -> String {
    let reason = match reason {
        MoveObstacle::Pinned => "its pod is pinned to that node",
        MoveObstacle::BackoffLimit => "an eviction would exhaust the Job's backoffLimit",
        MoveObstacle::MoveLimit => &format!("Rollcall moves a member only once, and at most {MAX_MOVES} in a job"),
    };
    format!("{member} has had {} on {node}. It is not moved, because {reason}.", count(*failures, "failure"))
}

fn describe_repeated(repeated: &RepeatedError, has_groups: bool) -> String {
    let RepeatedError { group, error, attempts, nodes, all_members } = repeated;
    let group = if has_groups { format!(" of {group}") } else { String::new() };
    let what = match attempts {
        1 => format!("The last failed attempt{group} ended with {error}"),
        _ => format!("The same error has ended {attempts} attempts{group} in a row: {error}"),
    };
    let extent = match all_members {
        true => "and all members failed at once".to_owned(),
        false => format!("on different nodes ({})", Vec::from_iter(nodes.iter().map(String::as_str)).join(", ")),
    };
    format!("{what}, {extent}. Check the program and what it reads, such as its latest checkpoint.")
}
