//! What an MPIJob and a group have in common: members, some of which have a pod, and the objects that list them.

use crate::{
    cache::{Kind, Object, PodSummary},
    files::{self, Roster, RosterEntry},
    gate::Gate,
    launcher::{self, objects::Host},
    names::digest,
    reconcile::plan::{Action, FilesRequest, Observed, Refresh, Wanted, Watch},
};
use serde_json::json;
use std::rc::Rc;

/// The ConfigMaps that hold users' templates.
pub const TEMPLATES: Watch = Watch::Labelled(Kind::CONFIG_MAP, "rollcall.dev/template=true,!rollcall.dev/controller");

/// A member, and its live pod if it has one.
pub struct LiveMember<'a> {
    pub entry: RosterEntry,
    object: Option<&'a Rc<Object>>,
    /// Whether its pod has succeeded, so that it will have no other.
    pub has_finished: bool,
}

impl<'a> LiveMember<'a> {
    /// `found` must be proven to belong to the job. It is left out if it has ended or is being deleted.
    pub fn new(mut entry: RosterEntry, found: Option<&'a Rc<Object>>) -> Self {
        let object = found.filter(|object| object.live_pod().is_some());
        if let Some(pod) = object.and_then(|object| object.pod()) {
            entry.ip = pod.ips.first().cloned();
            entry.node.clone_from(&pod.node);
            entry.ready = pod.is_ready;
        }
        // A StatefulSet's pod can succeed too, but only on its way out.
        let has_finished =
            found.is_some_and(|found| !found.is_deleting && found.pod().is_some_and(|pod| pod.has_succeeded));
        Self { entry, object, has_finished }
    }

    /// The member's live pod.
    pub fn pod(&self) -> Option<&'a PodSummary> {
        self.object?.pod()
    }

    /// That pod as an object.
    pub fn object(&self) -> Option<&'a Object> {
        self.object.map(Rc::as_ref)
    }

    /// That object, for a plan to keep.
    pub fn shared_object(&self) -> Option<Rc<Object>> {
        self.object.cloned()
    }

    /// Says where the member is, for someone who waits for it.
    pub fn describe(&self) -> String {
        let name = &self.entry.name;
        match self.pod().map(|pod| &pod.obstacle) {
            Some(Some(obstacle)) => format!("{name}: {obstacle}"),
            Some(None) => format!("{name} is starting"),
            None if self.has_finished => format!("{name} has finished"),
            None => format!("{name} does not exist yet"),
        }
    }

    fn host(&self) -> Host<'_> {
        let pod = self.object.map(|object| object.key.name.as_str());
        Host { name: &self.entry.name, pod, slots: self.entry.slots, is_running: self.is_running() }
    }

    fn is_running(&self) -> bool {
        self.pod().is_some_and(|pod| pod.is_running)
    }
}

/// How far who must have come.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Every member has come as far as it can without the others, or has finished.
    Present,
    /// Every worker runs.
    Running,
    /// Every worker is ready.
    Ready,
}

/// All members of one job.
pub struct Members<'a> {
    pub observed: &'a Observed<'a>,
    /// The prefix of the job's objects.
    pub job: &'a str,
    /// In the order of their indices.
    pub all: Vec<LiveMember<'a>>,
    /// The index of the first worker: 1 in a group, whose leader is a member too, and 0 in an MPIJob.
    pub first_worker: usize,
}

impl<'a> Members<'a> {
    /// Describes those that have not reached `goal`, or is `None` when all have.
    pub fn waiting_for(&self, goal: Goal) -> Option<String> {
        let (awaited, words) = match goal {
            Goal::Present => (self.all.as_slice(), "members to be present"),
            Goal::Running => (self.workers(), "workers to be running"),
            Goal::Ready => (self.workers(), "workers to be ready"),
        };
        let has_arrived = |member: &LiveMember<'_>| match goal {
            Goal::Present => member.has_finished || member.pod().is_some_and(PodSummary::is_present),
            Goal::Running => member.is_running(),
            Goal::Ready => member.entry.ready,
        };
        let late: Vec<_> = awaited.iter().filter(|member| !has_arrived(member)).collect();
        let example = most_telling(&late)?.describe();
        Some(format!("waiting for {} of {} {words}; {example}", late.len(), awaited.len()))
    }

    /// The Role for the live workers. It goes first in a plan, so that nothing can keep it from being narrowed.
    pub fn role(&self) -> Wanted {
        let pods: Vec<&str> = self.workers().iter().filter_map(|worker| Some(&*worker.object?.key.name)).collect();
        Wanted::new(launcher::objects::role(self.job, &pods))
    }

    /// The binding of that Role to the launcher's `account`.
    pub fn binding(&self, account: &str) -> Wanted {
        Wanted::new(launcher::objects::binding(self.job, &self.observed.root.key.namespace, account))
    }

    /// The host files, for the members from the index `first_rank` on. They list those that have no pod too: with a
    /// host left out, `mpirun` would run on the rest and report success. `launcher` is the UID that the launcher waits
    /// to read there, unless it has no pod.
    pub fn host_files(&self, first_rank: usize, launcher: Option<&str>) -> Wanted {
        let hosts: Vec<Host<'_>> = self.all.iter().skip(first_rank).map(LiveMember::host).collect();
        // Running, and not Ready: a worker's readiness may depend on `mpirun`.
        let waiting = self.waiting_for(Goal::Running);
        let ready = Vec::from_iter(if waiting.is_none() { launcher } else { None });
        let gate = Gate { ready, waiting, ..Gate::default() };
        let local = self.leader().map_or(self.job, |leader| &leader.entry.name);
        Wanted::new(launcher::objects::host_files(self.job, local, &hosts, &gate))
    }

    /// The templates in the ConfigMap `source`, and the roster to render them with.
    pub fn files_request(&self, source: &str) -> FilesRequest {
        let root = &self.observed.root.key;
        let config_map = self.observed.follow(root.neighbour(Kind::CONFIG_MAP, source)).map(|found| found.json());
        let entries = self.all.iter().map(|member| member.entry.clone()).collect();
        FilesRequest {
            source: source.to_owned(),
            templates: files::templates(source, config_map.as_ref()),
            roster: Roster::new(self.job, &root.namespace, entries),
        }
    }

    /// The ConfigMap with the rendered files.
    pub fn files(&self, request: FilesRequest) -> Wanted {
        Wanted::named(Kind::CONFIG_MAP, &files::config_name(self.job), Action::Render(request))
    }

    /// The members' pods, and what they should hear of at once: new templates, a new size, a new pod or IP in a
    /// complete job, and the job's becoming or ceasing to be complete, all running or all ready.
    pub fn refresh(&self, files: Option<&FilesRequest>) -> Refresh {
        let templates = files.map(|files| (&files.source, &files.templates));
        let pod_and_ip = |member: &LiveMember<'a>| Some((&member.object?.uid, member.pod()?.ips.first()?));
        let pods_if_complete: Option<Vec<(&String, &String)>> = self.all.iter().map(pod_and_ip).collect();
        let all_running = self.workers().iter().all(LiveMember::is_running);
        let all_ready = self.all.iter().all(|member| member.entry.ready);
        let milestone = json!([templates, self.all.len(), pods_if_complete, all_running, all_ready]);
        Refresh {
            pods: self.all.iter().filter_map(|member| member.object.cloned()).collect(),
            milestone: digest(&[&milestone.to_string()]),
        }
    }

    /// The leader of a group. An MPIJob has none.
    pub fn leader(&self) -> Option<&LiveMember<'a>> {
        self.all.get(..self.first_worker)?.first()
    }

    fn workers(&self) -> &[LiveMember<'a>] {
        self.all.get(self.first_worker..).unwrap_or_default()
    }
}

/// One of the `late` members: one that is stuck, or else one that is missing, or else the first.
fn most_telling<'m, 'a>(late: &[&'m LiveMember<'a>]) -> Option<&'m LiveMember<'a>> {
    let stuck = late.iter().find(|member| member.pod().is_some_and(|pod| pod.obstacle.is_some()));
    stuck.or_else(|| late.iter().find(|member| member.pod().is_none())).or(late.first()).copied()
}
