//! What the rest of Rollcall asks of a kind of workload.

use crate::{
    cache::{Cache, Kind, Object},
    findings::Findings,
    group::{Layout, Member},
    pod::{PodMeta, Spec},
    review::Route,
    settings::Settings,
};
use json_patch::Patch;
use serde_json::Value;
use std::rc::Rc;

/// A kind of object that makes groups of pods. That object is the pods' *parent*.
pub trait Workload: Sync {
    /// The parent's kind, as messages name it.
    fn name(&self) -> &'static str;

    /// The label that every pod of this kind has, and no other pod.
    fn pod_label(&self) -> &'static str;

    /// The labels that say who a pod is. An UPDATE must not change their values.
    fn identity_labels(&self) -> &'static [&'static str];

    /// A pod's place in its group, or `None` when faults leave that unknown.
    fn member<'a>(&self, pod: PodMeta<'a>, findings: &mut Findings) -> Option<Member<'a>>;

    /// The patch for a new pod: this kind's own labels and variables, followed by `wiring::wire`.
    fn admit_pod(
        &self,
        pod: PodMeta<'_>,
        spec: Option<&Spec<'_>>,
        settings: &Settings,
        findings: &mut Findings,
    ) -> Patch;

    /// The mutators and validators of the parents.
    fn routes(&self) -> &'static [Route];

    /// For preview: the groups to show for `parent`, an admitted object of the `kind` that one of the routes takes.
    fn planned_groups<'a>(
        &self,
        kind: &str,
        parent: &'a Value,
        namespace: &'a str,
    ) -> serde_json::Result<Vec<Box<dyn PlannedGroup + 'a>>>;

    /// For the group controller: the kinds in the pods' chain of owners, pods included. Those objects of them that
    /// have the pod label are watched, and each is passed to the next two functions as `root`.
    fn watched_kinds(&self) -> &'static [Kind];

    /// The group whose grant and ConfigMaps `root` should own, if it is the owner for one.
    fn live_group<'a>(&self, root: &'a Rc<Object>, cache: &'a Cache) -> Option<LiveGroup<'a>>;

    /// The name of the launchers' ServiceAccount, if `root` should own one.
    fn account_to_own(&self, root: &Object, cache: &Cache) -> Option<String>;
}

/// A group that a parent would have, before any of its pods exists.
pub trait PlannedGroup {
    /// A heading, such as `2 groups of 8 pods`.
    fn title(&self) -> String;

    /// `None` when the parent gives no usable size.
    fn layout(&self) -> Option<Layout>;

    /// The path of the parent's field that gives the size.
    fn size_field(&self) -> String;

    /// The pod `index` as its controller would send it to the API server.
    fn pod(&self, index: u32) -> Option<Value>;

    /// The slots of the pod `index`.
    fn slots(&self, index: u32) -> u32;
}

/// A group in the cluster, as the cache shows it.
pub struct LiveGroup<'a> {
    pub leader: Member<'a>,
    /// The ServiceAccount as which the leader runs.
    pub account: &'a str,
    /// Present if admission chose that account, and not the user.
    pub shared_account: Option<SharedAccount<'a>>,
    /// The slots of a worker whose pod does not exist yet.
    pub worker_slots: u32,
    pub workers_want_files: bool,
    /// Finds the pod with an index. A name or a label proves nothing, since anyone can choose those: a pod must be
    /// the root, or lead to it through its chain of controllers, each by UID.
    pub pod: Box<dyn Fn(u32) -> Option<&'a Rc<Object>> + 'a>,
}

/// A ServiceAccount that Rollcall makes for the launchers of all groups of one parent.
pub struct SharedAccount<'a> {
    /// The object that should own it, unless the cache does not show that yet.
    pub owner: Option<&'a Object>,
}
