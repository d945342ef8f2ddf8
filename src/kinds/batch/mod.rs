//! Indexed Jobs, and JobSets, which create them.
//!
//! A Job, or a replicated job of a JobSet, *opts in* when its pod template has a `rollcall.dev/` annotation. The pods
//! of all that opt in form one group. `job` and `jobset` convert their kinds to the common form in `parent`, and the
//! rest of the code is shared.

mod backoff;
mod cached_job;
mod cron_job;
mod failures;
mod job;
mod jobset;
mod keys;
mod layout;
mod live;
mod member;
mod order;
mod owners;
mod parent;
mod planned;
mod pod;
mod rules;
mod success;
mod templates;
mod view;

pub use cron_job::job_of as job_of_cron_job;
pub use live::{JOB_SETS, JOBS};

use super::interface::{Admission, Groups, PlannedGroup, Planning, RootedGroup};
use crate::{
    base::{findings::Findings, settings::Settings},
    live::cache::{Cache, Kind, Object},
    model::{
        group::Member,
        pod::{Patch, PodMeta, Spec},
        review::{Limits, Resource, Route, route},
    },
};
use parent::ParentKind;
use serde_json::Value;
use std::rc::Rc;

const JOB: Resource =
    Resource { api_version: "batch/v1", kind: ParentKind::Job.as_str(), limits: Limits::PARTLY_DECODED };
const JOB_SET: Resource = Resource {
    api_version: keys::JOB_SET_API_VERSION,
    kind: ParentKind::JobSet.as_str(),
    limits: Limits::PARTLY_DECODED,
};
const CRON_JOB: Resource = Resource { api_version: "batch/v1", kind: "CronJob", limits: Limits::FULLY_DECODED };

static ROUTES: &[Route] = &[
    route!("/mutate-batch-v1-job", JOB, mutator = job::mutate),
    route!("/validate-batch-v1-job", JOB, validator = job::validate),
    Route { only_warns: true, ..route!("/validate-batch-v1-cronjob", CRON_JOB, validator = cron_job::validate) },
    route!("/mutate-jobset-x-k8s-io-v1alpha2-jobset", JOB_SET, mutator = jobset::mutate),
    route!("/validate-jobset-x-k8s-io-v1alpha2-jobset", JOB_SET, validator = jobset::validate),
];

/// The workload for both kinds.
pub struct Batch;

impl Admission for Batch {
    fn pod_label(&self) -> &'static str {
        keys::KIND
    }

    /// A pod's position is derived from its host name, which is immutable.
    fn identity_labels(&self) -> &'static [&'static str] {
        &[]
    }

    fn member<'a>(&self, pod: PodMeta<'a>, findings: &mut Findings) -> Option<Member<'a>> {
        member::parse(pod, findings)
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

    fn routes(&self) -> &'static [Route] {
        ROUTES
    }
}

impl Planning for Batch {
    fn is_skipped(&self, parent: &Value) -> bool {
        !planned::opts_in(parent)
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

impl Groups for Batch {
    fn watched_kinds(&self) -> &'static [Kind] {
        &[Kind::POD, Kind::JOB]
    }

    fn group_at(&self, root: &Rc<Object>, cache: &Cache) -> Option<RootedGroup> {
        owners::group_at(root, cache)
    }
}
