//! The pods and the files that an admitted object would produce.

use super::{
    admit::unexpected,
    files,
    input::Input,
    pods::{self, Admission},
    report::{Assessment, GroupReport},
    rows::{Row, Rows},
    siblings::Siblings,
};
use crate::{
    base::{settings::Settings, text::count},
    inject::files::{Files, Roster, RosterEntry},
    kinds::{
        self, PlannedGroup,
        mpijob::{MPIJob, Role},
    },
    model::{
        group::{Member, Ranks},
        pod::Pod,
        review::DecodeError,
    },
};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;

/// The limit on listed pods. Each one costs an admission, and its row is held in memory.
const MAX_PODS: usize = 20_000;

/// Builds the group reports of one object, and adds any problems that it finds to that object's assessment.
pub struct Groups<'a> {
    pub input: &'a Input,
    pub settings: &'a Settings,
    pub rows: Rows,
    pub namespace: &'a str,
    pub assessment: &'a mut Assessment,
}

impl<'a> Groups<'a> {
    pub fn of(mut self, kind: &str, object: &Value) -> Result<Vec<GroupReport>, DecodeError> {
        if let Some(workload) = kinds::of_parent(kind) {
            let planned = workload.planned_groups(kind, object, self.namespace).map_err(unexpected)?;
            return planned.iter().map(|group| self.planned_group(group.as_ref())).collect();
        }
        match kind {
            "Pod" => {
                let row = Row::of(object, self.namespace, None).map_err(unexpected)?;
                Ok(vec![GroupReport { title: None, note: None, rows: Vec::from_iter(row), files: None }])
            }
            "MPIJob" => Ok(vec![self.mpi_job(&MPIJob::deserialize(object).map_err(unexpected)?)?]),
            _ => Ok(Vec::new()),
        }
    }

    fn mpi_job(&mut self, job: &MPIJob) -> Result<GroupReport, DecodeError> {
        let title = format!("{} with {} each", count(job.spec.num_workers, "worker"), count(job.slots(), "slot"));
        let files = job.files().and_then(|templates| self.files(&templates, &job.name_any(), job.roster_entries()));

        for role in [Role::Launcher, Role::Worker] {
            let pod = pods::of_mpi_job(job, role, self.settings)?;
            self.siblings().check_env_from(job.template(role), &pod, &mut self.assessment.findings);
            if role == Role::Worker {
                self.siblings().check_subdomain(&job.name_any(), &pod, &mut self.assessment.findings);
            }
        }
        Ok(GroupReport { title: Some(title), note: None, rows: Vec::new(), files })
    }

    fn planned_group(&mut self, group: &dyn PlannedGroup) -> Result<GroupReport, DecodeError> {
        let leader_json = group.pod(0).unwrap_or_default();
        let leader_pod = Pod::deserialize(&leader_json).unwrap_or_default();
        let leader = kinds::member(leader_pod.meta(self.namespace));

        let launcher = leader.as_ref().filter(|leader| leader.is_launcher());
        let rows = self.rows(group, launcher.map(|launcher| launcher.options.ranks))?;
        let files = leader.and_then(|leader| self.group_files(group, &leader));
        Ok(GroupReport { title: Some(group.title()), note: group.note(), rows, files })
    }

    fn siblings(&self) -> Siblings<'a> {
        Siblings { input: self.input, namespace: self.namespace }
    }

    /// Admits each pod that is to be shown, until one is denied.
    fn rows(&mut self, group: &dyn PlannedGroup, mpi_ranks: Option<Ranks>) -> Result<Vec<Row>, DecodeError> {
        let indices = group.layout().into_iter().flat_map(|layout| self.rows.indices(&layout));
        let indices: Vec<u32> = indices.take(MAX_PODS + 1).collect();
        if indices.len() > MAX_PODS {
            return Err(DecodeError {
                path: format!("request.object.{}", group.size_field()),
                problem: format!("over {MAX_PODS} pods cannot be listed: leave out --all and --output"),
            });
        }

        let edges: Vec<u32> = group.layout().into_iter().flat_map(|layout| Rows::Edges.indices(&layout)).collect();
        let mut rows = Vec::new();
        let mut edge_pods = Vec::new();
        for (index, planned) in indices.into_iter().filter_map(|index| Some((index, group.pod(index)?))) {
            let admitted = match pods::admit(planned.clone(), self.namespace, self.settings)? {
                Admission::Admitted(pod) => pod,
                Admission::Denied(assessment) => {
                    self.assessment.findings.warn(assessment.to_string().trim());
                    break;
                }
            };
            rows.extend(Row::of(&admitted, self.namespace, mpi_ranks).map_err(unexpected)?);
            if edges.contains(&index) {
                self.siblings().check_env_from(&planned, &admitted, &mut self.assessment.findings);
                edge_pods.push(admitted);
            }
        }
        self.siblings().check_services(&edge_pods, &mut self.assessment.findings);
        Ok(rows)
    }

    fn group_files(&mut self, planned: &dyn PlannedGroup, leader: &Member<'_>) -> Option<Files> {
        let templates = leader.options.files?;
        let group = &leader.group;
        let members =
            (0..group.layout.size.get()).map(|index| RosterEntry::in_group(group, index, planned.slots(index)));
        self.files(templates, group.name, members.collect())
    }

    /// Renders the files of the ConfigMap `templates`. Admission cannot read that ConfigMap, but preview can report
    /// errors in it.
    fn files(&mut self, templates: &str, job: &str, members: Vec<RosterEntry>) -> Option<Files> {
        let namespace = self.namespace;
        let Some(config_map) = self.input.find("ConfigMap", namespace, templates) else {
            self.assessment.findings.warn(format_args!(
                "ConfigMap {namespace}/{templates} is not among the inputs, so its files are not shown"
            ));
            return None;
        };
        let roster = Roster::new(job, namespace, members.into_iter().map(files::as_if_running).collect());
        match files::render(templates, config_map, &roster) {
            Ok(rendered) => {
                rendered.warnings.iter().for_each(|warning| self.assessment.findings.warn(warning));
                Some(rendered.files)
            }
            Err(problem) => {
                self.assessment.errors.push(problem);
                None
            }
        }
    }
}
