//! A DisaggregatedSet: a LeaderWorkerSet for each role, in each slice.

use super::{
    Blueprint, foresight, is_leaving,
    rules::{self, ROLLING_UPDATE},
    view::{DisaggregatedSet, DisaggregatedSpec, Placement, Role},
};
use crate::{
    admission::Change,
    findings::Findings,
    group::{Tags, keys},
    names::{self, LABEL_LENGTH},
    pod::{Metadata, Patch, Text},
};

/// Upstream's controller also makes a Service whose name is the set's and this.
const SERVICE_SUFFIX: &str = "-prv";
/// Upstream's CRD allows ten.
const MOST_ROLES: usize = 100;

pub fn validate(change: &Change<'_, DisaggregatedSet<'_>>, findings: &mut Findings) -> Patch {
    let set = change.object;
    let Some(spec) = set.spec.as_ref().filter(|_| !is_leaving(set.metadata.as_ref())) else { return Patch::default() };

    // Each role is checked against the name and the old roles, so the work must be bounded by both.
    if spec.roles.as_ref().map_or(0, Vec::len) > MOST_ROLES
        || set.metadata.as_ref().map_or("", Metadata::name).len() > 253
    {
        findings
            .fault("spec.roles", format_args!("must be at most {MOST_ROLES}, under a name of at most 253 characters"));
        return Patch::default();
    }
    if placement(spec).is_some_and(|placement| Text::or_empty(&placement.topology).is_empty()) {
        findings.fault("spec.placementPolicy.topology", "is missing: name a node label, or set type to None");
    }
    findings.add_new(spec, change.old.and_then(|old| old.spec.as_ref()), |spec, found| {
        if let Some(topology) =
            placement(spec).and_then(|placement| placement.topology.as_ref()).filter(|key| !key.0.is_empty())
        {
            names::check_topology_key("spec.placementPolicy.topology", &topology.0, found);
        }
    });

    for (role, blueprint) in spec.roles.iter().flatten().zip(roles(set, change.namespace, last_slice(spec))) {
        check_role(spec, role, &blueprint, findings);

        // Roles may be reordered, so the old one is found by name and given the new one's path.
        let old = change.old.and_then(|old| {
            let old_spec = old.spec.as_ref()?;
            let same = old_spec.roles.iter().flatten().take(MOST_ROLES).find(|old| name(old) == name(role))?;
            Some(role_blueprint(old, same, change.namespace, last_slice(old_spec), blueprint.prefix.clone()))
        });
        findings.add_new(&blueprint, old.as_ref(), |blueprint, found| {
            names::check_dns_1035(&blueprint.named_by.0, &blueprint.name, usize::MAX, found);
            rules::check_spec(blueprint, found);
            foresight::check(blueprint, change.settings, found);
        });
    }
    Patch::default()
}

/// The sets that the roles would have in one slice.
pub fn roles<'a>(set: &'a DisaggregatedSet<'a>, namespace: &'a str, slice: i32) -> impl Iterator<Item = Blueprint<'a>> {
    let roles = set.spec.iter().flat_map(|spec| &spec.roles).flatten().enumerate();
    roles.map(move |(position, role)| role_blueprint(set, role, namespace, slice, format!("spec.roles[{position}].")))
}

fn role_blueprint<'a>(
    set: &DisaggregatedSet<'_>,
    role: &'a Role<'a>,
    namespace: &'a str,
    slice: i32,
    prefix: String,
) -> Blueprint<'a> {
    Blueprint {
        // The eight characters stand for the hash of a revision.
        name: format!("{}-{slice}-xxxxxxxx-{}", set.metadata.as_ref().map_or("", Metadata::name), name(role)),
        namespace,
        annotations: role.metadata.as_deref().map_or(Tags::EMPTY, Metadata::annotations),
        spec: role.spec.as_deref(),
        named_by: (format!("{prefix}name"), name(role)),
        prefix,
    }
}

fn name<'a>(role: &'a Role<'_>) -> &'a str {
    Text::or_empty(&role.name)
}

fn last_slice(spec: &DisaggregatedSpec<'_>) -> i32 {
    spec.slices.unwrap_or(1).max(1) - 1
}

fn placement<'a>(spec: &'a DisaggregatedSpec<'a>) -> Option<&'a Placement<'a>> {
    spec.placement_policy.as_ref().filter(|placement| !matches!(Text::or_empty(&placement.r#type), "" | "None"))
}

/// Upstream's rules for one role.
fn check_role(spec: &DisaggregatedSpec<'_>, role: &Role<'_>, set: &Blueprint<'_>, findings: &mut Findings) {
    let strategy =
        set.spec.and_then(|spec| spec.rollout_strategy.as_ref()).map_or("", |rollout| Text::or_empty(&rollout.r#type));
    if !matches!(strategy, "" | "RollingUpdate") {
        findings.invalid(set.field("spec.rolloutStrategy.type"), strategy, "is not supported: use RollingUpdate");
    }
    if let Some(partition) =
        set.rolling_update().and_then(|update| update.partition).filter(|partition| *partition != 0)
    {
        let field = set.field(format_args!("{ROLLING_UPDATE}.partition"));
        findings.invalid(field, partition, "is not supported, since all roles roll together: remove it");
    }
    if set.replicas() != 0 {
        rules::check_budget(set, findings);
    }

    if let Some(excess @ 1..) = (set.name.len() + SERVICE_SUFFIX.len()).checked_sub(LABEL_LENGTH) {
        let problem = format_args!(
            "is too long by {excess} for Service {}{SERVICE_SUFFIX}: shorten it or metadata.name",
            set.name
        );
        findings.invalid(&set.named_by.0, set.named_by.1, problem);
    }

    if role.scaling.as_ref().is_some_and(|scaling| Text::or_empty(&scaling.mode) == "External") {
        if let Some(slices @ 2..) = spec.slices {
            findings.invalid("spec.slices", slices, "cannot be combined with scaling.mode External: use 1");
        }
        if set.replicas() > 1 {
            let field = set.field("spec.replicas");
            findings.warn(format_args!(
                "{field} is ignored with scaling.mode External: scale the role's DisaggregatedSetRoleScaler"
            ));
        }
    }

    let templates = [0, 1].into_iter().filter_map(|index| Some(set.template(index)?.1.annotations()));
    for annotations in templates.chain([set.annotations]).filter(|_| placement(spec).is_some()) {
        for key in [keys::EXCLUSIVE_TOPOLOGY, keys::SUBGROUP_EXCLUSIVE_TOPOLOGY] {
            if annotations.get(key).is_some() {
                let problem = format_args!("{key} cannot be combined with spec.placementPolicy: remove one of them");
                findings.fault(set.prefix.trim_end_matches('.'), problem);
            }
        }
    }
}
