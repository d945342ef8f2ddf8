//! The additional features of a controller that has one root for the whole cluster.

use super::{
    observed::{NoPlan, Observed},
    wanted::Plan,
};
use crate::live::cache::{Key, Kind, Object};

/// A cluster-scoped root, which the engine creates if it does not exist.
pub struct Singleton {
    pub name: &'static str,
    /// Every object that the root can own. Each is watched by name, so that RBAC can allow just that object. Objects
    /// that are no longer wanted are deleted from the last to the first.
    pub owns: fn() -> Vec<Key>,
    pub plan: fn(&Observed<'_>, &SingletonInput<'_>) -> Result<Plan, NoPlan>,
    /// What to delete for this version of the root, once its objects have been applied.
    pub purge: fn(&Object) -> Option<Purge>,
}

/// The additional input of a singleton's plan.
pub struct SingletonInput<'a> {
    /// The user name with which Rollcall authenticates to the API server.
    pub user: &'a str,
    /// Random bytes that are new for each plan, and suitable for a password.
    pub random: [u8; 24],
}

/// Objects that users have labelled for deletion. These are the only objects that are deleted without being owned.
pub struct Purge {
    pub kinds: &'static [Kind],
    pub namespace: &'static str,
    pub selector: &'static str,
}
