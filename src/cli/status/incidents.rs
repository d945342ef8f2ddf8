//! A job's incidents as text.

use crate::{
    base::{
        findings::truncate,
        table::{Align, Table, WIDTH, wrap},
    },
    live::job::Incident,
};
use std::fmt;

/// A node is flagged if at least this many incidents began on it, they are the majority, and the job uses other nodes.
const MIN_RECURRING_INCIDENTS: usize = 3;
/// The prefix of a line of error output, after the table's own indentation.
const QUOTE: &str = "  | ";

/// A table of incidents, each with the most informative line of its error output.
pub struct Incidents<'a> {
    pub incidents: &'a [Incident],
    /// The nodes of the job's members.
    pub nodes: Vec<&'a String>,
    /// Whether the full error output is shown.
    pub is_in_full: bool,
}

impl fmt::Display for Incidents<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Align::{Left, Right};
        let mut table = Table::new(&[
            ("INCIDENT", Left),
            ("FAILED FIRST", Left),
            ("NODE", Left),
            ("REASON", Left),
            ("EXIT", Right),
        ]);
        for incident in self.incidents {
            table.add(vec![
                incident.time.0.strftime("%F %T UTC").to_string(),
                incident.member.clone(),
                incident.node.clone().unwrap_or_default(),
                format!("{:?}", incident.reason),
                incident.exit_code.map(|code| code.to_string()).unwrap_or_default(),
            ]);
            let prefix = incident.output_of.as_ref().map(|launcher| format!("{launcher}: ")).unwrap_or_default();
            let quote = |line: &str| format!("{QUOTE}{prefix}{line}");
            if self.is_in_full {
                incident.output.iter().flat_map(|output| output.lines()).for_each(|line| table.note(quote(line)));
            } else if let Some(line) = incident.headline() {
                table.note(truncate(quote(&line), WIDTH - 2));
            }
        }
        write!(f, "{table}")?;
        self.recurring_node().map_or(Ok(()), |remark| write!(f, "\n{}", wrap(&remark)))
    }
}

impl Incidents<'_> {
    fn recurring_node(&self) -> Option<String> {
        let nodes = || self.incidents.iter().filter_map(|incident| incident.node.as_ref());
        let (count, node) = nodes().map(|node| (nodes().filter(|other| *other == node).count(), node)).max()?;
        let all = self.incidents.len();
        let has_other_nodes = nodes().chain(self.nodes.iter().copied()).any(|other| other != node);
        (has_other_nodes && count >= MIN_RECURRING_INCIDENTS && 2 * count > all)
            .then(|| format!("Check node {node}: {count} of these {all} incidents began there."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_node_recurs_only_if_the_job_has_others() {
        let recurs = |(began_on, members_on): (&str, &str)| {
            let incident = |node: char| json!({"time": "2026-01-01T12:00:00Z", "group": "j", "member": "j-0", "reason": "Exited", "node": node});
            let incidents: Vec<Incident> = serde_json::from_value(began_on.chars().map(incident).collect()).unwrap();
            let nodes = Vec::from_iter(members_on.chars().map(String::from));
            let text =
                Incidents { incidents: &incidents, nodes: nodes.iter().collect(), is_in_full: false }.to_string();
            text.contains("Check node a:")
        };
        let cases = [("aaa", "ab"), ("aaab", "aa"), ("aaa", "aa"), ("aa", "ab"), ("aaabbb", "ab")];
        assert_eq!(cases.map(recurs), [true, true, false, false, false]);
    }
}
