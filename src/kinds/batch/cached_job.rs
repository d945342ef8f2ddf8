//! A Job in the cache, and the group members that its pods provide.

use super::{
    keys, member,
    parent::{JobTemplate, ParentKind, pod_of_job},
    view::Job,
};
use crate::{
    base::{findings::Findings, names},
    live::{
        cache::{Cache, Kind, Object},
        job::{IndexStatus, MemberOutline, Phase},
    },
    model::{
        group::{self, Division, Group, Member, Options},
        pod::Pod,
    },
};
use std::{ops::Range, rc::Rc};

/// A Job that has a pod template.
pub struct CachedJob<'a> {
    pub object: &'a Rc<Object>,
    pub view: Job<'a>,
    pub phase: Phase,
}

impl<'a> CachedJob<'a> {
    /// Returns `None` unless `object` is a Job with a pod template.
    pub fn of(object: &'a Rc<Object>) -> Option<Self> {
        let view: Job<'a> = (object.key.kind == Kind::JOB).then(|| object.view())??;
        view.template()?;
        let phase = match Phase::of(object) {
            // The JobSet controller acts on a Job's result only once all of the Job's pods are gone, and a pod on a
            // lost node never finishes terminating.
            Phase::Finished(finish) if !finish.is_final && view.is_in_job_set() => Phase::Active,
            phase => phase,
        };
        Some(Self { object, view, phase })
    }

    /// The value of a label on the Job's pod template.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.view.template()?.labels().get(key)
    }

    /// The value of a numeric label on the pod template, or 0 if it is missing or not a number.
    pub fn number(&self, label: &str) -> u32 {
        self.label(label).and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    /// The layout annotation, if Rollcall has written one onto the pod template.
    pub fn layout(&self) -> Option<&str> {
        self.view.template()?.annotations().get(group::keys::LAYOUT)
    }

    /// The options that the pod template's annotations set.
    pub fn options(&self) -> Options<'_> {
        self.view.template().map(|template| Options::of(template.annotations())).unwrap_or_default()
    }

    /// The number of pods, if the Job is Indexed and runs all of its pods at once.
    pub fn size(&self) -> Option<u32> {
        let template = JobTemplate::new(&self.view, None, "", 1)?;
        let is_group = template.completion_mode() == "Indexed" && template.completions()? == template.parallelism();
        is_group.then(|| template.parallelism().unsigned_abs())
    }

    /// Calls `read` with the Job's first pod as a group member. Returns `None` if the Job has no valid layout.
    pub fn with_first_member<T>(&self, read: impl FnOnce(&Member<'_>) -> Option<T>) -> Option<T> {
        let key = &self.object.key;
        let pod = pod_of_job(&key.name, self.view.template()?, &key.namespace, 0);
        read(&member::parse(pod.meta(), &mut Findings::default())?)
    }

    /// The member indices of the Job's pods in `group`, or `None` if the Job is not part of that group.
    pub fn indices_in(&self, group: &Group<'_>) -> Option<Range<u32>> {
        let Division::ByPart(parts) = &group.layout.division else { return Some(0..group.layout.size.get()) };
        let part = self.label(keys::REPLICATED_JOB)?;
        let replica = self.label(keys::JOB_INDEX)?.parse().ok()?;
        let has_its_name = self.object.key.name == ParentKind::JobSet.job_name(group.name, part, replica);
        Some(group.layout.slice(parts.index(part, replica, 0).filter(|_| has_its_name)?, true))
    }

    /// Fills in the slots, owner, result and pods of the Job's `members`, which are ordered by completion index.
    pub fn fill(&self, members: &mut [MemberOutline], cache: &Cache) {
        let slots = self.view.template().map_or(1, Pod::slots);
        let records = [(self.view.completed(), IndexStatus::Completed), (self.view.failed(), IndexStatus::Failed)];
        for (position, member) in (0..).zip(members.iter_mut()) {
            member.entry.slots = slots;
            member.owner = Some(self.object.clone());
            member.record = records.iter().find(|(indices, _)| indices.contains(position)).map(|(_, record)| *record);
        }
        for object in cache.children(self.object).chain(self.pods_of_earlier_job(cache)) {
            // A pod's host name ends in its completion index.
            let position = object.pod().and_then(|pod| names::split_ordinal(&pod.hostname));
            if let Some(member) = position.and_then(|(_, position)| members.get_mut(position as usize)) {
                let list =
                    if object.is_owned_by(self.object) { &mut member.pods } else { &mut member.earlier_job_pods };
                list.push(object.clone());
            }
        }
        if let [first, followers @ ..] = members
            && self.view.template().is_some_and(|template| keys::is_placed_by_first_pod(template.annotations()))
            && first.record.is_none()
            && !first.pods.iter().filter_map(|pod| pod.live_pod()).any(|pod| pod.node.is_some())
        {
            followers
                .iter_mut()
                .for_each(|follower| follower.record = follower.record.or(Some(IndexStatus::NotYetDue)));
        }
    }

    /// The terminating pods of an earlier Job with the same name. They have the members' DNS names, and may still run
    /// their programs.
    fn pods_of_earlier_job<'s>(&'s self, cache: &'s Cache) -> impl Iterator<Item = &'s Rc<Object>> {
        let spec = self.view.template().and_then(|template| template.spec.as_ref());
        // Admission gives a pod without a subdomain the name of its Job's Service as one.
        let service = names::job_service(&self.object.key.name);
        let subdomain = spec.and_then(|spec| spec.subdomain.as_deref()).map_or(service, Into::into);
        cache.terminating_pods(&self.object.key.namespace, &self.object.key.name).filter(move |object| {
            !object.is_owned_by(self.object) && object.pod().is_some_and(|pod| pod.subdomain == subdomain)
        })
    }
}
