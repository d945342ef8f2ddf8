//! What admission adds to a pod of any kind of group: placement, environment variables, files, the start barrier and
//! the MPI launcher's configuration.
//!
//! A kind's adapter in `workload` parses the pod, adds its own labels, and then calls [`wire`].

mod environment;
mod flags;
mod frameworks;
mod host_ports;
mod mounts;
mod new_pod;
pub mod placement;
mod shared_memory;
mod tpu;

pub use environment::framework_variables;
pub use flags::{flag_variable, has_flag_element};
pub use new_pod::{Label, NewPod};
pub use tpu::has_own_tpu_hosts;

use super::probes;
use crate::{
    base::findings::Findings,
    model::{
        group::keys,
        pod::{DEFAULT_CONTAINER, PatchBuilder},
    },
};
use json_patch::jsonptr::Pointer;

const ANNOTATIONS: &Pointer = Pointer::from_static("/metadata/annotations");

/// Adds to `patch` everything that the pod's TPUs and its `rollcall.dev/` annotations require.
pub fn wire(pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    mark_main_container(pod, patch);
    placement::colocate(pod, patch, findings);
    environment::inject(pod, patch, findings);
    shared_memory::attach(pod, patch);
    probes::remove_head_only(pod.member, pod.spec, patch);
    mounts::attach(pod, patch, findings);
    if patch.is_too_large() {
        let problem = "needs an admission patch of over 1 MiB for these containers: use fewer containers or smaller \
            TPU slices";
        pod.member.group.report_too_large(problem, findings);
    }
}

/// Records which container is the main one, in case a later webhook inserts another before it.
fn mark_main_container(pod: &NewPod<'_>, patch: &mut PatchBuilder) {
    if pod.annotations.iter().any(|(key, _)| keys::opts_in(key))
        && !pod.annotations.has(DEFAULT_CONTAINER)
        && let Some(main) = pod.spec.default_container(pod.annotations)
    {
        patch.set(ANNOTATIONS, DEFAULT_CONTAINER, main.name());
    }
}
