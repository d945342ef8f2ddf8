//! `rollcall preview`.

use super::{Input, PodList, Preview, Report, Rows, dry_run};
use crate::{
    base::{
        settings::{ControllerName, SchedulerProvider, Settings},
        yaml,
    },
    cli::process::{CommandError, block_on, print, print_with},
    live::cluster::Cluster,
};
use clap::ValueEnum;
use std::{path::PathBuf, process::ExitCode};

const EXIT_DENIED: u8 = 1;
const EXIT_UNREADABLE: u8 = 2;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 if everything is admitted, 1 on a denial, a broken file template or a pod that the \
    cluster rejects, and 2 if the input is unreadable or the cluster does not answer."
)]
pub struct Args {
    /// Manifests or AdmissionReviews, as YAML or JSON. Use - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// json and yaml print the admitted pods as a List, and the verdicts on standard error
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// List every pod of a large group in the table
    #[arg(long)]
    all: bool,
    /// Exit with 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// With server, also ask the kubeconfig's cluster whether it would accept the pods. Nothing is stored
    #[arg(long, value_name = "WHERE", default_value = "client")]
    dry_run: DryRun,
    /// The namespace of objects that specify none. Defaults to "default", or to the kubeconfig's with --dry-run=server
    #[arg(short, long)]
    namespace: Option<String>,
    /// The same as for rollcall serve
    #[arg(long, value_name = "NAME")]
    scheduler_provider: Option<SchedulerProvider>,
    /// The same as for rollcall serve
    #[arg(long, value_name = "IMAGE", default_value = "rollcall")]
    agent_image: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Yaml,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DryRun {
    Client,
    Server,
}

impl Args {
    /// Admits the objects in the files as the webhook would, and prints the result.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        block_on(async {
            let reports =
                self.reports().await.map_err(|failure| CommandError { status: EXIT_UNREADABLE.into(), ..failure })?;
            self.print(&reports)?;
            let fails = |Report { assessment, .. }: &Report| {
                assessment.has_errors() || (self.strict && !assessment.findings.warnings.is_empty())
            };
            Ok(if reports.iter().any(fails) { EXIT_DENIED } else { 0 })
        })
    }

    async fn reports(&self) -> Result<Vec<Report>, CommandError> {
        let cluster = if self.dry_run == DryRun::Server { Some(Cluster::of_user(None).await?) } else { None };
        let namespace = self.namespace.as_deref().or(cluster.as_ref().map(Cluster::default_namespace));
        let input = Input::read(&self.files, namespace.unwrap_or("default"))?;
        let lists_every_pod = self.all || self.output != Output::Table;
        let rows = if lists_every_pod { Rows::All } else { Rows::Edges };
        let settings = self.settings();
        let mut reports = Preview { input: &input, settings: &settings, rows }.run()?;
        if let Some(cluster) = &cluster {
            for report in &mut reports {
                dry_run::check(cluster, &input, &settings, report).await?;
            }
        }
        Ok(reports)
    }

    /// The settings of a Rollcall installation with every controller enabled.
    fn settings(&self) -> Settings {
        Settings {
            scheduler_provider: self.scheduler_provider,
            agent_image: Some(self.agent_image.clone()),
            mpi_disabled: false,
            controllers: ControllerName::value_variants().to_vec(),
            namespaces: Vec::new(),
            ..Settings::default()
        }
    }

    fn print(&self, reports: &[Report]) -> Result<(), CommandError> {
        if reports.is_empty() {
            eprintln!(
                "rollcall: the input holds nothing that Rollcall admits. A Job or JobSet needs a rollcall.dev/ \
                 annotation on a pod template"
            );
        }
        if self.output == Output::Table {
            let tables: Vec<_> = reports.iter().map(ToString::to_string).collect();
            return Ok(print(&tables.join("\n"))?);
        }

        // The verdicts go to standard error, so that standard output is a valid manifest.
        for report in reports {
            eprint!("{}", report.assessment);
        }
        let list = PodList { reports, settings: &self.settings() };
        Ok(print_with(|out| {
            if self.output == Output::Yaml {
                return yaml::write(out, &list);
            }
            serde_json::to_writer_pretty(&mut *out, &list)?;
            writeln!(out)
        })?)
    }
}
