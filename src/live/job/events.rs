//! Problems that only events report: failed pod creation, kubelet setup errors, and objects Rollcall could not create.

use crate::{
    base::{findings::truncate, settings::ControllerName},
    live::cache::{Cache, Object},
};
use k8s_openapi::{
    api::core::v1::Event,
    jiff::{SignedDuration, Timestamp},
};
use std::{collections::HashMap, rc::Rc};

/// The reason of the event with which a Rollcall controller reports that its last problem is resolved.
pub const MENDED: &str = "Mended";
/// The reasons of the events with which a controller reports that it has stopped and resumed reconciling a namespace.
pub const OVER_BUDGET: &str = "OverBudget";
pub const WITHIN_BUDGET: &str = "WithinBudget";
/// [`OVER_BUDGET`] is repeated this often. A controller that is restarted with a larger budget does not report the end
/// of a problem that it never had, so an event that has not been repeated no longer applies.
pub const BUDGET_EVENT_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// How much of an event's message is kept. A user can store one of any length.
const MAX_MESSAGE_LENGTH: usize = 1024;
/// The controllers whose budget a job can depend on.
const BUDGETED: [ControllerName; 2] = [ControllerName::Group, ControllerName::Mpijob];

/// The latest event on each topic, by the UID of the object that it is about. Events about the namespace's budget are
/// kept by the name of their controller.
#[derive(Default)]
pub struct Events(HashMap<String, HashMap<Topic, Latest>>);

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    /// An owner cannot create its pods.
    FailedCreate,
    /// A pod stays in `ContainerCreating`.
    Kubelet,
    /// The group controller cannot create a group's objects.
    Objects,
    /// A controller does not reconcile the namespace.
    Budget,
}

struct Latest {
    time: Timestamp,
    /// The event's `resourceVersion`, which orders events within the same second.
    version: u64,
    /// `None` if the event reports that the problem is resolved. All members that were rejected share the string.
    problem: Option<Rc<str>>,
}

/// Strips the prefix that a workload controller adds to the API server's error message.
fn api_server_message(message: &str) -> &str {
    ["failed error: ", "Error creating: "].iter().find_map(|lead| Some(message.split_once(lead)?.1)).unwrap_or(message)
}

impl Events {
    /// Collects the `events` that concern objects in the `cache`.
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Object>, cache: &Cache) -> Self {
        let mut latest = Self::default();
        events.into_iter().for_each(|event| latest.add(event, cache));
        latest.still_standing(cache)
    }

    /// Drops the [added](Self::add) events whose problems the `cache` shows to be resolved.
    pub fn still_standing(mut self, cache: &Cache) -> Self {
        for (owner, topics) in &mut self.0 {
            // A creation failure is resolved if the owner has created a pod since.
            let is_over =
                |time: Timestamp| cache.owned_by_uid(owner).any(|pod| pod.pod().is_some() && pod.created > Some(time));
            topics.retain(|topic, latest| *topic != Topic::FailedCreate || !is_over(latest.time));
        }
        self
    }

    /// Records an event, unless its reason is irrelevant, its object is not in the `cache`, or a newer event is known.
    pub fn add(&mut self, object: &Object, cache: &Cache) {
        let Some(event) = object.view::<Event>() else { return };
        let (topic, problem) = match event.reason.as_deref().unwrap_or_default() {
            "FailedCreate" => (Topic::FailedCreate, event.message.as_deref().map(api_server_message)),
            "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox" => {
                (Topic::Kubelet, event.message.as_deref())
            }
            "NameTaken" | "Refused" | "Invalid" => (Topic::Objects, event.message.as_deref()),
            MENDED => (Topic::Objects, None),
            OVER_BUDGET => (Topic::Budget, event.message.as_deref()),
            WITHIN_BUDGET => (Topic::Budget, None),
            _ => return,
        };
        let problem = problem.map(|text| truncate(text.to_owned(), MAX_MESSAGE_LENGTH).into());
        let time = event.last_timestamp.map(|time| time.0).or(object.created);
        let about = match topic {
            Topic::Budget => {
                event.reporting_instance.filter(|name| BUDGETED.iter().any(|known| known.as_str() == name))
            }
            _ => event.involved_object.uid.filter(|uid| cache.has_uid(uid)),
        };
        let (Some(about), Some(time)) = (about, time) else { return };
        let new = Latest { time, version: object.version.parse().unwrap_or(0), problem };
        let topics = self.0.entry(about).or_default();
        if topics.get(&topic).is_none_or(|old| (old.time, old.version) < (new.time, new.version)) {
            topics.insert(topic, new);
        }
    }

    /// Why `owner` cannot create its pods.
    pub(super) fn refusal(&self, owner: &Object) -> Option<&Rc<str>> {
        self.0.get(&owner.uid)?.get(&Topic::FailedCreate)?.problem.as_ref()
    }

    /// The kubelet's latest volume or network error for `pod`, and its time.
    pub(super) fn kubelet_problem(&self, pod: &Object) -> Option<(&str, Timestamp)> {
        let latest = self.0.get(&pod.uid)?.get(&Topic::Kubelet)?;
        Some((latest.problem.as_deref()?, latest.time))
    }

    /// Why the group controller cannot create the objects of `root`.
    pub fn objects_problem(&self, root: &Object) -> Option<&str> {
        self.problem(root, &Topic::Objects)
    }

    /// Why the `controller` does not reconcile the namespace `now`.
    pub(super) fn budget_problem(&self, controller: ControllerName, now: Timestamp) -> Option<&str> {
        let latest = self.0.get(controller.as_str())?.get(&Topic::Budget)?;
        latest.problem.as_deref().filter(|_| now.duration_since(latest.time) <= BUDGET_EVENT_INTERVAL * 2)
    }

    fn problem(&self, object: &Object, topic: &Topic) -> Option<&str> {
        self.0.get(&object.uid)?.get(topic)?.problem.as_deref()
    }
}
