//! How many groups a rolling update may take down, and how many it may add.

use super::resolved::{ROLLING_UPDATE, ResolvedLws};
use crate::base::findings::Findings;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// Validates `maxUnavailable` and `maxSurge`. A rollout can progress only if at least one of them allows a group.
pub fn check(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    let unavailable = RolloutLimit::max_unavailable(lws);
    let surge = RolloutLimit::max_surge(lws);
    for limit in [&unavailable, &surge] {
        if limit.groups.is_none() {
            let problem = "must be a non-negative integer, or a percentage from 0% to 100%";
            findings.invalid(&limit.field, &limit.text, problem);
        }
    }
    if unavailable.groups == Some(0) && surge.groups == Some(0) && lws.replicas() > 0 {
        let problem = format_args!(
            "allows 0 of {} groups, and so does maxSurge, so a rollout could not progress: raise one of them",
            lws.replicas()
        );
        findings.invalid(unavailable.field, unavailable.text, problem);
    }
}

/// The highest index that a group can have. A rollout adds surge groups, but never more than `replicas` of them.
pub fn highest_group_index(lws: &ResolvedLws<'_>) -> u32 {
    let replicas = u32::try_from(lws.replicas()).unwrap_or(0);
    let surge = RolloutLimit::max_surge(lws).groups.and_then(|surge| u32::try_from(surge).ok()).unwrap_or(0);
    (replicas + surge.min(replicas)).saturating_sub(1).min(i32::MAX.unsigned_abs())
}

/// `maxUnavailable` or `maxSurge`.
struct RolloutLimit {
    field: String,
    /// The value as the user wrote it.
    text: String,
    /// The value as a number of groups, or `None` if it is not valid.
    groups: Option<u64>,
}

impl RolloutLimit {
    fn max_unavailable(lws: &ResolvedLws<'_>) -> Self {
        let value = lws.rolling_update().and_then(|update| update.max_unavailable.as_ref());
        Self::new(lws, "maxUnavailable", value.unwrap_or(&IntOrString::Int(1)), u64::div_euclid)
    }

    fn max_surge(lws: &ResolvedLws<'_>) -> Self {
        let value = lws.rolling_update().and_then(|update| update.max_surge.as_ref());
        Self::new(lws, "maxSurge", value.unwrap_or(&IntOrString::Int(0)), u64::div_ceil)
    }

    /// `divide` rounds a percentage of the replicas down or up.
    fn new(lws: &ResolvedLws<'_>, name: &str, value: &IntOrString, divide: fn(u64, u64) -> u64) -> Self {
        let field = lws.field(format_args!("{ROLLING_UPDATE}.{name}"));
        match value {
            IntOrString::Int(groups) => Self { field, text: groups.to_string(), groups: u64::try_from(*groups).ok() },
            IntOrString::String(text) => {
                let replicas = u64::from(lws.replicas().unsigned_abs());
                let groups = parse_percentage(text).map(|percent| divide(percent * replicas, 100));
                Self { field, text: text.clone(), groups }
            }
        }
    }
}

fn parse_percentage(text: &str) -> Option<u64> {
    let digits = text.strip_suffix('%').filter(|digits| !digits.starts_with('+'))?;
    digits.parse().ok().filter(|percent| *percent <= 100)
}
