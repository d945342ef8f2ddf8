//! For `rollcall status`: every Job and JobSet, whether or not it asks.

use super::{
    keys,
    owners::{JobGroup, pods_by_index},
    parent::{JobTemplate, ParentKind},
    view::Job,
};
use crate::{
    cache::{Cache, Kind, Object},
    files::RosterEntry,
    group::{Hosts, Numbering},
    roll::{LiveJob, LiveMember, Phase, Roll},
    text::Text,
    workload::{self, MOST_CALLED, too_large},
};
use std::{collections::BTreeMap, rc::Rc};

/// A Job in the cache, and its view.
struct Found<'a> {
    object: &'a Rc<Object>,
    view: Job<'a>,
}

impl Found<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        self.view.template()?.labels().get(key)
    }

    fn number(&self, label: &str) -> u32 {
        self.label(label).and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    /// How many pods it has, if they all run at once and each has an index.
    fn size(&self) -> Option<u32> {
        let template = JobTemplate::new(&self.view, None, "", 1)?;
        let is_group = template.completion_mode() == "Indexed" && template.completions()? == template.parallelism();
        is_group.then(|| template.parallelism().unsigned_abs())
    }
}

pub fn live_jobs(cache: &Cache) -> Vec<LiveJob> {
    let mut live = Vec::new();
    let mut sets: BTreeMap<String, Vec<Found<'_>>> = BTreeMap::new();
    // An MPIJob's launcher is that job's.
    for object in cache.objects().filter(|object| object.key.kind == Kind::JOB && !object.is_managed) {
        let Some(view) = object.view() else { continue };
        let job = Found { object, view };
        match job.label(keys::SET_NAME) {
            Some(set) => sets.entry(set.to_owned()).or_default().push(job),
            None => live.push(live_job(ParentKind::Job, &object.key.name, vec![job], cache)),
        }
    }
    live.extend(sets.into_iter().map(|(name, jobs)| live_job(ParentKind::JobSet, &name, jobs, cache)));
    live
}

fn live_job(kind: ParentKind, name: &str, mut jobs: Vec<Found<'_>>, cache: &Cache) -> LiveJob {
    let restarts = jobs.iter().map(|job| job.number(keys::RESTART_ATTEMPT)).max().unwrap_or(0);
    jobs.retain(|job| job.number(keys::RESTART_ATTEMPT) == restarts);
    jobs.sort_by_key(|job| (job.number(keys::GLOBAL_INDEX), &job.object.key.name));

    let size = jobs.iter().filter_map(Found::size).fold(0, u32::saturating_add);
    let rolls = match size {
        0 => {
            Err("it is no group of pods, which takes completionMode: Indexed and parallelism equal to completions"
                .into())
        }
        1..=MOST_CALLED => {
            let asking = jobs.iter().find_map(|job| workload::roll(&JobGroup::led_by(job.object, cache)?));
            Ok(vec![asking.unwrap_or_else(|| all_pods(name, &jobs, cache))])
        }
        _ => Err(too_large()),
    };
    LiveJob { kind: kind.as_str(), name: name.to_owned(), phase: phase(&jobs), rolls }
}

/// A JobSet has failed with any of its Jobs, and is otherwise what all of them are.
fn phase(jobs: &[Found<'_>]) -> Phase {
    let phases: Vec<Phase> = jobs.iter().map(|job| Phase::of(job.object)).collect();
    let failed = phases.iter().find(|phase| matches!(phase, Phase::Failed(_)));
    let common = phases.first().filter(|first| phases.iter().all(|phase| phase == *first));
    failed.or(common).cloned().unwrap_or(Phase::Active)
}

/// With no layout to say who is a member, every pod of these `jobs` is.
fn all_pods(name: &str, jobs: &[Found<'_>], cache: &Cache) -> Roll {
    let mut roll = Roll { name: name.to_owned(), ..Roll::default() };
    for job in jobs {
        let spec = job.view.template().and_then(|template| template.spec.as_ref());
        let subdomain = spec.map_or("", |spec| Text::or_empty(&spec.subdomain));
        let key = &job.object.key;
        let hosts = Hosts {
            prefix: key.name.as_str().into(),
            numbering: Numbering::FromZero,
            subdomain,
            namespace: &key.namespace,
        };
        let pods = pods_by_index(job.object, cache);
        for position in 0..job.size().unwrap_or(0) {
            let entry = RosterEntry { index: roll.members.len() as u32, ..RosterEntry::new(&hosts, position, 1) };
            roll.members.push(LiveMember::new(entry, pods.get(&position).copied(), Some(job.object)));
        }
        if !subdomain.is_empty() {
            roll.subdomain = Some(subdomain.to_owned());
        }
    }
    roll
}
