//! For preview: the group of a Job or a JobSet.

use super::{
    backoff, job, jobset,
    parent::{Parent, ParentKind},
    view::{Job, JobSet},
};
use crate::{
    base::text::count,
    kinds::interface::PlannedGroup,
    model::group::{self, Layout, Parts},
};
use serde::Deserialize;
use serde_json::Value;

/// Whether any pod template has a `rollcall.dev/` annotation. Mirrors the webhooks' match conditions.
pub fn opts_in(parent: &Value) -> bool {
    let job_opts_in = |job: &Value| {
        let annotations = job["spec"]["template"]["metadata"]["annotations"].as_object();
        annotations.is_some_and(|annotations| annotations.keys().any(|key| key.starts_with(group::keys::PREFIX)))
    };
    let mut replicated = parent["spec"]["replicatedJobs"].as_array().into_iter().flatten();
    job_opts_in(parent)
        || job_opts_in(&parent["spec"]["jobTemplate"])
        || replicated.any(|job| job_opts_in(&job["template"]))
}

/// One group, or none for an object that has no layout of its own.
pub fn groups<'a>(
    kind: &str,
    json: &'a Value,
    namespace: &'a str,
) -> serde_json::Result<Vec<Box<dyn PlannedGroup + 'a>>> {
    let view = match ParentKind::named(kind) {
        Some(ParentKind::JobSet) => View::JobSet(Box::deserialize(json)?),
        _ => View::Job(Box::deserialize(json)?),
    };
    let parent = view.parent(namespace);
    let is_group = !parent.lacks_layout() && !matches!(&view, View::Job(job) if job.is_in_job_set());
    match parent.parts() {
        Some(parts) if is_group => Ok(vec![Box::new(PlannedJobGroup { json, view, namespace, parts })]),
        _ => Ok(Vec::new()),
    }
}

enum View<'a> {
    Job(Box<Job<'a>>),
    JobSet(Box<JobSet<'a>>),
}

impl View<'_> {
    fn parent<'s>(&'s self, namespace: &'s str) -> Parent<'s> {
        match self {
            Self::Job(job) => job::parent(job, namespace),
            Self::JobSet(job_set) => jobset::parent(job_set, namespace),
        }
    }
}

struct PlannedJobGroup<'a> {
    json: &'a Value,
    view: View<'a>,
    namespace: &'a str,
    parts: Parts,
}

impl PlannedJobGroup<'_> {
    fn parent(&self) -> Parent<'_> {
        self.view.parent(self.namespace)
    }
}

impl PlannedGroup for PlannedJobGroup<'_> {
    fn title(&self) -> String {
        let pods = count(self.parts.size().get(), "pod");
        match self.view {
            View::Job(_) => format!("1 group of {pods}"),
            View::JobSet(_) => {
                let jobs: u32 = self.parts.list().iter().map(|part| part.replicas.get()).sum();
                format!("1 group of {pods}, in {}", count(jobs, "Job"))
            }
        }
    }

    fn note(&self) -> Option<String> {
        backoff::describe(&self.parent())
    }

    fn layout(&self) -> Option<Layout> {
        Some(Layout::of_parts(self.parts.clone()))
    }

    fn size_field(&self) -> String {
        self.parent().kind.size_field().to_owned()
    }

    fn pod(&self, index: u32) -> Option<Value> {
        let parent = self.parent();
        let (pod, template) = parent.pod(&self.parts, index)?;
        let mut pod = pod.to_json(self.json.pointer(template.pod_pointer().as_str())?, parent.claims.iter().copied());
        if parent.kind == ParentKind::JobSet {
            pod["spec"]["restartPolicy"] = template.restart_policy().into();
        }
        Some(pod)
    }

    fn slots(&self, index: u32) -> u32 {
        self.parent().pod(&self.parts, index).map_or(1, |(_, template)| template.pod.slots())
    }
}
