//! Admission without a cluster: the webhook's own routes, fed from files.

mod admit;
mod command;
mod dry_run;
mod files;
mod groups;
mod ignored;
mod input;
mod pods;
mod report;
mod rows;
mod services;
mod siblings;
mod unknown_fields;

pub use command::Args;
pub use input::{Error, Input};
pub use pods::PodList;
pub use report::Report;
pub use rows::Rows;

use crate::{base::settings::Settings, kinds, model::review::DecodeError};
use admit::{Request, routes_for};
use groups::Groups;
use input::Document;
use report::{Admitted, Assessment};

/// One run of `rollcall preview`.
pub struct Preview<'a> {
    pub input: &'a Input,
    pub settings: &'a Settings,
    pub rows: Rows,
}

impl Preview<'_> {
    /// A report for each object that Rollcall handles. Any other object gets a report only if it has annotations with
    /// no effect.
    pub fn run(&self) -> Result<Vec<Report>, Error> {
        let mut reports = Vec::new();
        for document in &self.input.documents {
            reports.extend(self.report(document).map_err(|unreadable| locate(document, unreadable))?);
        }
        Ok(reports)
    }

    fn report(&self, document: &Document) -> Result<Option<Report>, DecodeError> {
        let request = Request::of(document);
        let kind = request.kind().to_owned();
        let namespace = request.namespace().to_owned();
        let mut assessment = Assessment::new(&kind, &namespace, request.name());
        let workload = kinds::of_parent(&kind).filter(|_| !admit::is_namesake(&kind, request.api_version()));
        let is_skipped = workload.is_some_and(|workload| workload.is_skipped(request.subject()));
        let routes = if is_skipped { Vec::new() } else { routes_for(&kind, request.api_version())? };
        if routes.is_empty() {
            assessment.is_ignored = true;
            ignored::explain(request.subject(), is_skipped, &mut assessment);
            let has_warnings = !assessment.findings.warnings.is_empty();
            return Ok(has_warnings.then_some(Report { assessment, admitted: None, groups: Vec::new() }));
        }

        unknown_fields::check(&kind, request.subject(), &mut assessment.findings);
        if kind == "Pod" && !admit::is_review(document) {
            ignored::check_pod(request.subject(), &mut assessment.findings);
        }
        let Self { input, settings, rows } = *self;
        let Some(object) = request.admit(&routes, settings, &mut assessment)? else {
            return Ok(Some(Report { assessment, admitted: None, groups: Vec::new() }));
        };
        let (kind, object) = match kind.as_str() {
            "CronJob" => {
                ("Job".to_owned(), kinds::job_of_cron_job(&object, &namespace, settings).map_err(admit::unexpected)?)
            }
            _ => (kind, object),
        };
        let groups =
            Groups { input, settings, rows, namespace: &namespace, assessment: &mut assessment }.of(&kind, &object)?;
        Ok(Some(Report { assessment, admitted: Some(Admitted { kind, namespace, object }), groups }))
    }
}

/// Finds the line of a field whose path is given within an AdmissionReview.
fn locate(document: &Document, DecodeError { path, problem }: DecodeError) -> Error {
    if admit::is_review(document) {
        document.error(&path, problem)
    } else {
        document.error(path.strip_prefix("request.object.").unwrap_or(""), problem)
    }
}
