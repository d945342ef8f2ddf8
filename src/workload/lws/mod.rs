//! LeaderWorkerSet, and DisaggregatedSet, whose roles each become one.
//!
//! Upstream's controller makes a StatefulSet `S` of leaders, and for each leader `S-g` a StatefulSet of workers, also
//! named `S-g`. Rollcall stands in for upstream's webhooks, so labels and variables here are exactly upstream's.

mod keys;
mod member;
mod owners;
mod planned;
mod set;
mod stamp;

use super::{LiveGroup, PlannedGroup, Workload};
use crate::{
    cache::{Cache, Kind, Object},
    findings::Findings,
    group::Member,
    pod::{PodMeta, Spec},
    review::Route,
    settings::Settings,
};
use json_patch::Patch;
use member::SetMember;
use serde_json::Value;
use std::rc::Rc;

/// The adapter for both kinds.
pub struct Lws;

impl Workload for Lws {
    fn name(&self) -> &'static str {
        set::SET_KIND
    }

    fn pod_label(&self) -> &'static str {
        keys::SET_NAME
    }

    fn identity_labels(&self) -> &'static [&'static str] {
        &keys::IDENTITY
    }

    fn member<'a>(&self, pod: PodMeta<'a>, findings: &mut Findings) -> Option<Member<'a>> {
        SetMember::parse(pod, findings).map(|parsed| parsed.member)
    }

    fn admit_pod(
        &self,
        pod: PodMeta<'_>,
        spec: Option<&Spec<'_>>,
        settings: &Settings,
        findings: &mut Findings,
    ) -> Patch {
        stamp::admit(pod, spec, settings, findings)
    }

    fn routes(&self) -> &'static [Route] {
        set::ROUTES
    }

    fn planned_groups<'a>(
        &self,
        kind: &str,
        parent: &'a Value,
        namespace: &'a str,
    ) -> serde_json::Result<Vec<Box<dyn PlannedGroup + 'a>>> {
        planned::groups(kind, parent, namespace)
    }

    fn watched_kinds(&self) -> &'static [Kind] {
        &[Kind::POD, Kind::STATEFUL_SET]
    }

    fn live_group<'a>(&self, root: &'a Rc<Object>, cache: &'a Cache) -> Option<LiveGroup<'a>> {
        owners::live_group(root, cache)
    }

    fn account_to_own(&self, root: &Object, cache: &Cache) -> Option<String> {
        owners::account_to_own(root, cache)
    }
}
