//! What preview prints for one object.

use super::rows::{HEADINGS, Row};
use crate::{admission::set::Blueprint, files::Files, findings::Findings};
use serde_json::Value;
use std::fmt::{self, Display, Formatter};

pub struct Report {
    pub verdict: Verdict,
    pub groups: Vec<Group>,
}

pub struct Verdict {
    subject: String,
    /// Why the object is denied.
    pub reasons: Vec<String>,
    pub template_problems: Vec<String>,
    /// Its warnings, each once.
    pub findings: Findings,
}

#[derive(Default)]
pub struct Group {
    pub title: Option<String>,
    pub rows: Vec<Row>,
    pub files: Option<Files>,
}

impl Report {
    pub fn pods(&self) -> impl Iterator<Item = &Value> {
        self.groups.iter().flat_map(|group| &group.rows).map(|row| &row.pod)
    }
}

impl Verdict {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let separator = if namespace.is_empty() { "" } else { "/" };
        Self {
            subject: format!("{kind} {namespace}{separator}{name}"),
            reasons: Vec::new(),
            template_problems: Vec::new(),
            findings: Findings::default(),
        }
    }

    pub fn has_errors(&self) -> bool {
        self.is_denial() || !self.template_problems.is_empty()
    }

    pub fn is_denial(&self) -> bool {
        !self.reasons.is_empty()
    }
}

pub fn count(number: impl Into<i64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Such as `2 groups of 8 pods, in subgroups of 4`.
pub fn shape(set: &Blueprint<'_>) -> String {
    let subgroups = set
        .layout()
        .and_then(|layout| layout.subgroups)
        .map(|subgroups| format!(", in subgroups of {}", subgroups.width));
    format!("{} of {}{}", count(set.replicas(), "group"), count(set.size(), "pod"), subgroups.unwrap_or_default())
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.verdict.fmt(f)?;
        self.groups.iter().try_for_each(|group| group.fmt(f))
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.subject, if self.is_denial() { "denied" } else { "admitted" })?;
        self.reasons.iter().chain(&self.template_problems).try_for_each(|reason| writeln!(f, "  error: {reason}"))?;
        self.findings.warnings.iter().try_for_each(|warning| writeln!(f, "  warning: {warning}"))
    }
}

impl Display for Group {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.title.iter().try_for_each(|title| writeln!(f, "  {title}"))?;
        self.table(f)?;
        for (name, contents) in self.files.iter().flatten() {
            writeln!(f, "\n  /etc/rollcall/{name}, with made-up IPs and nodes:")?;
            contents.lines().try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        Ok(())
    }
}

impl Group {
    fn table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let places: Vec<_> = self.rows.iter().filter_map(|row| row.place.as_ref()).collect();
        let Some((first, _)) = places.first() else { return Ok(()) };

        let mut widths = HEADINGS.map(str::len);
        for (column, cell) in places.iter().flat_map(|(_, cells)| cells.iter().enumerate()) {
            widths[column] = widths[column].max(cell.chars().count());
        }
        let line = |f: &mut Formatter<'_>, [pod, numbers @ .., peers]: [&str; 6]| {
            write!(f, "  {pod:0$}", widths[0])?;
            numbers.iter().zip(&widths[1..]).try_for_each(|(number, width)| write!(f, "  {number:>width$}"))?;
            writeln!(f, "  {peers}")
        };

        writeln!(f)?;
        line(f, HEADINGS)?;
        let mut next = *first;
        for (index, cells) in places {
            if let skipped @ 1.. = index.saturating_sub(next) {
                writeln!(f, "  ... {skipped} more")?;
            }
            line(f, cells.each_ref().map(String::as_str))?;
            next = index + 1;
        }
        Ok(())
    }
}
