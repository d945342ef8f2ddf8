//! The validator for each of Rollcall's own kinds, whose rules live with their types.

use super::Change;
use crate::{api::Checked, findings::Findings, pod::Patch};

pub fn validate<T: Checked>(change: &Change<'_, T>, findings: &mut Findings) -> Patch {
    let object = change.object;
    if object.meta().deletion_timestamp.is_none() {
        findings.add_new(object, change.old, T::check);
        if let Some(old) = change.old {
            object.check_update(old, findings);
        }
        let namespace =
            if T::IS_NAMESPACED { object.meta().namespace.as_deref().unwrap_or(change.namespace) } else { "" };
        if let Some(reason) = change.settings.neglect(T::CONTROLLER, namespace) {
            findings.warn(format_args!("nothing will happen, as {reason}"));
        }
    }
    Patch::default()
}
