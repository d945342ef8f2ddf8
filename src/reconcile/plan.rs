//! What a controller is: what it watches, and a pure function from what it sees to what it wants.

use super::{
    cache::Cache,
    object::{Key, Kind, Object},
};
use crate::{
    api::Checked,
    files::{Files, Roster},
    findings::Findings,
    settings::{ControllerName, Settings},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use std::{rc::Rc, time::Duration};

pub struct Controller {
    pub name: ControllerName,
    pub watches: &'static [Watch],
    /// The name of the one cluster-wide object of its kind, which is created if it is absent.
    pub singleton: Option<&'static str>,
    /// Called for each root, whenever it or anything below it in a chain of owners changes.
    pub plan: fn(&Observed<'_>) -> Plan,
}

#[derive(Clone, Copy)]
pub enum Watch {
    /// The objects for which plans are made, by a label selector.
    Roots(Kind, &'static str),
    /// What this controller makes.
    Owned(Kind),
    /// The same, as a namespace and a name: RBAC can then allow just that object.
    OwnedAt(Kind, &'static str, &'static str),
    /// The pods of the workloads that this controller makes.
    Pods,
    /// The ConfigMaps that hold templates.
    Templates,
}

impl Watch {
    pub fn kind(self) -> Kind {
        match self {
            Self::Roots(kind, _) | Self::Owned(kind) | Self::OwnedAt(kind, ..) => kind,
            Self::Pods => Kind::POD,
            Self::Templates => Kind::CONFIG_MAP,
        }
    }

    pub fn is_owned(self) -> bool {
        matches!(self, Self::Owned(_) | Self::OwnedAt(..))
    }
}

pub struct Observed<'a> {
    pub root: &'a Rc<Object>,
    pub cache: &'a Cache,
    pub now: Timestamp,
    pub settings: &'a Settings,
    /// Who Rollcall is to the API server.
    pub user: &'a str,
}

impl Observed<'_> {
    pub fn read<T: Checked>(&self) -> Result<T, String> {
        serde_path_to_error::deserialize(self.root.json()).map_err(|error| error.to_string())
    }
}

/// The kind's rules again: an object may have been stored while the webhook was not installed.
pub fn checked<T: Checked>(object: &T) -> Result<&T, String> {
    let mut findings = Findings::default();
    object.check(&mut findings);
    findings.faults.iter().map(ToString::to_string).reduce(|all, next| format!("{all}; {next}")).map_or(Ok(object), Err)
}

#[derive(Default)]
pub struct Plan {
    pub objects: Objects,
    /// Rendered into a ConfigMap, which joins `objects` ahead of any workload.
    pub files: Option<FilesRequest>,
    pub refresh: Option<Refresh>,
    /// A pod that another controller should have made by now, unless a stranger has its name.
    pub missing_pod: Option<String>,
    /// The plan holds only if this object is gone, and has not merely lost the labels that the cache needs.
    pub presumed_gone: Option<Key>,
    pub purge: Option<Purge>,
    /// The root's status, if it has one.
    pub report: Option<Report>,
    /// When the plan would change by the passing of time alone.
    pub recheck: Option<Duration>,
}

pub enum Objects {
    /// These and no others, applied in this order. One that fails holds back those after it.
    Exactly(Vec<Wanted>),
    /// Nothing changes but the status.
    Untouched,
    /// The root cannot be carried out, for this reason. Its grants go, and the rest stays.
    Invalid(String),
    /// The same, because it depends on this object of another root's, which that root does not have.
    Lacking(Key),
    /// The root itself is to be deleted.
    Expired,
}

impl Default for Objects {
    fn default() -> Self {
        Self::Exactly(Vec::new())
    }
}

impl Plan {
    pub fn of(objects: Objects) -> Self {
        Self { objects, ..Self::default() }
    }
}

pub struct Wanted {
    pub policy: Policy,
    /// The engine adds the labels and the owner, and the root's namespace unless this names one.
    pub json: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// Made, and kept as given.
    Maintain,
    /// Made, and then left alone.
    Once,
    /// The same, with a random password added under this key of a Secret.
    OnceWithPassword(&'static str),
    /// Neither made nor deleted.
    Keep,
}

impl Wanted {
    pub fn maintained(json: Value) -> Self {
        Self { policy: Policy::Maintain, json }
    }

    pub fn kept(kind: Kind, name: &str) -> Self {
        Self { policy: Policy::Keep, json: serde_json::json!({"kind": kind.name, "metadata": {"name": name}}) }
    }
}

pub struct FilesRequest {
    /// The name of the ConfigMap with the templates, and those, or why there are none.
    pub template: String,
    pub templates: Result<Files, String>,
    pub roster: Roster,
}

/// The pods to tell when a ConfigMap that they mount has changed.
pub struct Refresh {
    pub pods: Vec<Rc<Object>>,
    /// Changes when the files do in a way that someone may be waiting for. Other changes can be put off.
    pub milestone: String,
}

/// Objects that users have labelled for deletion: the one exception to deleting only what is owned.
pub struct Purge {
    pub kinds: &'static [Kind],
    pub namespace: &'static str,
    pub selector: &'static str,
}

#[derive(Default)]
pub struct Report {
    pub state: &'static str,
    pub message: String,
    /// The engine adds `Created`.
    pub conditions: Vec<Fact>,
    /// The kind's own status fields. A null removes one, but only once the plan has been carried out.
    pub fields: Value,
}

/// A condition without its times.
pub struct Fact {
    pub r#type: &'static str,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl Fact {
    pub fn new(r#type: &'static str, holds: bool, reason: &str, message: &str) -> Self {
        Self { r#type, holds, reason: reason.to_owned(), message: message.to_owned() }
    }
}

impl Report {
    /// For a kind whose only condition of its own is `Ready`.
    pub fn readiness(state: &'static str, message: String) -> Self {
        Self {
            conditions: vec![Fact::new("Ready", state == "Ready", state, &message)],
            state,
            message,
            fields: Value::Null,
        }
    }
}
