//! What an MPIJob and a group have in common: the objects that list their members.

use super::plan::{Action, Countdown, FilesRequest, Milestone, Observed, Refresh, Wanted, Watch};
use crate::{
    base::names::digest,
    contract::barrier::Barrier,
    inject::{
        files,
        launcher::{self, objects::Host},
    },
    live::{
        cache::Kind,
        job::{Goal, LiveGroup, LiveMember},
    },
};

/// The ConfigMaps that hold users' templates.
pub const TEMPLATES: Watch = Watch::Versions(Kind::CONFIG_MAP, "rollcall.dev/template=true,!rollcall.dev/controller");

/// Builds the objects for one `group`.
pub struct JobObjects<'a> {
    pub observed: &'a Observed<'a>,
    pub group: &'a LiveGroup,
}

impl JobObjects<'_> {
    /// Decides which changes can be reconciled after a delay.
    pub fn countdown(&self) -> Option<Countdown> {
        Countdown::of(self.observed.root, &self.group.members)
    }

    /// The Role for the live workers. The Role comes first in a plan, so that no other failure can prevent permissions
    /// from being removed.
    pub fn role(&self) -> Wanted {
        let pods: Vec<&str> =
            self.group.workers().iter().filter_map(|worker| Some(&*worker.object()?.key.name)).collect();
        Wanted::new(launcher::objects::role(&self.group.name, &pods))
    }

    /// The RoleBinding that binds the Role to the launcher's `account`.
    pub fn binding(&self, account: &str) -> Wanted {
        Wanted::new(launcher::objects::binding(&self.group.name, &self.observed.root.key.namespace, account))
    }

    /// The host files, which also list members that have no pod: if a host were left out, `mpirun` would run on the
    /// rest and report success. `launcher` is the UID that the launcher waits to find in the files, or `None` if it has
    /// no pod.
    pub fn host_files(&self, launcher: Option<&str>, is_elastic: bool) -> Wanted {
        let group = self.group;
        let hosts: Vec<Host<'_>> = group.members.iter().skip(group.first_rank() as usize).map(host).collect();
        // Wait for Running and not for Ready, because a worker's readiness may depend on `mpirun`.
        let waiting = group.waiting_for(Goal::Running);
        let ready = Vec::from_iter(if waiting.is_none() { launcher } else { None });
        let barrier = Barrier { ready, waiting, ..Barrier::default() };
        let local = group.leader().map_or(&group.name, |leader| &leader.entry.name);
        Wanted::new(launcher::objects::host_files(&group.name, local, &hosts, &barrier, is_elastic))
    }

    /// Which templates to render, if the group has any, and the roster to render them with.
    pub fn files_request(&self) -> Option<FilesRequest> {
        let source = self.group.files.clone()?;
        let root = &self.observed.root.key;
        let version = self.observed.follow(root.sibling(Kind::CONFIG_MAP, &source)).map(|found| found.version.clone());
        Some(FilesRequest { source, version, roster: self.group.roster(&root.namespace) })
    }

    /// The ConfigMap with the rendered files.
    pub fn files(&self, request: FilesRequest) -> Wanted {
        Wanted::named(Kind::CONFIG_MAP, &files::config_name(&self.group.name), Action::Render(request))
    }

    /// The members' pods, and the milestone whose changes must reach them promptly.
    pub fn refresh(&self, files: Option<&FilesRequest>) -> Refresh {
        let members = &self.group.members;
        let pods_and_ips: Option<Vec<[&str; 2]>> =
            members.iter().map(|member| Some([member.object()?.uid.as_str(), member.entry.ip.as_deref()?])).collect();
        let milestone = Milestone {
            templates: files.map(|files| (files.source.clone(), files.version.clone())),
            size: members.len(),
            pods: pods_and_ips.map(|all| digest(all.as_flattened())),
            all_running: self.group.workers().iter().all(LiveMember::is_running),
            all_ready: members.iter().all(|member| member.entry.ready),
            ..Milestone::default()
        };
        Refresh { pods: members.iter().filter_map(|member| member.object().cloned()).collect(), milestone }
    }
}

fn host(member: &LiveMember) -> Host<'_> {
    let pod = member.object().map(|object| object.key.name.as_str());
    Host { name: &member.entry.name, pod, slots: member.entry.slots, is_running: member.is_running() }
}
