//! A container's environment variables, and how a script changes them.

use crate::{
    inject::wiring,
    model::pod::{ContainerRef, shell::split_name},
};
use std::collections::BTreeMap;

/// A placeholder for text that cannot be determined. In a shell, too, `$?` expands to an unpredictable value.
pub const UNKNOWN: &str = "$?";
/// The key of the history entry that records when any variable may have changed.
const ALL: &str = "";
/// Kubernetes adds this variable after a container's own. All other injected variables come before the container's own.
const APPENDED: &str = "JOB_COMPLETION_INDEX";

/// A point in the history of the variables: the number of changes so far.
pub type Moment = usize;

pub struct Variables {
    /// Each variable's values, in order. A program refers to a point in this history, so it needs no copy of the
    /// variables.
    history: BTreeMap<String, Vec<(Moment, Option<String>)>>,
    now: Moment,
    /// The point in the history at which the container starts.
    pub start: Moment,
    /// How many more bytes references may expand to. Variables that refer to each other could otherwise exhaust memory.
    bytes_left: usize,
    /// The names that an `env` entry refers to, and that are not defined before that entry.
    pub unexpanded: Vec<String>,
}

impl Variables {
    /// Sets the variables as the kubelet does: each can refer to earlier ones. `length` is the size of the container's
    /// command and variables.
    pub fn of<'v>(
        container: ContainerRef<'_>,
        injected: impl IntoIterator<Item = (&'v str, &'v str)>,
        length: usize,
    ) -> Self {
        let mut variables =
            Self { history: BTreeMap::new(), now: 0, start: 0, bytes_left: 4096 + 4 * length, unexpanded: Vec::new() };
        let (last, first): (Vec<_>, Vec<_>) = injected.into_iter().partition(|(name, _)| *name == APPENDED);
        first.into_iter().for_each(|(name, value)| variables.set(name, value));
        let mut unexpanded = Vec::new();
        for own in container.variables().iter().filter(|own| own.name != ALL) {
            let references = own.literal().into_iter().flat_map(kubelet_references).filter(|name| own.name != *name);
            unexpanded.extend(references.filter(|name| variables.at(name, variables.now).is_none()).map(str::to_owned));
            let value = own.literal().map_or(UNKNOWN.to_owned(), |value| variables.expand(value));
            variables.set(&own.name, &value);
        }
        for (name, value) in last.into_iter().filter(|(name, _)| container.variable(name).is_none()) {
            variables.set(name, value);
        }
        Self { start: variables.now, unexpanded, ..variables }
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.history.keys().map(String::as_str)
    }

    /// The value at that `moment`, or `None` if nothing visible has defined the variable.
    pub fn at(&self, name: &str, moment: Moment) -> Option<&str> {
        let latest = |name: &str| {
            let changes = self.history.get(name)?;
            changes.get(changes.partition_point(|(at, _)| *at <= moment).checked_sub(1)?)
        };
        [name, ALL].into_iter().filter_map(latest).max_by_key(|(at, _)| *at)?.1.as_deref()
    }

    /// The text that a reference to the variable expands to now.
    pub fn refer(&mut self, name: &str) -> Option<String> {
        let value = self.at(name, self.now)?;
        let value = if value.len() <= self.bytes_left { value } else { UNKNOWN }.to_owned();
        self.bytes_left = self.bytes_left.saturating_sub(value.len());
        Some(value)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        // `NAME+=text`
        let (name, value) = name.strip_suffix('+').map_or((name, value), |name| (name, UNKNOWN));
        self.record(name, Some(value.to_owned()));
    }

    /// Marks every variable as unknown, for when a script runs code that is not visible.
    pub fn forget(&mut self) {
        self.set(ALL, UNKNOWN);
    }

    /// Makes these `assignments`, and returns what [`Self::restore`] takes to undo them.
    pub fn set_for_one_program<'w>(
        &mut self,
        assignments: impl Iterator<Item = (&'w str, &'w str)>,
    ) -> Vec<(&'w str, Option<String>)> {
        let mut earlier = Vec::new();
        for (name, value) in assignments {
            earlier.push((name, self.refer(name)));
            self.set(name, value);
        }
        earlier
    }

    pub fn restore(&mut self, earlier: Vec<(&str, Option<String>)>) {
        earlier.into_iter().rev().for_each(|(name, value)| self.record(name, value));
    }

    /// The arguments that an element of `command` or `args` becomes once Rollcall and the kubelet have expanded it.
    pub fn expand_element(&mut self, element: &str) -> Vec<String> {
        let text = self.expand(element);
        match wiring::flag_variable(element) {
            Some(_) => text.split_whitespace().map(str::to_owned).collect(),
            None => vec![text],
        }
    }

    fn expand(&mut self, text: &str) -> String {
        let mut expanded = Vec::new();
        for piece in text.split("$$") {
            let mut parts = piece.split("$(");
            let mut done = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                match part.split_once(')').and_then(|(name, rest)| Some((self.refer(name)?, rest))) {
                    Some((value, rest)) => done.extend([&value, rest]),
                    None => done.extend(["$(", part]),
                }
            }
            expanded.push(done);
        }
        expanded.join("$")
    }

    fn record(&mut self, name: &str, value: Option<String>) {
        self.now += 1;
        self.history.entry(name.to_owned()).or_default().push((self.now, value));
    }
}

/// Returns `word` if it was fully expanded.
pub fn known(word: &str) -> Option<&str> {
    (!word.contains('$')).then_some(word)
}

/// The name and the value in `NAME=value`. The name in `NAME+=value` keeps its `+`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let (name, rest) = split_name(word);
    word.split_once('=').filter(|_| !name.is_empty() && (rest.starts_with('=') || rest.starts_with("+=")))
}

/// The `NAME` of each `$(NAME)`. `$$` stands for a dollar sign.
pub fn kubelet_references(text: &str) -> impl Iterator<Item = &str> {
    let openings = text.split("$$").flat_map(|piece| piece.split("$(").skip(1));
    openings.map(split_name).filter(|(_, rest)| rest.starts_with(')')).map(|(name, _)| name)
}

/// The `NAME` of each `$NAME` and `${NAME}`.
pub fn shell_references(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split('$').skip(1).map(|rest| split_name(rest.trim_start_matches('{')).0);
    names.filter(|name| !name.is_empty())
}
