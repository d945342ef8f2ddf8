//! Reads a supervised job's current stall from its head's log, with the caller's own permissions.

use super::error_logs::{LOG_TIMEOUT, read_tail};
use crate::{
    base::{findings::truncate, text::strip_control_sequences},
    contract::stacks::{Frame, STALL_REPEAT_SECONDS, StallRecord},
    live::{
        cluster::{Cluster, within},
        job::LiveJob,
    },
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::api::LogParams;
use serde::Serialize;

/// A program's helpers may go on printing during a stall.
const TAIL_LINES: i64 = 5000;
/// The duration in the message grows in steps of this many milliseconds, so that `--watch` does not print at every poll.
const DURATION_STEP: i64 = 10_000;
/// The log is tenant input.
const MAX_MESSAGE: usize = 2000;

/// A period in which no rank makes progress.
#[derive(Serialize)]
pub struct StallSummary {
    since: Time,
    pub message: String,
    /// The ranks that stand out, if any do.
    suspects: Vec<Suspect>,
    /// Where they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<Frame>,
}

#[derive(Serialize)]
struct Suspect {
    rank: Option<u32>,
    member: String,
    node: Option<String>,
}

/// `None` if the `job` is not stalled, or if its head's log cannot be read. A server is never stalled.
pub async fn read(cluster: &Cluster, job: &LiveJob) -> Option<StallSummary> {
    let group = job.groups.first()?;
    let head = group.head().filter(|head| head.is_supervised_in_job() && head.is_running())?.object()?;
    let params = LogParams {
        container: Some(head.pod()?.main_container.clone()),
        since_seconds: (2 * STALL_REPEAT_SECONDS).try_into().ok(),
        tail_lines: Some(TAIL_LINES),
        ..LogParams::default()
    };
    let stall = StallRecord::latest(&within(LOG_TIMEOUT, read_tail(cluster, &head.key, &params)).await.ok()?)?;

    let entry = |index: usize| group.members.get(index).map(|member| &member.entry);
    let name = |index: usize| match entry(index) {
        Some(entry) => Vec::from_iter([&entry.name].into_iter().chain(&entry.node).map(String::as_str)).join(", "),
        None => format!("member {index}"),
    };
    let lasted = Timestamp::now().as_millisecond().saturating_sub(stall.since);
    let message = stall.describe(stall.since.saturating_add(lasted / DURATION_STEP * DURATION_STEP), name);
    let suspects = stall.suspect.iter().flat_map(|place| &place.ranks).filter_map(|found| {
        let entry = entry(found.member)?;
        Some(Suspect { rank: found.rank, member: entry.name.clone(), node: entry.node.clone() })
    });
    Some(StallSummary {
        since: Time(Timestamp::from_second(stall.since / 1000).ok()?),
        message: truncate(strip_control_sequences(&message).replace('\n', " "), MAX_MESSAGE),
        suspects: suspects.collect(),
        location: stall.suspect.and_then(|place| place.location),
    })
}
