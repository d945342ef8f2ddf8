//! The roll of each MPIJob.

use crate::{
    api::mpijob::{self, MPIJob},
    cache::{Cache, Object},
    roll::{LiveJob, NoRoll, Phase, Roll},
};

pub fn live_jobs(cache: &Cache) -> impl Iterator<Item = LiveJob> {
    cache.objects().filter(|object| object.key.kind == mpijob::KIND).map(|root| LiveJob {
        kind: mpijob::KIND.name,
        name: root.key.name.clone(),
        phase: Phase::of(root),
        rolls: root.view().map(|job| vec![roll(root, &job, cache)]).ok_or(NoRoll::Invalid),
        gap: None,
    })
}

fn roll(root: &Object, job: &MPIJob, cache: &Cache) -> Roll {
    let name = &root.key.name;
    let members = job.live_workers(root, cache);
    Roll {
        name: name.clone(),
        // Its controller makes the Service before any worker.
        subdomain: members.iter().any(|worker| worker.maker.is_some()).then(|| name.clone()),
        members,
        others: vec![job.live_launcher(root, cache)],
        head: 0,
        files: job.files(),
    }
}
