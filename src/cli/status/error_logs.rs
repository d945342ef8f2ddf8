//! Reads each incident's error output from its container's log, with the caller's own permissions.
//!
//! Rollcall stores no text from a log, because more people may read ConfigMaps than logs.

use crate::{
    contract::error_output,
    live::{
        cache::Key,
        cluster::{Cluster, Error, within},
        job::{Incident, IncidentReason, LiveJob},
    },
};
use futures::future::join_all;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::LogParams;
use std::time::Duration;

/// torchrun and the pod's other ranks print many lines after a rank's exception.
const TAIL_LINES: i64 = 1000;
const MAX_LOG_BYTES: usize = 1 << 20;
const MAX_EXCERPT_BYTES: usize = 4096;
/// The kubelet of a lost node does not answer, and the status must not wait for it.
pub const LOG_TIMEOUT: Duration = Duration::from_secs(3);
/// A container's exit time is in whole seconds, and its last lines can be logged a moment later.
const EXIT_MARGIN: SignedDuration = SignedDuration::from_secs(2);
/// The agent writes its own lines to the container's log too.
const AGENT_PREFIX: &str = "rollcall: ";

/// The log of a container run that has ended.
struct LogRequest {
    pod: Key,
    params: LogParams,
    exited: Option<Timestamp>,
}

/// Adds the output of each incident of `job` whose log still exists. Returns whether the caller may not read logs.
pub async fn add_output(cluster: &Cluster, job: &mut LiveJob) -> bool {
    let requests = Vec::from_iter(job.incidents.iter().map(|incident| LogRequest::of(incident, job)));
    let read = async |request: Option<LogRequest>| Some(within(LOG_TIMEOUT, request?.read(cluster)).await);
    let outcomes = join_all(requests.into_iter().map(read)).await;
    let is_forbidden =
        outcomes.iter().flatten().any(|found| found.as_ref().is_err_and(|error| error.code() == Some(403)));
    for (incident, outcome) in job.incidents.iter_mut().zip(outcomes) {
        if let Some(output) = outcome.and_then(Result::ok).filter(|output| !output.is_empty()) {
            *incident = Incident { output: Some(output), ..incident.clone() }.sanitized();
        }
    }
    is_forbidden
}

impl LogRequest {
    /// `None` if the log is gone or is not needed. The log of a member that was stopped from outside shows no error.
    fn of(incident: &Incident, job: &LiveJob) -> Option<Self> {
        let has_error = matches!(incident.reason, IncidentReason::Exited | IncidentReason::OOMKilled);
        let is_needed = incident.output.is_none() && (has_error || incident.output_of.is_some());
        let source = incident.log.as_ref().filter(|_| is_needed)?;
        let object = job.all_pods().flat_map(|member| &member.pods).find(|pod| pod.uid == source.pod_uid)?;
        let pod = object.pod()?;
        let exit = pod.terminations.iter().find(|exit| exit.run == source.restart_count)?;
        let params = LogParams {
            container: Some(pod.main_container.clone()),
            previous: pod.runs.first()?.number != exit.run,
            tail_lines: Some(TAIL_LINES),
            timestamps: true,
            ..LogParams::default()
        };
        Some(Self { pod: object.key.clone(), params, exited: exit.time })
    }

    async fn read(self, cluster: &Cluster) -> Result<String, Error> {
        let tail = read_tail(cluster, &self.pod, &self.params).await?;
        Ok(error_output::excerpt(&program_output(&tail, self.exited), MAX_EXCERPT_BYTES))
    }
}

/// The end of a container's log, within a limit on its size.
pub async fn read_tail(cluster: &Cluster, pod: &Key, params: &LogParams) -> Result<String, Error> {
    let mut log = cluster.log(pod, params).await?;
    let mut tail = Vec::new();
    while let Some(bytes) = log.next().await? {
        tail.extend_from_slice(&bytes);
        if tail.len() > 2 * MAX_LOG_BYTES {
            tail.drain(..tail.len() - MAX_LOG_BYTES);
        }
    }
    Ok(String::from_utf8_lossy(&tail).into_owned())
}

/// The program's lines of the last attempt in a `log` with timestamps. Lines from after the run `exited` belong to a
/// later run, which the kubelet serves if the container has restarted since its pod was read.
fn program_output(log: &str, exited: Option<Timestamp>) -> String {
    let lines = log.split_inclusive('\n').filter_map(|line| {
        let (time, text) = line.split_once(' ')?;
        let time: Timestamp = time.parse().ok()?;
        let is_of_run = exited.is_none_or(|exited| time.duration_since(exited) < EXIT_MARGIN);
        is_of_run.then_some(text)
    });
    let lines = Vec::from_iter(lines);
    // A container that has survived earlier attempts has logged their errors too. The agent's line follows whatever the
    // program wrote last, which may lack a newline.
    let attempt_line = format!("{AGENT_PREFIX}{}", error_output::ATTEMPT_LINE);
    let last_attempt = lines.rsplit(|line| line.contains(&attempt_line)).next().unwrap_or_default();
    last_attempt.iter().copied().filter(|line| !line.starts_with(AGENT_PREFIX)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_programs_lines_of_the_failed_run_are_kept() {
        let log = "unable to retrieve container logs\n2026-01-01T12:00:00.9Z ValueError: bad batch\n\
            2026-01-01T12:00:01.1Z rollcall: exiting\n2026-01-01T12:00:09Z step 1\n";
        assert_eq!(program_output(log, "2026-01-01T12:00:00Z".parse().ok()), "ValueError: bad batch\n");
    }

    #[test]
    fn an_error_of_an_earlier_attempt_in_the_same_container_is_left_out() {
        let log = "2026-01-01T12:00:00Z RuntimeError: Connection closed by peer\n\
            2026-01-01T12:00:01Z 40%rollcall: starting attempt 1\n2026-01-01T12:00:02Z out of disk\n";
        assert_eq!(program_output(log, None), "out of disk\n");
    }
}
