//! Summaries as text.

use super::{
    findings::{SharedSuspect, describe_attempt},
    incidents::Incidents,
    summary::{ReplacedPod, Row, Summary},
};
use crate::{
    base::{
        findings::truncate,
        table::{Align, Table, WIDTH, wrap},
    },
    live::job::{JobState, Reason},
};
use k8s_openapi::jiff::Timestamp;
use std::{collections::HashMap, fmt};

/// A job with up to this many pods is listed in full.
const MAX_UNFOLDED_PODS: usize = 16;
/// For a larger job, this many members are listed per state.
const ROWS_PER_STATE: usize = 3;

/// One job: a heading, its members, its incidents and the first cause.
pub struct Detail<'a> {
    pub summary: &'a Summary,
    /// Whether to list every member of a large job, and the full error output of each incident.
    pub lists_all: bool,
    /// The time up to which an attempt's age is counted.
    pub now: Timestamp,
}

impl fmt::Display for Detail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { kind, namespace, name, state, present, size, cause, members, incidents, survivors, .. } =
            self.summary;
        write!(f, "{kind} {namespace}/{name}: {state}")?;
        if matches!(state, JobState::Whole | JobState::Starting | JobState::Blocked) {
            write!(f, ", {present} of {size} present")?;
        }
        writeln!(f)?;
        if !members.is_empty() && !matches!(state, JobState::Suspended | JobState::Delegated) {
            write!(f, "\n{}", self.table())?;
        }
        let has_groups = self.summary.has_groups();
        let attempts = self.summary.findings.attempts.iter().filter(|attempt| {
            let has_incident = incidents.iter().any(|incident| incident.group == attempt.group);
            has_incident || (attempt.number.is_some() && (!has_groups || self.lists_all))
        });
        let attempts =
            String::from_iter(attempts.map(|attempt| wrap(&describe_attempt(attempt, has_groups, self.now))));
        if !attempts.is_empty() {
            write!(f, "\n{attempts}")?;
        }
        if !incidents.is_empty() {
            write!(f, "\n{}", Incidents { summary: self.summary, is_in_full: self.lists_all })?;
        }
        if let Some(stall) = &self.summary.stall {
            write!(f, "\n{}", wrap(&stall.message))?;
        }
        if let Some(finishing) = &self.summary.finishing {
            write!(f, "\n{}", wrap(finishing))?;
        }
        for member in survivors {
            let remark = format!(
                "{member} kept running while all the other members failed. If they timed out, it may be hanging."
            );
            write!(f, "\n{}", wrap(&remark))?;
        }
        let Some(cause) = cause else { return Ok(()) };
        let label = if cause.reason == Reason::Starting { "In progress" } else { "First cause" };
        write!(f, "\n{}", wrap(&format!("{label}: {}", cause.message)))?;
        cause.note.iter().try_for_each(|note| f.write_str(&wrap(note)))
    }
}

impl Detail<'_> {
    fn table(&self) -> Table {
        use Align::{Left, Right};
        let mut table = Table::new(&[("POD", Left), ("RANK", Right), ("NODE", Left), ("IP", Left), ("STATE", Left)]);
        let members = &self.summary.members;
        let culprit = self.summary.cause.as_ref().and_then(|cause| cause.member.as_ref());
        let is_folded = !self.lists_all && members.len() > MAX_UNFOLDED_PODS;

        let mut seen: HashMap<&str, usize> = HashMap::new();
        let mut left_out: Vec<&Row> = Vec::new();
        for row in members {
            let count = seen.entry(&row.state).or_default();
            *count += 1;
            if is_folded && *count > ROWS_PER_STATE && Some(&row.host) != culprit && row.replaced.is_empty() {
                left_out.push(row);
                continue;
            }
            note_left_out(&mut left_out, &mut table);
            table.add(cells(row));
            for ReplacedPod { pod, node, ip, state } in &row.replaced {
                let cells = [Some(pod.clone()), None, node.clone(), ip.clone(), Some(format!("{state}, replaced"))];
                table.add(cells.map(Option::unwrap_or_default).to_vec());
            }
        }
        note_left_out(&mut left_out, &mut table);
        table
    }
}

fn cells(row: &Row) -> Vec<String> {
    let state = match row.restarts {
        0 => row.state.clone(),
        restarts => format!("{}, {}", row.state, crate::base::text::count(restarts, "restart")),
    };
    let rank = row.rank.map(|rank| rank.to_string());
    let cells =
        [Some(row.pod.as_ref().unwrap_or(&row.host).clone()), rank, row.node.clone(), row.ip.clone(), Some(state)];
    cells.map(Option::unwrap_or_default).to_vec()
}

/// Adds a line such as `... 996 more: 990 Running, 6 Starting` for the `rows`, and empties them.
fn note_left_out(rows: &mut Vec<&Row>, table: &mut Table) {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for row in rows.iter() {
        match counts.iter_mut().find(|(state, _)| *state == row.state) {
            Some((_, count)) => *count += 1,
            None => counts.push((&row.state, 1)),
        }
    }
    match counts.as_slice() {
        [] => {}
        [(state, count)] => table.note(format!("... {count} more, {state}")),
        _ => {
            let counts: Vec<String> = counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
            table.note(format!("... {} more: {}", rows.len(), counts.join(", ")));
        }
    }
    rows.clear();
}

/// The nodes that more than one of these jobs suspects.
pub fn shared_suspects(summaries: &[Summary]) -> Vec<SharedSuspect<'_>> {
    SharedSuspect::among(summaries.iter().map(|job| (format!("{}/{}", job.namespace, job.target), &job.findings)))
}

/// Formats one line per job, starting with the namespace if `with_namespace` is set, and then the [`shared_suspects`].
pub fn list(summaries: &[Summary], with_namespace: bool) -> String {
    use Align::{Left, Right};
    let columns = [("NAMESPACE", Left), ("JOB", Left), ("STATE", Left), ("PRESENT", Right), ("FIRST CAUSE", Left)];
    let first = usize::from(!with_namespace);
    let mut table = Table::new(&columns[first..]);
    for summary in summaries {
        let cause = summary.cause.as_ref().map(|cause| truncate(cause.message.clone(), WIDTH));
        let present = format!("{}/{}", summary.present, summary.size);
        let cells = [
            summary.namespace.clone(),
            summary.target.clone(),
            summary.state.to_string(),
            present,
            cause.unwrap_or_default(),
        ];
        table.add(cells[first..].to_vec());
    }
    let suspects = shared_suspects(summaries).into_iter().map(|suspect| format!("\n{}", wrap(&suspect.describe())));
    table.to_string() + &String::from_iter(suspects)
}
