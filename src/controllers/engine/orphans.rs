//! Handles a group's objects after its root is deleted with `--cascade=orphan`.
//!
//! A new job with the same name gets pods immediately, and they mount whichever ConfigMaps have the expected names. So
//! orphaned ConfigMaps are deleted, like Roles and RoleBindings. The Service and the ServiceAccount stay until a new
//! root adopts them, because the orphaned pods may need them. None of this applies to Rollcall's own custom resources,
//! whose controllers create pods only after they own every name.

use crate::{
    controllers::plan::Controller,
    live::cache::{CONTROLLER_LABEL, Kind, Object},
};

/// The annotation with the name that Rollcall gave a ConfigMap, which distinguishes the original from a user's copy.
pub const MADE_AS: &str = "rollcall.dev/made-as";

/// Whether `controller` sets [`MADE_AS`] on the objects of this `kind` that it creates.
pub fn is_marked(kind: Kind, controller: &Controller) -> bool {
    kind == Kind::CONFIG_MAP && !controller.writes_status
}

/// Whether `object` must be deleted because it lists the pods of a deleted job.
pub fn is_stale(object: &Object, controller: &Controller) -> bool {
    is_marked(object.key.kind, controller)
        && is_orphan(object, controller)
        && object.json()["metadata"]["annotations"][MADE_AS] == object.key.name
}

/// Whether `controller` created `object`, and any of its roots that wants that name may adopt it.
pub fn is_orphan(object: &Object, controller: &Controller) -> bool {
    let is_its_own = || object.json()["metadata"]["labels"][CONTROLLER_LABEL] == controller.name.as_str();
    !controller.writes_status && object.is_managed && object.owner.is_none() && !object.is_deleting && is_its_own()
}
