//! What the group controller needs from a kind.

use crate::{
    live::{
        cache::{Cache, Key, Kind, Object},
        job::JobOutline,
    },
    model::group::{Options, WaitFor},
};
use k8s_openapi::api::core::v1::Service;
use std::rc::Rc;

/// How a kind's groups are found in the cache. Each group has a *root*, which owns the objects created for the group.
pub trait Groups {
    /// The kinds in the pods' chain of owners, including Pod. Objects of these kinds that have the pod label are
    /// watched, and each is passed to the next two functions as `root`.
    fn watched_kinds(&self) -> &'static [Kind];

    /// The group whose root is `root`, if there is one.
    fn group_at(&self, root: &Rc<Object>, cache: &Cache) -> Option<RootedGroup>;

    /// The name of a ServiceAccount for the launchers of several groups, if `root` should own one.
    fn account_to_own(&self, _root: &Object, _cache: &Cache) -> Option<String> {
        None
    }
}

/// A group, and the objects that the controller must create for it.
pub struct RootedGroup {
    /// The prefix of the names of the group's objects.
    pub name: String,
    /// The outline of a job with only this group. `None` if the group has more members than a ConfigMap can list.
    pub outline: Option<JobOutline>,
    pub mounts: Mounts,
    /// The ServiceAccount that the leader runs as, if the leader is an MPI launcher.
    pub account: Account,
    /// The group's headless Service, if Rollcall creates that Service.
    pub service: Option<Service>,
    /// Whether some members belong to other objects of the root's owner.
    pub spans_siblings: bool,
    /// Whether the group has no pods and none are expected, so that it needs no objects.
    pub is_idle: bool,
}

/// Which of the group's ConfigMaps are mounted by at least one pod. The launcher's host files are not covered here.
#[derive(Clone, Copy)]
pub struct Mounts {
    pub files: bool,
    pub barrier: bool,
}

impl Mounts {
    /// The mounts of a `leader` and of `workers` with these options.
    pub fn of(leader: &Options<'_>, workers: &[Options<'_>]) -> Self {
        let all = || workers.iter().chain([leader]);
        Self {
            files: all().any(|options| options.files.is_some()),
            barrier: all().any(|options| options.wait_for() != WaitFor::None),
        }
    }
}

/// Who provides a launcher's ServiceAccount.
pub enum Account {
    /// The user has named an account in the pod template.
    Users(String),
    /// Rollcall creates an account for this group, owned by the root.
    Own,
    /// Rollcall creates one account for all groups of a parent, to be owned by the object at `owner_key`. `owner` is
    /// that object, once the cache holds the leader's chain of owners up to it.
    Shared { name: String, owner_key: Key, owner: Option<Rc<Object>> },
}
