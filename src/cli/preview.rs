//! `rollcall preview`.

use super::{Failure, print};
use crate::{
    preview::{Input, Preview, Rows},
    settings::{ControllerName, SchedulerProvider, Settings},
};
use clap::ValueEnum;
use serde_json::json;
use std::{path::PathBuf, process::ExitCode};

const EXIT_DENIED: u8 = 1;
const EXIT_UNREADABLE: u8 = 2;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 when all is admitted, 1 on a denial or a broken template, and 2 on unreadable input."
)]
pub struct Args {
    /// Manifests or AdmissionReviews, as YAML or JSON. - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// json and yaml print the admitted pods as a List, and the verdicts on standard error
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// List every pod of a large group in the table
    #[arg(long)]
    all: bool,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// As for serve
    #[arg(long, value_name = "NAME")]
    scheduler_provider: Option<SchedulerProvider>,
    /// As for serve
    #[arg(long, value_name = "IMAGE", default_value = "rollcall")]
    agent_image: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Yaml,
}

impl Args {
    /// Admits the objects in the files as the webhook would, and prints the result.
    pub fn run(self) -> Result<ExitCode, Failure> {
        let unreadable = |error: crate::preview::Error| Failure::with_status(EXIT_UNREADABLE, error);
        let input = Input::read(&self.files, &self.namespace).map_err(unreadable)?;
        let lists_every_pod = self.all || self.output != Output::Table;
        let preview = Preview {
            input: &input,
            settings: Settings {
                scheduler_provider: self.scheduler_provider,
                agent_image: Some(self.agent_image),
                controllers: ControllerName::value_variants().to_vec(),
                namespaces: Vec::new(),
            },
            rows: if lists_every_pod { Rows::All } else { Rows::Edges },
        };
        let reports = preview.run().map_err(unreadable)?;

        if reports.is_empty() {
            eprintln!(
                "rollcall: the input holds nothing that Rollcall admits. A Job or JobSet needs a rollcall.dev/ annotation on a pod template"
            );
        }
        let text = if self.output == Output::Table {
            let tables: Vec<_> = reports.iter().map(ToString::to_string).collect();
            tables.join("\n")
        } else {
            // The verdicts go to standard error, so that standard output is a valid manifest.
            for report in &reports {
                eprint!("{}", report.verdict);
            }
            let pods: Vec<_> = reports.iter().flat_map(|report| report.pods()).collect();
            let list = json!({"apiVersion": "v1", "kind": "List", "items": pods});
            if self.output == Output::Json { format!("{list:#}\n") } else { crate::yaml::to_string(&list)? }
        };
        print(&text)?;

        let has_errors = reports.iter().any(|report| report.verdict.has_errors());
        Ok(if has_errors { EXIT_DENIED.into() } else { ExitCode::SUCCESS })
    }
}
