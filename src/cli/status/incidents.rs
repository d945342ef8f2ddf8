//! A job's incidents as text.

use super::{findings::duration, summary::Summary};
use crate::{
    base::{
        findings::truncate,
        table::{Align, Table, WIDTH, wrap},
    },
    live::job::Incident,
};
use std::fmt;

/// The prefix of a line of error output, after the table's own indentation.
const QUOTE: &str = "  | ";
/// The table names this many candidates, unless it is shown in full.
const MAX_CANDIDATES: usize = 3;

/// A table of incidents, each with the most informative line of its error output, and what follows from them.
pub struct Incidents<'a> {
    pub summary: &'a Summary,
    /// Whether the full error output and all recorded candidates are shown.
    pub is_in_full: bool,
}

impl fmt::Display for Incidents<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Align::{Left, Right};
        let Summary { incidents, findings, are_logs_forbidden, .. } = self.summary;
        let mut table = Table::new(&[
            ("INCIDENT", Left),
            ("DOWNTIME", Right),
            ("FAILED FIRST", Left),
            ("NODE", Left),
            ("REASON", Left),
            ("EXIT", Right),
        ]);
        incidents.iter().for_each(|incident| self.add(incident, &mut table));
        write!(f, "{table}")?;

        let remarks = findings.remarks(self.summary.has_groups()).into_iter();
        let forbidden =
            are_logs_forbidden.then(|| "Error output is not shown, because you may not get pods/log.".into());
        let mut remarks = remarks.chain(Incident::latest_warning(incidents)).chain(forbidden);
        remarks.try_for_each(|remark| write!(f, "\n{}", wrap(&remark)))
    }
}

impl Incidents<'_> {
    fn add(&self, incident: &Incident, table: &mut Table) {
        let candidates = incident.describe_candidates(MAX_CANDIDATES);
        let Summary { incidents, findings, .. } = self.summary;
        let is_last = incidents.iter().rfind(|other| other.group == incident.group) == Some(incident);
        let ongoing = (is_last && findings.stopped_groups.contains(&incident.group)).then(|| "ongoing".to_owned());
        table.add(vec![
            incident.time.0.strftime("%F %T UTC").to_string(),
            incident.downtime_seconds().map(duration).or(ongoing).unwrap_or_default(),
            candidates.unwrap_or_else(|| incident.member.clone()),
            // The first candidate's node would read as an accusation.
            incident.node.clone().filter(|_| incident.is_certain()).unwrap_or_default(),
            format!("{:?}", incident.reason),
            incident.exit_code.map(|code| code.to_string()).unwrap_or_default(),
        ]);
        if self.is_in_full && incident.candidates.len() > MAX_CANDIDATES {
            incident.describe_candidates(usize::MAX).into_iter().for_each(|all| table.note(format!("  {all}")));
        }
        incident.describe_eviction().into_iter().for_each(|how| table.note(format!("  {} {how}", incident.member)));
        let author = incident.output_of.as_ref().or((!incident.is_certain()).then_some(&incident.member));
        let prefix = author.map(|author| format!("{author}: ")).unwrap_or_default();
        let quote = |line: &str| format!("{QUOTE}{prefix}{line}");
        if self.is_in_full {
            incident.stack.iter().for_each(|frame| table.note(quote(&frame.to_string())));
        } else {
            incident.describe_hang().into_iter().for_each(|line| table.note(truncate(quote(&line), WIDTH - 2)));
        }
        match &incident.output {
            Some(output) if self.is_in_full => output.lines().for_each(|line| table.note(quote(line))),
            _ => {
                let line = incident.with_rank(incident.headline().or_else(|| incident.error.clone()));
                line.into_iter().for_each(|line| table.note(truncate(quote(&line), WIDTH - 2)));
            }
        }
    }
}
