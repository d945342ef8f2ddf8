//! The definition of a controller.

use super::{
    observed::{NoPlan, Observed},
    singleton::Singleton,
    wanted::Plan,
};
use crate::{
    base::settings::{ControllerName, Settings},
    live::cache::{Key, Kind, Owner},
};

/// Everything that the engine knows about a controller.
pub struct Controller {
    pub name: ControllerName,
    /// Objects that are no longer wanted are deleted from the last of these kinds to the first.
    pub watches: fn() -> Vec<Watch>,
    /// Whether the roots are Rollcall's own custom resources, whose status the engine writes.
    pub writes_status: bool,
    /// Whether the controller gives this name to a Role or RoleBinding of the given root, or of any root if none is
    /// given. Such an object must not outlive its root, even if the garbage collector would keep it.
    pub is_rbac_name: fn(&str, Option<&Owner>) -> bool,
    pub plan: Planner,
}

/// Makes the plan for a root whenever the root changes, or an object that it owns directly or indirectly, or an object
/// that its last plan followed.
pub enum Planner {
    /// Plans each root that users create.
    Each(fn(&Observed<'_>) -> Result<Plan, NoPlan>),
    Singleton(Singleton),
}

impl Controller {
    /// The controller's only root, if it is a singleton.
    pub fn singleton(&self) -> Option<&Singleton> {
        if let Planner::Singleton(singleton) = &self.plan { Some(singleton) } else { None }
    }

    /// The controller's watches. A watch that is restricted to one object comes with that object's key.
    pub fn all_watches(&self, settings: &Settings) -> Vec<(Watch, Option<Key>)> {
        let owned = self.singleton().into_iter().flat_map(|singleton| (singleton.owns)());
        // The group controller needs these kinds only for MPI launchers, and otherwise has no permission for them.
        let for_launchers = [Kind::SERVICE_ACCOUNT, Kind::ROLE, Kind::ROLE_BINDING];
        let has_no_launchers = settings.mpi_disabled && self.name == ControllerName::Group;
        let is_needed = |watch: &Watch| !(has_no_launchers && for_launchers.contains(&watch.kind()));
        let wide = (self.watches)().into_iter().filter(is_needed).map(|watch| (watch, None));
        wide.chain(owned.map(|key| (Watch::Owned(key.kind), Some(key)))).collect()
    }

    /// Whether the controller watches pods, and so needs to know which nodes are lost.
    pub fn watches_pods(&self) -> bool {
        (self.watches)().into_iter().any(|watch| watch.kind() == Kind::POD)
    }

    /// The kinds of the controller's roots.
    pub fn root_kinds(&self) -> Vec<Kind> {
        (self.watches)().into_iter().filter(|watch| matches!(watch, Watch::Roots(..))).map(Watch::kind).collect()
    }
}

/// Objects of one kind that a controller keeps in its cache.
#[derive(Clone, Copy)]
pub enum Watch {
    /// The roots, by a label selector.
    Roots(Kind, &'static str),
    /// The objects that this controller creates.
    Owned(Kind),
    /// The pods that Kubernetes creates from this controller's objects, with the labels of their templates.
    Descendants(Kind),
    /// Users' objects that plans follow, by a label selector. The cache has only their metadata.
    Versions(Kind, &'static str),
    /// Users' objects that plans follow, by the name that they have in every namespace.
    Named(Kind, &'static str),
}

impl Watch {
    /// The kind of the objects.
    pub fn kind(self) -> Kind {
        match self {
            Self::Roots(kind, _)
            | Self::Owned(kind)
            | Self::Descendants(kind)
            | Self::Versions(kind, _)
            | Self::Named(kind, _) => kind,
        }
    }

    /// Whether the engine may delete these objects.
    pub fn is_owned(self) -> bool {
        matches!(self, Self::Owned(_))
    }
}
