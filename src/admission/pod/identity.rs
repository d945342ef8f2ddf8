//! The labels that say who a pod is. They always equal upstream's: one group can hold pods admitted by both.

use super::Subject;
use crate::{
    findings::Findings,
    group::{Tags, keys},
    pod::Patch,
    settings::SchedulerProvider,
};

/// Returns the subgroup's key when this admission is the one that gives the pod its subgroup.
pub(super) fn label(subject: &Subject<'_>, patch: &mut Patch) -> Option<String> {
    let Subject { member, naming, settings, .. } = subject;
    // A member has its set's name and its size, so both maps exist.
    let mut label = |key: &str, value: &str| {
        if naming.labels.get(key) != Some(value) {
            patch.set("/metadata/labels", key, value);
        }
    };

    if member.is_leader() {
        label(keys::GROUP_INDEX, &member.group_index);
        label(keys::GROUP_KEY, &member.group_key());
    } else {
        label(keys::WORKER_INDEX, &member.index.to_string());
    }
    let subgroup = member.new_subgroup();
    if let Some((index, key)) = &subgroup {
        label(keys::SUBGROUP_INDEX, index);
        label(keys::SUBGROUP_KEY, key);
    }

    if member.subdomain != naming.subdomain {
        patch.add("/spec/subdomain", member.subdomain);
    }
    if settings.scheduler_provider == Some(SchedulerProvider::Volcano) {
        let revision = naming.labels.get(keys::REVISION).unwrap_or_default();
        let pod_group = [member.set, &member.group_index, revision].join("-");
        if naming.annotations.get(keys::VOLCANO_GROUP) != Some(&pod_group) {
            patch.set("/metadata/annotations", keys::VOLCANO_GROUP, &pod_group);
        }
    }
    subgroup.map(|(_, key)| key)
}

/// A running pod keeps the environment it was given, so its labels may come and go but not lie.
pub(super) fn check_unchanged(old: &Tags<'_>, new: &Tags<'_>, findings: &mut Findings) {
    for key in keys::IDENTITY {
        if let Some((before, after)) = old.get(key).zip(new.get(key)).filter(|(before, after)| before != after) {
            let problem = format_args!("cannot replace {before:?}: delete the pod, or remove the label to detach it");
            findings.invalid(keys::label(key), after, problem);
        }
    }
}
