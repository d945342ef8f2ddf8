//! The controller for the groups of every kind of workload. It creates the objects for `mpi`, `files` and `wait-for`,
//! and a Service if the workload has none.

mod barrier;
mod stall;

use crate::{
    base::{objects, settings::ControllerName},
    controllers::{
        account::{DEFAULT_ACCOUNTS, launcher_account},
        incidents,
        job_objects::{JobObjects, TEMPLATES},
        job_view::{self, JobViewResult},
        lost_nodes,
        plan::{Controller, NoPlan, Objects, Observed, Plan, Planner, Problem, StatusUpdate, Wanted, Warning, Watch},
    },
    inject::{files, launcher},
    kinds::{Account, RootedGroup, WORKLOADS},
    live::{
        cache::Kind,
        job::{LiveGroup, LiveMember},
    },
};
use k8s_openapi::api::core::v1::ConfigMap;

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::Group,
    watches,
    writes_status: false,
    is_rbac_name: super::rbac_names::is_launcher_name,
    plan: Planner::Each(plan),
};

fn watches() -> Vec<Watch> {
    let mut watches = Vec::new();
    for workload in WORKLOADS {
        watches.extend(workload.watched_kinds().iter().map(|kind| Watch::Roots(*kind, workload.pod_label())));
    }
    let owned = [Kind::SERVICE_ACCOUNT, Kind::ROLE, Kind::ROLE_BINDING, Kind::CONFIG_MAP, Kind::SERVICE];
    watches.extend(owned.map(Watch::Owned));
    watches.extend([TEMPLATES, DEFAULT_ACCOUNTS]);
    watches
}

/// Most roots own nothing. Some own a group's objects, and some own the ServiceAccount that several groups share.
fn plan(observed: &Observed<'_>) -> Result<Plan, NoPlan> {
    for workload in WORKLOADS {
        if let Some(group) = workload.group_at(observed.root, observed.cache) {
            return plan_group(observed, group);
        }
        if let Some(name) = workload.account_to_own(observed.root, observed.cache)
            && !observed.settings.mpi_disabled
        {
            return Ok(Plan::of(Objects::Exactly(vec![launcher_account(observed, &name)])));
        }
    }
    Ok(Plan::default())
}

fn plan_group(observed: &Observed<'_>, rooted: RootedGroup) -> Result<Plan, NoPlan> {
    let RootedGroup { name, outline, mounts, account, service, spans_siblings, is_idle } = rooted;
    if spans_siblings {
        observed.follow_siblings();
    }
    let service = service.filter(|_| !is_idle).map(Wanted::new);
    let Some(outline) = outline else { return Ok(Plan::of(Objects::Exactly(Vec::from_iter(service)))) };
    let JobViewResult { mut job, recheck } = job_view::of(observed, outline)?;
    let Some(group) = job.groups.first() else { return Ok(Plan::default()) };
    lost_nodes::follow_earlier_pods(observed, group);
    let mut relabel = lost_nodes::marks(observed, group);
    relabel.extend(lost_nodes::attempt_labels(group));
    relabel.extend(lost_nodes::service_removals(observed, group)?);
    let evictions = if job.is_active() { lost_nodes::evictions(observed, group) } else { Vec::new() };
    let mut plan = Plan { relabel, evictions, recheck, job: job_view::summary(&job), ..Plan::default() };
    incidents::report(observed, &job, None, &mut plan);
    if is_idle {
        return Ok(plan);
    }
    let job_objects = JobObjects { observed, group };

    let mut objects = Vec::new();
    if let Some(launcher) = group.launcher() {
        // A launcher from before MPI was turned off keeps its permissions until they are garbage-collected with its job.
        if !observed.settings.mpi_disabled {
            if let Some(problem) = account_problem(observed, &account)? {
                return Ok(Plan { objects: Objects::Halted(problem), ..plan });
            }
            objects.extend(launcher_permissions(&job_objects, launcher, &account));
        }
        objects.push(job_objects.host_files(launcher.object().map(|pod| pod.uid.as_str()), false));
    }
    if let Some(service) = service
        && !is_provided_by_user(observed, &service)?
    {
        objects.push(service);
    }

    let files = job_objects.files_request();
    let has_mounts = group.launcher().is_some() || mounts.files || mounts.barrier;
    let mut refresh = has_mounts.then(|| job_objects.refresh(files.as_ref()));
    if let Some(request) = files {
        objects.push(job_objects.files(request));
    } else if mounts.files {
        // The leader names the templates. If it names none the workers get no files, but they still need the ConfigMap
        // to start.
        let metadata = objects::named(&files::config_name(&name));
        objects.push(Wanted::new(ConfigMap { metadata, ..ConfigMap::default() }));
    }
    // The start barrier is applied last, so that no pod starts before the files that it reads exist.
    if let (true, Some(refresh)) = (mounts.barrier, &mut refresh) {
        objects.push(barrier::config_map(group));
        barrier::add_to_milestone(group, &mut refresh.milestone);
    }

    plan = Plan { objects: Objects::Exactly(objects), refresh, countdown: job_objects.countdown(), ..plan };
    let service_problem = stall::report(observed, &job, &mut plan)?;
    plan.report = plan.report.or_else(|| proxy_warning(group));
    job.add_causes(service_problem);
    Ok(Plan { job: job_view::summary(&job), ..plan })
}

/// Whether the job's manifest has its own Service under the name of the wanted `service`, and that Service will do.
fn is_provided_by_user(observed: &Observed<'_>, service: &Wanted) -> Result<bool, NoPlan> {
    let key = service.key(&observed.root.key);
    if observed.cache.get(&key).is_some() {
        return Ok(false);
    }
    let found = observed.get_live_if_possible(key)?;
    Ok(found.is_some_and(|found| !found.is_managed && found.gives_names_to(observed.root)))
}

/// Warns about a service mesh proxy. Admission cannot do so when injection is enabled for the whole namespace.
fn proxy_warning(group: &LiveGroup) -> Option<StatusUpdate> {
    let message = group.members.iter().find_map(|member| member.pod()?.proxy_warning.clone())?;
    let warning = Warning { reason: "MeshProxy", message, ongoing: false, also_about: None };
    Some(StatusUpdate { warning: Some(warning), ..StatusUpdate::default() })
}

/// The ServiceAccount must exist before the launcher's pod can be created. The Role and RoleBinding exist only as long
/// as that pod.
fn launcher_permissions(job_objects: &JobObjects<'_>, launcher: &LiveMember, account: &Account) -> Vec<Wanted> {
    let pod = launcher.object();
    let own_name = launcher::name(&job_objects.group.name);
    let mut objects = Vec::from_iter(pod.map(|_| job_objects.role()));
    let name = match account {
        Account::Users(name) | Account::Shared { name, .. } => name,
        Account::Own => {
            objects.push(launcher_account(job_objects.observed, &own_name));
            &own_name
        }
    };
    objects.extend(pod.map(|_| job_objects.binding(name)));
    objects
}

/// Why the leader's ServiceAccount must not be bound to the launcher's Role, if there is a reason.
fn account_problem(observed: &Observed<'_>, account: &Account) -> Result<Option<Problem>, NoPlan> {
    if matches!(account, Account::Users(name) if name == "default") {
        let reason = "this leader was not admitted as an MPI launcher, and Rollcall never gives permissions to the \
            default ServiceAccount: delete the pod so that it is recreated";
        return Ok(Some(Problem::Invalid(reason.to_owned())));
    }
    // Admission chose the shared account's name without reading the cluster, so the account may belong to someone else.
    let Account::Shared { name, owner_key, owner } = account else { return Ok(None) };
    let key = observed.root.key.sibling(Kind::SERVICE_ACCOUNT, name);
    if let (Some(account), Some(owner)) = (observed.follow(key.clone()), owner)
        && account.is_owned_by(owner)
    {
        return Ok(None);
    }

    // An account that Rollcall created for an owner with the right name is about to be cached or replaced.
    let is_foreign = observed.get_live_if_possible(key.clone())?.is_some_and(|account| {
        !account.is_managed || !account.owner.as_ref().is_some_and(|owner| owner.has_key(owner_key))
    });
    Ok(Some(if is_foreign { Problem::NameTaken(key) } else { Problem::Transient(format!("waiting for {key}")) }))
}

#[cfg(test)]
mod tests {
    use super::{CONTROLLER, Kind, Objects, Problem};
    use crate::controllers::testing::*;
    use serde_json::{Value, json};

    fn leaders() -> TestObject {
        object(Kind::STATEFUL_SET, "s")
    }

    fn leader(account: &str, ranks: &str) -> TestObject {
        let metadata = json!({
            "labels": {"leaderworkerset.sigs.k8s.io/name": "s", "leaderworkerset.sigs.k8s.io/worker-index": "0"},
            "annotations": {
                "leaderworkerset.sigs.k8s.io/size": "3", "rollcall.dev/frameworks": "mpi", "rollcall.dev/ranks": ranks,
            },
        });
        pod("s-0").owned_by(&leaders()).with(json!({"metadata": metadata, "spec": {"serviceAccountName": account}}))
    }

    fn workers() -> TestObject {
        object(Kind::STATEFUL_SET, "s-0").owned_by(&pod("s-0"))
    }

    fn worker(index: u32) -> TestObject {
        ready_pod(&format!("s-0-{index}")).owned_by(&workers())
    }

    #[test]
    fn the_leader_is_released_once_every_worker_runs() {
        let host_files = |fixture: &[TestObject]| wanted(&plan(&CONTROLLER, fixture), Kind::CONFIG_MAP)["data"].take();
        let data = host_files(&[leader("own", "all"), workers(), worker(2)]);
        assert_eq!(data["hostfile"], "s-0 slots=1\ns-0-1 slots=1\ns-0-2 slots=1\n");
        assert_eq!(data["discover_hosts.sh"], "#!/bin/sh\necho s-0-2:1\n");
        assert_eq!(data["ready"], Value::Null);
        assert_eq!(data["waiting"], "waiting for 1 of 2 workers to be running; s-0-1 does not exist yet");

        let data = host_files(&[leader("own", "workers"), workers(), worker(2), worker(1)]);
        assert_eq!(data["ready"], "Pod s-0");
        assert_eq!(data["hostfile.hydra"], "s-0-1:1\ns-0-2:1\n");
    }

    #[test]
    fn the_role_excludes_the_workers_of_a_previous_leader() {
        let predecessor = pod("s-0").with(json!({"metadata": {"uid": "earlier"}}));
        let fixture = [leader("own", "all"), workers().owned_by(&predecessor), worker(1)];
        assert_eq!(wanted(&plan(&CONTROLLER, &fixture), Kind::ROLE)["rules"], json!([]));
    }

    #[test]
    fn neither_the_default_account_nor_a_foreign_account_is_bound() {
        let objects = |fixture: &[TestObject]| plan(&CONTROLLER, fixture).objects;
        assert!(matches!(objects(&[leader("default", "all")]), Objects::Halted(Problem::Invalid(_))));

        let leader = leader("s-launcher", "all");
        let account = object(Kind::SERVICE_ACCOUNT, "s-launcher");
        assert!(matches!(objects(&[leader.clone(), leaders()]), Objects::Halted(Problem::Transient(_))));
        assert!(matches!(
            objects(&[leader.clone(), leaders(), account.clone()]),
            Objects::Halted(Problem::NameTaken(_))
        ));
        let during_outage = plan_with_live(&CONTROLLER, &[leader.clone(), leaders()], None);
        assert!(matches!(during_outage.objects, Objects::Halted(_)));
        assert!(matches!(objects(&[leader, leaders(), account.owned_by(&leaders())]), Objects::Exactly(_)));
    }
}
