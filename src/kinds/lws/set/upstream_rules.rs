//! The validation rules that Rollcall shares with the LeaderWorkerSet project's webhook.

use super::{
    blueprint::{Blueprint, ROLLING_UPDATE, SIZE, SUBGROUP_SIZE},
    rollout,
};
use crate::{
    base::{findings::Findings, names, tags, text::Text},
    kinds::lws::keys,
    model::group::Layout,
};

const MOST_REPLICAS: i32 = 1_000_000;

pub fn check(set: &Blueprint<'_>, findings: &mut Findings) {
    names::check_dns_1035(&set.name_field, &set.name, names::LABEL_LENGTH, findings);
    check_spec(set, findings);
}

/// Applies every rule except the one for the name.
pub fn check_spec(set: &Blueprint<'_>, findings: &mut Findings) {
    check_counts(set, findings);
    if set.partition() < 0 {
        findings.invalid(set.field(format_args!("{ROLLING_UPDATE}.partition")), set.partition(), "must be 0 or more");
    }
    rollout::check(set, findings);

    if let Some(topology) = set.annotations.get(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY)
        && set.subgroup_policy().is_none()
        && !set.has_unknown_subgroups()
    {
        let field = set.field(tags::annotation(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY));
        findings.invalid(field, topology, "needs subgroups: set subGroupPolicy.subGroupSize, or remove the annotation");
    }
    if let Some(layout) = set.layout() {
        check_subgroup_size(set, &layout, findings);
    }
}

fn check_counts(set: &Blueprint<'_>, findings: &mut Findings) {
    let replicas = set.replicas();
    let size = set.size();
    if !(0..=MOST_REPLICAS).contains(&replicas) {
        findings.invalid(set.field("spec.replicas"), replicas, format_args!("must be from 0 to {MOST_REPLICAS}"));
    }
    if size < 1 {
        findings.invalid(set.field(SIZE), size, "must be 1 or more: it counts the leader too");
    } else if replicas > i32::MAX / size {
        let problem = format_args!("groups of {size} are more than {} pods: use fewer or smaller groups", i32::MAX);
        findings.invalid(set.field("spec.replicas"), replicas, problem);
    }
}

fn check_subgroup_size(set: &Blueprint<'_>, layout: &Layout, findings: &mut Findings) {
    let Some(subgroups) = layout.subgroups() else { return };
    let size = layout.size.get();
    let workers = layout.last_index();
    let divides = |count: u32| count % subgroups.width == 0;
    let problem = if subgroups.width.get() > size {
        format!("must not be more than size, {size}")
    } else if subgroups.leader_excluded && !divides(workers) {
        format!("must divide the number of workers, {workers}, when the leader is excluded")
    } else if !divides(workers) && !divides(size) {
        format!("must divide either size, {size}, or the number of workers, {workers}")
    } else {
        return;
    };
    findings.invalid(set.field(SUBGROUP_SIZE), subgroups.width, problem);
}

/// Rejects changes to immutable fields.
pub fn check_update(old: &Blueprint<'_>, set: &Blueprint<'_>, findings: &mut Findings) {
    let width = |set: &Blueprint<'_>| set.subgroup_policy().and_then(|policy| policy.sub_group_size);
    let has_policy = |set: &Blueprint<'_>| set.subgroup_policy().is_some();
    let has_changed = has_policy(old) != has_policy(set) || width(old) != width(set);
    // A stored policy without a usable size has created no pods, so it may be fixed.
    let was_unusable = has_policy(old) && width(old).is_none_or(|width| width < 1);
    let is_known = !old.has_unknown_subgroups() && !set.has_unknown_subgroups();
    if has_changed && is_known && !was_unusable {
        let [before, after] = [old, set].map(|set| width(set).map_or("none".to_owned(), |width| width.to_string()));
        let problem =
            format_args!("cannot change from {before} to {after}: change it back, or create a new LeaderWorkerSet");
        findings.fault(SUBGROUP_SIZE, problem);
    }
    if set.network().is_some_and(|network| Text::or_empty(&network.subdomain_policy).is_empty()) {
        findings.fault("spec.networkConfig.subdomainPolicy", "cannot be removed: set it to Shared or UniquePerReplica");
    }
}
