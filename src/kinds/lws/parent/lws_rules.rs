//! The validation rules that Rollcall shares with the LeaderWorkerSet project's webhook.

use super::{
    resolved::{ROLLING_UPDATE, ResolvedLws, SIZE, SUBGROUP_SIZE},
    rollout,
};
use crate::{
    base::{findings::Findings, names, tags, text::Text},
    kinds::lws::keys,
    model::group::Layout,
};

const MAX_REPLICAS: i32 = 1_000_000;

pub fn check(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    names::check_dns_1035(&lws.name_field, &lws.name, names::MAX_LABEL_LENGTH, findings);
    check_spec(lws, findings);
}

/// Applies every rule except the one for the name.
pub fn check_spec(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    check_counts(lws, findings);
    if lws.partition() < 0 {
        findings.invalid(lws.field(format_args!("{ROLLING_UPDATE}.partition")), lws.partition(), "must be 0 or more");
    }
    rollout::check(lws, findings);

    if let Some(topology) = lws.annotations.get(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY)
        && lws.subgroup_policy().is_none()
        && !lws.has_unknown_subgroups()
    {
        let field = lws.field(tags::annotation(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY));
        findings.invalid(field, topology, "needs subgroups: set subGroupPolicy.subGroupSize, or remove the annotation");
    }
    if let Some(layout) = lws.layout() {
        check_subgroup_size(lws, &layout, findings);
    }
}

fn check_counts(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    let replicas = lws.replicas();
    let size = lws.size();
    if !(0..=MAX_REPLICAS).contains(&replicas) {
        findings.invalid(lws.field("spec.replicas"), replicas, format_args!("must be from 0 to {MAX_REPLICAS}"));
    }
    if size < 1 {
        findings.invalid(lws.field(SIZE), size, "must be 1 or more: it counts the leader too");
    } else if replicas > i32::MAX / size {
        let problem = format_args!("groups of {size} are more than {} pods: use fewer or smaller groups", i32::MAX);
        findings.invalid(lws.field("spec.replicas"), replicas, problem);
    }
}

fn check_subgroup_size(lws: &ResolvedLws<'_>, layout: &Layout, findings: &mut Findings) {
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
    findings.invalid(lws.field(SUBGROUP_SIZE), subgroups.width, problem);
}

/// Rejects changes to immutable fields.
pub fn check_update(old: &ResolvedLws<'_>, lws: &ResolvedLws<'_>, findings: &mut Findings) {
    let width = |lws: &ResolvedLws<'_>| lws.subgroup_policy().and_then(|policy| policy.sub_group_size);
    let has_policy = |lws: &ResolvedLws<'_>| lws.subgroup_policy().is_some();
    let has_changed = has_policy(old) != has_policy(lws) || width(old) != width(lws);
    // A stored policy without a usable size has created no pods, so it may be fixed.
    let was_unusable = has_policy(old) && width(old).is_none_or(|width| width < 1);
    let is_known = !old.has_unknown_subgroups() && !lws.has_unknown_subgroups();
    if has_changed && is_known && !was_unusable {
        let [before, after] = [old, lws].map(|lws| width(lws).map_or("none".to_owned(), |width| width.to_string()));
        let problem =
            format_args!("cannot change from {before} to {after}: change it back, or create a new LeaderWorkerSet");
        findings.error(SUBGROUP_SIZE, problem);
    }
    if lws.network().is_some_and(|network| Text::or_empty(&network.subdomain_policy).is_empty()) {
        findings.error("spec.networkConfig.subdomainPolicy", "cannot be removed: set it to Shared or UniquePerReplica");
    }
}
