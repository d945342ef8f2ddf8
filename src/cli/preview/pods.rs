//! The pods of admitted objects. Each pod is built on demand and then dropped, because every pod of a TPU slice lists
//! all the others, and together they can fill gigabytes.

use super::{
    admit::{Request, routes_for, unexpected},
    report::{Admitted, Assessment, Report},
    rows::Rows,
};
use crate::{
    base::settings::Settings,
    kinds::{
        self, PlannedGroup,
        mpijob::{MPIJob, Role},
    },
    model::review::DecodeError,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};
use serde_json::{Value, json};

/// The result of admitting a pod.
pub enum Admission {
    Admitted(Value),
    Denied(Assessment),
}

/// Sends a pod that its controller would create through the routes for pods.
pub fn admit(pod: Value, namespace: &str, settings: &Settings) -> Result<Admission, DecodeError> {
    let request = Request::create(pod, namespace);
    // The pod gets a separate assessment, because the parent's validator has already reported its pods' warnings.
    let mut assessment = Assessment::new("Pod", namespace, request.name());
    Ok(match request.admit(&routes_for("Pod", None)?, settings, &mut assessment)? {
        Some(pod) => Admission::Admitted(pod),
        None => Admission::Denied(assessment),
    })
}

/// The first pod that an MPIJob would have in this `role`.
pub fn of_mpi_job(job: &MPIJob, role: Role, settings: &Settings) -> Result<Value, DecodeError> {
    let agent_image = settings.agent_image.as_deref().unwrap_or_default();
    let mut pod = job.wired_template(role, agent_image).map_err(unexpected)?;
    let name = format!("{}-{}-0", job.name_any(), role.as_str());
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}));
    Ok(pod)
}

// Errors are ignored here, because building the report has already hit and reported each of them.
impl Admitted {
    /// A representative sample of the object's pods.
    pub fn samples<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = Value> {
        let job = if self.kind == "MPIJob" { MPIJob::deserialize(&self.object).ok() } else { None };
        let of_job =
            job.into_iter().flat_map(|job| [Role::Launcher, Role::Worker].map(|role| of_mpi_job(&job, role, settings)));
        of_job.flatten().chain(self.pods(Rows::Edges, settings))
    }

    /// The object itself if it is a pod. Otherwise these `rows` of each of its groups, stopping at the first denied
    /// pod.
    fn pods<'a>(&'a self, rows: Rows, settings: &'a Settings) -> impl Iterator<Item = Value> {
        let Self { kind, namespace, object } = self;
        let itself = (kind == "Pod").then(|| object.clone());
        let groups = kinds::of_parent(kind).and_then(|found| found.planned_groups(kind, object, namespace).ok());
        let of_group = move |group: Box<dyn PlannedGroup + 'a>| {
            let indices = group.layout().into_iter().flat_map(move |layout| rows.indices(&layout));
            indices.filter_map(move |index| group.pod(index)).map_while(|pod| match admit(pod, namespace, settings) {
                Ok(Admission::Admitted(pod)) => Some(pod),
                Ok(Admission::Denied(_)) | Err(_) => None,
            })
        };
        itself.into_iter().chain(groups.into_iter().flatten().flat_map(of_group))
    }
}

/// Serializes as a `List` of every pod of the `reports`.
pub struct PodList<'a> {
    pub reports: &'a [Report],
    pub settings: &'a Settings,
}

struct Items<'a>(&'a PodList<'a>);

impl Serialize for PodList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_struct("List", 3)?;
        list.serialize_field("apiVersion", "v1")?;
        list.serialize_field("items", &Items(self))?;
        list.serialize_field("kind", "List")?;
        list.end()
    }
}

impl Serialize for Items<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let PodList { reports, settings } = self.0;
        let objects = reports.iter().filter_map(|report| report.admitted.as_ref());
        serializer.collect_seq(objects.flat_map(|object| object.pods(Rows::All, settings)))
    }
}
