//! What preview prints for one object.

use super::rows::{Cells, HEADINGS, Row};
use crate::{files::Files, findings::Findings};
use serde_json::Value;
use std::fmt::{self, Display, Formatter};

/// An object's verdict, and the groups that it would have.
pub struct Report {
    pub verdict: Verdict,
    pub groups: Vec<GroupReport>,
}

/// What all routes together have said of an object.
pub struct Verdict {
    /// The object's kind, namespace and name.
    subject: String,
    /// Whether the object never reaches Rollcall.
    pub is_ignored: bool,
    /// Why the object is denied.
    pub reasons: Vec<String>,
    /// Why its files cannot be rendered.
    pub template_problems: Vec<String>,
    /// Its warnings, each once.
    pub findings: Findings,
}

/// One group: a heading, a table of pods, and its rendered files.
pub struct GroupReport {
    pub title: Option<String>,
    pub rows: Vec<Row>,
    pub files: Option<Files>,
}

impl Report {
    /// The admitted pods of all groups.
    pub fn pods(&self) -> impl Iterator<Item = &Value> {
        self.groups.iter().flat_map(|group| &group.rows).map(|row| &row.pod)
    }
}

impl Verdict {
    /// A verdict that has found nothing yet.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let separator = if namespace.is_empty() { "" } else { "/" };
        Self {
            subject: format!("{kind} {namespace}{separator}{name}"),
            is_ignored: false,
            reasons: Vec::new(),
            template_problems: Vec::new(),
            findings: Findings::default(),
        }
    }

    /// Whether the object is denied, or one of its templates is broken.
    pub fn has_errors(&self) -> bool {
        !self.reasons.is_empty() || !self.template_problems.is_empty()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.verdict.fmt(f)?;
        self.groups.iter().try_for_each(|group| group.fmt(f))
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let outcome = match self.reasons.as_slice() {
            _ if self.is_ignored => "ignored",
            [] => "admitted",
            _ => "denied",
        };
        writeln!(f, "{}: {outcome}", self.subject)?;
        for error in self.reasons.iter().chain(&self.template_problems) {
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
        if let Some(title) = &self.title {
            writeln!(f, "  {title}")?;
        }
        write_table(f, &self.rows.iter().filter_map(|row| row.cells.as_ref()).collect::<Vec<_>>())?;
        for (name, contents) in self.files.iter().flatten() {
            writeln!(f, "\n  /etc/rollcall/{name}, with made-up IPs and nodes:")?;
            for line in contents.lines() {
                writeln!(f, "    {line}")?;
            }
        }
        Ok(())
    }
}

fn write_table(f: &mut Formatter<'_>, rows: &[&Cells]) -> fmt::Result {
    let Some(first) = rows.first() else { return Ok(()) };
    let mut widths = HEADINGS.map(str::len);
    for row in rows {
        for (width, text) in widths.iter_mut().zip(&row.texts) {
            *width = text.chars().count().max(*width);
        }
    }

    writeln!(f)?;
    write_line(f, HEADINGS, widths)?;
    let mut next_index = first.index;
    for row in rows {
        if row.index > next_index {
            writeln!(f, "  ... {} more", row.index - next_index)?;
        }
        write_line(f, row.texts.each_ref().map(String::as_str), widths)?;
        next_index = row.index + 1;
    }
    Ok(())
}

/// The pod's name is aligned to the left, the numbers to the right, and the last column not at all.
fn write_line(f: &mut Formatter<'_>, texts: [&str; 6], widths: [usize; 6]) -> fmt::Result {
    let [pod, numbers @ .., peers] = texts;
    let [pod_width, number_widths @ .., _] = widths;
    write!(f, "  {pod:pod_width$}")?;
    for (number, width) in numbers.into_iter().zip(number_widths) {
        write!(f, "  {number:>width$}")?;
    }
    writeln!(f, "  {peers}")
}
