//! The fields of Jobs and JobSets that Rollcall reads. Any field may be absent, because JobSet's defaulting webhook
//! runs after Rollcall's.

use super::keys;
use crate::{
    base::{objects::StringMap, text::Text},
    model::pod::{Claim, ExitRule, Metadata, Pod},
};
use serde::Deserialize;
use std::ops::RangeInclusive;

/// A Job, or the Job template of a replicated job.
#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a Job")]
pub struct Job<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: Option<JobSpec<'a>>,
    pub status: Option<JobStatus<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a Job's spec")]
pub struct JobSpec<'a> {
    pub completion_mode: Option<Text<'a>>,
    pub completions: Option<i32>,
    pub parallelism: Option<i32>,
    pub active_deadline_seconds: Option<i64>,
    pub backoff_limit: Option<i32>,
    pod_failure_policy: Option<FailurePolicy<'a>>,
    pub backoff_limit_per_index: Option<i32>,
    pub max_failed_indexes: Option<i32>,
    pub selector: Option<Selector>,
    pub success_policy: Option<JobSuccessPolicy<'a>>,
    pub template: Option<Pod<'a>>,
}

impl JobSpec<'_> {
    /// The rules of the `podFailurePolicy`.
    pub fn failure_rules(&self) -> &[ExitRule<'_>] {
        self.pod_failure_policy.as_ref().and_then(|policy| policy.rules.as_deref()).unwrap_or_default()
    }

    /// Whether a rule of the `podFailurePolicy` keeps some failures from counting against the backoff limit.
    pub fn ignores_some_failures(&self) -> bool {
        self.failure_rules().iter().any(|rule| rule.action() == "Ignore")
    }

    /// The field that requires `restartPolicy: Never`, if the Job has one.
    pub fn forbids_on_failure(&self) -> Option<&'static str> {
        let per_index = self.backoff_limit_per_index.map(|_| "backoffLimitPerIndex");
        self.pod_failure_policy.as_ref().map(|_| "podFailurePolicy").or(per_index)
    }
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a pod failure policy")]
struct FailurePolicy<'a> {
    rules: Option<Vec<ExitRule<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a success policy")]
pub struct JobSuccessPolicy<'a> {
    pub rules: Option<Vec<SuccessRule<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a rule of a success policy")]
pub struct SuccessRule<'a> {
    succeeded_indexes: Option<Text<'a>>,
    succeeded_count: Option<i32>,
}

impl SuccessRule<'_> {
    /// How many pods must succeed to satisfy the rule.
    pub fn required_successes(&self) -> i64 {
        let ranges = || Indices::parse(Text::or_empty(&self.succeeded_indexes)).0.into_iter();
        let listed = || ranges().map(|range| i64::from(*range.end()) - i64::from(*range.start()) + 1).sum();
        self.succeeded_count.map_or_else(listed, i64::from)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a label selector")]
pub struct Selector {
    pub match_labels: Option<StringMap>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a Job's status")]
pub struct JobStatus<'a> {
    completed_indexes: Option<Text<'a>>,
    failed_indexes: Option<Text<'a>>,
}

/// Completion indices, as sorted ranges.
pub struct Indices(Vec<RangeInclusive<u32>>);

impl Indices {
    /// Reads a list such as `1,3-5`.
    fn parse(text: &str) -> Self {
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        Self(text.split(',').filter_map(range).collect())
    }

    /// Whether `index` is in one of the ranges.
    pub fn contains(&self, index: u32) -> bool {
        self.0.get(self.0.partition_point(|range| *range.end() < index)).is_some_and(|range| range.contains(&index))
    }
}

impl<'a> Job<'a> {
    /// The Job's pod template.
    pub fn template(&self) -> Option<&Pod<'a>> {
        self.spec.as_ref()?.template.as_ref()
    }

    /// Whether a JobSet created the Job. Such a Job inherits the JobSet's layout and is not a group by itself.
    pub fn is_in_job_set(&self) -> bool {
        self.template().is_some_and(|template| template.labels().has(keys::JOB_SET_NAME))
    }

    /// Whether Rollcall creates the Job's headless Service.
    pub fn needs_service(&self) -> bool {
        let spec = self.template().and_then(|template| template.spec.as_ref());
        !self.is_in_job_set() && spec.is_some_and(|spec| Text::or_empty(&spec.subdomain).is_empty())
    }

    /// The indices that have failed and will not be retried.
    pub fn failed(&self) -> Indices {
        Indices::parse(self.status.as_ref().map_or("", |status| Text::or_empty(&status.failed_indexes)))
    }

    /// The indices whose pods have succeeded.
    pub fn completed(&self) -> Indices {
        Indices::parse(self.status.as_ref().map_or("", |status| Text::or_empty(&status.completed_indexes)))
    }
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a JobSet")]
pub struct JobSet<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: Option<JobSetSpec<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a JobSet's spec")]
pub struct JobSetSpec<'a> {
    pub replicated_jobs: Option<Vec<ReplicatedJob<'a>>>,
    pub network: Option<Network<'a>>,
    pub startup_policy: Option<StartupPolicy<'a>>,
    pub coordinator: Option<Coordinator<'a>>,
    pub success_policy: Option<JobSetSuccessPolicy<'a>>,
    volume_claim_policies: Option<Vec<ClaimPolicy<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a success policy")]
pub struct JobSetSuccessPolicy<'a> {
    /// `All` or `Any`.
    pub operator: Option<Text<'a>>,
    /// An absent or empty list targets all replicated jobs.
    pub target_replicated_jobs: Option<Vec<Text<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a claim policy")]
struct ClaimPolicy<'a> {
    templates: Option<Vec<Claim<'a>>>,
}

/// An entry of `spec.replicatedJobs`. The template is boxed so that a long list of empty entries takes little memory.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a replicated job")]
pub struct ReplicatedJob<'a> {
    #[serde(default)]
    pub name: Text<'a>,
    pub replicas: Option<i32>,
    pub template: Option<Box<Job<'a>>>,
    pub depends_on: Option<Vec<Dependency<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", default, expecting = "a dependency")]
pub struct Dependency<'a> {
    pub name: Text<'a>,
    /// `Ready` or `Complete`.
    pub status: Text<'a>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a JobSet's network")]
pub struct Network<'a> {
    #[serde(rename = "enableDNSHostnames")]
    pub enable_dns_hostnames: Option<bool>,
    pub subdomain: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a startup policy")]
pub struct StartupPolicy<'a> {
    pub startup_policy_order: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase", expecting = "a coordinator")]
pub struct Coordinator<'a> {
    pub replicated_job: Text<'a>,
    pub job_index: u32,
    pub pod_index: u32,
}

impl<'a> JobSet<'a> {
    /// All replicated jobs, whether or not they opt in.
    pub fn replicated_jobs(&self) -> &[ReplicatedJob<'a>] {
        self.spec.as_ref().and_then(|spec| spec.replicated_jobs.as_deref()).unwrap_or_default()
    }

    /// The names of the JobSet's volume claim templates.
    pub fn claim_names(&self) -> Vec<&str> {
        let policies = self.spec.iter().flat_map(|spec| &spec.volume_claim_policies).flatten();
        policies.flat_map(|policy| &policy.templates).flatten().map(Claim::name).collect()
    }

    /// The JobSet's `spec.network`.
    pub fn network(&self) -> Option<&Network<'a>> {
        self.spec.as_ref()?.network.as_ref()
    }
}
