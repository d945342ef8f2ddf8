//! A DisaggregatedSet: a LeaderWorkerSet for each role, in each slice.

use super::{
    lws_rules, own_rules,
    resolved::{ROLLING_UPDATE, ResolvedLws},
    rollout,
    view::{DisaggregatedSet, DisaggregatedSpec, Role},
};
use crate::{
    base::{
        findings::Findings,
        names::{self, MAX_LABEL_LENGTH},
        text::Text,
    },
    kinds::lws::keys,
    model::{group, pod::Metadata, review::Change},
};

/// The DisaggregatedSet controller also creates a Service, named after the LeaderWorkerSet with this suffix.
const SERVICE_SUFFIX: &str = "-prv";
/// A bound on the validation work. The DisaggregatedSet CRD itself allows only ten roles.
const MAX_ROLES: usize = 100;
const MAX_NAME_LENGTH: usize = 253;
const TOPOLOGY: &str = "spec.placementPolicy.topology";

pub fn validate(change: &Change<'_, DisaggregatedSet<'_>>, findings: &mut Findings) {
    if change.object.metadata.as_ref().is_some_and(Metadata::is_deleting) {
        return;
    }
    let Some(parent) = Parent::of(change.object, change.namespace) else { return };
    let old = change.old.and_then(|old| Parent::of(old, change.namespace));

    // Each role is checked against the name and the old roles, so the work must be bounded by both.
    if parent.roles().len() > MAX_ROLES || parent.name.len() > MAX_NAME_LENGTH {
        let problem = format_args!(
            "must have at most {MAX_ROLES} entries, and metadata.name at most {MAX_NAME_LENGTH} characters"
        );
        return findings.error("spec.roles", problem);
    }
    if parent.placement_topology() == Some("") {
        findings.error(TOPOLOGY, "is missing: name a node label, or set type to None");
    }
    findings.validate_ratcheting(&parent, old.as_ref(), |parent, found| {
        if let Some(topology) = parent.placement_topology().filter(|topology| !topology.is_empty()) {
            names::check_topology_key(TOPOLOGY, topology, found);
        }
    });

    for (position, role) in parent.roles().iter().enumerate() {
        let lws = parent.resolved(role, position);
        if role.misplaced_template.is_some() && role.spec.is_none() {
            let problem = "belongs under the role's spec, as do replicas and the other LeaderWorkerSet fields: move \
                 them into spec";
            findings.error(lws.field("leaderWorkerTemplate"), problem);
            continue;
        }
        check_rollout(&lws, findings);
        check_service_name(&lws, findings);
        parent.check_scaling(role, &lws, findings);
        parent.check_placement(&lws, findings);

        // Roles may be reordered, so the old one is found by name and given the new one's position.
        let old_lws = old.as_ref().and_then(|old| Some(old.resolved(old.role(lws.given_name)?, position)));
        findings.validate_ratcheting(&lws, old_lws.as_ref(), |lws, found| {
            names::check_dns_1035(&lws.name_field, &lws.name, usize::MAX, found);
            lws_rules::check_spec(lws, found);
            own_rules::check(lws, change.settings, !change.is_update, found);
        });
    }
}

/// A DisaggregatedSet that has a spec.
struct Parent<'a> {
    name: &'a str,
    namespace: &'a str,
    spec: &'a DisaggregatedSpec<'a>,
}

impl<'a> Parent<'a> {
    fn of(object: &'a DisaggregatedSet<'a>, namespace: &'a str) -> Option<Self> {
        Some(Self { name: object.metadata.as_ref().map_or("", Metadata::name), namespace, spec: object.spec.as_ref()? })
    }

    fn roles(&self) -> &'a [Role<'a>] {
        self.spec.roles.as_deref().unwrap_or_default()
    }

    fn role(&self, name: &str) -> Option<&'a Role<'a>> {
        self.roles().iter().take(MAX_ROLES).find(|role| Text::or_empty(&role.name) == name)
    }

    /// The role's LeaderWorkerSet in the last slice, which has the longest name.
    fn resolved(&self, role: &'a Role<'a>, position: usize) -> ResolvedLws<'a> {
        let last_slice = self.spec.slices.unwrap_or(1).max(1) - 1;
        let lws = ResolvedLws::new(role.metadata.as_deref(), role.spec.as_deref(), self.namespace);
        lws.into_role(self.name, last_slice, Text::or_empty(&role.name), position)
    }

    /// The topology key of the placement policy, if a policy is enabled. Empty if the policy has no topology.
    fn placement_topology(&self) -> Option<&'a str> {
        let policy = self.spec.placement_policy.as_ref()?;
        match Text::or_empty(&policy.r#type) {
            "" | "None" => None,
            _ => Some(Text::or_empty(&policy.topology)),
        }
    }

    fn check_scaling(&self, role: &Role<'_>, lws: &ResolvedLws<'_>, findings: &mut Findings) {
        if role.scaling.as_ref().is_none_or(|scaling| Text::or_empty(&scaling.mode) != "External") {
            return;
        }
        if let Some(slices @ 2..) = self.spec.slices {
            findings.invalid("spec.slices", slices, "cannot be combined with scaling.mode External: use 1");
        }
        if lws.replicas() > 1 {
            let field = lws.field("spec.replicas");
            findings.warn(format_args!(
                "{field} is ignored with scaling.mode External: scale the role's DisaggregatedSetRoleScaler"
            ));
        }
    }

    fn check_placement(&self, lws: &ResolvedLws<'_>, findings: &mut Findings) {
        let Some(topology) = self.placement_topology() else { return };
        let of_templates = [0, 1].into_iter().filter_map(|index| Some(lws.template(index)?.pod.annotations()));
        if of_templates.clone().any(|annotations| annotations.has(group::keys::COLOCATE_TOPOLOGY)) {
            findings.warn(format_args!(
                "{}: {} cancels spec.placementPolicy, as one pod must match the affinity terms of both: remove one",
                lws.prefix.trim_end_matches('.'),
                group::keys::COLOCATE_TOPOLOGY
            ));
        }
        for annotations in of_templates.chain([lws.annotations]) {
            for (key, own) in
                keys::EXCLUSIVE_TOPOLOGIES.into_iter().filter_map(|key| Some((key, annotations.get(key)?)))
            {
                let role = lws.prefix.trim_end_matches('.');
                if own == topology {
                    let problem =
                        format_args!("{key} and spec.placementPolicy cannot both be {own}: remove one of them");
                    findings.error(role, problem);
                } else {
                    findings.warn(format_args!(
                        "{role}: {key} with spec.placementPolicy can be scheduled only if each {own} lies within one \
                         {topology}, and LeaderWorkerSet v0.10 rejects the combination"
                    ));
                }
            }
        }
    }
}

fn check_rollout(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    if let Some(strategy) = lws.rollout().filter(|strategy| !strategy.is_rolling_update()) {
        let field = lws.field("spec.rolloutStrategy.type");
        findings.invalid(field, Text::or_empty(&strategy.r#type), "is not supported: use RollingUpdate");
    }
    if lws.partition() != 0 {
        let field = lws.field(format_args!("{ROLLING_UPDATE}.partition"));
        findings.invalid(field, lws.partition(), "is not supported, because all roles are updated together: remove it");
    }
    if lws.replicas() != 0 {
        rollout::check(lws, findings);
    }
}

fn check_service_name(lws: &ResolvedLws<'_>, findings: &mut Findings) {
    let service = format!("{}{SERVICE_SUFFIX}", lws.name);
    if service.len() > MAX_LABEL_LENGTH {
        let excess = service.len() - MAX_LABEL_LENGTH;
        let problem = format_args!("is too long by {excess} for Service {service}: shorten it or metadata.name");
        findings.invalid(&lws.name_field, lws.given_name, problem);
    }
}
