//! The Python stacks of a group's ranks, and the stall that the head finds in them.
//!
//! A stack holds function names, file names and line numbers, and never a value.

use k8s_openapi::jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The arguments of the agent, run in the head's container, that prints a [`GroupStacks`] as JSON.
pub const QUERY_ARGUMENTS: [&str; 2] = ["agent", "stacks"];
/// The head repeats a [`StallRecord`] in its log this often, in seconds, so that it can be found among later output.
pub const STALL_REPEAT_SECONDS: u64 = 60;
/// What comes before the JSON of a [`StallRecord`] in the log.
const RECORD_PREFIX: &str = "rollcall: ";

/// The modules in which a rank waits for its peers, as the innermost frame. DDP waits within `backward`.
const COLLECTIVE_FILES: [&str; 6] = [
    "torch/distributed/",
    "torch/autograd/",
    "torch/nn/parallel/distributed.py",
    "torch/cuda/__init__.py",
    "jax/experimental/multihost_utils.py",
    "horovod/",
];

/// One call in a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Frame {
    pub function: String,
    /// The path from the top of the file's package.
    pub file: String,
    pub line: u32,
    /// Whether the file belongs to Python or to an installed package.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub library: bool,
}

/// What the main thread of a rank process is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Stack {
    /// The innermost frame comes first. There is none while the interpreter is shutting down.
    pub frames: Vec<Frame>,
    /// Whether the process has been stopped, as by SIGSTOP.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

/// One rank process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Rank {
    /// The index of its member.
    pub member: usize,
    /// The value of its environment variable `RANK`, if it has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
}

/// The ranks that have one stack.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct StackGroup {
    pub ranks: Vec<Rank>,
    #[serde(flatten)]
    pub stack: Stack,
}

/// The stacks of a whole group.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct GroupStacks {
    /// The largest comes first.
    pub stacks: Vec<StackGroup>,
    /// The members that are running a program whose stacks cannot be read.
    pub unreadable: Vec<usize>,
    /// The members that have not answered in time.
    pub unanswered: Vec<usize>,
}

/// How far a member's ranks are from making progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// No rank has made progress for the time that defines a stall.
    Stalled,
    /// Some ranks have stalled, and others still make progress.
    PartlyStalled,
    /// Every rank makes progress, or the stacks cannot be read.
    #[default]
    #[serde(other)]
    Active,
}

/// A period in which no rank of the group makes progress.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Stall {
    /// When the last rank last made progress, in milliseconds since the Unix epoch by the head's clock.
    pub since: i64,
    /// The ranks that stand out from the others, if any do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<Place>,
    /// Where most of the other ranks are, the largest group first.
    pub others: Vec<Place>,
    /// How many ranks are at further places.
    #[serde(default)]
    pub elsewhere: usize,
}

/// A line of code, and the ranks that are at it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Place {
    pub count: usize,
    /// The first few of the ranks.
    pub ranks: Vec<Rank>,
    /// See [`Stack::location`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Frame>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// Whether the ranks are in a call that is known to wait for other ranks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collective: bool,
}

/// A line in the head's log that says whether the group is stalled.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct StallRecord {
    /// `None` once the stall is over.
    #[serde(deserialize_with = "Option::deserialize")]
    pub stall: Option<Stall>,
}

impl Stack {
    /// Whether the rank is in a call that is known to wait for other ranks.
    pub fn is_in_collective(&self) -> bool {
        let is_known = |frame: &Frame| COLLECTIVE_FILES.iter().any(|file| frame.file.starts_with(file));
        // JAX waits in its own internals, below the function that synchronises the hosts.
        let mut library = self.frames.iter().take_while(|frame| frame.library);
        !self.stopped && library.find(|frame| !frame.file.starts_with("jax/_src/")).is_some_and(is_known)
    }

    /// The innermost line of the user's own code, with the library function that it calls, or else with its own function.
    pub fn location(&self) -> Option<Frame> {
        let Some(depth) = self.frames.iter().position(|frame| !frame.library) else {
            return self.frames.first().cloned();
        };
        let (called, [own, ..]) = self.frames.split_at(depth) else { return None };
        let is_decorator =
            |frame: &&Frame| ["wrap", "decorat", "_call_impl"].iter().any(|part| frame.function.contains(part));
        let function = called.iter().rfind(|frame| !is_decorator(frame)).unwrap_or(own).function.clone();
        Some(Frame { function, ..own.clone() })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}:{})", self.function, self.file, self.line)
    }
}

impl Rank {
    /// Such as `rank 17 (tune-2, node-5)`, where `member` names the member with a given index.
    pub fn describe(self, member: &impl Fn(usize) -> String) -> String {
        match self.rank {
            Some(rank) => format!("rank {rank} ({})", member(self.member)),
            None => format!("a process ({})", member(self.member)),
        }
    }
}

impl Stall {
    /// One sentence on the stall as of `now`, in milliseconds. `member` names the member with a given index.
    pub fn describe(&self, now: i64, member: impl Fn(usize) -> String) -> String {
        let lasted = SignedDuration::from_secs(now.saturating_sub(self.since).max(0) / 1000);
        let count = |count: usize| if count == 1 { "1 rank".to_owned() } else { format!("{count} ranks") };
        let mut parts = Vec::from_iter(self.others.iter().map(|place| place.describe(&count(place.count))));
        parts.extend((self.elsewhere > 0).then(|| format!("{} elsewhere", count(self.elsewhere))));
        parts.push(match &self.suspect {
            Some(place) => {
                let mut names = Vec::from_iter(place.ranks.iter().map(|rank| rank.describe(&member)));
                names.extend(
                    place.count.checked_sub(names.len()).filter(|more| *more > 0).map(|more| format!("{more} more")),
                );
                place.describe(&names.join(", "))
            }
            None => "no rank stands out".to_owned(),
        });
        format!("No progress for {}: {}", format!("{lasted:#}").replace(' ', ""), parts.join("; "))
    }
}

impl Place {
    fn describe(&self, subject: &str) -> String {
        let verb = match (self.collective, self.count) {
            (true, 1) => "waits",
            (true, _) => "wait",
            (false, 1) => "is",
            (false, _) => "are",
        };
        let stopped = if self.stopped { " stopped by a signal" } else { "" };
        match &self.location {
            Some(location) => format!("{subject} {verb}{stopped} in {location}"),
            None => format!("{subject} {verb}{stopped} outside Python code, as when the interpreter is shutting down"),
        }
    }
}

impl StallRecord {
    /// The record, as a message for the supervisor's log.
    pub fn to_message(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The stall that the end of the head's `log` reports as still going on.
    pub fn latest(log: &str) -> Option<Stall> {
        // The program may have left a line unfinished, as a progress bar does.
        let parse = |line: &str| serde_json::from_str::<Self>(line.rsplit_once(RECORD_PREFIX)?.1).ok();
        log.lines().rev().find_map(parse)?.stall
    }
}
