//! The defaults that the LeaderWorkerSet project's mutating webhook applies.

use super::view::{GroupTemplate, LeaderWorkerSet, LwsSpec, Network, Rollout};
use crate::{
    base::{findings::Findings, text::Text},
    model::{
        pod::{Patch, PatchBuilder},
        review::Change,
    },
};
use json_patch::jsonptr::Pointer;
use serde_json::json;

const SPEC: &Pointer = Pointer::from_static("/spec");
const GROUP: &Pointer = Pointer::from_static("/spec/leaderWorkerTemplate");
const ROLLOUT: &Pointer = Pointer::from_static("/spec/rolloutStrategy");
const NETWORK: &Pointer = Pointer::from_static("/spec/networkConfig");

pub fn apply(change: &Change<'_, LeaderWorkerSet<'_>>, _: &mut Findings) -> Patch {
    let absent = LwsSpec::default();
    let spec = change.object.spec.as_ref().unwrap_or(&absent);
    let mut patch = PatchBuilder::default();
    patch.ensure_map(SPEC, change.object.spec.is_some());
    restart_policy(spec.leader_worker_template.as_ref(), &mut patch);
    rollout_strategy(spec.rollout_strategy.as_ref(), &mut patch);
    subdomain_policy(spec.network_config.as_ref(), &mut patch);
    patch.build()
}

fn restart_policy(group: Option<&GroupTemplate<'_>>, patch: &mut PatchBuilder) {
    patch.ensure_map(GROUP, group.is_some());
    match group.map_or("", |group| Text::or_empty(&group.restart_policy)) {
        "" => patch.set(GROUP, "restartPolicy", "RecreateGroupOnPodRestart"),
        "Default" => patch.set(GROUP, "restartPolicy", "None"),
        _ => {}
    }
}

fn rollout_strategy(rollout: Option<&Rollout<'_>>, patch: &mut PatchBuilder) {
    patch.ensure_map(ROLLOUT, rollout.is_some());
    if rollout.is_none_or(|rollout| Text::or_empty(&rollout.r#type).is_empty()) {
        patch.set(ROLLOUT, "type", "RollingUpdate");
    }
    if rollout.is_none_or(|rollout| rollout.is_rolling_update() && rollout.rolling_update_configuration.is_none()) {
        let one_at_a_time = json!({"maxUnavailable": 1, "maxSurge": 0, "partition": 0});
        patch.set(ROLLOUT, "rollingUpdateConfiguration", one_at_a_time);
    }
}

fn subdomain_policy(network: Option<&Network<'_>>, patch: &mut PatchBuilder) {
    patch.ensure_map(NETWORK, network.is_some());
    if network.is_none_or(|network| network.subdomain_policy.is_none()) {
        patch.set(NETWORK, "subdomainPolicy", "Shared");
    }
}
