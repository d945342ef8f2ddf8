//! Makes Kubernetes keep a failed program's error output in the pod's status, where the incident recorder reads it.

use crate::model::pod::{ContainerRef, PatchBuilder};

const POLICY: &str = "FallbackToLogsOnError";

/// Sets the policy under which the end of the log becomes the termination message, if the `main` container fails
/// without writing one.
pub fn keep(main: ContainerRef<'_>, patch: &mut PatchBuilder) {
    if main.termination_message_policy() != Some(POLICY) {
        patch.add(main.path.pointer("terminationMessagePolicy"), POLICY);
    }
}
