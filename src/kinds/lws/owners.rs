//! For the group controller: which object of a LeaderWorkerSet owns what Rollcall creates.
//!
//! The chain of owners is: the leaders' StatefulSet, a leader, its workers' StatefulSet, a worker. The leader owns the
//! objects that Rollcall creates for its group. The launchers' ServiceAccount must exist before any leader does, so the
//! leaders' StatefulSet owns it. With `Hash`, a Deployment and its ReplicaSets replace that StatefulSet.

use super::{
    live::{LEADER_WORKER_SETS, LwsGroup, lws_name_of},
    lws_webhook::Identity,
    member::LwsMember,
};
use crate::{
    inject::launcher,
    kinds::interface::{Account, Mounts, RootedGroup},
    live::{
        cache::{Cache, Kind, Object, StatefulSetView},
        job::{JobOutline, Phase},
    },
    model::{
        group::{Framework, MAX_HOSTS, Options},
        pod::{Pod, Spec},
    },
};
use std::rc::Rc;

/// The group that `root` leads, if it is a leader.
pub fn group_at(root: &Rc<Object>, cache: &Cache) -> Option<RootedGroup> {
    let group = LwsGroup::led_by(root, cache)?;
    let leader = &group.leader.member;
    Some(RootedGroup {
        name: leader.group.name.to_owned(),
        outline: group
            .outline(MAX_HOSTS, cache)
            .map(|found| JobOutline::of_group(LEADER_WORKER_SETS.kind, Phase::Active, found)),
        mounts: Mounts::of(&leader.options, &group.workers_options()),
        account: account(root, &group.leader, cache)?,
        service: None,
        spans_siblings: false,
        is_idle: root.live_pod().is_none(),
    })
}

/// Who provides the leader's ServiceAccount. An account that is named after the LeaderWorkerSet was assigned by
/// admission, unless the leaders' template asks for that name itself.
fn account(pod: &Object, leader: &LwsMember<'_>, cache: &Cache) -> Option<Account> {
    let name = pod.pod()?.account.clone();
    if name != launcher::name(leader.lws_name) {
        return Some(Account::Users(name));
    }
    let owner = cache.owner(pod);
    let owner_view: StatefulSetView<'_> = owner.and_then(|owner| owner.view()).unwrap_or_default();
    if owner_view.spec.template.spec.as_ref().and_then(Spec::custom_service_account) == Some(&name) {
        return Some(Account::Users(name));
    }
    let (kind, owner) = match leader.identity {
        Identity::Hash => (Kind::DEPLOYMENT, owner.and_then(|owner| cache.owner(owner))),
        _ => (Kind::STATEFUL_SET, owner),
    };
    Some(Account::Shared { name, owner_key: pod.key.sibling(kind, leader.lws_name), owner: owner.cloned() })
}

/// The name of the launchers' ServiceAccount, if `root` is the leaders' StatefulSet or Deployment and a leader
/// needs the account.
pub fn account_to_own(root: &Object, cache: &Cache) -> Option<String> {
    let account = launcher::name(&lws_name_of(root)?);
    let leaders: StatefulSetView<'_> = root.view()?;
    let template = &leaders.spec.template;
    if needs_account(template) {
        return Some(account);
    }

    // During a rollout that removes `mpi`, leaders of the old revision still run and are still recreated.
    cache.child(root, Kind::SERVICE_ACCOUNT, &account)?;
    let is_rolling = leaders.status.observed_generation != root.generation
        || leaders.status.current_revision != leaders.status.update_revision;
    let replica_sets = || cache.children(root).filter(|child| child.key.kind == Kind::REPLICA_SET);
    let creates_launchers = |old: StatefulSetView<'_>| old.spec.replicas > 0 && needs_account(&old.spec.template);
    let is_wanted = replica_sets().filter_map(|replica_set| replica_set.view()).any(creates_launchers);
    let pods = cache.children(root).chain(replica_sets().flat_map(|replica_set| cache.children(replica_set)));
    let is_in_use = pods.filter_map(|child| child.pod()).any(|pod| pod.account == account);
    (is_rolling || is_wanted || is_in_use).then_some(account)
}

/// Whether the leaders of this template are launchers with no ServiceAccount of their own.
fn needs_account(template: &Pod<'_>) -> bool {
    let is_launcher = Options::of(template.annotations()).uses(Framework::Mpi);
    is_launcher && template.spec.as_ref().is_some_and(|spec| spec.custom_service_account().is_none())
}
