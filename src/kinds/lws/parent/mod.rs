//! Admission of a LeaderWorkerSet or a DisaggregatedSet: the LeaderWorkerSet project's defaults and rules, and
//! Rollcall's own rules.

mod defaults;
mod disaggregated;
mod lws_rules;
mod own_rules;
mod resolved;
mod rollout;
mod templates;
mod view;

pub use resolved::{ResolvedLws, SIZE};
pub use view::LeaderWorkerSet;

use crate::{
    base::findings::Findings,
    kinds::lws::keys,
    model::{
        pod::Metadata,
        review::{Change, Limits, Resource, Route, route},
    },
};

pub const LWS_KIND: &str = "LeaderWorkerSet";
pub const API_VERSION: &str = "leaderworkerset.x-k8s.io/v1";
const LWS: Resource = Resource { api_version: API_VERSION, kind: LWS_KIND, limits: Limits::PARTLY_DECODED };
const DISAGGREGATED: Resource =
    Resource { api_version: "disaggregatedset.x-k8s.io/v1", kind: "DisaggregatedSet", limits: Limits::PARTLY_DECODED };

/// The paths are the same as those of the LeaderWorkerSet project's webhooks.
pub static ROUTES: &[Route] = &[
    route!("/mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset", LWS, mutator = defaults::apply),
    route!("/validate-leaderworkerset-x-k8s-io-v1-leaderworkerset", LWS, validator = validate),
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
    let lws = ResolvedLws::of(change.object, change.namespace);
    let old = change.old.map(|old| ResolvedLws::of(old, change.namespace));
    lws_rules::check(&lws, findings);
    if let Some(old) = &old {
        lws_rules::check_update(old, &lws, findings);
    }
    // A DisaggregatedSet keeps creating LeaderWorkerSets throughout its life, and was validated when it was created.
    let is_new = !change.is_update && !lws.labels.has(keys::DISAGGREGATED_SET);
    findings
        .validate_ratcheting(&lws, old.as_ref(), |lws, found| own_rules::check(lws, change.settings, is_new, found));
}
