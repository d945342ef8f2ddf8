//! What an MPIJob and a group have in common: members, some of which have a pod.

use crate::{
    files::{self, Entry, Roster},
    launcher::{self, Host},
    names::digest,
    reconcile::{
        object::{Key, Kind, Object, PodFacts},
        plan::{FilesRequest, Observed, Refresh, Wanted},
    },
};
use serde_json::json;
use std::rc::Rc;

pub struct Members<'a> {
    observed: &'a Observed<'a>,
    seats: Vec<Seat<'a>>,
}

/// A member, and its live pod if it has one.
pub struct Seat<'a> {
    pub entry: Entry,
    object: Option<&'a Rc<Object>>,
}

impl<'a> Seat<'a> {
    pub fn pod(&self) -> Option<&'a PodFacts> {
        self.object?.pod()
    }
}

/// A group's root is its leader, which is also a member. An MPIJob is none.
fn is_group(root: &Object) -> bool {
    root.key.kind == Kind::POD
}

impl<'a> Members<'a> {
    /// A name or a label proves nothing. A pod counts only if it is the root, or if its controller is the
    /// StatefulSet `workers` and that one's is the root, each by UID.
    pub fn find(observed: &'a Observed<'a>, workers: &str, entries: Vec<Entry>) -> Self {
        let Observed { root, cache, .. } = observed;
        let workers = cache.child(root, Kind::STATEFUL_SET, workers).filter(|workers| !workers.is_deleting);
        let seat = |mut entry: Entry| {
            let is_root = is_group(root) && root.key.name == entry.name;
            let object = if is_root {
                Some(*root)
            } else {
                workers.and_then(|workers| cache.child(workers, Kind::POD, &entry.name))
            };
            let object = object.filter(|object| object.live_pod().is_some());
            if let Some(pod) = object.and_then(|object| object.pod()) {
                (entry.ip, entry.node, entry.ready) = (pod.ip.clone(), pod.node.clone(), pod.is_ready);
                // An MPIJob's `slotsPerWorker` overrides what its pods have.
                if is_group(root) {
                    entry.slots = pod.slots;
                }
            }
            Seat { entry, object }
        };
        Self { observed, seats: entries.into_iter().map(seat).collect() }
    }

    pub fn seats(&self) -> &[Seat<'a>] {
        &self.seats
    }

    /// A group's first seat is its leader's.
    fn workers(&self) -> &[Seat<'a>] {
        self.seats.get(usize::from(is_group(self.observed.root))..).unwrap_or_default()
    }

    /// Describes the workers that fail `test`, or is `None` when there are none.
    pub fn waiting(&self, goal: &str, test: fn(&PodFacts) -> bool) -> Option<String> {
        let workers = self.workers();
        let late: Vec<_> = workers.iter().filter(|seat| !seat.pod().is_some_and(test)).collect();
        let obstacle =
            late.iter().find_map(|seat| Some(format!("{}: {}", seat.entry.name, seat.pod()?.obstacle.as_ref()?)));
        let missing = || {
            late.iter().find(|seat| seat.pod().is_none()).map(|seat| format!("{} does not exist yet", seat.entry.name))
        };
        let example =
            obstacle.or_else(missing).or_else(|| Some(format!("{} is starting", late.first()?.entry.name)))?;
        Some(format!("waiting for {} of {} workers to be {goal}; {example}", late.len(), workers.len()))
    }

    /// The Role comes first, so that nothing can keep it from being narrowed. With no `account`, the job gets one.
    pub fn grant(&self, account: Option<&str>) -> Vec<Wanted> {
        let root = &self.observed.root.key;
        let workers: Vec<_> = self.workers().iter().filter_map(|seat| Some(seat.object?.key.name.as_str())).collect();
        let role = launcher::role(&root.name, &workers);
        let objects = [
            Some(role),
            account.is_none().then(|| launcher::account(&root.name)),
            Some(launcher::binding(&root.name, &root.namespace, account.unwrap_or(&launcher::name(&root.name)))),
        ];
        objects.into_iter().flatten().map(Wanted::maintained).collect()
    }

    /// For the ranks, which are the seats from `first_rank` on.
    pub fn host_files(&self, first_rank: usize) -> Wanted {
        let hosts: Vec<_> = self
            .seats
            .iter()
            .skip(first_rank)
            .filter_map(|seat| {
                Some(Host { pod: &seat.entry.name, slots: seat.entry.slots, running: seat.pod()?.is_running })
            })
            .collect();
        // Running, and not Ready: a worker's readiness may depend on `mpirun`.
        let (root, waiting) = (self.observed.root, self.waiting("running", |pod| pod.is_running));
        Wanted::maintained(launcher::host_files(&root.key.name, &hosts, waiting.as_deref().map_or(Ok(&root.uid), Err)))
    }

    /// `template` is the ConfigMap that holds the job's templates, and `others` its pods that are no members.
    pub fn into_files(self, template: Option<&str>, others: Vec<Rc<Object>>) -> (Option<FilesRequest>, Refresh) {
        let Observed { root, cache, .. } = self.observed;
        let templates = template.map(|name| {
            let found = cache.get(&Key::new(Kind::CONFIG_MAP, &root.key.namespace, name));
            (name.to_owned(), files::templates(name, found.map(|found| found.json()).as_ref()))
        });
        let pods = self.seats.iter().filter_map(|seat| seat.object.cloned()).chain(others).collect();
        let workers_run = self.workers().iter().all(|seat| seat.pod().is_some_and(|pod| pod.is_running));
        let roster =
            Roster::new(&root.key.name, &root.key.namespace, self.seats.into_iter().map(|seat| seat.entry).collect());

        let ips = roster.complete.then(|| roster.members.iter().map(|member| &member.ip).collect::<Vec<_>>());
        let all_ready = roster.members.iter().all(|member| member.ready);
        let milestone = digest(&[&json!([templates, roster.size, ips, workers_run, all_ready]).to_string()]);
        (
            templates.map(|(template, templates)| FilesRequest { template, templates, roster }),
            Refresh { pods, milestone },
        )
    }
}
