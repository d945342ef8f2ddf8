//! The rules for a LeaderWorkerSet that Rollcall shares with upstream.

use super::Blueprint;
use crate::{findings::Findings, group::keys, names, pod::Text};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub const SIZE: &str = "spec.leaderWorkerTemplate.size";
pub const SUBGROUP_SIZE: &str = "spec.leaderWorkerTemplate.subGroupPolicy.subGroupSize";
pub const ROLLING_UPDATE: &str = "spec.rolloutStrategy.rollingUpdateConfiguration";
const MOST_REPLICAS: i32 = 1_000_000;

pub fn check(set: &Blueprint<'_>, findings: &mut Findings) {
    names::check_dns_1035(&set.named_by.0, &set.name, names::LABEL_LENGTH, findings);
    check_spec(set, findings);
}

pub fn check_spec(set: &Blueprint<'_>, findings: &mut Findings) {
    let (replicas, size) = (set.replicas(), set.size());
    if !(0..=MOST_REPLICAS).contains(&replicas) {
        findings.invalid(set.field("spec.replicas"), replicas, format_args!("must be from 0 to {MOST_REPLICAS}"));
    }
    if size < 1 {
        findings.invalid(set.field(SIZE), size, "must be 1 or more: it counts the leader too");
    } else if replicas > i32::MAX / size {
        let problem = format_args!("groups of {size} are more than {} pods: use fewer or smaller groups", i32::MAX);
        findings.invalid(set.field("spec.replicas"), replicas, problem);
    }
    if let Some(partition) = set.rolling_update().and_then(|update| update.partition).filter(|partition| *partition < 0)
    {
        findings.invalid(set.field(format_args!("{ROLLING_UPDATE}.partition")), partition, "must be 0 or more");
    }
    check_budget(set, findings);
    check_subgroups(set, findings);
}

/// A rollout needs room: a group that may be down, or one that may be extra.
pub fn check_budget(set: &Blueprint<'_>, findings: &mut Findings) {
    let (unavailable, surge) = (Allowance::unavailable(set), Allowance::surge(set));
    for allowance in [&unavailable, &surge].into_iter().filter(|allowance| allowance.groups.is_none()) {
        findings.invalid(
            &allowance.field,
            &allowance.text,
            "must be a number from 0 up, or a percentage from 0% to 100%",
        );
    }
    if (unavailable.groups, surge.groups) == (Some(0), Some(0)) && set.replicas() > 0 {
        let problem = format_args!("allows no group of {}, and nor does maxSurge: raise one of them", set.replicas());
        findings.invalid(unavailable.field, unavailable.text, problem);
    }
}

fn check_subgroups(set: &Blueprint<'_>, findings: &mut Findings) {
    if let (None, Some(topology)) = (set.subgroup_policy(), set.annotations.get(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY)) {
        let field = set.field(keys::annotation(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY));
        findings.invalid(field, topology, "needs subgroups: set subGroupPolicy.subGroupSize, or remove the annotation");
    }
    let Some((layout, subgroups)) = set.layout().and_then(|layout| Some((layout, layout.subgroups?))) else { return };
    let (size, workers, width) = (layout.size.get(), layout.last_index(), subgroups.width);
    let problem = if width.get() > size {
        format!("must not be more than size, {size}")
    } else if workers % width == 0 {
        return;
    } else if subgroups.leader_excluded {
        format!("must divide the number of workers, {workers}, when the leader is excluded")
    } else if size % width != 0 {
        format!("must divide either size, {size}, or the number of workers, {workers}")
    } else {
        return;
    };
    findings.invalid(set.field(SUBGROUP_SIZE), width, problem);
}

pub fn check_update(old: &Blueprint<'_>, set: &Blueprint<'_>, findings: &mut Findings) {
    let [before, after] = [old, set].map(|set| set.subgroup_policy().map(|policy| policy.sub_group_size));
    // A stored policy without a usable size has made no pods, and may be mended.
    if before != after && before.is_none_or(|width| width > Some(0)) {
        let [before, after] =
            [before, after].map(|width| width.flatten().map_or("none".to_owned(), |width| width.to_string()));
        let problem = format_args!("cannot change from {before} to {after}: change it back, or create a new set");
        findings.fault(SUBGROUP_SIZE, problem);
    }
    if set
        .spec
        .and_then(|spec| spec.network_config.as_ref())
        .is_some_and(|network| Text::or_empty(&network.subdomain_policy).is_empty())
    {
        findings.fault("spec.networkConfig.subdomainPolicy", "cannot be removed: set it to Shared or UniquePerReplica");
    }
}

/// `maxUnavailable` or `maxSurge`.
pub struct Allowance {
    field: String,
    text: String,
    /// `None` when the text is no valid allowance.
    pub groups: Option<u64>,
}

impl Allowance {
    fn unavailable(set: &Blueprint<'_>) -> Self {
        let value = set.rolling_update().and_then(|update| update.max_unavailable.as_ref());
        Self::new(set, "maxUnavailable", value.unwrap_or(&IntOrString::Int(1)), u64::div_euclid)
    }

    pub fn surge(set: &Blueprint<'_>) -> Self {
        let value = set.rolling_update().and_then(|update| update.max_surge.as_ref());
        Self::new(set, "maxSurge", value.unwrap_or(&IntOrString::Int(0)), u64::div_ceil)
    }

    fn new(set: &Blueprint<'_>, name: &str, value: &IntOrString, divide: fn(u64, u64) -> u64) -> Self {
        let (text, groups) = match value {
            IntOrString::Int(groups) => (groups.to_string(), u64::try_from(*groups).ok()),
            IntOrString::String(text) => {
                let digits = text.strip_suffix('%').filter(|digits| !digits.starts_with('+'));
                let percent = digits.and_then(|digits| digits.parse::<u64>().ok()).filter(|percent| *percent <= 100);
                (text.clone(), percent.map(|percent| divide(percent * u64::from(set.replicas().unsigned_abs()), 100)))
            }
        };
        Self { field: set.field(format_args!("{ROLLING_UPDATE}.{name}")), text, groups }
    }
}
