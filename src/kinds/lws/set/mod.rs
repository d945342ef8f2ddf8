//! Admission of a LeaderWorkerSet or a DisaggregatedSet: the LeaderWorkerSet project's defaults and rules, and
//! Rollcall's own rules.

mod blueprint;
mod defaults;
mod disaggregated;
mod own_rules;
mod rollout;
mod templates;
mod upstream_rules;
mod view;

pub use blueprint::{Blueprint, SIZE};
pub use view::LeaderWorkerSet;

use crate::{
    base::findings::Findings,
    kinds::lws::keys,
    model::{
        pod::Metadata,
        review::{Change, Limits, Resource, Route, route},
    },
};

pub const SET_KIND: &str = "LeaderWorkerSet";
pub const API_VERSION: &str = "leaderworkerset.x-k8s.io/v1";
const SET: Resource = Resource { api_version: API_VERSION, kind: SET_KIND, limits: Limits::VIEWED };
const DISAGGREGATED: Resource =
    Resource { api_version: "disaggregatedset.x-k8s.io/v1", kind: "DisaggregatedSet", limits: Limits::VIEWED };

/// The paths are the same as those of the LeaderWorkerSet project's webhooks.
pub static ROUTES: &[Route] = &[
    route!("/mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset", SET, mutator = defaults::fill_in),
    route!("/validate-leaderworkerset-x-k8s-io-v1-leaderworkerset", SET, validator = validate),
    route!(
        "/validate-disaggregatedset-x-k8s-io-v1-disaggregatedset",
        DISAGGREGATED,
        validator = disaggregated::validate
    ),
];

fn validate(change: &Change<'_, LeaderWorkerSet<'_>>, findings: &mut Findings) {
    if change.object.metadata.as_ref().is_some_and(Metadata::is_deleting) {
        return;
    }
    let set = Blueprint::of(change.object, change.namespace);
    let old = change.old.map(|old| Blueprint::of(old, change.namespace));
    upstream_rules::check(&set, findings);
    if let Some(old) = &old {
        upstream_rules::check_update(old, &set, findings);
    }
    // A DisaggregatedSet keeps creating LeaderWorkerSets throughout its life, and was validated when it was created.
    let is_new = !change.is_update && !set.labels.has(keys::DISAGGREGATED_SET);
    findings.add_new(&set, old.as_ref(), |set, found| own_rules::check(set, change.settings, is_new, found));
}
