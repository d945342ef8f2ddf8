//! Finds a member whose program has finished, and whose pod waits for the others. Its pod is Running and Ready like
//! theirs, so only its log shows the difference.

use super::error_logs::{LOG_TIMEOUT, read_tail};
use crate::{
    contract::awaited::Awaited,
    live::{
        cluster::{Cluster, within},
        job::{LiveGroup, LiveJob, LiveMember, MemberState},
    },
};
use futures::future::join_all;
use kube::api::LogParams;

/// A sentence about that wait. To bound the requests, only the logs of the first and the last member are read.
pub async fn read(cluster: &Cluster, job: &LiveJob) -> Option<String> {
    let group = job.groups.first()?;
    let [first, .., last] = group.members.as_slice() else { return None };
    join_all([first, last].map(|member| wait_of(cluster, group, member))).await.into_iter().flatten().next()
}

async fn wait_of(cluster: &Cluster, group: &LiveGroup, member: &LiveMember) -> Option<String> {
    let pod = member.object().filter(|_| member.is_supervised_in_job() && member.state == MemberState::Running)?;
    let params =
        LogParams { container: Some(pod.pod()?.main_container.clone()), tail_lines: Some(1), ..LogParams::default() };
    let log = within(LOG_TIMEOUT, read_tail(cluster, &pod.key, &params)).await.ok()?;
    let Awaited { count, size, first } = Awaited::to_finish(&log)?;
    Some(format!(
        "The program of {} has finished. Its pod waits for {count} of {size} members to finish, such as {}.",
        member.entry.name,
        group.members.get(first)?.entry.name
    ))
}
