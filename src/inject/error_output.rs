//! Having Kubernetes keep a failed program's last words in its pod's status, from where an incident takes them.

use crate::model::pod::{ContainerRef, PatchBuilder};

const POLICY: &str = "FallbackToLogsOnError";

/// If the `main` container fails and has written no termination message, the end of its log becomes one.
pub fn keep(main: ContainerRef<'_>, patch: &mut PatchBuilder) {
    if main.termination_message_policy() != Some(POLICY) {
        patch.add(main.path.pointer("terminationMessagePolicy"), POLICY);
    }
}
