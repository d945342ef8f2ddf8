//! `rollcall stacks`: the Python stacks of a supervised job's ranks, which the head's agent collects.

mod print;

use super::{
    process::{CommandError, block_on, print},
    status::{ClusterArgs, Output, Target, find_job},
};
use crate::{
    base::text::strip_control_sequences,
    contract::{
        pod::agent_binary,
        stacks::{GroupStacks, QUERY_ARGUMENTS},
    },
    live::{
        cache::Object,
        cluster::Cluster,
        job::{LiveGroup, LiveMember},
    },
    model::group::keys,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::AttachParams};
use print::Report;
use std::{error::Error, process::ExitCode, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

const EXEC_TIMEOUT: Duration = Duration::from_secs(30);
/// More than the head can collect from the largest group.
const MAX_OUTPUT: u64 = 32 << 20;

#[derive(clap::Args)]
#[command(after_help = "The job must have rollcall.dev/restart, and you need the right to exec in its head's pod.")]
pub struct Args {
    /// The job. KIND is lws, job or jobset
    #[arg(value_name = "KIND/NAME")]
    target: Target,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Show only the process with this rank: its variable RANK, or else its member's rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
}

impl Args {
    /// Prints the stacks.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        block_on(async {
            let text = self.text().await.map_err(|error| CommandError { error, status: ExitCode::FAILURE })?;
            print(&text)?;
            Ok(0)
        })
    }

    async fn text(&self) -> Result<String, Box<dyn Error>> {
        let Self { target, rank, .. } = self;
        let cluster = self.cluster.connect().await?;
        let job = find_job(self.cluster.scope(&cluster), target).await?;
        let members = || job.groups.iter().flat_map(|group| &group.members);
        if !members().any(|member| member.found.is_some()) {
            return Err(format!("{target} has no pods").into());
        }
        if !members().any(LiveMember::is_supervised) {
            return Err(format!("{target} has no {}, so no agent can read its stacks", keys::RESTART).into());
        }
        let mut report = Report::default();
        for group in &job.groups {
            match query(&cluster, group).await {
                Ok(stacks) => report.add(group, stacks, *rank),
                // One group of a LeaderWorkerSet that is restarting must not hide the others.
                Err(error) if job.groups.len() > 1 => report.add_error(&error.to_string()),
                Err(error) => return Err(error),
            }
        }
        if let Some(problem) = report.why_empty(*rank) {
            return Err(format!("{target}: {problem}").into());
        }
        Ok(match self.output {
            Output::Json => serde_json::to_string_pretty(&report)? + "\n",
            Output::Table => report.to_string(),
        })
    }
}

/// Runs the agent in the container of the `group`'s head.
async fn query(cluster: &Cluster, group: &LiveGroup) -> Result<GroupStacks, Box<dyn Error>> {
    let head =
        group.head().and_then(LiveMember::object).ok_or_else(|| format!("the head of {} has no pod", group.name))?;
    let name = &head.key.name;
    let outcome = timeout(EXEC_TIMEOUT, exec(cluster, head)).await.unwrap_or_else(|_| Err("no answer".into()));
    let (stdout, stderr) = outcome.map_err(|error| format!("cannot exec in the pod {name}: {error}"))?;
    serde_json::from_slice(&stdout).map_err(|_| {
        let stderr = strip_control_sequences(&String::from_utf8_lossy(&stderr));
        let cause =
            stderr.lines().next().unwrap_or("its container is not running, or has the agent of an earlier release");
        format!("the agent in the pod {name} has returned no stacks: {}", cause.trim_start_matches("rollcall: ")).into()
    })
}

/// Returns the command's standard output and standard error.
async fn exec(cluster: &Cluster, pod: &Object) -> Result<(Vec<u8>, Vec<u8>), Box<dyn Error>> {
    let params = AttachParams { container: pod.pod().map(|pod| pod.main_container.clone()), ..AttachParams::default() };
    let command = Vec::from_iter([agent_binary()].into_iter().chain(QUERY_ARGUMENTS.map(str::to_owned)));
    let pods = Api::<Pod>::namespaced(cluster.client(), &pod.key.namespace);
    let mut process = pods.exec(&pod.key.name, command, &params).await.map_err(|error| match error {
        kube::Error::UpgradeConnection(kube::client::UpgradeConnectionError::ProtocolSwitch(code)) => {
            match code.as_u16() {
                403 => "you need the rights get and create on pods/exec".to_owned(),
                _ => format!("the API server has answered {code}, as it does when the container is not running"),
            }
        }
        other => other.to_string(),
    })?;
    Ok(tokio::try_join!(read_all(process.stdout()), read_all(process.stderr()))?)
}

async fn read_all(stream: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(MAX_OUTPUT).read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}
