//! What a controller wants for one root.

use super::{countdown::Countdown, milestone::Milestone, problem::Problem, status_update::StatusUpdate};
use crate::{
    base::objects::StringMap,
    inject::files::Roster,
    live::{
        cache::{Key, Kind, Object},
        job::{GroupFailure, JobState},
    },
};
use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// The output of a controller's `plan`. The default is to own nothing.
#[derive(Default)]
pub struct Plan {
    /// Carried out first. Since it changes what is observed, the engine then asks for the plan again.
    pub relabel: Vec<Relabel>,
    pub objects: Objects,
    /// Carried out once the objects have been applied.
    pub refresh: Option<Refresh>,
    /// A problem to report that does not keep the objects from being applied.
    pub problem: Option<Problem>,
    /// The root's status, if it has one.
    pub report: Option<StatusUpdate>,
    /// When the plan could change with no event to say so.
    pub recheck: Option<Duration>,
    /// Which changes need no new plan for a while.
    pub countdown: Option<Countdown>,
    /// The job that the root stands for, if any.
    pub job: Option<JobSummary>,
    /// What the job's record of incidents should have.
    pub breaks: Option<GroupFailures>,
}

/// The breaks of one group.
pub struct GroupFailures {
    /// The kind of its job.
    pub kind: Kind,
    /// The user's object, with which the record goes.
    pub parent: Key,
    pub uid: String,
    pub found: Vec<GroupFailure>,
    /// A member whose failure has had its event already.
    pub announced: Option<String>,
}

/// What the metric of jobs says of one.
#[derive(Clone, Copy)]
pub struct JobSummary {
    pub kind: &'static str,
    pub state: JobState,
}

/// What becomes of the objects that the root owns.
pub enum Objects {
    /// These and no others, applied in this order. One that fails holds back those after it.
    Exactly(Vec<Wanted>),
    /// None changes, so that the status is written by itself.
    Untouched,
    /// The root cannot go on. Its grants are revoked, and the rest stays.
    Halted(Problem),
    /// The root itself is deleted, and they go with it.
    DeleteRoot,
}

impl Default for Objects {
    fn default() -> Self {
        Self::Exactly(Vec::new())
    }
}

impl Plan {
    /// A plan with nothing but these objects.
    pub fn of(objects: Objects) -> Self {
        Self { objects, ..Self::default() }
    }

    /// Has the plan made again after `wait` at the latest.
    pub fn recheck_in(&mut self, wait: Duration) {
        self.recheck = self.recheck.into_iter().chain([wait]).min();
    }

    /// A plan that writes the status and nothing else. The next reconcile follows from that write.
    pub fn status_only(report: StatusUpdate) -> Self {
        Self { report: Some(report), ..Self::of(Objects::Untouched) }
    }
}

/// A change of a pod's labels.
pub struct Relabel {
    pub pod: Rc<Object>,
    /// `None` removes one.
    pub labels: BTreeMap<String, Option<&'static str>>,
}

/// One object that a root should own. The engine adds its labels and its owner.
pub struct Wanted {
    pub kind: Kind,
    /// `None` is the root's namespace.
    namespace: Option<&'static str>,
    pub name: String,
    pub action: Action,
}

/// What the engine does about one object.
pub enum Action {
    /// Makes it, and keeps it as given.
    Maintain(Value),
    /// Makes it, and then keeps only its labels.
    CreateOnce(Value),
    /// Maintains a ConfigMap with the rendered files.
    Render(FilesRequest),
    /// Keeps its labels and these annotations, but never makes it.
    Annotate(StringMap),
    /// Neither makes, changes nor deletes it.
    Keep,
}

impl Wanted {
    /// An object that is made, and kept as given.
    pub fn new<T: Metadata<Ty = ObjectMeta> + Serialize>(object: T) -> Self {
        Self::named(Kind::of::<T>(), name_of(&object), Action::Maintain(json!(object)))
    }

    /// An object that is made, and then left alone.
    pub fn once<T: Metadata<Ty = ObjectMeta> + Serialize>(object: T) -> Self {
        Self::named(Kind::of::<T>(), name_of(&object), Action::CreateOnce(json!(object)))
    }

    /// An object that stays if it exists.
    pub fn kept(kind: Kind, name: &str) -> Self {
        Self::named(kind, name, Action::Keep)
    }

    /// An object with any `action`.
    pub fn named(kind: Kind, name: &str, action: Action) -> Self {
        Self { kind, namespace: None, name: name.to_owned(), action }
    }

    /// Puts the object in a namespace, for a root that is in none.
    pub fn in_namespace(self, namespace: &'static str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// Gives a workload a user's pod template. That stays JSON, because decoding it would drop any field that is
    /// newer than Rollcall.
    pub fn with_pod_template(mut self, template: Value) -> Self {
        if let Action::Maintain(json) | Action::CreateOnce(json) = &mut self.action {
            json["spec"]["template"] = template;
        }
        self
    }

    /// Where the object is, if it is wanted by the root at `root`.
    pub fn key(&self, root: &Key) -> Key {
        Key::new(self.kind, self.namespace.unwrap_or(&root.namespace), &self.name)
    }

    /// The object that would be written, if the action has one.
    #[cfg(test)]
    pub fn json(&self) -> Option<&Value> {
        match &self.action {
            Action::Maintain(json) | Action::CreateOnce(json) => Some(json),
            Action::Render(_) | Action::Annotate(_) | Action::Keep => None,
        }
    }
}

fn name_of(object: &impl Metadata<Ty = ObjectMeta>) -> &str {
    object.metadata().name.as_deref().unwrap_or_default()
}

/// Templates, and what to render them with.
#[derive(Serialize)]
pub struct FilesRequest {
    /// The name of the ConfigMap that holds the templates.
    pub source: String,
    /// Its version, if it exists.
    pub version: Option<String>,
    pub roster: Roster,
}

/// The pods to tell when a ConfigMap of the plan's that they mount has changed.
pub struct Refresh {
    pub pods: Vec<Rc<Object>>,
    pub milestone: Milestone,
}
