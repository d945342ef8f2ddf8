//! The desired state of one root.

use super::{countdown::Countdown, milestone::Milestone, problem::Problem, status_update::StatusUpdate};
use crate::{
    base::objects::StringMap,
    inject::files::Roster,
    live::{
        cache::{Key, Kind, Object},
        job::{GroupFailure, JobState, Movable, Starts},
    },
};
use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// The output of a controller's `plan`. The default is to own nothing.
#[derive(Default)]
pub struct Plan {
    /// Label changes, which are applied first. They change what is observed, so the engine then asks for the plan
    /// again.
    pub relabel: Vec<Relabel>,
    pub objects: Objects,
    /// The pods to evict after the objects have been applied.
    pub evictions: Vec<Eviction>,
    /// The pods to refresh after the objects have been applied.
    pub refresh: Option<Refresh>,
    /// A problem to report that does not prevent the objects from being applied.
    pub problem: Option<Problem>,
    /// The root's status, if it has one.
    pub report: Option<StatusUpdate>,
    /// When to plan again, because the plan could change without a watch event.
    pub recheck: Option<Duration>,
    /// Decides which changes can be reconciled after a delay.
    pub countdown: Option<Countdown>,
    /// The job that the root represents, if any.
    pub job: Option<JobSummary>,
    /// The failures that belong in the job's incident record.
    pub failures: Option<GroupFailures>,
}

/// The failures of one group.
pub struct GroupFailures {
    /// The kind of the group's job.
    pub kind: Kind,
    /// The user's object, which owns the incident record.
    pub parent: Key,
    pub uid: String,
    pub found: Vec<GroupFailure>,
    pub starts: Starts,
    /// The members to move if the record shows that they have reached their `node-failure-limit`.
    pub movable: Vec<Movable>,
    /// A member whose failure has already been reported in an event.
    pub announced: Option<String>,
}

/// A job's labels in the jobs metric.
#[derive(Clone, Copy)]
pub struct JobSummary {
    pub kind: &'static str,
    pub state: JobState,
}

/// What to do with the objects that the root owns.
pub enum Objects {
    /// Apply these objects in order, and delete all others. If one fails, those after it are not applied.
    Exactly(Vec<Wanted>),
    /// Change no object, and write only the status.
    Untouched,
    /// The root cannot proceed. Delete its Roles and RoleBindings, and keep its other objects.
    Halted(Problem),
    /// Delete the root itself. The garbage collector then deletes its objects.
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

    /// Requests another plan after `wait` at the latest.
    pub fn recheck_in(&mut self, wait: Duration) {
        self.recheck = self.recheck.into_iter().chain([wait]).min();
    }

    /// A plan that writes only the status. That write triggers the next reconcile.
    pub fn status_only(report: StatusUpdate) -> Self {
        Self { report: Some(report), ..Self::of(Objects::Untouched) }
    }
}

/// A change of a pod's labels.
pub struct Relabel {
    pub pod: Rc<Object>,
    /// A value of `None` removes the label.
    pub labels: BTreeMap<String, Option<&'static str>>,
}

/// A request to evict a pod.
pub struct Eviction {
    pub pod: Rc<Object>,
    /// The reason and the message of the event that reports the eviction.
    pub reason: &'static str,
    pub message: String,
}

/// One object that a root should own. The engine adds the labels and the owner reference.
pub struct Wanted {
    pub kind: Kind,
    /// `None` is the root's namespace.
    namespace: Option<&'static str>,
    pub name: String,
    pub action: Action,
}

/// What the engine does with one object.
pub enum Action {
    /// Creates the object, and keeps it as given.
    Maintain(Value),
    /// Creates the object, and afterwards maintains only its labels.
    CreateOnce(Value),
    /// Maintains a ConfigMap with the rendered files.
    Render(FilesRequest),
    /// Maintains the object's labels and these annotations, but never creates it.
    Annotate(StringMap),
    /// Neither creates, changes nor deletes the object.
    Keep,
}

impl Wanted {
    /// An object that is created, and kept as given.
    pub fn new<T: Metadata<Ty = ObjectMeta> + Serialize>(object: T) -> Self {
        Self::named(Kind::of::<T>(), name_of(&object), Action::Maintain(json!(object)))
    }

    /// An object that is created, and then left alone.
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

    /// Sets the object's namespace, for a cluster-scoped root.
    pub fn in_namespace(self, namespace: &'static str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// Sets a workload's pod template to the user's. The template stays JSON, because decoding it would drop any field
    /// that is newer than Rollcall.
    pub fn with_pod_template(mut self, template: Value) -> Self {
        if let Action::Maintain(json) | Action::CreateOnce(json) = &mut self.action {
            json["spec"]["template"] = template;
        }
        self
    }

    /// The object's key, given the key of its `root`.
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
    /// The resource version of that ConfigMap, if it exists.
    pub version: Option<String>,
    pub roster: Roster,
}

/// The pods to patch when one of the plan's ConfigMaps that they mount has changed.
pub struct Refresh {
    pub pods: Vec<Rc<Object>>,
    pub milestone: Milestone,
}
