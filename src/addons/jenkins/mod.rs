//! The ClusterPipeline controller, which runs one Jenkins for the cluster in a dedicated namespace.

mod server;
pub mod types;

use super::common;
use crate::{
    base::{
        objects::{self, RoleKind},
        settings::ControllerName,
    },
    controllers::plan::{
        Controller, NoPlan, Objects, Observed, Plan, Planner, Purge, Singleton, SingletonInput, StatusUpdate, Wanted,
        Watch,
    },
    live::cache::{Key, Kind, Object},
    model::custom_resource::{API_VERSION, State},
};
use k8s_openapi::{
    api::core::v1::{Namespace, ServiceAccount},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use types::{ClusterPipeline, ClusterPipelineSpec, DEFAULT_STORAGE, JENKINS, NAME, NAMESPACE, NO_STORAGE, Records};

const KIND: Kind = Kind { name: "ClusterPipeline", api_version: API_VERSION };
const AGENTS_ROLE: &str = "rollcall-pipeline-agents";
/// Rollcall binds this ClusterRole to itself in Jenkins' namespace, so it needs no permission to delete Secrets
/// anywhere else.
const RECORDS_ROLE: &str = "rollcall-pipeline-records";
/// The objects that users have labelled as belonging to the GitHub host.
const RECORDS: Purge = Purge {
    kinds: &[Kind::SECRET, Kind::CONFIG_MAP, Kind::JOB],
    namespace: NAMESPACE,
    selector: "rollcall.dev/pipeline-record=true,!rollcall.dev/controller",
};

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::Pipeline,
    watches: || vec![Watch::Roots(KIND, "")],
    writes_status: true,
    is_rbac_name: |_, _| false,
    plan: Planner::Singleton(Singleton { name: NAME, owns, plan, purge }),
};

fn owns() -> Vec<Key> {
    let jenkins = |kind: Kind| Key::new(kind, NAMESPACE, JENKINS);
    vec![
        Key::new(Kind::NAMESPACE, "", NAMESPACE),
        Key::new(Kind::ROLE_BINDING, NAMESPACE, RECORDS_ROLE),
        jenkins(Kind::ROLE_BINDING),
        jenkins(Kind::SECRET),
        jenkins(Kind::CONFIG_MAP),
        jenkins(Kind::SERVICE),
        jenkins(Kind::SERVICE_ACCOUNT),
        jenkins(Kind::CLAIM),
        jenkins(Kind::DEPLOYMENT),
    ]
}

/// The records are deleted when the spec no longer has a GitHub host but the status still names the host that they
/// belong to.
fn purge(root: &Object) -> Option<Purge> {
    let ClusterPipeline { spec, status, .. } = root.view()?;
    (spec.deploy && spec.github.is_none() && status?.records.github_host.is_some()).then_some(RECORDS)
}

fn plan(observed: &Observed<'_>, given: &SingletonInput<'_>) -> Result<Plan, NoPlan> {
    let pipeline: ClusterPipeline = observed.read()?;
    // Turning Jenkins off uses nothing else from the spec, so a validation error there must not block it.
    if !pipeline.spec.deploy {
        return Ok(switched_off(observed));
    }
    observed.check(&pipeline)?;

    let claim = claim(observed, &pipeline.spec)?;
    let deployment = observed.cache.get(&Key::new(Kind::DEPLOYMENT, NAMESPACE, JENKINS));
    let report = if deployment.is_some_and(|deployment| common::ready_replicas(deployment) > 0) {
        let mut message = format!("serving at Service {NAMESPACE}/{JENKINS}, port {}", server::HTTP_PORT);
        if claim.is_none() && pipeline.spec.storage.is_none() {
            message += "; Jenkins' home is lost with its pod until you set spec.storage";
        }
        StatusUpdate::readiness(State::Ready, message)
    } else {
        let mut message = format!("waiting for Deployment {NAMESPACE}/{JENKINS} to be ready");
        let stored = observed.cache.get(&Key::new(Kind::CLAIM, NAMESPACE, JENKINS)).filter(|_| claim.is_some());
        if stored.is_some_and(|stored| stored.json()["status"]["phase"] == "Pending") {
            message += "; its PersistentVolumeClaim is pending, and needs a default StorageClass or a matching volume";
        }
        StatusUpdate::readiness(State::Waiting, message)
    };

    let github_host = pipeline.spec.github.as_ref().map(|github| github.host.clone());
    Ok(Plan {
        report: Some(report.with_details(&Records { github_host })),
        ..Plan::of(Objects::Exactly(objects(given, &pipeline.spec, claim)))
    })
}

/// The PersistentVolumeClaim for Jenkins' home, or `None` if the home is to be an `emptyDir`.
fn claim(observed: &Observed<'_>, spec: &ClusterPipelineSpec) -> Result<Option<Wanted>, NoPlan> {
    if let Some(size) = &spec.storage {
        return Ok((size != NO_STORAGE).then(|| Wanted::new(server::claim(size))));
    }
    // Giving a claim to a Jenkins that runs without one would replace its pod, and so lose its home.
    let key = Key::new(Kind::DEPLOYMENT, NAMESPACE, JENKINS);
    let deployed = match observed.cache.get(&key) {
        Some(cached) => Some(cached),
        None => observed.get_live(key)?,
    };
    // An existing claim keeps its size.
    Ok(deployed
        .is_none_or(|deployed| server::mounts_claim(deployed))
        .then(|| Wanted::once(server::claim(DEFAULT_STORAGE))))
}

/// The plan for `deploy: false`. It has no objects, so the namespace is deleted with everything in it.
fn switched_off(observed: &Observed<'_>) -> Plan {
    let report = match observed.cache.get(&Key::new(Kind::NAMESPACE, "", NAMESPACE)) {
        Some(_) => {
            StatusUpdate::readiness(State::Removing, format!("waiting for the namespace {NAMESPACE} to be deleted"))
        }
        None => StatusUpdate::readiness(State::Off, "set spec.deploy to start Jenkins".to_owned()),
    };
    Plan { report: Some(report.with_details(&Records { github_host: None })), ..Plan::default() }
}

fn objects(given: &SingletonInput<'_>, spec: &ClusterPipelineSpec, claim: Option<Wanted>) -> Vec<Wanted> {
    // Jenkins may create pods in this namespace, and a privileged pod could escape it.
    let labels = objects::map([("pod-security.kubernetes.io/enforce", "baseline")]);
    let metadata = ObjectMeta { labels: Some(labels), ..objects::named(NAMESPACE) };
    let namespace = Wanted::new(Namespace { metadata, ..Namespace::default() });

    let jenkins_account = objects::account_subject(NAMESPACE, JENKINS);
    let rollcall = objects::user_subject(given.user);
    let deployment = server::deployment(spec, claim.is_some());
    let contents = [
        Wanted::once(server::admin_secret(&given.random)),
        Wanted::new(server::configuration()),
        Wanted::new(server::service()),
        Wanted::new(ServiceAccount { metadata: objects::named(JENKINS), ..ServiceAccount::default() }),
        Wanted::new(objects::role_binding(JENKINS, RoleKind::ClusterRole, AGENTS_ROLE, jenkins_account)),
        Wanted::new(objects::role_binding(RECORDS_ROLE, RoleKind::ClusterRole, RECORDS_ROLE, rollcall)),
        // Keep an existing PersistentVolumeClaim: only `deploy: false` may delete the data.
        claim.unwrap_or_else(|| Wanted::kept(Kind::CLAIM, JENKINS)),
        Wanted::new(deployment),
    ];
    [namespace].into_iter().chain(contents.map(|wanted| wanted.in_namespace(NAMESPACE))).collect()
}
