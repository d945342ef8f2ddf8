//! Admission without a cluster: the webhook's own routes, fed from files.

mod files;
mod input;
mod report;
mod rows;

pub use input::{Error, Input};
pub use rows::Rows;

use crate::{
    admission::{
        ROUTES, Route, Unreadable,
        set::{self, Blueprint, DisaggregatedSet, LeaderWorkerSet, Stamped},
    },
    api::mpijob::MPIJob,
    files::{Entry, Files},
    findings::Findings,
    group::{Member, Options, Tags},
    pod::Pod,
    settings::Settings,
};
use input::Document;
use kube::ResourceExt;
use report::{Group, Report, Verdict};
use rows::Row;
use serde::Deserialize;
use serde_json::{Value, json};

/// Every pod that is shown is also held in memory.
const MOST_PODS: usize = 20_000;

pub struct Preview<'a> {
    pub input: &'a Input,
    pub settings: Settings,
    pub rows: Rows,
}

impl Preview<'_> {
    /// A report for each object that Rollcall admits. Other kinds are skipped.
    pub fn run(&self) -> Result<Vec<Report>, Error> {
        let report = |document: &Document| {
            let is_review = document.object["kind"] == "AdmissionReview";
            self.report(request(document)).map_err(|Unreadable { path, problem }| {
                document
                    .error(if is_review { &path } else { path.strip_prefix("request.object.").unwrap_or("") }, problem)
            })
        };
        self.input.documents.iter().filter_map(|document| report(document).transpose()).collect()
    }

    fn report(&self, mut request: Value) -> Result<Option<Report>, Unreadable> {
        let subject = if request["object"].is_null() { &request["oldObject"] } else { &request["object"] };
        let kind = text(&subject["kind"]).or(text(&request["kind"]["kind"])).unwrap_or_default().to_owned();
        let routes = routes(&kind, text(&subject["apiVersion"]))?;
        if routes.is_empty() {
            return Ok(None);
        }
        let namespace =
            text(&subject["metadata"]["namespace"]).or(text(&request["namespace"])).unwrap_or_default().to_owned();
        let mut verdict = Verdict::new(&kind, &namespace, text(&subject["metadata"]["name"]).unwrap_or_default());

        self.admit(&routes, &mut request, &mut verdict)?;
        let object = request["object"].take();
        let groups = if verdict.is_denial() || object.is_null() {
            Vec::new()
        } else {
            self.groups(&kind, object, &namespace, &mut verdict)?
        };
        Ok(Some(Report { verdict, groups }))
    }

    /// Sends the request through its kind's mutator and validator, as the API server would.
    fn admit(&self, routes: &[&Route], request: &mut Value, verdict: &mut Verdict) -> Result<(), Unreadable> {
        for route in routes {
            let judged = route.judge(&format!(r#"{{"request":{request}}}"#), &self.settings)?;
            judged.warnings.into_iter().for_each(|warning| verdict.findings.warn(warning));
            if let Some(denial) = judged.denial {
                verdict.reasons = denial.reasons;
                break;
            }
            judged.patch.apply(&mut request["object"]).map_err(unreadable)?;
        }
        Ok(())
    }

    fn groups(
        &self,
        kind: &str,
        object: Value,
        namespace: &str,
        verdict: &mut Verdict,
    ) -> Result<Vec<Group>, Unreadable> {
        match kind {
            "Pod" => Ok(vec![Group {
                rows: vec![Row::of(object, namespace, None).map_err(unreadable)?],
                ..Group::default()
            }]),
            "LeaderWorkerSet" => {
                let set = LeaderWorkerSet::deserialize(&object).map_err(unreadable)?;
                Ok(vec![self.first_group(&Blueprint::of(&set, namespace), &object, "", verdict)?])
            }
            "DisaggregatedSet" => {
                let set = DisaggregatedSet::deserialize(&object).map_err(unreadable)?;
                let roles =
                    set::roles(&set, namespace, 0).zip(object["spec"]["roles"].as_array().into_iter().flatten());
                roles
                    .map(|(set, role)| self.first_group(&set, role, &format!("role {}: ", set.named_by.1), verdict))
                    .collect()
            }
            "MPIJob" => {
                let job = MPIJob::deserialize(&object).map_err(unreadable)?;
                let title = format!(
                    "{} with {} each",
                    report::count(job.spec.num_workers, "worker"),
                    report::count(job.slots(), "slot")
                );
                let files = job
                    .files()
                    .map(|template| self.files(template, &job.name_any(), namespace, job.entries(), verdict));
                Ok(vec![Group { title: Some(title), rows: Vec::new(), files: files.flatten() }])
            }
            _ => Ok(Vec::new()),
        }
    }

    fn first_group(
        &self,
        set: &Blueprint<'_>,
        source: &Value,
        role: &str,
        verdict: &mut Verdict,
    ) -> Result<Group, Unreadable> {
        let indices: Vec<_> =
            set.layout().into_iter().flat_map(|layout| self.rows.indices(layout)).take(MOST_PODS + 1).collect();
        if indices.len() > MOST_PODS {
            let path = format!("request.object.{}", set.field("spec.leaderWorkerTemplate.size"));
            return Err(Unreadable {
                path,
                problem: format!("over {MOST_PODS} pods cannot be listed: leave out --all and --output"),
            });
        }
        let routes = routes("Pod", None)?;
        let leader = set.template(0).map(|(_, leader)| Options::parse(leader.annotations(), &mut Findings::default()));
        let mpi_ranks = leader.filter(|leader| leader.mpi).map(|leader| leader.ranks);
        let mut rows = Vec::new();
        for pod in indices.into_iter().filter_map(|index| set.pod(0, index)) {
            let mut request =
                create(as_created(&pod, &source["spec"]["leaderWorkerTemplate"][pod.template]), set.namespace);
            // The set's validator has already passed on its pods' warnings.
            let mut own = Verdict::new("Pod", set.namespace, pod.naming().name);
            self.admit(&routes, &mut request, &mut own)?;
            if own.is_denial() {
                verdict.findings.warn(own.to_string().trim());
                break;
            }
            rows.push(Row::of(request["object"].take(), set.namespace, mpi_ranks).map_err(unreadable)?);
        }
        Ok(Group { title: Some(format!("{role}{}", report::shape(set))), rows, files: self.group_files(set, verdict) })
    }

    fn group_files(&self, set: &Blueprint<'_>, verdict: &mut Verdict) -> Option<Files> {
        let pod = set.pod(0, 0)?;
        let leader = Member::parse(pod.naming(), &mut Findings::default())?;
        let template = leader.options.files?;
        let entry =
            |index: u32| Entry::in_group(&leader, index, set.template(index).map_or(1, |(_, pod)| Pod::slots(pod)));
        self.files(template, leader.leader, set.namespace, (0..leader.layout.size.get()).map(entry).collect(), verdict)
    }

    /// Admission cannot see a template, but whoever previews one wants to know that it is broken.
    fn files(
        &self,
        template: &str,
        job: &str,
        namespace: &str,
        members: Vec<Entry>,
        verdict: &mut Verdict,
    ) -> Option<Files> {
        let rendered = files::render(self.input, template, job, namespace, members);
        if rendered.is_none() {
            verdict.findings.warn(format_args!(
                "ConfigMap {namespace}/{template} is not among the inputs, so its files are not shown"
            ));
        }
        rendered?.map_err(|problem| verdict.template_problems.push(problem)).ok()
    }
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// For a failure that the routes would have met first.
fn unreadable(error: impl std::error::Error) -> Unreadable {
    Unreadable { path: String::new(), problem: error.to_string() }
}

/// The routes for a kind, of which there are none when it is not Rollcall's to judge.
fn routes(kind: &str, api_version: Option<&str>) -> Result<Vec<&'static Route>, Unreadable> {
    let routes: Vec<_> = ROUTES.iter().filter(|route| route.kind.name.eq_ignore_ascii_case(kind)).collect();
    let Some(ours) = routes.first().map(|route| &route.kind) else { return Ok(routes) };
    let unreadable = |field: &str, right: &str| Unreadable {
        path: format!("request.object.{field}"),
        problem: format!("did you mean {right}?"),
    };
    match api_version.unwrap_or(ours.api_version) {
        other if is_another_projects(other, ours.api_version) => Ok(Vec::new()),
        // Skipping a typo would look like success.
        other if other != ours.api_version => Err(unreadable("apiVersion", ours.api_version)),
        _ if kind != ours.name => Err(unreadable("kind", ours.name)),
        _ => Ok(routes),
    }
}

/// Kubeflow has an MPIJob too. A custom resource's group is taken for a typo only if it begins or ends as ours does.
fn is_another_projects(api_version: &str, ours: &str) -> bool {
    let (our_project, our_rest) = ours.split_once('.').unwrap_or_default();
    api_version.split_once('.').is_some_and(|(project, rest)| project != our_project && rest != our_rest)
}

/// The request that the document holds, or that applying it would cause.
fn request(document: &Document) -> Value {
    let mut object = document.object.clone();
    if object["kind"] == "AdmissionReview" {
        return object["request"].take();
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.insert("namespace".to_owned(), document.namespace.clone().into());
        if let Some(name) = metadata.get("generateName").and_then(text).map(|prefix| format!("{prefix}xxxxx")) {
            metadata.entry("name").or_insert(name.into());
        }
    }
    create(object, &document.namespace)
}

fn create(object: Value, namespace: &str) -> Value {
    json!({"uid": "preview", "operation": "CREATE", "namespace": namespace, "object": object})
}

/// The pod as the StatefulSet controller would send it.
fn as_created(pod: &Stamped<'_>, template: &Value) -> Value {
    let naming = pod.naming();
    let merged = |field: &str, tags: &Tags<'_>| {
        let mut all = template["metadata"][field].as_object().cloned().unwrap_or_default();
        all.extend(tags.iter().map(|(key, value)| (key.to_owned(), value.into())));
        all
    };
    let mut spec = template["spec"].as_object().cloned().unwrap_or_default();
    spec.extend(
        [("hostname", naming.name), ("subdomain", naming.subdomain)].map(|(key, value)| (key.to_owned(), value.into())),
    );
    let (labels, annotations) = (merged("labels", naming.labels), merged("annotations", naming.annotations));
    let metadata =
        json!({"name": naming.name, "namespace": naming.namespace, "labels": labels, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}
