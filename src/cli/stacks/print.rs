//! The output of `rollcall stacks`.

use crate::{
    base::text::{count, strip_control_sequences},
    contract::stacks::{GroupStacks, Stack, StackGroup},
    live::job::LiveGroup,
};
use serde::Serialize;
use std::fmt;

/// The text names at most this many ranks or members in one list.
const MAX_NAMED: usize = 4;

/// The stacks of a job. This is also the format of `-o json`.
#[derive(Default, Serialize)]
pub struct Report {
    stacks: Vec<Entry>,
    /// The members that run a program whose stacks cannot be read.
    unreadable: Vec<String>,
    /// The members whose agents have not answered in time.
    unanswered: Vec<String>,
    /// Why some groups of a LeaderWorkerSet are left out.
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Entry {
    ranks: Vec<Process>,
    #[serde(flatten)]
    stack: Stack,
}

#[derive(Serialize)]
struct Process {
    rank: Option<u32>,
    member: String,
    node: Option<String>,
}

impl Report {
    /// Adds the `stacks` of one `group`: all of them, or only that of the `wanted` rank.
    pub fn add(&mut self, group: &LiveGroup, stacks: GroupStacks, wanted: Option<u32>) {
        let name = |index: &usize| Some(group.members.get(*index)?.entry.name.clone());
        self.unreadable.extend(stacks.unreadable.iter().filter_map(name));
        self.unanswered.extend(stacks.unanswered.iter().filter_map(name));
        for StackGroup { ranks, stack } in stacks.stacks {
            let processes = ranks.into_iter().filter_map(|found| {
                let entry = &group.members.get(found.member)?.entry;
                let rank = found.rank.or_else(|| entry.index.checked_sub(group.first_rank()));
                Some(Process { rank, member: entry.name.clone(), node: entry.node.clone() })
            });
            let ranks = Vec::from_iter(processes.filter(|process| wanted.is_none() || process.rank == wanted));
            self.stacks.extend((!ranks.is_empty()).then_some(Entry { ranks, stack }));
        }
    }

    pub fn add_error(&mut self, error: &str) {
        self.errors.push(error.to_owned());
    }

    /// Why there is no stack to show, if there is none.
    pub fn why_empty(&self, wanted: Option<u32>) -> Option<String> {
        let fallback = || match wanted {
            Some(rank) => format!("no running process has the rank {rank}"),
            None => "no program is running".to_owned(),
        };
        self.stacks.is_empty().then(|| self.notes().reduce(|all, next| all + "; " + &next).unwrap_or_else(fallback))
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let about = |members: &[String], what: &str| {
            (!members.is_empty()).then(|| format!("{what} {}", list(members.iter().cloned())))
        };
        let unreadable = about(&self.unreadable, "no Python stack can be read in");
        unreadable.into_iter().chain(about(&self.unanswered, "no answer came from")).chain(self.errors.iter().cloned())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut paragraphs = Vec::from_iter(self.stacks.iter().map(Entry::to_string));
        paragraphs.extend(self.notes().map(|note| format!("Note: {note}.\n")));
        f.write_str(&paragraphs.join("\n"))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranks = self.ranks.iter().map(|Process { rank, member, node }| {
            let place = node.as_ref().map_or(member.clone(), |node| format!("{member}, {node}"));
            rank.map_or(place.clone(), |rank| format!("{rank} ({place})"))
        });
        let stopped = if self.stack.stopped { ", stopped by a signal" } else { "" };
        writeln!(f, "{}{stopped}: {}", count(self.ranks.len() as i64, "rank"), list(ranks))?;
        if self.stack.frames.is_empty() {
            writeln!(f, "    no Python code is running, as when the interpreter is shutting down")?;
        }
        // The names come from a tenant's pod.
        let text = |frame| strip_control_sequences(&format!("{frame}")).replace('\n', " ");
        self.stack.frames.iter().try_for_each(|frame| writeln!(f, "    {}", text(frame)))
    }
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    Vec::from_iter(items.take(MAX_NAMED)).join(", ") + &more.unwrap_or_default()
}
