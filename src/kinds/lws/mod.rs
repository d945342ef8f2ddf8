//! LeaderWorkerSet, and DisaggregatedSet, each of whose roles becomes a LeaderWorkerSet.
//!
//! The LeaderWorkerSet controller creates a StatefulSet `S` of leaders, and for each leader `S-g` a StatefulSet of
//! workers, also named `S-g`. Rollcall can replace the LeaderWorkerSet project's webhooks, so the labels and
//! environment variables here match theirs exactly, up to v0.10. `lws_webhook` covers what has changed since then.

mod keys;
mod live;
mod lws_webhook;
mod member;
mod owners;
mod parent;
mod planned;
mod pod;

pub use live::LEADER_WORKER_SETS;

use super::interface::{Admission, Groups, PlannedGroup, Planning, RootedGroup};
use crate::{
    base::{findings::Findings, settings::Settings},
    live::cache::{Cache, Kind, Object},
    model::{
        group::Member,
        pod::{Patch, PodMeta, Spec},
        review::Route,
    },
};
use member::LwsMember;
use serde_json::Value;
use std::rc::Rc;

/// The adapter for both kinds.
pub struct Lws;

impl Admission for Lws {
    fn pod_label(&self) -> &'static str {
        keys::LWS_NAME
    }

    fn identity_labels(&self) -> &'static [&'static str] {
        &keys::IDENTITY
    }

    fn member<'a>(&self, pod: PodMeta<'a>, findings: &mut Findings) -> Option<Member<'a>> {
        LwsMember::parse(pod, findings).map(|parsed| parsed.member)
    }

    fn admit_pod(
        &self,
        pod: PodMeta<'_>,
        spec: Option<&Spec<'_>>,
        settings: &Settings,
        findings: &mut Findings,
    ) -> Patch {
        pod::admit(pod, spec, settings, findings)
    }

    fn check_mutated_pod(&self, pod: PodMeta<'_>, spec: Option<&Spec<'_>>, findings: &mut Findings) {
        lws_webhook::check_webhook_has_run(pod, spec, findings);
    }

    fn routes(&self) -> &'static [Route] {
        parent::ROUTES
    }
}

impl Planning for Lws {
    fn is_skipped(&self, _parent: &Value) -> bool {
        false
    }

    fn planned_groups<'a>(
        &self,
        kind: &str,
        parent: &'a Value,
        namespace: &'a str,
    ) -> serde_json::Result<Vec<Box<dyn PlannedGroup + 'a>>> {
        planned::groups(kind, parent, namespace)
    }
}

impl Groups for Lws {
    fn watched_kinds(&self) -> &'static [Kind] {
        &[Kind::POD, Kind::STATEFUL_SET, Kind::REPLICA_SET, Kind::DEPLOYMENT]
    }

    fn group_at(&self, root: &Rc<Object>, cache: &Cache) -> Option<RootedGroup> {
        owners::group_at(root, cache)
    }

    fn account_to_own(&self, root: &Object, cache: &Cache) -> Option<String> {
        owners::account_to_own(root, cache)
    }
}
