//! Detects that a template reads a field that does not exist, such as `member.adress`. Jinja renders it as empty text.

use crate::{base::findings::truncate, inject::files::Roster};
use minijinja::{
    Environment, Value,
    value::{Enumerator, Object, Serde},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

const JOB_FIELDS: [&str; 5] = ["name", "namespace", "size", "complete", "members"];
const MEMBER_FIELDS: [&str; 8] = ["name", "index", "address", "ip", "node", "slots", "subgroup", "ready"];
/// How many unknown names are recorded per template.
const MAX_NAMES: usize = 32;
/// The maximum length of the list of unknown names in a warning.
const LIST_LENGTH: usize = 80;

/// Where a name is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Member,
    Job,
}

/// The names that a template has looked up and that do not exist.
#[derive(Clone, Debug, Default)]
pub struct UnknownFields(Arc<Mutex<BTreeSet<(Scope, String)>>>);

/// A map that records lookups of unknown names.
#[derive(Debug)]
struct Watched {
    scope: Scope,
    fields: Value,
    unknown_fields: UnknownFields,
}

impl UnknownFields {
    /// The roster as templates see it.
    pub fn watch(&self, roster: &Roster) -> Value {
        let watched =
            |scope: Scope, fields: Value| Value::from_object(Watched { scope, fields, unknown_fields: self.clone() });
        let members = roster.members.iter().map(|member| watched(Scope::Member, Value::from(Serde(member))));
        let job = BTreeMap::from([
            ("name", Value::from(roster.name.clone())),
            ("namespace", Value::from(roster.namespace.clone())),
            ("size", Value::from(roster.size)),
            ("complete", Value::from(roster.complete)),
            ("members", members.collect()),
        ]);
        watched(Scope::Job, Value::from(job))
    }

    /// Returns the warnings for the template `source`, which has just been rendered, and clears the recorded names.
    pub fn take_warnings(&self, jinja: &Environment<'_>, source: &str) -> Vec<String> {
        let recorded = self.0.lock().map(|mut recorded| std::mem::take(&mut *recorded)).unwrap_or_default();
        let names = |scope: Scope| recorded.iter().filter(move |found| found.0 == scope).map(|(_, name)| name.as_str());
        let of_member: Vec<&str> = names(Scope::Member).collect();

        // Jinja also searches the job's fields for its own functions, and for names that a macro may use.
        let mut of_job: Vec<&str> =
            names(Scope::Job).filter(|name| jinja.globals().all(|found| found.0 != *name)).collect();
        if !of_job.is_empty() {
            let undeclared = jinja.template_from_str(source).map(|found| found.undeclared_variables(false));
            of_job.retain(|name| undeclared.as_ref().is_ok_and(|undeclared| undeclared.contains(*name)));
        }
        Scope::Job.warning(&of_job).into_iter().chain(Scope::Member.warning(&of_member)).collect()
    }
}

impl Scope {
    fn warning(self, unknown_fields: &[&str]) -> Option<String> {
        let owner = if self == Self::Member { "a member" } else { "the job" };
        let list = truncate(unknown_fields.join(" or "), LIST_LENGTH);
        let names = self.names().join(", ");
        (!unknown_fields.is_empty())
            .then(|| format!("{owner} has no {list}, so it renders as empty text: the available fields are {names}"))
    }

    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Member => &MEMBER_FIELDS,
            Self::Job => &JOB_FIELDS,
        }
    }
}

impl Object for Watched {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if let Some(name) = key.as_str().filter(|name| !self.scope.names().contains(name))
            && let Ok(mut names) = self.unknown_fields.0.lock()
            && names.len() < MAX_NAMES
        {
            names.insert((self.scope, name.to_owned()));
        }
        self.fields.as_object()?.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.fields.as_object().map_or(Enumerator::Empty, |fields| fields.enumerate())
    }
}
