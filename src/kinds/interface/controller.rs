//! What the group controller asks of a kind.

use crate::{
    base::objects::StringMap,
    live::{
        cache::{Cache, Key, Kind, Object},
        job::JobOutline,
    },
    model::group::{Options, WaitFor},
};
use std::rc::Rc;

/// How a kind's groups are found in the cache. Each has a *root*, the object that owns what is made for it.
pub trait Groups {
    /// The kinds in the pods' chain of owners, pods included. Those objects of them that have the pod label are watched,
    /// and each is passed to the next two functions as `root`.
    fn watched_kinds(&self) -> &'static [Kind];

    /// The group of which this is the `root`, if there is one.
    fn group_at(&self, root: &Rc<Object>, cache: &Cache) -> Option<RootedGroup>;

    /// The name of a ServiceAccount for the launchers of several groups, if `root` should own one.
    fn account_to_own(&self, _root: &Object, _cache: &Cache) -> Option<String> {
        None
    }
}

/// A group, and what it needs of its root.
pub struct RootedGroup {
    /// The prefix of its objects.
    pub name: String,
    /// A job of just this group. `None` when it has more members than a ConfigMap can list.
    pub outline: Option<JobOutline>,
    pub mounts: Mounts,
    /// The ServiceAccount as which the leader runs if it is a launcher.
    pub account: Account,
    /// What its headless Service selects, if that is Rollcall's to make.
    pub service_selector: Option<StringMap>,
    /// Whether some members belong to other objects of the root's owner.
    pub spans_siblings: bool,
    /// Whether it has no pod and is about to get none, so that it needs no objects.
    pub is_idle: bool,
}

/// Which of the group's ConfigMaps some pods mount, apart from a launcher's host files.
#[derive(Clone, Copy)]
pub struct Mounts {
    pub files: bool,
    pub barrier: bool,
}

impl Mounts {
    /// Those of a `leader` and of `workers` with these options.
    pub fn of(leader: &Options<'_>, workers: &[Options<'_>]) -> Self {
        let all = || workers.iter().chain([leader]);
        Self {
            files: all().any(|options| options.files.is_some()),
            barrier: all().any(|options| options.wait_for() != WaitFor::None),
        }
    }
}

/// Whose a launcher's ServiceAccount is.
pub enum Account {
    /// The user has named it.
    Users(String),
    /// Rollcall makes it for this group, and the root owns it.
    Own,
    /// Rollcall makes it for all groups of one parent. The object at `owner_key` should own it. That is `owner`, once
    /// the cache shows the leader's chain of owners as far as that.
    Shared { name: String, owner_key: Key, owner: Option<Rc<Object>> },
}
