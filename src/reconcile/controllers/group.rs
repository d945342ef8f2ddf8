//! A LeaderWorkerSet's groups, found through their StatefulSets and pods alone.

use super::members::Members;
use crate::{
    files::{self, Entry},
    findings::Findings,
    group::{MOST_HOSTS, Member, Options, keys},
    launcher,
    pod::Pod,
    reconcile::{
        object::{Key, Kind, Object, PodFacts},
        plan::{Controller, Objects, Observed, Plan, Wanted, Watch},
    },
    settings::ControllerName,
};
use serde::Deserialize;
use serde_json::json;
use std::rc::Rc;

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::Group,
    watches: &[
        Watch::Roots(Kind::POD, keys::SET_NAME),
        Watch::Roots(Kind::STATEFUL_SET, keys::SET_NAME),
        Watch::Owned(Kind::SERVICE_ACCOUNT),
        Watch::Owned(Kind::ROLE),
        Watch::Owned(Kind::ROLE_BINDING),
        Watch::Owned(Kind::CONFIG_MAP),
        Watch::Templates,
    ],
    singleton: None,
    plan: |observed| {
        if observed.root.key.kind == Kind::POD { plan_group(observed) } else { plan_account(observed) }
            .unwrap_or_default()
    },
};

/// The leaders' account must exist before they do, so it belongs to their StatefulSet.
fn plan_account(observed: &Observed<'_>) -> Option<Plan> {
    let leaders = observed.root.json();
    let template = Pod::deserialize(&leaders["spec"]["template"]).ok()?;
    let set =
        template.labels().get(keys::SET_NAME).filter(|_| template.labels().get(keys::WORKER_INDEX) == Some("0"))?;
    let account = launcher::name(set);

    let is_launcher = Options::parse(template.annotations(), &mut Findings::default()).mpi;
    // While a rollout takes `mpi` away, leaders of the old revision still run and are still recreated.
    let still_needed = || {
        let status = &leaders["status"];
        let is_rolling = status["observedGeneration"] != leaders["metadata"]["generation"]
            || status["currentRevision"] != status["updateRevision"];
        observed.cache.child(observed.root, Kind::SERVICE_ACCOUNT, &account).is_some()
            && (is_rolling
                || observed
                    .cache
                    .children(observed.root)
                    .filter_map(|child| child.pod())
                    .any(|pod| pod.account == account))
    };
    let wanted = (is_launcher && template.spec.as_ref()?.own_account().is_none()) || still_needed();
    wanted.then(|| Plan::of(Objects::Exactly(vec![Wanted::maintained(launcher::account(set))])))
}

/// Everything else belongs to the group's leader.
fn plan_group(observed: &Observed<'_>) -> Option<Plan> {
    let Observed { root, cache, .. } = observed;
    let (naming, pod) =
        (root.naming().filter(|naming| naming.labels.get(keys::WORKER_INDEX) == Some("0"))?, root.live_pod()?);
    let leader =
        Member::parse(naming, &mut Findings::default()).filter(|leader| leader.layout.size.get() <= MOST_HOSTS)?;
    let job = leader.leader;

    let workers = cache.child(root, Kind::STATEFUL_SET, job).map(|workers| workers.json()).unwrap_or_default();
    let worker = Pod::deserialize(&workers["spec"]["template"]).unwrap_or_default();
    let workers_want_files = worker.annotations().get(keys::FILES).is_some();
    if !leader.options.mpi && leader.options.files.is_none() && !workers_want_files {
        return None;
    }
    let slots = worker.slots();
    let entries = (0..leader.layout.size.get()).map(|index| Entry::in_group(&leader, index, slots));
    let members = Members::find(observed, job, entries.collect());

    let mut objects = Vec::new();
    if leader.options.mpi {
        if let Some(obstacle) = account_obstacle(observed, &leader, pod) {
            return Some(Plan::of(obstacle));
        }
        objects = members.grant(Some(&pod.account));
        objects.push(members.host_files(leader.ranks().start as usize));
    }
    if workers_want_files && leader.options.files.is_none() {
        // The leader names the template. Without one the workers get no files, but they must be able to start.
        objects.push(Wanted::maintained(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": files::config_name(job)}}),
        ));
    }
    let (files, refresh) = members.into_files(leader.options.files, Vec::new());
    Some(Plan { files, refresh: Some(refresh), ..Plan::of(Objects::Exactly(objects)) })
}

/// Why the leader's account must not be granted anything.
fn account_obstacle(observed: &Observed<'_>, leader: &Member<'_>, pod: &PodFacts) -> Option<Objects> {
    if pod.account == "default" {
        let reason = "this leader was not admitted as a launcher, and the default ServiceAccount is granted nothing: \
            delete the pod";
        return Some(Objects::Invalid(reason.to_owned()));
    }
    // Unless the template names it, the webhook chose this name without being able to look: it may be a stranger's.
    let is_meant = |leaders: &Rc<Object>| {
        observed.cache.child(leaders, Kind::SERVICE_ACCOUNT, &pod.account).is_some()
            || leaders.json()["spec"]["template"]["spec"]["serviceAccountName"] == pod.account
    };
    (pod.account == launcher::name(leader.set) && !observed.cache.owner(observed.root).is_some_and(is_meant))
        .then(|| Objects::Lacking(Key::new(Kind::SERVICE_ACCOUNT, leader.namespace, &pod.account)))
}

#[cfg(test)]
mod tests {
    use super::{super::scene::*, *};
    use serde_json::Value;

    fn leader(account: &str, ranks: &str) -> (Kind, Value) {
        let metadata = json!({
            "labels": {keys::SET_NAME: "s", keys::WORKER_INDEX: "0"},
            "annotations": {keys::SIZE: "3", keys::FRAMEWORKS: "mpi", keys::RANKS: ranks},
        });
        object(
            Kind::POD,
            "s-0",
            Some("StatefulSet s"),
            json!({"metadata": metadata, "spec": {"serviceAccountName": account}}),
        )
    }

    fn workers(owner: &str) -> (Kind, Value) {
        object(Kind::STATEFUL_SET, "s-0", Some(owner), json!({}))
    }

    #[test]
    fn the_leader_is_released_once_every_worker_runs() {
        let mut scene = vec![leader("own", "all"), workers("Pod s-0"), ready_pod("s-0-2", "StatefulSet s-0")];
        let data = wanted(&plan(&CONTROLLER, &scene), Kind::CONFIG_MAP)["data"].take();
        assert_eq!(data["hostfile"], "s-0 slots=1\ns-0-2 slots=1\n");
        assert_eq!(
            (&data["ready"], &data["waiting"]),
            (&Value::Null, &json!("waiting for 1 of 2 workers to be running; s-0-1 does not exist yet"))
        );

        scene[0] = leader("own", "workers");
        scene.push(ready_pod("s-0-1", "StatefulSet s-0"));
        let data = wanted(&plan(&CONTROLLER, &scene), Kind::CONFIG_MAP)["data"].take();
        assert_eq!((&data["ready"], &data["hostfile.hydra"]), (&json!("Pod s-0"), &json!("s-0-1:1\ns-0-2:1\n")));
    }

    #[test]
    fn a_predecessors_workers_are_not_granted() {
        let scene = [leader("own", "all"), workers("an earlier leader"), ready_pod("s-0-1", "StatefulSet s-0")];
        assert_eq!(wanted(&plan(&CONTROLLER, &scene), Kind::ROLE)["rules"], json!([]));
    }

    #[test]
    fn neither_the_default_account_nor_a_strangers_is_granted() {
        assert!(matches!(plan(&CONTROLLER, &[leader("default", "all")]).objects, Objects::Invalid(_)));
        assert!(matches!(plan(&CONTROLLER, &[leader("s-launcher", "all")]).objects, Objects::Lacking(_)));
    }
}
