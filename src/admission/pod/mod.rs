//! Admitting a pod: parse it into a [`Member`], then let each step add to the patch.

mod environment;
mod frameworks;
mod identity;
mod placement;
mod tpu;
mod volumes;

use super::Change;
use crate::{
    findings::Findings,
    group::{Member, Naming, keys},
    pod::{Patch, Pod, Spec},
    settings::Settings,
};

/// What every step works from.
struct Subject<'a> {
    member: Member<'a>,
    naming: Naming<'a>,
    spec: &'a Spec<'a>,
    settings: &'a Settings,
}

pub fn mutate(change: &Change<'_, Pod<'_>>, findings: &mut Findings) -> Patch {
    if change.is_update {
        return Patch::default();
    }
    admit(change.object.naming(change.namespace), change.object.spec.as_ref(), change.settings, findings)
}

pub fn validate(change: &Change<'_, Pod<'_>>, findings: &mut Findings) -> Patch {
    match change.old {
        Some(old) => identity::check_unchanged(old.labels(), change.object.labels(), findings),
        None => drop(mutate(change, findings)),
    }
    Patch::default()
}

/// The patch for a new pod. The set validator comes here too, with the pods that a set would have.
pub fn admit(naming: Naming<'_>, spec: Option<&Spec<'_>>, settings: &Settings, findings: &mut Findings) -> Patch {
    let mut patch = Patch::default();
    let Some(member) = Member::parse(naming, findings) else { return patch };
    let Some(spec) = spec else {
        findings.fault("spec", "is missing: a pod needs containers");
        return patch;
    };
    let subject = Subject { member, naming, spec, settings };

    let subgroup_key = identity::label(&subject, &mut patch);
    placement::place(&subject, subgroup_key.as_deref(), &mut patch, findings);
    environment::inject(&subject, &mut patch, findings);
    volumes::attach(&subject, &mut patch, findings);

    if patch.is_too_large() {
        let problem = "with these containers makes a patch of over 1 MiB: use fewer containers, or smaller TPU slices";
        findings.invalid(keys::annotation(keys::SIZE), subject.member.layout.size, problem);
    }
    patch
}
