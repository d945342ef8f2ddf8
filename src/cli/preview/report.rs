//! What preview prints for one object.

use super::rows::{COLUMNS, Row};
use crate::{
    base::{findings::Findings, table::Table},
    inject::files::Files,
};
use serde_json::Value;
use std::fmt::{self, Display, Formatter};

/// An object's assessment, and the groups that it would have.
pub struct Report {
    pub assessment: Assessment,
    /// The object, unless it is denied or ignored.
    pub admitted: Option<Admitted>,
    pub groups: Vec<GroupReport>,
}

/// An object after admission has mutated it.
pub struct Admitted {
    pub kind: String,
    pub namespace: String,
    pub object: Value,
}

/// The combined result of all routes for one object.
pub struct Assessment {
    /// The object's kind, namespace and name.
    subject: String,
    /// Whether the object never reaches Rollcall.
    pub is_ignored: bool,
    /// Why the object is denied.
    pub reasons: Vec<String>,
    /// Why the object would fail although it is admitted: a broken file template, or a pod that the cluster rejects.
    pub errors: Vec<String>,
    /// The object's warnings, without duplicates.
    pub findings: Findings,
}

/// One group: a heading, a table of pods, and its rendered files.
pub struct GroupReport {
    pub title: Option<String>,
    pub note: Option<String>,
    pub rows: Vec<Row>,
    pub files: Option<Files>,
}

impl Assessment {
    /// An assessment that has found nothing yet.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let separator = if namespace.is_empty() { "" } else { "/" };
        Self {
            subject: format!("{kind} {namespace}{separator}{name}"),
            is_ignored: false,
            reasons: Vec::new(),
            errors: Vec::new(),
            findings: Findings::default(),
        }
    }

    /// Whether the object is denied, or would fail.
    pub fn has_errors(&self) -> bool {
        !self.reasons.is_empty() || !self.errors.is_empty()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.assessment.fmt(f)?;
        self.groups.iter().try_for_each(|group| group.fmt(f))
    }
}

impl Display for Assessment {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let outcome = match self.reasons.as_slice() {
            _ if self.is_ignored => "ignored",
            [] => "admitted",
            _ => "denied",
        };
        writeln!(f, "{}: {outcome}", self.subject)?;
        for error in self.reasons.iter().chain(&self.errors) {
            writeln!(f, "  error: {error}")?;
        }
        for warning in &self.findings.warnings {
            writeln!(f, "  warning: {warning}")?;
        }
        Ok(())
    }
}

impl Display for GroupReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for line in self.title.iter().chain(&self.note) {
            writeln!(f, "  {line}")?;
        }
        write_table(f, &self.rows)?;
        for (name, contents) in self.files.iter().flatten() {
            writeln!(f, "\n  /etc/rollcall/{name}, with made-up IPs and nodes:")?;
            for line in contents.lines() {
                writeln!(f, "    {line}")?;
            }
        }
        Ok(())
    }
}

fn write_table(f: &mut Formatter<'_>, rows: &[Row]) -> fmt::Result {
    let Some(first) = rows.first() else { return Ok(()) };
    let mut table = Table::new(&COLUMNS);
    let mut next_index = first.index;
    for row in rows {
        if row.index > next_index {
            table.note(format!("... {} more", row.index - next_index));
        }
        table.add(row.texts.to_vec());
        next_index = row.index + 1;
    }
    write!(f, "\n{table}")
}
