//! Builds the outline of a LeaderWorkerSet and of each of its groups, from StatefulSets and pods alone.

use super::{
    keys::{self, is_leader},
    member::{self, LwsMember},
    parent,
};
use crate::{
    base::findings::Findings,
    inject::files::RosterEntry,
    kinds::interface::{JobKind, Owners},
    live::{
        cache::{Cache, Kind, Object, StatefulSetView},
        job::{GroupOutline, JobOutline, MAX_MEMBERS, MemberOutline, NoOutline, Phase},
    },
    model::group::Options,
};
use std::{num::NonZeroU32, rc::Rc};

/// LeaderWorkerSets, each found through the StatefulSet or Deployment of its leaders.
pub static LEADER_WORKER_SETS: JobKind = JobKind {
    kind: Kind { name: parent::LWS_KIND, api_version: parent::API_VERSION },
    names: &["lws", "leaderworkerset"],
    pod_label: Some(keys::LWS_NAME),
    job_of: lws_name_of,
    outline,
};

/// One group of a LeaderWorkerSet.
pub struct LwsGroup<'a> {
    pub leader: LwsMember<'a>,
    pod: &'a Rc<Object>,
    workers: Option<&'a Rc<Object>>,
    workers_view: StatefulSetView<'a>,
}

impl<'a> LwsGroup<'a> {
    /// The group that `pod` leads, if it is a leader.
    pub fn led_by(pod: &'a Rc<Object>, cache: &'a Cache) -> Option<Self> {
        let meta = pod.pod_meta().filter(|meta| is_leader(meta.labels))?;
        let leader = LwsMember::parse(meta, &mut Findings::default())?;
        let workers = cache.child(pod, Kind::STATEFUL_SET, leader.member.group.name);
        Some(Self { leader, pod, workers, workers_view: workers.and_then(|found| found.view()).unwrap_or_default() })
    }

    /// The options of the workers' template. Empty until the workers' StatefulSet exists.
    pub fn workers_options(&self) -> Vec<Options<'_>> {
        Vec::from_iter(self.workers.map(|_| Options::of(self.workers_view.spec.template.annotations())))
    }

    /// The group's outline, or `None` if the group has more than `max_members` members.
    pub fn outline(&self, max_members: u32, cache: &Cache) -> Option<GroupOutline> {
        let group = &self.leader.member.group;
        let size = Some(group.layout.size.get()).filter(|size| *size <= max_members)?;
        let slots = self.workers_view.spec.template.slots();
        let entry = |index: u32| RosterEntry::in_group(group, index, slots);
        let leader = MemberOutline {
            pods: vec![self.pod.clone()],
            owner: cache.owner(self.pod).cloned(),
            ..MemberOutline::vacant(entry(0))
        };
        let workers =
            (1..size).map(|index| MemberOutline::of_stateful_set(entry(index), self.workers, self.pod, cache));
        let members = [leader].into_iter().chain(workers).collect();
        Some(GroupOutline::of(group, &self.leader.member.options, &self.workers_options(), members))
    }
}

/// The name of the LeaderWorkerSet whose leaders `object` creates, if any.
pub fn lws_name_of(object: &Object) -> Option<String> {
    if ![Kind::STATEFUL_SET, Kind::DEPLOYMENT].contains(&object.key.kind) {
        return None;
    }
    let view: StatefulSetView<'_> = object.view()?;
    let labels = view.spec.template.labels();
    labels.get(keys::LWS_NAME).filter(|_| is_leader(labels)).map(str::to_owned)
}

fn outline(_name: &str, owners: Owners<'_>, cache: &Cache) -> Result<JobOutline, NoOutline> {
    let leaders = *owners.first().ok_or(NoOutline::NoGroup)?;
    let view: StatefulSetView<'_> = leaders.view().ok_or(NoOutline::Invalid)?;
    let size = view.spec.template.annotations().get(keys::SIZE).and_then(|size| size.parse::<NonZeroU32>().ok());
    let size = size.ok_or(NoOutline::Invalid)?.get();
    let replicas = view.spec.replicas.unsigned_abs();
    if size.saturating_mul(replicas) > MAX_MEMBERS {
        return Err(NoOutline::TooLarge);
    }
    // Each leader has its own size annotation, which can differ during a rollout and which any tenant can edit, so the
    // sum is bounded too.
    let pod_owners = cache.children(leaders).filter(|child| child.key.kind == Kind::REPLICA_SET).chain([leaders]);
    let declared_size = |pod: &Rc<Object>| pod.pod()?.annotations.get(keys::SIZE)?.parse::<u32>().ok();
    if pod_owners.flat_map(|pod_owner| cache.children(pod_owner)).filter_map(declared_size).fold(0, u32::saturating_add)
        > MAX_MEMBERS
    {
        return Err(NoOutline::TooLarge);
    }
    let lws = LiveLws { leaders, replicas, size, cache };
    let groups = if leaders.key.kind == Kind::STATEFUL_SET { lws.by_ordinal() } else { lws.by_hash() };
    Ok(JobOutline { kind: LEADER_WORKER_SETS.kind, phase: Phase::Active, groups, gap: None })
}

/// A LeaderWorkerSet with `replicas` groups of `size` pods, as the StatefulSet or Deployment of its `leaders` describes
/// it.
struct LiveLws<'a> {
    leaders: &'a Rc<Object>,
    replicas: u32,
    size: u32,
    cache: &'a Cache,
}

impl LiveLws<'_> {
    fn by_ordinal(&self) -> Vec<GroupOutline> {
        let of_group = |group: u32| {
            let name = member::leader_name(&self.leaders.key.name, &group.to_string());
            let leader = self.cache.child(self.leaders, Kind::POD, &name);
            leader.and_then(|pod| self.led_by(pod)).unwrap_or_else(|| self.leaderless(name, Some(self.leaders)))
        };
        (0..self.replicas).map(of_group).collect()
    }

    /// The groups under `groupIdentity: Hash`, where a Deployment replaces a leader immediately and under a new name.
    fn by_hash(&self) -> Vec<GroupOutline> {
        let replica_sets = || self.cache.children(self.leaders).filter(|child| child.key.kind == Kind::REPLICA_SET);
        let leaders =
            replica_sets().flat_map(|found| self.cache.children(found)).filter(|pod| pod.live_pod().is_some());
        let mut groups: Vec<GroupOutline> = leaders.filter_map(|pod| self.led_by(pod)).collect();
        groups.sort_by(|first, second| first.name.cmp(&second.name));
        let lacks_replicas = |view: StatefulSetView<'_>| view.status.replicas < view.spec.replicas;
        let owner = replica_sets().find(|found| found.view().is_some_and(lacks_replicas));
        while groups.len() < self.replicas as usize {
            groups.push(self.leaderless(member::leader_name(&self.leaders.key.name, keys::HASH_PLACEHOLDER), owner));
        }
        groups
    }

    fn led_by(&self, pod: &Rc<Object>) -> Option<GroupOutline> {
        LwsGroup::led_by(pod, self.cache)?.outline(MAX_MEMBERS, self.cache)
    }

    /// A group whose leader, `name`, has not yet been created by `owner`. Workers are created only once their leader
    /// exists.
    fn leaderless(&self, name: String, owner: Option<&Rc<Object>>) -> GroupOutline {
        let hosts = member::hosts(name.as_str().into(), "", "");
        let member = |index: u32| {
            let owner = owner.filter(|_| index == 0);
            MemberOutline::of_stateful_set(RosterEntry::new(&hosts, index, 1), owner, self.leaders, self.cache)
        };
        GroupOutline { members: (0..self.size).map(member).collect(), name, ..GroupOutline::default() }
    }
}
