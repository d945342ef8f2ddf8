//! Everything that a plan may depend on.

use super::problem::Problem;
use crate::{
    base::{findings::Findings, settings::Settings},
    live::{
        cache::{Cache, Key, Kind, Object},
        cluster::Selector,
    },
    model::custom_resource::Validate,
};
use k8s_openapi::jiff::Timestamp;
use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
};

/// The input of a controller's `plan`.
pub struct Observed<'a> {
    pub root: &'a Rc<Object>,
    /// The cache, for objects that the root owns directly or indirectly. Read anything else with
    /// [`follow`](Self::follow).
    pub cache: &'a Cache,
    pub now: Timestamp,
    pub lost_nodes: &'a LostNodes,
    pub settings: &'a Settings,
    /// The API server's responses to this reconcile's queries so far.
    pub answers: &'a Answers,
    /// The objects that the plan has followed.
    pub followed: RefCell<Vec<Followed>>,
}

/// The names of the nodes that Kubernetes has marked unreachable.
pub type LostNodes = HashSet<String>;

/// An object or objects that a plan depends on and that its root does not own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Followed {
    Object(Key),
    /// The objects in a namespace whose controller has this UID.
    Children {
        namespace: String,
        owner: String,
    },
}

impl Followed {
    /// The objects that have the same controller as `object`, if it has one.
    pub fn siblings_of(object: &Object) -> Option<Self> {
        Some(Self::Children { namespace: object.key.namespace.clone(), owner: object.owner.as_ref()?.uid.clone() })
    }
}

/// A read that the cache cannot serve, and that is sent to the API server.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Get(Key),
    /// The objects in the root's namespace that a selector selects.
    List(Kind, Selector),
}

impl Query {
    /// The query for the events about `object`.
    pub fn events_of(object: &Object) -> Self {
        Self::List(Kind::EVENT, Selector::Fields(format!("involvedObject.uid={}", object.uid)))
    }
}

/// The objects that the API server found for each query, or why the request failed.
pub type Answers = HashMap<Query, Result<Vec<Rc<Object>>, Problem>>;

/// Why a controller has made no plan.
#[derive(Debug)]
pub enum NoPlan {
    /// The controller needs the result of a query. The engine runs the query, and asks for a plan again. If the
    /// controller repeats a query that has failed, the reconcile fails.
    Ask(Query),
    /// The root is invalid, for this reason.
    Invalid(String),
}

impl<'a> Observed<'a> {
    /// Deserializes the root.
    pub fn read<T: Validate>(&self) -> Result<T, NoPlan> {
        serde_path_to_error::deserialize(self.root.json()).map_err(|error| NoPlan::Invalid(error.to_string()))
    }

    /// Validates the root again, because it may have been stored while the webhook was not installed.
    pub fn check(&self, root: &impl Validate) -> Result<(), NoPlan> {
        let mut findings = Findings::default();
        root.check(&mut findings);
        let faults: Vec<String> = findings.errors.iter().map(ToString::to_string).collect();
        if faults.is_empty() { Ok(()) } else { Err(NoPlan::Invalid(faults.join("; "))) }
    }

    /// Reads a cached object that the root does not own. The root is reconciled again when that object, or one that it
    /// owns directly or indirectly, is created, updated or deleted.
    pub fn follow(&self, key: Key) -> Option<&'a Rc<Object>> {
        let found = self.cache.get(&key);
        self.followed.borrow_mut().push(Followed::Object(key));
        found
    }

    /// Follows all objects that have the same controller as the root, including those that do not exist yet.
    pub fn follow_siblings(&self) {
        self.followed.borrow_mut().extend(Followed::siblings_of(self.root));
    }

    /// Reads the object from the API server. The read costs a request, but finds objects that no watch selects.
    pub fn get_live(&self, key: Key) -> Result<Option<&'a Rc<Object>>, NoPlan> {
        Ok(self.ask(Query::Get(key))?.first())
    }

    /// Like [`get_live`](Self::get_live), but a failed request returns `None`. Use it for a read that only explains a
    /// problem, and whose failure must not prevent the plan from removing permissions from a Role.
    pub fn get_live_if_possible(&self, key: Key) -> Result<Option<&'a Rc<Object>>, NoPlan> {
        Ok(self.ask_if_possible(Query::Get(key))?.first())
    }

    /// Lists the objects in the root's namespace that match the label `selector`, from the API server.
    pub fn list_live(&self, kind: Kind, selector: String) -> Result<&'a [Rc<Object>], NoPlan> {
        self.ask(Query::List(kind, Selector::Labels(selector)))
    }

    /// The events about `object`, or none if the request fails.
    pub fn events_if_possible(&self, object: &Object) -> Result<&'a [Rc<Object>], NoPlan> {
        self.ask_if_possible(Query::events_of(object))
    }

    /// Whether the request for this query has failed, in which case an empty result does not mean that nothing exists.
    pub fn has_failed(&self, query: &Query) -> bool {
        matches!(self.answers.get(query), Some(Err(_)))
    }

    fn ask_if_possible(&self, query: Query) -> Result<&'a [Rc<Object>], NoPlan> {
        if self.has_failed(&query) { Ok(&[]) } else { self.ask(query) }
    }

    fn ask(&self, query: Query) -> Result<&'a [Rc<Object>], NoPlan> {
        match self.answers.get(&query) {
            Some(Ok(found)) => Ok(found),
            Some(Err(_)) | None => Err(NoPlan::Ask(query)),
        }
    }
}
