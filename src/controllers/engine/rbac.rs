//! Decides when the RBAC objects (Roles and RoleBindings) that Rollcall has created are deleted.
//!
//! An RBAC object stays only while its root exists, wants it, and can keep it and the related objects as planned. This
//! file does no I/O. The plan decides which permissions a Role has while it exists.

use crate::{
    controllers::plan::{Controller, Problem},
    live::cache::{Cache, Key, Kind, Object},
};
use std::rc::Rc;

/// A point in a root's reconcile at which its RBAC objects are checked.
#[derive(Clone, Copy)]
pub enum Situation<'a> {
    /// The root is being deleted.
    Deleting,
    /// The controller reports that the root cannot proceed.
    Halted,
    /// The root's plan wants exactly these objects.
    Planned(&'a [Key]),
    /// One of the names in the root's plan is not available.
    NameUnavailable(&'a Problem),
    /// One of the root's objects could not be written. `existing` is the version that is left in place, if any.
    WriteFailed { existing: Option<&'a Object>, problem: &'a Problem },
}

/// Whether this kind is Role or RoleBinding.
pub fn is_rbac(kind: Kind) -> bool {
    kind == Kind::ROLE || kind == Kind::ROLE_BINDING
}

/// Whether `root` owns a Role or a RoleBinding.
pub fn has_any(cache: &Cache, root: &Object) -> bool {
    cache.children(root).any(|child| is_rbac(child.key.kind))
}

/// The RBAC objects of `root` that must be deleted now.
pub fn to_revoke(cache: &Cache, root: &Object, situation: Situation<'_>) -> Vec<Rc<Object>> {
    let must_delete = |rbac_object: &Object| match situation {
        // The garbage collector would delete the object, but only after the root is gone.
        Situation::Deleting => true,
        // Nothing keeps the object up to date any more.
        Situation::Halted => true,
        Situation::Planned(wanted) => !wanted.contains(&rbac_object.key),
        // The name may be the ServiceAccount's, and a RoleBinding must never refer to an account that Rollcall does not
        // own.
        Situation::NameUnavailable(problem) => {
            matches!(problem, Problem::NameTaken(_) | Problem::Terminating(_) | Problem::Invalid(_))
        }
        // An RBAC object whose update is rejected may allow too much. A server error, however, may be temporary.
        Situation::WriteFailed { existing, problem } => {
            existing.is_some_and(|object| is_rbac(object.key.kind))
                && matches!(problem, Problem::Refused { code: ..500, .. })
        }
    };
    cache.children(root).filter(|child| is_in_force(child) && must_delete(child)).cloned().collect()
}

/// Whether `object` is an RBAC object that must be deleted because no root manages it any more. The garbage collector
/// does not delete it if the root was deleted with `--cascade=orphan`, or has lost the label by which it was watched.
pub fn is_abandoned(cache: &Cache, object: &Object, controller: &Controller) -> bool {
    let owner = object.owner.as_ref();
    is_in_force(object)
        && cache.owner(object).is_none()
        // The labels alone do not prove that Rollcall created the object: an administrator may have copied it under
        // another name.
        && (controller.is_rbac_name)(&object.key.name, owner)
        && owner.is_none_or(|owner| controller.root_kinds().into_iter().any(|kind| owner.has_kind(kind)))
}

fn is_in_force(object: &Object) -> bool {
    is_rbac(object.key.kind) && !object.is_deleting
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::settings::ControllerName,
        controllers::{
            plan::{Plan, Planner, Watch},
            testing::*,
        },
    };
    use serde_json::json;

    const BOTH: [&str; 2] = ["Role g", "RoleBinding g"];
    const NONE: [&str; 0] = [];

    fn key(kind: Kind) -> Key {
        Key::new(kind, NAMESPACE, "g")
    }

    fn refused(code: u16) -> Problem {
        Problem::Refused { key: key(Kind::ROLE), code, message: String::new() }
    }

    /// The objects that are deleted from a root that owns a Role, a RoleBinding and a ConfigMap. Another root owns a
    /// second Role.
    fn revoked(situation: Situation<'_>) -> Vec<String> {
        let root = pod("root");
        let mut objects =
            [Kind::ROLE, Kind::ROLE_BINDING, Kind::CONFIG_MAP].map(|kind| object(kind, "g").owned_by(&root)).to_vec();
        objects.push(object(Kind::ROLE, "other").owned_by(&pod("other")));
        to_revoke(&cache(&objects), &root.cached(), situation)
            .iter()
            .map(|rbac_object| rbac_object.key.to_string())
            .collect()
    }

    fn after_failed_write(existing: Option<Kind>, problem: Problem) -> Vec<String> {
        let existing = existing.map(|kind| object(kind, "g").cached());
        revoked(Situation::WriteFailed { existing: existing.as_deref(), problem: &problem })
    }

    /// Calls `is_abandoned` for a controller whose roots are pods, and whose RBAC objects are named `<root>-rbac`.
    fn abandoned(rbac_object: &TestObject, others: &[TestObject]) -> bool {
        let controller = Controller {
            name: ControllerName::Group,
            watches: || vec![Watch::Roots(Kind::POD, "")],
            writes_status: false,
            is_rbac_name: |name, root| {
                name.strip_suffix("-rbac").is_some_and(|job| root.is_none_or(|root| root.name == job))
            },
            plan: Planner::Each(|_| Ok(Plan::default())),
        };
        is_abandoned(&cache(others), &rbac_object.cached(), &controller)
    }

    #[test]
    fn a_terminating_or_halted_root_loses_only_its_own_rbac_objects() {
        assert_eq!(revoked(Situation::Deleting), BOTH);
        assert_eq!(revoked(Situation::Halted), BOTH);
    }

    #[test]
    fn an_rbac_object_that_is_not_in_the_plan_is_deleted() {
        assert_eq!(revoked(Situation::Planned(&[key(Kind::ROLE), key(Kind::ROLE_BINDING)])), NONE);
        assert_eq!(revoked(Situation::Planned(&[key(Kind::ROLE)])), ["RoleBinding g"]);
        assert_eq!(revoked(Situation::Planned(&[])), BOTH);
    }

    #[test]
    fn a_name_conflict_deletes_the_rbac_objects_and_an_outage_does_not() {
        let account = || key(Kind::SERVICE_ACCOUNT);
        assert_eq!(revoked(Situation::NameUnavailable(&Problem::NameTaken(account()))), BOTH);
        assert_eq!(revoked(Situation::NameUnavailable(&Problem::Terminating(account()))), BOTH);
        assert_eq!(revoked(Situation::NameUnavailable(&Problem::Transient(String::new()))), NONE);
    }

    #[test]
    fn rbac_objects_are_deleted_when_their_update_is_rejected() {
        assert_eq!(after_failed_write(Some(Kind::ROLE), refused(403)), BOTH);
        assert_eq!(after_failed_write(Some(Kind::ROLE_BINDING), refused(422)), BOTH);
        assert_eq!(after_failed_write(Some(Kind::ROLE), refused(500)), NONE);
        assert_eq!(after_failed_write(Some(Kind::ROLE), Problem::Transient(String::new())), NONE);
        assert_eq!(after_failed_write(Some(Kind::CONFIG_MAP), refused(403)), NONE);
        assert_eq!(after_failed_write(None, refused(403)), NONE);
    }

    #[test]
    fn an_rbac_object_is_abandoned_once_its_owners_uid_is_not_in_the_cache() {
        let rbac_object = object(Kind::ROLE, "root-rbac").owned_by(&pod("root"));
        let successor = pod("root").with(json!({"metadata": {"uid": "new"}}));
        assert!(!abandoned(&rbac_object, &[pod("root")]));
        assert!(abandoned(&rbac_object, &[successor]));
        assert!(abandoned(&rbac_object, &[]));
    }

    #[test]
    fn an_orphan_is_deleted_exactly_once() {
        let orphan = object(Kind::ROLE_BINDING, "root-rbac");
        assert!(abandoned(&orphan, &[pod("root")]));
        assert!(!abandoned(&orphan.with(json!({"metadata": {"deletionTimestamp": NOW}})), &[]));
    }

    #[test]
    fn an_object_that_only_resembles_an_abandoned_rbac_object_is_kept() {
        let lookalike = pod("root").with(json!({"apiVersion": "example.com/v1"}));
        assert!(!abandoned(&object(Kind::ROLE, "root-rbac").owned_by(&lookalike), &[]));
        assert!(!abandoned(&object(Kind::ROLE, "root-rbac").owned_by(&pod("other")), &[]));
        assert!(!abandoned(&object(Kind::ROLE, "root-rbac").owned_by(&pod("roots")), &[]));
        assert!(!abandoned(&object(Kind::ROLE, "a-copy"), &[]));
        assert!(!abandoned(&object(Kind::CONFIG_MAP, "root-rbac"), &[]));
    }

    #[test]
    fn an_owner_of_another_api_group_is_not_the_root() {
        let lookalike = pod("root").with(json!({"apiVersion": "example.com/v1"}));
        let cache = cache(&[object(Kind::ROLE, "g").owned_by(&lookalike)]);
        assert!(to_revoke(&cache, &pod("root").cached(), Situation::Deleting).is_empty());
    }
}
