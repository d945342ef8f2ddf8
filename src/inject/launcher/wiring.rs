//! The changes that make a pod, or a pod template, a launcher.

use super::config_name;
use crate::{
    base::{findings::Findings, tags::Tags},
    contract::mpi::CONFIG_DIR,
    inject::barrier::Agent,
    model::pod::{Mount, PatchBuilder, Spec},
};
use json_patch::jsonptr::Pointer;
use k8s_openapi::api::core::v1::{ConfigMapVolumeSource, Volume};

const HOST_FILES: Mount = Mount { name: "rollcall-mpi", path: CONFIG_DIR };
const SPEC: &Pointer = Pointer::from_static("/spec");

/// Adds everything except [`VARIABLES`](super::VARIABLES), which are injected together with the container's other
/// variables.
/// `account` is the ServiceAccount for a launcher that has none of its own.
pub fn attach(
    job: &str,
    account: &str,
    agent: &Agent<'_>,
    spec: &Spec<'_>,
    annotations: &Tags<'_>,
    patch: &mut PatchBuilder,
    findings: &mut Findings,
) {
    set_account(account, spec, patch, findings);
    agent.attach(Some(&HOST_FILES), spec, annotations, patch, findings);

    let executable = ConfigMapVolumeSource { name: config_name(job), default_mode: Some(0o555), ..Default::default() };
    let volume = Volume { config_map: Some(executable), ..Volume::default() };
    HOST_FILES.attach(volume, spec, spec.default_container(annotations), patch, findings);
}

fn set_account(account: &str, spec: &Spec<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
    if spec.automount_service_account_token == Some(false) {
        let problem = "removes the token that the MPI launcher needs to reach its workers: remove this field";
        findings.invalid("spec.automountServiceAccountToken", false, problem);
    }
    if spec.custom_service_account().is_none() {
        patch.set(SPEC, "serviceAccountName", account);
        if spec.service_account.is_some() {
            patch.set(SPEC, "serviceAccount", account);
        }
    }
}
