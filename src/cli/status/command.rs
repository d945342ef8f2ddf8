//! `rollcall status`.

use super::{
    cluster_args::ClusterArgs,
    findings::SharedSuspect,
    jobs,
    print::{Detail, list, shared_suspects},
    snapshot::{Error, Scope},
    summary::Summary,
    target::Target,
};
use crate::{
    cli::process::{CommandError, block_on, print},
    live::job::JobState,
};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use std::{process::ExitCode, time::Duration};

const EXIT_BLOCKED: u8 = 1;
const EXIT_UNKNOWN: u8 = 2;
/// How often `--watch` polls the cluster.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 when the job is whole (its program runs in every pod) or has succeeded, 1 when \
    it is not whole or has failed, and 2 when its state cannot be determined.")]
pub struct Args {
    /// The job. KIND is lws, job, jobset or mpijob. If omitted, the namespace's jobs are listed
    #[arg(value_name = "KIND/NAME")]
    target: Option<Target>,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// List the jobs of every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["target", "namespace"])]
    all_namespaces: bool,
    /// Print again at each change, until the job has ended
    #[arg(short, long)]
    watch: bool,
    /// List every member of a large job, and the full error output of each incident
    #[arg(long)]
    all: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
}

/// The values of `--output`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

/// A list of jobs in `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    items: &'a [Summary],
    suspect_nodes: Vec<SharedSuspect<'a>>,
}

/// The result of reading the cluster once.
struct Report {
    text: String,
    /// The text without its ages, if it has any. `--watch` does not print again merely because time has passed.
    timeless_text: Option<String>,
    exit_status: u8,
    is_final: bool,
}

impl Args {
    /// Reads the status of the job or jobs, and prints it.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        block_on(async {
            self.print_reports().await.map_err(|failure| CommandError { status: EXIT_UNKNOWN.into(), ..failure })
        })
    }

    async fn print_reports(&self) -> Result<u8, CommandError> {
        let cluster = self.cluster.connect().await?;
        let mut printed = None;
        loop {
            let report = self.report(self.cluster.scope(&cluster)).await?;
            if printed.as_ref() != Some(report.timeless_text.as_ref().unwrap_or(&report.text)) {
                let gap = if printed.is_some() && self.output == Output::Table { "\n" } else { "" };
                print(gap).and_then(|()| print(&report.text))?;
            }
            if !self.watch || report.is_final {
                return Ok(report.exit_status);
            }
            printed = Some(report.timeless_text.unwrap_or(report.text));
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    async fn report(&self, scope: Scope<'_>) -> Result<Report, Error> {
        let namespace = scope.namespace;
        let Some(target) = &self.target else {
            let summaries = jobs::all(scope, self.all_namespaces, self.output == Output::Json).await?;
            let text = match self.output {
                Output::Json => pretty(&List { items: &summaries, suspect_nodes: shared_suspects(&summaries) }),
                Output::Table if summaries.is_empty() && self.all_namespaces => {
                    "no namespace has a multi-node job\n".to_owned()
                }
                Output::Table if summaries.is_empty() => format!("namespace {namespace} has no multi-node job\n"),
                Output::Table => list(&summaries, self.all_namespaces),
            };
            let is_good = summaries.iter().all(|summary: &Summary| summary.state.is_good());
            return Ok(Report {
                text,
                timeless_text: None,
                exit_status: if is_good { 0 } else { EXIT_BLOCKED },
                is_final: false,
            });
        };
        let summary = jobs::one(scope, target).await?;
        let table = |now| Detail { summary: &summary, lists_all: self.all, now }.to_string();
        let (text, timeless_text) = match self.output {
            Output::Json => (pretty(&summary), None),
            Output::Table => (table(Timestamp::now()), self.watch.then(|| table(Timestamp::UNIX_EPOCH))),
        };
        let exit_status = match summary.state {
            JobState::Unknown => EXIT_UNKNOWN,
            state if state.is_good() => 0,
            _ => EXIT_BLOCKED,
        };
        Ok(Report { text, timeless_text, exit_status, is_final: summary.state.is_final() })
    }
}

/// Serializes directly to text, because an intermediate `Value` would use a kilobyte per member.
fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}
