//! A set's groups in the cluster, found through their StatefulSets and pods alone.
//!
//! The chain of owners is: the leaders' StatefulSet, a leader, its workers' StatefulSet, a worker. The leader owns
//! what Rollcall makes for its group. The launchers' account must exist before any leader does, so it belongs to the
//! leaders' StatefulSet.

use super::{
    keys,
    member::{SetMember, is_leader},
};
use crate::{
    cache::{Cache, Kind, Object, StatefulSetView},
    findings::Findings,
    group::{self, Framework, Options},
    launcher,
    pod::Spec,
    workload::{LiveGroup, SharedAccount},
};
use std::rc::Rc;

/// The group that `root` leads, if it is a live leader.
pub fn live_group<'a>(root: &'a Rc<Object>, cache: &'a Cache) -> Option<LiveGroup<'a>> {
    let pod = root.live_pod()?;
    let meta = root.pod_meta().filter(|meta| is_leader(meta.labels))?;
    let SetMember { member: leader, set, .. } = SetMember::parse(meta, &mut Findings::default())?;

    let workers = cache.child(root, Kind::STATEFUL_SET, leader.group.name);
    let workers_view: StatefulSetView<'_> = workers.and_then(|workers| workers.view()).unwrap_or_default();
    let worker_template = &workers_view.spec.template;

    let hosts = leader.group.hosts.clone();
    Some(LiveGroup {
        leader,
        account: &pod.account,
        shared_account: shared_account(root, set, &pod.account, cache),
        worker_slots: worker_template.slots(),
        workers_want_files: worker_template.annotations().has(group::keys::FILES),
        pod: Box::new(move |index| match index {
            0 => Some(root),
            _ => cache.stateful_pod(workers?, &hosts.name(index)),
        }),
    })
}

/// Admission chose the leader's `account` if it has the set's name, unless the leaders' template asks for that name.
fn shared_account<'a>(leader: &Object, set: &str, account: &str, cache: &'a Cache) -> Option<SharedAccount<'a>> {
    if account != launcher::name(set) {
        return None;
    }
    let leaders = cache.owner(leader).map(Rc::as_ref);
    let leaders_view: StatefulSetView<'_> = leaders.and_then(Object::view).unwrap_or_default();
    let is_users_choice = leaders_view.spec.template.spec.as_ref().and_then(Spec::own_account) == Some(account);
    if is_users_choice { None } else { Some(SharedAccount { owner: leaders }) }
}

/// The launchers' account, if `root` is the leaders' StatefulSet and a leader needs it.
pub fn account_to_own(root: &Object, cache: &Cache) -> Option<String> {
    let leaders: StatefulSetView<'_> = root.view()?;
    let template = &leaders.spec.template;
    if !is_leader(template.labels()) {
        return None;
    }
    let account = launcher::name(template.labels().get(keys::SET_NAME)?);

    let is_launcher = Options::of(template.annotations()).uses(Framework::Mpi);
    if is_launcher && template.spec.as_ref()?.own_account().is_none() {
        return Some(account);
    }
    // While a rollout takes `mpi` away, leaders of the old revision still run and are still recreated.
    cache.child(root, Kind::SERVICE_ACCOUNT, &account)?;
    let is_rolling = leaders.status.observed_generation != root.generation
        || leaders.status.current_revision != leaders.status.update_revision;
    let is_in_use = cache.children(root).filter_map(|child| child.pod()).any(|pod| pod.account == account);
    (is_rolling || is_in_use).then_some(account)
}
