//! The common form of a Job and a JobSet: a list of templates, each of which describes some Jobs and their pods.

use super::{
    keys,
    view::{Job, JobSpec},
};
use crate::{
    base::{names, tags::Tags, text::Text},
    kinds::planned_pod::PlannedPod,
    model::{
        group::{self, Options, Part, Parts},
        pod::{Metadata, Pod, Spec},
    },
};
use json_patch::jsonptr::PointerBuf;
use std::{fmt::Display, num::NonZeroU32};

/// The maximum number of templates that can opt in, in one parent. Each of them stores the layout of the whole group.
pub const MAX_PARTS: usize = 64;

/// Which of the two kinds a parent is.
#[derive(Clone, Copy, PartialEq)]
pub enum ParentKind {
    Job,
    JobSet,
}

/// A Job or a JobSet.
pub struct Parent<'a> {
    pub kind: ParentKind,
    /// Empty until the API server has generated it, which is after the mutator and before the validator.
    pub name: &'a str,
    pub namespace: &'a str,
    pub annotations: &'a Tags<'a>,
    /// The subdomain with which the parent's controller overrides that of the templates.
    pub subdomain: Option<&'a str>,
    /// The names of the volumes that the parent's controller adds from claim templates.
    pub claims: Vec<&'a str>,
    pub templates: Vec<JobTemplate<'a>>,
}

/// A Job, or a replicated job.
#[derive(Clone, Copy)]
pub struct JobTemplate<'a> {
    /// The position in `spec.replicatedJobs`, or `None` for a Job.
    pub position: Option<usize>,
    /// Empty for a Job.
    pub name: &'a str,
    pub replicas: i32,
    pub annotations: &'a Tags<'a>,
    pub spec: &'a JobSpec<'a>,
    pub pod: &'a Pod<'a>,
}

impl ParentKind {
    /// The kind's name, which is also the value of the label [`keys::KIND`].
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Job => "Job",
            Self::JobSet => "JobSet",
        }
    }

    /// The kind with this name.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Job, Self::JobSet].into_iter().find(|kind| kind.as_str() == name)
    }

    /// The name of one Job of the `parent`.
    pub fn job_name(self, parent: &str, replicated_job: &str, job_index: u32) -> String {
        match self {
            Self::Job => parent.to_owned(),
            Self::JobSet => format!("{parent}-{replicated_job}-{job_index}"),
        }
    }

    /// The path of the field that gives the group its size.
    pub fn size_field(self) -> &'static str {
        match self {
            Self::Job => "spec.completions",
            Self::JobSet => "spec.replicatedJobs",
        }
    }
}

impl<'a> JobTemplate<'a> {
    /// `None` when `job` has no pod template.
    pub fn new(job: &'a Job<'a>, position: Option<usize>, name: &'a str, replicas: i32) -> Option<Self> {
        let annotations = job.metadata.as_ref().map_or(Tags::EMPTY, Metadata::annotations);
        Some(Self { position, name, replicas, annotations, spec: job.spec.as_ref()?, pod: job.template()? })
    }

    /// The full path of a field of the Job's spec, for use in messages.
    pub fn field(&self, path: impl Display) -> String {
        match self.position {
            Some(position) => format!("spec.replicatedJobs[{position}].template.spec.{path}"),
            None => format!("spec.{path}"),
        }
    }

    /// The JSON pointer to the pod template.
    pub fn pod_pointer(&self) -> PointerBuf {
        match self.position.map(|position| position.to_string()) {
            Some(at) => PointerBuf::from_tokens(["spec", "replicatedJobs", &at, "template", "spec", "template"]),
            None => PointerBuf::from_tokens(["spec", "template"]),
        }
    }

    /// Whether the user has put a `rollcall.dev/` annotation on the pod template.
    pub fn opts_in(&self) -> bool {
        self.pod.annotations().iter().any(|(key, _)| group::keys::opts_in(key))
    }

    /// The options in the pod template's annotations. Invalid values are reported when the pods are validated.
    pub fn options(&self) -> Options<'a> {
        Options::of(self.pod.annotations())
    }

    /// The layout that the mutating webhook has written onto the pod template.
    pub fn layout(&self) -> Option<&'a str> {
        self.pod.annotations().get(group::keys::LAYOUT)
    }

    /// The Job's `completionMode`. JobSet's default differs from Kubernetes'.
    pub fn completion_mode(&self) -> &'a str {
        match Text::or_empty(&self.spec.completion_mode) {
            "" if self.position.is_some() => "Indexed",
            "" => "NonIndexed",
            mode => mode,
        }
    }

    /// The pods' `restartPolicy`. Only a JobSet has a default.
    pub fn restart_policy(&self) -> &'a str {
        match self.pod.spec.as_ref().map_or("", |spec| Text::or_empty(&spec.restart_policy)) {
            "" if self.position.is_some() => "OnFailure",
            policy => policy,
        }
    }

    /// The Job's `parallelism`, with Kubernetes' default.
    pub fn parallelism(&self) -> i32 {
        self.spec.parallelism.unwrap_or(1)
    }

    /// The Job's `completions`. Kubernetes has a default only if `parallelism` is absent too.
    pub fn completions(&self) -> Option<i32> {
        self.spec.completions.or(self.spec.parallelism.is_none().then_some(1))
    }

    /// Whether the template creates exactly one pod.
    pub fn is_one_pod(&self) -> bool {
        self.replicas == 1 && self.parallelism() == 1
    }

    /// Whether the template's pods request TPUs.
    pub fn wants_tpus(&self) -> bool {
        self.pod.spec.as_ref().is_some_and(Spec::wants_tpus)
    }

    /// The members that the template adds to the group. `None` unless the template opts in and creates pods.
    pub fn part(&self) -> Option<Part> {
        let positive = |number: i32| NonZeroU32::new(number.try_into().ok()?);
        let replicas = positive(self.replicas)?;
        let width = positive(self.completions()?)?;
        self.opts_in().then(|| Part { name: self.name.to_owned(), replicas, width, tpus: self.wants_tpus() })
    }
}

impl<'a> Parent<'a> {
    /// A parent in `namespace` with this `metadata`, which does not override its templates' subdomain.
    pub fn new(
        kind: ParentKind,
        metadata: Option<&'a Metadata<'a>>,
        namespace: &'a str,
        templates: Vec<JobTemplate<'a>>,
    ) -> Self {
        let name = metadata.map_or("", Metadata::name);
        let annotations = metadata.map_or(Tags::EMPTY, Metadata::annotations);
        Self { kind, name, namespace, annotations, subdomain: None, claims: Vec::new(), templates }
    }

    /// The templates whose pods form the group, in order.
    pub fn members(&self) -> impl Iterator<Item = &JobTemplate<'a>> {
        self.templates.iter().filter(|template| template.part().is_some())
    }

    /// The templates that create workers. The leader's template is included unless it creates only one pod.
    pub fn workers(&self) -> impl Iterator<Item = &JobTemplate<'a>> {
        self.members().skip(usize::from(self.members().next().is_some_and(JobTemplate::is_one_pod)))
    }

    /// The index of the group's head.
    pub fn head(&self) -> u32 {
        let workers: Vec<Options<'_>> = self.workers().map(JobTemplate::options).collect();
        self.members().next().map_or(0, |leader| leader.options().head_with(&workers))
    }

    /// The parts of the group. `None` if there are no members, or more than a group can have.
    pub fn parts(&self) -> Option<Parts> {
        let list: Vec<Part> = self.templates.iter().filter_map(JobTemplate::part).take(MAX_PARTS + 1).collect();
        if list.len() > MAX_PARTS { None } else { Parts::new(list) }
    }

    /// Whether the parent opts in but has no layout, which happens when it was stored while Rollcall was not installed.
    pub fn lacks_layout(&self) -> bool {
        self.templates.iter().any(JobTemplate::opts_in) && self.templates.iter().all(|found| found.layout().is_none())
    }

    /// The pod with this `index` in the group that consists of `parts`, and its template.
    pub fn pod(&self, parts: &Parts, index: u32) -> Option<(PlannedPod<'a>, &JobTemplate<'a>)> {
        let place = parts.position(index)?;
        let template = self.members().nth(place.earlier.len())?;
        let job = self.kind.job_name(self.name, template.name, place.replica);
        let mut pod = pod_of_job(&job, template.pod, self.namespace, place.position);
        if let Some(subdomain) = self.subdomain {
            subdomain.clone_into(&mut pod.subdomain);
        }
        if self.kind == ParentKind::JobSet {
            pod.labels.set(keys::JOB_SET_NAME, self.name);
            pod.labels.set(keys::REPLICATED_JOB, template.name);
            pod.labels.set(keys::JOB_INDEX, place.replica.to_string());
            for key in [keys::EXCLUSIVE_TOPOLOGY, keys::NODE_SELECTOR_STRATEGY] {
                if let Some(value) = template.annotations.get(key).or(self.annotations.get(key)) {
                    pod.annotations.set(key, value);
                }
            }
        }
        Some((pod, template))
    }
}

/// The pod that Kubernetes creates from the `template` of an Indexed `job`, for this completion index, with the
/// subdomain that admission gives it.
pub fn pod_of_job<'a>(job: &str, template: &Pod<'a>, namespace: &'a str, completion_index: u32) -> PlannedPod<'a> {
    let hostname = format!("{job}-{completion_index}");
    // `xxxxx` is a placeholder for the random suffix that the API server generates.
    let mut pod = PlannedPod::of(template, namespace, format!("{hostname}-xxxxx"), hostname);
    if pod.subdomain.is_empty() {
        pod.subdomain = names::job_service(job).into_owned();
    }
    pod
}
