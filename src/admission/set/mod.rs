//! LeaderWorkerSet and DisaggregatedSet: upstream's defaults and rules, and a refusal of what would hang later.

mod blueprint;
mod disaggregated;
mod foresight;
mod rules;
mod view;

pub use blueprint::{Blueprint, Stamped};
pub use disaggregated::{roles, validate as validate_disaggregated};
pub use view::{DisaggregatedSet, LeaderWorkerSet};

use super::Change;
use crate::{
    findings::Findings,
    pod::{Metadata, Patch, Text},
};
use serde_json::json;
use view::SetSpec;

pub fn default(change: &Change<'_, LeaderWorkerSet<'_>>, _: &mut Findings) -> Patch {
    let mut patch = Patch::default();
    let absent = SetSpec::default();
    let spec = change.object.spec.as_ref().unwrap_or(&absent);
    patch.ensure_map("/spec", change.object.spec.is_some());

    let group = spec.leader_worker_template.as_ref();
    patch.ensure_map("/spec/leaderWorkerTemplate", group.is_some());
    match group.map_or("", |group| Text::or_empty(&group.restart_policy)) {
        "" => patch.add("/spec/leaderWorkerTemplate/restartPolicy", "RecreateGroupOnPodRestart"),
        "Default" => patch.add("/spec/leaderWorkerTemplate/restartPolicy", "None"),
        _ => {}
    }

    let rollout = spec.rollout_strategy.as_ref();
    let strategy = rollout.map_or("", |rollout| Text::or_empty(&rollout.r#type));
    patch.ensure_map("/spec/rolloutStrategy", rollout.is_some());
    if strategy.is_empty() {
        patch.add("/spec/rolloutStrategy/type", "RollingUpdate");
    }
    if matches!(strategy, "" | "RollingUpdate")
        && rollout.is_none_or(|rollout| rollout.rolling_update_configuration.is_none())
    {
        let one_at_a_time = json!({"maxUnavailable": 1, "maxSurge": 0, "partition": 0});
        patch.add("/spec/rolloutStrategy/rollingUpdateConfiguration", &one_at_a_time);
    }

    patch.ensure_map("/spec/networkConfig", spec.network_config.is_some());
    if spec.network_config.as_ref().is_none_or(|network| network.subdomain_policy.is_none()) {
        patch.add("/spec/networkConfig/subdomainPolicy", "Shared");
    }
    patch
}

pub fn validate(change: &Change<'_, LeaderWorkerSet<'_>>, findings: &mut Findings) -> Patch {
    if !is_leaving(change.object.metadata.as_ref()) {
        let set = Blueprint::of(change.object, change.namespace);
        let old = change.old.map(|old| Blueprint::of(old, change.namespace));
        rules::check(&set, findings);
        if let Some(old) = &old {
            rules::check_update(old, &set, findings);
        }
        findings.add_new(&set, old.as_ref(), |set, found| foresight::check(set, change.settings, found));
    }
    Patch::default()
}

/// No rule may keep a finalizer from being removed.
fn is_leaving(metadata: Option<&Metadata<'_>>) -> bool {
    metadata.is_some_and(|metadata| metadata.deletion_timestamp.is_some())
}
