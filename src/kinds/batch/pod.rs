//! Mutates a new pod of a Job or a JobSet.

use super::{keys, member, parent::ParentKind};
use crate::{
    base::{
        findings::Findings,
        names,
        settings::{ControllerName, Settings},
        text::Text,
    },
    inject::{
        launcher,
        wiring::{self, Label, NewPod, placement},
    },
    model::pod::{Patch, PatchBuilder, PodMeta, Spec},
};
use json_patch::jsonptr::Pointer;

// A member always has the kind label, so the labels map exists.
const LABELS: &Pointer = Pointer::from_static("/metadata/labels");
const SPEC: &Pointer = Pointer::from_static("/spec");

/// Builds the patch for a new pod. The Job and JobSet validators also call this, with the pods that would be created.
pub fn admit(meta: PodMeta<'_>, spec: Option<&Spec<'_>>, settings: &Settings, findings: &mut Findings) -> Patch {
    let has_subdomain = meta.labels.get(keys::KIND) != Some(ParentKind::Job.as_str())
        || spec.is_some_and(|spec| !Text::or_empty(&spec.subdomain).is_empty());
    let service =
        names::split_ordinal(meta.hostname).filter(|_| !has_subdomain).map(|(job, _)| names::job_service(job));
    let meta = PodMeta { subdomain: service.as_deref().unwrap_or(meta.subdomain), ..meta };
    let Some(member) = member::parse(meta, findings) else { return Patch::default() };
    let Some(spec) = spec else {
        findings.error("spec", "is missing: a pod needs containers");
        return Patch::default();
    };
    let group = &member.group;

    let mut patch = PatchBuilder::default();
    if meta.labels.get(keys::GROUP) != Some(group.name) {
        patch.set(LABELS, keys::GROUP, group.name);
    }
    if !has_subdomain {
        patch.set(SPEC, "subdomain", group.hosts.subdomain);
        if let Some(reason) = settings.unreconciled_reason(ControllerName::Group, meta.namespace) {
            findings.warn(format_args!(
                "spec.subdomain names no headless Service, so the peers' DNS names will not resolve. Rollcall would \
                 create one, but {reason}"
            ));
        }
    }
    let pod = NewPod {
        member: &member,
        annotations: meta.annotations,
        spec,
        settings,
        identity: &[],
        gets_tpu_variables: true,
        group_label: Label { key: keys::GROUP, value: group.name },
        placement_labels: &[keys::GROUP],
        launcher_account: &launcher::name(group.name),
    };
    placement::avoid_suspect_nodes(&pod, group.name, &mut patch);
    wiring::wire(&pod, &mut patch, findings);
    patch.build()
}
